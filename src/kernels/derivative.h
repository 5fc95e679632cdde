// Differentiates an element-wise function into whatever its caller builds: graph nodes, or an Equation's
// steps.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shardplan/layout/dtype.h"

namespace shardplan::kernels {

// Where a derivative's arithmetic goes. Values are numbers that the emitter gives out, and they broadcast.
class Emitter {
 public:
  virtual ~Emitter() = default;

  virtual int apply(const std::string& function, const std::vector<int>& arguments) = 0;
  virtual int constant(double value, DType dtype) = 0;
  // The value itself if it has that dtype.
  virtual int cast(int value, DType to) = 0;
  // Sums over the dimensions of the function's result along which `argument` was repeated.
  virtual int sum_to(int value, int argument) = 0;
  virtual DType dtype(int value) const = 0;
  // The number that it holds, if it is a scalar constant. Rules are right without this, but longer.
  virtual std::optional<double> known(int /*value*/) const { return std::nullopt; }
};

// False for functions that give no floats, and for those, such as Floor, that are flat between their jumps.
bool has_derivative(std::string_view function);

// The gradient of the float `arguments[index]`, given that of `result`, or -1 for zeros. Where a function has
// no derivative at a point, as Abs at 0 or Max at a tie, it takes PyTorch's.
int pull_back(Emitter& emitter, std::string_view function, std::span<const int> arguments, size_t index,
              int result, int gradient);

}  // namespace shardplan::kernels
