// Values that need not be in memory, so that a process can take just its part of them.
#pragma once

#include <filesystem>
#include <functional>

#include "shardplan/graph/evaluate.h"
#include "shardplan/layout/split.h"

namespace shardplan {

struct Supply {
  // Fills `into` with elements in the order in which they are stored. Each call starts after the one before.
  using Reader = std::function<void(int64_t first, int64_t count, std::byte* into)>;

  DType dtype = DType::kFloat32;
  Shape shape;
  // One of these two.
  Value value;
  std::function<Reader()> open;
  bool is_column_major = false;

  static Supply of(Value value);
  // Both throw Error if the file cannot be read, and read no elements yet. A pipe or a gzipped file is read
  // whole.
  static Supply from_npy(const std::filesystem::path& path);
  static Supply from_external(const Tensor& tensor);
  Supply cast_to(DType other) const;

  // The product of these ranges of each dimension.
  Array read(std::vector<std::vector<Range>> ranges) const;
  Value whole() const;

 private:
  Reader reader() const;
};

using NamedSupplies = std::map<std::string, Supply, std::less<>>;
using Supplies = std::map<TensorId, Supply>;

Supplies supplies_of(const Values& values);
Values values_of(const Supplies& supplies);

}  // namespace shardplan
