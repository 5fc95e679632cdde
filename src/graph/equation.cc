#include "shardplan/graph/equation.h"

#include <algorithm>
#include <sstream>

#include "common/fail.h"

namespace shardplan {
namespace {

// Lists within one flat list of integers end in these.
constexpr int64_t kEndOfList = -1, kEndOfOperand = -2;

void write(const Equation::Operand& operand, Shape& flat) {
  for (const std::vector<int>& dim : operand) {
    flat.insert(flat.end(), dim.begin(), dim.end());
    flat.push_back(kEndOfList);
  }
  flat.push_back(kEndOfOperand);
}

std::vector<Equation::Operand> read(const Shape& flat, int64_t limit) {
  std::vector<Equation::Operand> operands(1);
  std::vector<int> list;
  for (const int64_t entry : flat) {
    if (entry >= limit || entry < kEndOfOperand) fail("{} has an entry out of range", to_string(flat));
    if (entry >= 0) list.push_back(static_cast<int>(entry));
    if (entry == kEndOfList) operands.back().push_back(std::exchange(list, {}));
    if (entry == kEndOfOperand) operands.emplace_back();
  }
  operands.pop_back();
  if (operands.empty()) fail("{} lists no operands", to_string(flat));
  return operands;
}

}  // namespace

Equation Equation::product(const Shape& a_shape, const Shape& a, const Shape& b_shape, const Shape& b,
                           const Shape& out) {
  Equation equation;
  Shape names;
  const auto operand = [&](const Shape& labels, const Shape& shape) {
    Operand dims;
    for (const int64_t label : labels) {
      const auto number = static_cast<int>(std::ranges::find(names, label) - names.begin());
      if (number == std::ssize(names)) {
        names.push_back(label);
        equation.sizes.push_back(shape.at(dims.size()));
      }
      dims.push_back({number});
    }
    return dims;
  };
  equation.inputs = {operand(a, a_shape), operand(b, b_shape)};
  equation.output = operand(out, {});
  if (std::ssize(names) > kMaxLabels) fail("it has over {} dimensions", kMaxLabels);
  equation.steps = {{"Contract", {0, 1}, labels_in(equation.inputs[0]) & ~labels_in(equation.output)}};
  return equation;
}

Equation Equation::from(const Attributes& attributes) {
  Equation equation{attributes.integers("sizes")};
  if (std::ssize(equation.sizes) > kMaxLabels) fail("it has over {} labels", kMaxLabels);
  equation.inputs = read(attributes.integers("operands"), std::ssize(equation.sizes));
  equation.output = std::move(equation.inputs.back());
  equation.inputs.pop_back();

  const Shape summed = attributes.integers("summed");
  const Operand arguments =
      read(attributes.integers("arguments"), std::ssize(equation.inputs) + std::ssize(summed)).front();
  if (summed.empty() || arguments.size() != summed.size()) fail("its steps are incomplete");
  std::istringstream functions(attributes.text("functions"));
  for (size_t index = 0; index < summed.size(); ++index) {
    Step& step =
        equation.steps.emplace_back(Step{"", arguments[index], static_cast<LabelSet>(summed[index])});
    if (!(functions >> step.function) || step.arguments.empty() ||
        std::ranges::max(step.arguments) >= equation.inputs.size() + index) {
      fail("step {} is malformed", index);
    }
  }
  return equation;
}

Attributes Equation::attributes() const {
  Shape operands, arguments, summed;
  for (const Operand& input : inputs) write(input, operands);
  write(output, operands);
  std::string functions;
  Operand lists;
  for (const Step& step : steps) {
    functions += (functions.empty() ? "" : " ") + step.function;
    lists.push_back(step.arguments);
    summed.push_back(static_cast<int64_t>(step.summed));
  }
  write(lists, arguments);
  return {{"sizes", sizes},
          {"operands", operands},
          {"functions", functions},
          {"arguments", arguments},
          {"summed", summed}};
}

Equation::LabelSet Equation::labels_in(const Operand& operand) {
  LabelSet labels = 0;
  for (const std::vector<int>& dim : operand) {
    for (const int label : dim) labels |= LabelSet{1} << label;
  }
  return labels;
}

std::optional<std::vector<Equation::LabelSet>> Equation::label_sets() const {
  std::vector<LabelSet> sets;
  sets.reserve(inputs.size() + steps.size());
  for (const Operand& input : inputs) sets.push_back(labels_in(input));
  for (const Step& step : steps) {
    LabelSet all = 0;
    for (const int argument : step.arguments) {
      if ((step.summed & ~sets[argument]) != 0) return std::nullopt;
      all |= sets[argument];
    }
    if ((step.summed & labels_in(output)) != 0) return std::nullopt;
    sets.push_back(all & ~step.summed);
  }
  if (sets.back() != labels_in(output)) return std::nullopt;
  return sets;
}

}  // namespace shardplan
