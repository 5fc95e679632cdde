#include "graph/primitives/steps.h"

#include <algorithm>

namespace shardplan::primitives {

Steps::Steps(const Equation& equation, const std::vector<DType>& inputs) {
  const auto sets = equation.label_sets();
  if (equation.inputs.size() != inputs.size() || !sets) fail("its steps do not give its output");
  for (const DType input : inputs) add_input(input, (*sets)[steps_.size()]);
  for (const Equation::Step& step : equation.steps) add_written(step, (*sets)[steps_.size()]);
  results_ = {size() - 1};
}

int Steps::add(Step step) {
  steps_.push_back(std::move(step));
  return size() - 1;
}

int Steps::add_input(DType dtype, LabelSet labels) {
  return add({.kind = Kind::kInput, .dtype = dtype, .labels = labels, .input = inputs_++});
}

void Steps::add_written(const Equation::Step& step, LabelSet labels) {
  const auto require = [&](bool holds) {
    if (!holds) fail("its step '{}' is malformed", step.function);
  };
  const std::vector<int>& arguments = step.arguments;
  const DType first = dtype(arguments.front());
  const std::string detail = step.function.substr(step.function.find(':') + 1);
  if (step.function == "Contract") {
    require(arguments.size() == 2 && is_float(first) && first == dtype(arguments.back()));
    add({Kind::kContract, first, labels, arguments});
  } else if (step.function.starts_with("Reduce:")) {
    require(arguments.size() == 1 && is_float(first) && parse_merge(detail) <= Merge::kMin);
    add({Kind::kReduce, first, labels, arguments, "", parse_merge(detail)});
  } else if (step.function.starts_with("Cast:")) {
    require(arguments.size() == 1 && step.summed == 0);
    add({Kind::kCast, parse_dtype(detail), labels, arguments});
  } else {
    require(kernels::find_function(step.function) != nullptr && step.summed == 0);
    apply(step.function, arguments);
  }
}

std::vector<int> Steps::needed() const {
  std::vector<bool> is_needed(steps_.size());
  for (const int result : results_) is_needed[result] = true;
  std::vector<int> values;
  for (int value = size() - 1; value >= 0; --value) {
    if (!is_needed[value]) continue;
    values.push_back(value);
    for (const int argument : steps_[value].arguments) is_needed[argument] = true;
  }
  std::ranges::reverse(values);
  return values;
}

int Steps::apply(const std::string& function, const std::vector<int>& arguments) {
  std::vector<DType> dtypes;
  dtypes.reserve(arguments.size());
  LabelSet labels = 0;
  for (const int argument : arguments) {
    dtypes.push_back(dtype(argument));
    labels |= steps_[argument].labels;
  }
  const DType result = kernels::result_dtype(*kernels::find_function(function), dtypes);
  return add({Kind::kApply, result, labels, arguments, function});
}

int Steps::constant(double value, DType dtype) {
  return add({.kind = Kind::kConstant, .dtype = dtype, .labels = 0, .constant = value});
}

int Steps::cast(int value, DType to) {
  return dtype(value) == to ? value : add({Kind::kCast, to, steps_[value].labels, {value}});
}

int Steps::sum_to(int value, int argument) {
  const LabelSet labels = steps_[argument].labels;
  return steps_[value].labels == labels ? value : add({Kind::kReduce, dtype(value), labels, {value}});
}

bool Steps::applies(int value, std::string_view function) const { return steps_[value].function == function; }

int Steps::logits_of(int value) const {
  if (!applies(value, "Div")) return -1;
  const int powers = steps_[value].arguments[0];
  const Step& total = steps_[steps_[value].arguments[1]];
  if (!applies(powers, "Exp") || total.kind != Kind::kReduce || total.merge != Merge::kSum ||
      total.arguments[0] != powers) {
    return -1;
  }
  // Taking one number, such as its max, from a whole row changes nothing, so that number has no gradient.
  const int shifted = steps_[powers].arguments[0];
  const std::vector<int>& sides = steps_[shifted].arguments;
  return applies(shifted, "Sub") && (steps_[sides[1]].labels & ~total.labels) == 0 ? sides[0] : shifted;
}

int Steps::pull_back_softmax(int value, int gradient) {
  // A row that is masked throughout is NaN, and passes nothing back.
  const int is_masked = apply("IsNaN", {value});
  const int weights = apply("Where", {is_masked, constant(0, dtype(value)), value});
  const int mean = sum_to(apply("Mul", {gradient, weights}), steps_[value].arguments[1]);
  return apply("Mul", {weights, apply("Sub", {gradient, mean})});
}

int Steps::pull_back_reduction(int value, int gradient) {
  const int input = steps_[value].arguments[0];
  const Merge merge = steps_[value].merge;
  if (merge == Merge::kProduct) fail("a product over the keys has no gradient");
  if (merge == Merge::kSum) return add({Kind::kBroadcast, dtype(input), steps_[input].labels, {gradient}});
  // Ties share it.
  const int wins = cast(apply("Equal", {input, value}), dtype(input));
  return apply("Mul", {wins, apply("Div", {gradient, sum_to(wins, value)})});
}

int Steps::pull_back_step(int value, size_t index, int gradient) {
  // A copy, since the steps grow.
  const Step step = steps_[value];
  const int argument = step.arguments[index];
  if (step.kind == Kind::kApply)
    return kernels::pull_back(*this, step.function, step.arguments, index, value, gradient);
  if (step.kind == Kind::kCast) return cast(gradient, dtype(argument));
  if (step.kind == Kind::kReduce) return pull_back_reduction(value, gradient);
  return add({Kind::kContract, step.dtype, steps_[argument].labels, {gradient, step.arguments[1 - index]}});
}

void Steps::differentiate(const Shape& wanted) {
  const int result = results_.front();
  // Whether a value is a float that depends on a wanted input.
  std::vector<bool> varies;
  for (const Step& step : steps_) {
    const bool depends = step.kind == Kind::kInput
                             ? std::ranges::count(wanted, step.input) > 0
                             : std::ranges::any_of(step.arguments, [&](int value) { return varies[value]; });
    varies.push_back(depends && is_float(step.dtype));
  }

  std::vector<int> gradients(steps_.size(), -1);
  const auto credit = [&](int value, int part) {
    if (part >= 0) gradients[value] = gradients[value] < 0 ? part : apply("Add", {gradients[value], part});
  };
  gradients[result] = add_input(dtype(result), steps_[result].labels);
  for (int value = result; value >= 0; --value) {
    if (gradients[value] < 0 || !varies[value]) continue;
    if (const int logits = logits_of(value); logits >= 0) {
      if (varies[logits]) credit(logits, sum_to(pull_back_softmax(value, gradients[value]), logits));
      continue;
    }
    for (size_t index = 0; index < steps_[value].arguments.size(); ++index) {
      const int argument = steps_[value].arguments[index];
      if (varies[argument]) credit(argument, pull_back_step(value, index, gradients[value]));
    }
  }
  results_.clear();
  for (const int64_t input : wanted) results_.push_back(gradients[input]);
}

}  // namespace shardplan::primitives
