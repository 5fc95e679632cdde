#include "report/activity.h"

#include <algorithm>

#include "program/prices.h"

namespace shardplan {
namespace {

// Each wait ends with the collective that it was for. If that one started late, it waited for another.
std::vector<Wait> find_waits(const std::vector<Activity>& activities, double seconds) {
  std::vector<int> senders;
  for (int index = 0; index < std::ssize(activities); ++index) {
    if (activities[index].link) senders.push_back(index);
  }
  const auto end_of = [&](int index) { return activities[index].link->end; };
  std::ranges::stable_sort(senders, {}, end_of);
  const double rounding = 1e-10 * seconds;
  std::vector<Wait> waits;
  const auto explain = [&](double begin, double end) {
    const auto first = std::ssize(waits);
    for (auto last = senders.end(); end > begin + rounding; end = waits.back().span.start) {
      last = std::ranges::upper_bound(senders.begin(), last, end + rounding, {}, end_of);
      if (last == senders.begin()) break;
      --last;
      waits.push_back({{std::clamp(activities[*last].link->start, begin, end), end}, *last});
    }
    std::reverse(waits.begin() + first, waits.end());
  };
  double now = 0;
  for (const Activity& activity : activities) {
    if (!activity.kernel) continue;
    explain(now, activity.kernel->start);
    now = activity.kernel->end;
  }
  explain(now, seconds);
  return waits;
}

}  // namespace

Activities activities_of(const Plan& plan, const Forecast& forecast) {
  const Schedule schedule = schedule_of(plan.graph, plan.program);
  const std::vector<int> launches = launches_of(schedule.slots);
  std::vector<Price> prices = prices_of(plan.graph, plan.program, plan.cluster);
  share_buckets(plan.program, schedule.slots, plan.cluster, prices);
  const size_t count = prices.size();
  const double origin = count == 0 ? 0 : std::ranges::min(forecast.spans, {}, &Span::start).start;

  Activities all{.of = std::vector<Activity>(count), .seconds = forecast.seconds - origin};
  std::vector<double> talking(count);  // By launch.
  double now = 0;
  for (size_t index = 0; index < count; ++index) {
    const bool overlaps = schedule.slots[index].overlaps;
    const double seconds = overlaps ? prices[index].cost.seconds : prices[index].link_seconds;
    Activity &activity = all.of[index], &launch = all.of[launches[index]];
    activity.runs = index < schedule.repeated ? plan.graph.microbatches : 1;
    activity.link_seconds = seconds * static_cast<double>(activity.runs);
    activity.reached = now;
    talking[launches[index]] += seconds;
    launch.level = std::max(launch.level, prices[index].link);
    if (launches[index] != index) continue;
    const Span span = {forecast.spans[index].start - origin, forecast.spans[index].end - origin};
    const double sent = overlaps ? span.end : std::min(span.start + talking[index], span.end);
    if (talking[index] > 0) activity.link = {span.start, sent};
    if (overlaps) continue;
    activity.kernel = {sent, span.end};
    activity.reached = span.start;
    now = span.end;
  }

  all.waits = find_waits(all.of, all.seconds);
  std::vector<double> waited(count);
  for (const auto& [span, instruction] : all.waits) waited[instruction] += span.end - span.start;
  for (size_t index = 0; index < count; ++index) {
    const int launch = launches[index];
    if (waited[launch] > 0)
      all.of[index].exposed_seconds = waited[launch] * all.of[index].link_seconds / talking[launch];
  }
  return all;
}

}  // namespace shardplan
