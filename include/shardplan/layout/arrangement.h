#pragma once

#include <initializer_list>

#include "shardplan/layout/shape.h"

namespace shardplan {

// The radices of a mixed-radix number, major to minor: a device matrix, or a tensor's shape.
// Entries are positive and their product fits 64 bits. Whatever has no exact answer throws Error.
class Arrangement {
 public:
  Arrangement() = default;
  explicit Arrangement(Shape entries);
  Arrangement(std::initializer_list<int64_t> entries) : Arrangement(Shape(entries)) {}
  // The inverses of prefix_products and suffix_products.
  static Arrangement from_prefix_products(const Shape& products);
  static Arrangement from_suffix_products(const Shape& products);

  const Shape& entries() const { return entries_; }
  size_t rank() const { return entries_.size(); }
  int64_t operator[](size_t index) const { return entries_[index]; }
  int64_t product() const { return product_; }

  Shape prefix_products() const;  // [2,8,32] gives [2,16,512]
  Shape suffix_products() const;  // [2,8,32] gives [512,256,32]
  Shape suffix_sums() const;      // Entry i is the sum of the last i entries.

  // The leading entries, the last one cut down, whose product is `product`: [4,8] and 8 give [4,2].
  // Empty if `product` is 1 or more than there is.
  Arrangement front(int64_t product) const;
  // Entry i becomes parts[i].front(entry), or stays if that is empty.
  Arrangement expand_to_fronts(const std::vector<Arrangement>& parts) const;
  // Entry i becomes all of parts[i] but its last entry, then what remains.
  Arrangement expand_with_remainders(const std::vector<Arrangement>& parts) const;
  // Cuts `finer` into one run per entry, each the shortest with that product.
  std::vector<Arrangement> runs_of(const Arrangement& finer) const;
  Shape run_lengths(const Arrangement& finer) const;
  // Cuts this wherever `minor`, aligned at the right, has a boundary. `minor` may be the smaller.
  Arrangement cut_by(const Arrangement& minor) const;

  Shape positions_of_ones() const;
  Arrangement squeezed() const;

  bool operator==(const Arrangement&) const = default;

 private:
  Shape entries_;
  int64_t product_ = 1;
};

// The coarsest arrangement that refines both: [8,4] and [2,16] give [2,4,4]. [2,3] and [3,2] have none.
Arrangement unify(const Arrangement& a, const Arrangement& b);
std::optional<Arrangement> try_unify(const Arrangement& a, const Arrangement& b);

// The boundaries of both lists, a shared one once. Prefix products must end alike; the suffix products of
// `minor` must not start above those of `whole`.
Shape merge_prefix_products(const Shape& a, const Shape& b);
Shape merge_suffix_products(const Shape& whole, const Shape& minor);

}  // namespace shardplan
