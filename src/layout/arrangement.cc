#include "shardplan/layout/arrangement.h"

#include <algorithm>
#include <numeric>

#include "common/fail.h"

namespace shardplan {
namespace {

void require_positive(const Shape& entries) {
  if (std::ranges::any_of(entries, [](int64_t entry) { return entry <= 0; })) {
    fail("the entries of {} must be positive", to_string(entries));
  }
}

Shape reversed(const Shape& entries) { return {entries.rbegin(), entries.rend()}; }

int64_t last_or_one(const Shape& products) { return products.empty() ? 1 : products.back(); }

std::optional<Shape> quotients(const Shape& products) {
  Shape entries;
  int64_t before = 1;
  for (const int64_t product : products) {
    if (product % before != 0) return std::nullopt;
    entries.push_back(product / before);
    before = product;
  }
  return entries;
}

Shape merged(const Shape& a, const Shape& b) {
  require_positive(a);
  require_positive(b);
  Shape both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

template <class Expand>
Arrangement expand_each(const Shape& entries, const std::vector<Arrangement>& parts, const Expand& expand) {
  if (parts.size() != entries.size()) fail("{} lists cannot expand {}", parts.size(), to_string(entries));
  Shape result;
  for (size_t i = 0; i < entries.size(); ++i) {
    const Shape pieces = expand(entries[i], parts[i]);
    if (pieces.empty()) result.push_back(entries[i]);
    result.insert(result.end(), pieces.begin(), pieces.end());
  }
  return Arrangement(std::move(result));
}

}  // namespace

Arrangement::Arrangement(Shape entries) : entries_(std::move(entries)) {
  require_positive(entries_);
  product_ = element_count(entries_);
}

Arrangement Arrangement::from_prefix_products(const Shape& products) {
  require_positive(products);
  auto entries = quotients(products);
  if (!entries) fail("the running products {} do not each divide the next", to_string(products));
  return Arrangement(*std::move(entries));
}

Arrangement Arrangement::from_suffix_products(const Shape& products) {
  return Arrangement(reversed(from_prefix_products(reversed(products)).entries()));
}

Shape Arrangement::prefix_products() const {
  Shape products(rank());
  std::partial_sum(entries_.begin(), entries_.end(), products.begin(), std::multiplies());
  return products;
}

Shape Arrangement::suffix_products() const {
  Shape products(rank());
  std::partial_sum(entries_.rbegin(), entries_.rend(), products.rbegin(), std::multiplies());
  return products;
}

Shape Arrangement::suffix_sums() const {
  Shape sums(rank());
  for (size_t i = 1; i < rank(); ++i) sums[i] = checked_add(sums[i - 1], entries_[rank() - i]);
  return sums;
}

Arrangement Arrangement::front(int64_t product) const {
  if (product <= 0) fail("a front's product must be positive, not {}", product);
  if (product > product_) return {};
  Shape taken;
  for (int64_t left = product; left > 1; left /= taken.back()) {
    taken.push_back(std::min(left, entries_[taken.size()]));
    if (left % taken.back() != 0) fail("no front of {} has the product {}", to_string(entries_), product);
  }
  return Arrangement(std::move(taken));
}

Arrangement Arrangement::expand_to_fronts(const std::vector<Arrangement>& parts) const {
  return expand_each(entries_, parts,
                     [](int64_t entry, const Arrangement& part) { return part.front(entry).entries(); });
}

Arrangement Arrangement::expand_with_remainders(const std::vector<Arrangement>& parts) const {
  return expand_each(entries_, parts, [](int64_t entry, const Arrangement& part) {
    Shape pieces = part.entries();
    if (pieces.empty()) return pieces;
    const int64_t leading = part.product() / pieces.back();
    if (entry % leading != 0)
      fail("{} cannot start with the leading entries of {}", entry, to_string(pieces));
    pieces.back() = entry / leading;
    return pieces;
  });
}

Shape Arrangement::run_lengths(const Arrangement& finer) const {
  const auto refuse = [&] { fail("{} does not refine {}", to_string(finer.entries()), to_string(entries_)); };
  if (finer.product() != product_) refuse();
  Shape lengths;
  size_t next = 0;
  for (const int64_t entry : entries_) {
    const size_t first = next;
    int64_t product = 1;
    while (next < finer.rank() && (next == first || product < entry)) product *= finer[next++];
    if (next == first || product != entry) refuse();
    lengths.push_back(next - first);
  }
  // Only ones can be left over.
  if (!lengths.empty()) lengths.back() += finer.rank() - next;
  return lengths;
}

std::vector<Arrangement> Arrangement::runs_of(const Arrangement& finer) const {
  std::vector<Arrangement> runs;
  auto next = finer.entries().begin();
  for (const int64_t length : run_lengths(finer)) {
    runs.emplace_back(Shape(next, next + length));
    next += length;
  }
  return runs;
}

Arrangement Arrangement::cut_by(const Arrangement& minor) const {
  return from_suffix_products(merge_suffix_products(suffix_products(), minor.suffix_products()));
}

Shape Arrangement::positions_of_ones() const {
  Shape positions;
  for (size_t i = 0; i < rank(); ++i) {
    if (entries_[i] == 1) positions.push_back(i);
  }
  return positions;
}

Arrangement Arrangement::squeezed() const {
  Shape kept = entries_;
  std::erase(kept, 1);
  return Arrangement(std::move(kept));
}

Shape merge_prefix_products(const Shape& a, const Shape& b) {
  if (last_or_one(a) != last_or_one(b)) fail("{} and {} do not end alike", to_string(a), to_string(b));
  return merged(a, b);
}

Shape merge_suffix_products(const Shape& whole, const Shape& minor) {
  const Shape a = reversed(whole), b = reversed(minor);
  if (last_or_one(b) > last_or_one(a)) fail("{} is larger than {}", to_string(minor), to_string(whole));
  return reversed(merged(a, b));
}

std::optional<Arrangement> try_unify(const Arrangement& a, const Arrangement& b) {
  if (a.product() != b.product()) return std::nullopt;
  auto entries = quotients(merge_prefix_products(a.prefix_products(), b.prefix_products()));
  if (!entries) return std::nullopt;
  return Arrangement(*std::move(entries));
}

Arrangement unify(const Arrangement& a, const Arrangement& b) {
  if (auto unified = try_unify(a, b)) return *std::move(unified);
  fail("{} and {} have no common refinement", to_string(a.entries()), to_string(b.entries()));
}

}  // namespace shardplan
