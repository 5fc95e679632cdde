#include "report/repeats.h"

namespace shardplan {
namespace {

constexpr size_t kLongestPeriod = 512, kLeastSaving = 8;
// Each level of cutting reads its whole part, so very many separate repeats must not each get one.
constexpr int kMostLevels = 16;

void cut(const std::vector<size_t>& kinds, size_t begin, size_t end, int level, std::vector<Stretch>& found) {
  Stretch best = {begin, end, end - begin};
  size_t best_saving = kLeastSaving - 1;
  for (size_t period = 1;
       level < kMostLevels && period <= kLongestPeriod && period + best_saving < end - begin; ++period) {
    for (size_t at = begin + period, saving = 0; at < end; ++at) {
      saving = kinds[at] == kinds[at - period] ? saving + 1 : 0;
      // At least half of a second period makes it a repeat.
      if (saving <= best_saving || 2 * saving < period) continue;
      best = {at + 1 - saving - period, at + 1, period};
      best_saving = saving;
    }
  }
  if (best.begin > begin) cut(kinds, begin, best.begin, level + 1, found);
  found.push_back(best);
  if (best.end < end) cut(kinds, best.end, end, level + 1, found);
}

}  // namespace

std::vector<Stretch> find_repeats(const std::vector<size_t>& kinds) {
  std::vector<Stretch> found;
  cut(kinds, 0, kinds.size(), 0, found);
  return found;
}

}  // namespace shardplan
