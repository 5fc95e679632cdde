#include "shardplan/graph/signature.h"

namespace shardplan {

int Signature::add_factor(int64_t size, FactorKind kind, bool contiguous) {
  factors.push_back({size, kind, contiguous});
  return static_cast<int>(factors.size()) - 1;
}

int Signature::add_offset_factor(int64_t size, int group) {
  factors.push_back({size, FactorKind::kOffset, true, group});
  return static_cast<int>(factors.size()) - 1;
}

Signature::Operand Signature::add_factors(const Shape& shape, FactorKind kind) {
  Operand operand;
  for (const int64_t extent : shape) operand.push_back({add_factor(extent, kind)});
  return operand;
}

void Signature::add_output(Operand operand, ElementType element) {
  outputs.push_back(std::move(operand));
  output_elements.push_back(element);
}

Shape Signature::sizes_of(const std::vector<int>& dim) const {
  Shape sizes;
  for (const int factor : dim) sizes.push_back(factors[factor].size);
  return sizes;
}

Shape Signature::shape_of(const Operand& operand) const {
  Shape shape;
  for (const std::vector<int>& dim : operand) shape.push_back(element_count(sizes_of(dim)));
  return shape;
}

}  // namespace shardplan
