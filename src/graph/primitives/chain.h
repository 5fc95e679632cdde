// The attributes of Fused: element-wise steps over operands that broadcast to one shape.
#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

class Chain {
 public:
  enum class Kind : uint8_t { kInput, kConstant, kCast, kApply };
  // Each step makes one value, which later steps know by the step's number.
  struct Step {
    Kind kind = Kind::kInput;
    std::string function;
    DType dtype = DType::kFloat32;  // Of a constant or a cast.
    std::vector<int> arguments;
    int64_t bits = 0;  // A constant's.

    Array constant() const;
  };

  // Throws Error if they are malformed.
  static std::vector<Step> steps_of(const Attributes& attributes);

  // These add a step and return its number.
  int input(TensorId tensor);
  int constant(const Array& scalar);
  int cast(int value, DType dtype);
  int apply(std::string function, std::vector<int> arguments);

  // Adds the node. With the attributes of a Reduce, its one result is reduced.
  std::vector<TensorId> add_to(Graph& graph, const std::vector<int64_t>& results,
                               Attributes reduce = {}) const;

 private:
  int add(Step step);

  std::vector<TensorId> inputs_;
  std::vector<Step> steps_;
};

}  // namespace shardplan
