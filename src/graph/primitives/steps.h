// The small program inside Attention or its gradient.
#pragma once

#include "graph/primitives/labelled.h"
#include "kernels/derivative.h"

namespace shardplan::primitives {

// Values that are each computed from earlier ones, and broadcast by their labels.
class Steps final : public kernels::Emitter {
 public:
  enum class Kind : uint8_t { kInput, kConstant, kApply, kCast, kReduce, kContract, kBroadcast };

  struct Step {
    Kind kind;
    DType dtype;
    LabelSet labels;  // Any others that its arguments have are reduced.
    std::vector<int> arguments;
    std::string function;
    Merge merge = Merge::kSum;
    int input = 0;
    double constant = 0;
  };

  // Those of the equation, for inputs of these dtypes. Throws Error if they are malformed.
  Steps(const Equation& equation, const std::vector<DType>& inputs);

  // Takes the gradient of the one result as a further input. The results become the gradients of these
  // inputs, or -1 for zeros.
  void differentiate(const Shape& wanted);

  const Step& operator[](int value) const { return steps_[value]; }
  int size() const { return static_cast<int>(steps_.size()); }
  const std::vector<int>& results() const { return results_; }
  // The values that it takes to compute the results, in order.
  std::vector<int> needed() const;

  int apply(const std::string& function, const std::vector<int>& arguments) override;
  int constant(double value, DType dtype) override;
  int cast(int value, DType to) override;
  int sum_to(int value, int argument) override;
  DType dtype(int value) const override { return steps_[value].dtype; }

 private:
  int add(Step step);
  int add_input(DType dtype, LabelSet labels);
  void add_written(const Equation::Step& step, LabelSet labels);
  bool applies(int value, std::string_view function) const;

  // Where a value is a softmax, what it is the softmax of. Otherwise -1.
  int logits_of(int value) const;
  int pull_back_softmax(int value, int gradient);
  int pull_back_reduction(int value, int gradient);
  int pull_back_step(int value, size_t index, int gradient);

  std::vector<Step> steps_;
  std::vector<int> results_;
  int inputs_ = 0;
};

}  // namespace shardplan::primitives
