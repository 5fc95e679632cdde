// "steps" is a list of words, such as "Input Cast:float32 Constant:float32 Mul". "arguments" has each step's
// arguments in turn, or a constant's bits. "results" says which steps give the outputs.
#include "graph/primitives/chain.h"

#include <algorithm>
#include <cstring>

#include "common/fail.h"

namespace shardplan {
namespace {

constexpr std::string_view kInputWord = "Input", kConstantPrefix = "Constant:", kCastPrefix = "Cast:";

// Leaves room for the step's arguments.
Chain::Step parse_step(std::string_view word) {
  using enum Chain::Kind;
  if (word == kInputWord) return {};
  if (word.starts_with(kConstantPrefix))
    return {kConstant, "", parse_dtype(word.substr(kConstantPrefix.size()))};
  if (word.starts_with(kCastPrefix)) return {kCast, "", parse_dtype(word.substr(kCastPrefix.size())), {0}};
  const kernels::Function* function = kernels::find_function(word);
  if (function == nullptr) fail("unknown function '{}'", word);
  return {.kind = kApply,
          .function = std::string(word),
          .arguments = std::vector<int>(kernels::arity(*function))};
}

}  // namespace

Array Chain::Step::constant() const {
  Array scalar(dtype, {});
  std::memcpy(scalar.bytes(), &bits, scalar.byte_size());
  return scalar;
}

std::vector<Chain::Step> Chain::steps_of(const Attributes& attributes) {
  const std::string words = attributes.text("steps");
  const std::vector<int64_t> numbers = attributes.integers("arguments");
  size_t taken = 0;
  const auto next_number = [&] {
    if (taken == numbers.size()) fail("its steps have too few arguments");
    return numbers[taken++];
  };
  std::vector<Step> steps;
  steps.reserve(std::ranges::count(words, ' ') + 1);
  for (size_t begin = 0, end = 0; begin < words.size(); begin = end + 1) {
    end = std::min(words.find(' ', begin), words.size());
    Step step = parse_step(std::string_view(words).substr(begin, end - begin));
    if (step.kind == Kind::kConstant) step.bits = next_number();
    if (step.kind == Kind::kConstant && step.dtype == DType::kBool) step.bits = step.bits != 0 ? 1 : 0;
    for (int& argument : step.arguments) {
      const int64_t number = next_number();
      if (number < 0 || number >= std::ssize(steps))
        fail("its step {} cannot read step {}", steps.size(), number);
      argument = static_cast<int>(number);
    }
    steps.push_back(std::move(step));
  }
  if (taken != numbers.size()) fail("its steps have too many arguments");
  return steps;
}

int Chain::add(Step step) {
  steps_.push_back(std::move(step));
  return static_cast<int>(steps_.size()) - 1;
}

int Chain::input(TensorId tensor) {
  inputs_.push_back(tensor);
  return add({});
}

int Chain::constant(const Array& scalar) {
  Step step{.kind = Kind::kConstant, .dtype = scalar.dtype()};
  std::memcpy(&step.bits, scalar.bytes(), size_of(scalar.dtype()));
  return add(std::move(step));
}

int Chain::cast(int value, DType dtype) { return add({Kind::kCast, "", dtype, {value}}); }

int Chain::apply(std::string function, std::vector<int> arguments) {
  return add({.kind = Kind::kApply, .function = std::move(function), .arguments = std::move(arguments)});
}

std::vector<TensorId> Chain::add_to(Graph& graph, const std::vector<int64_t>& results,
                                    Attributes reduce) const {
  std::string words;
  std::vector<int64_t> numbers;
  for (const Step& step : steps_) {
    if (!words.empty()) words += ' ';
    if (step.kind == Kind::kInput) {
      words += kInputWord;
    } else if (step.kind == Kind::kApply) {
      words += step.function;
    } else {
      words.append(step.kind == Kind::kCast ? kCastPrefix : kConstantPrefix).append(name_of(step.dtype));
    }
    if (step.kind == Kind::kConstant) numbers.push_back(step.bits);
    numbers.insert(numbers.end(), step.arguments.begin(), step.arguments.end());
  }
  reduce.set("steps", std::move(words));
  reduce.set("arguments", std::move(numbers));
  reduce.set("results", results);
  return graph.add_node("Fused", inputs_, std::move(reduce));
}

}  // namespace shardplan
