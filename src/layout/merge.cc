#include "shardplan/layout/merge.h"

#include <array>

#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 6> kMergeNames = {"sum", "prod", "max", "min", "bits", "best"};

}  // namespace

std::string_view name_of(Merge merge) { return kMergeNames[static_cast<size_t>(merge)]; }

Merge parse_merge(std::string_view name) {
  return static_cast<Merge>(find_name("reduction", name, kMergeNames));
}

}  // namespace shardplan
