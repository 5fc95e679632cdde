#include "program/timeline.h"

#include <algorithm>
#include <queue>

namespace shardplan {
namespace {

// The moments at which the stream may wait.
constexpr int before(int position) { return 2 * position; }
constexpr int after(int position) { return 2 * position + 1; }

class Timeline {
 public:
  Timeline(const Program& program, const Schedule& schedule, const std::vector<Price>& prices)
      : schedule_(schedule),
        launches_(launches_of(schedule.slots)),
        jobs_(launches_.size()),
        awaited_(2 * launches_.size()) {
    make_jobs(program, prices);
    for (int position = size(); position-- > 0;) {
      if (!is_handed_over(position)) continue;
      Job& job = jobs_[position];
      for (int edge = job.first_edge; edge >= 0; edge = edges_[edge].next)
        job.need = std::min(job.need, jobs_[edges_[edge].follower].need);
      ++awaited_[job.need];
    }
  }

  void run(int64_t microbatches, Forecast& result) {
    double earlier = 0;  // All but the last microbatch.
    for (int position = 0; position < size(); ++position) {
      wait(before(position));
      if (is_handed_over(position)) {
        release(position);
      } else if (launches_[position] == position) {
        block(jobs_[position]);
      }
      wait(after(position));
      if (position + 1 == schedule_.repeated) earlier = now_ * static_cast<double>(microbatches - 1);
    }
    result.seconds = earlier + now_;
    result.spans.reserve(jobs_.size());
    for (int position = 0; position < size(); ++position) {
      const Job& job = jobs_[position];
      const double times = position < schedule_.repeated ? static_cast<double>(microbatches) : 1;
      result.compute_seconds += times * (job.seconds - job.link_seconds);
      result.communication_seconds += times * job.link_seconds;
      const Span& span = jobs_[launches_[position]].span;
      result.spans.push_back({earlier + span.start, earlier + span.end});
    }
  }

 private:
  // The work that a position launches.
  struct Job {
    double seconds = 0;
    double link_seconds = 0;
    double done = 0;
    Span span;
    int link = 0;
    int need = kNever;
    int blockers = 1;  // Its launch, and the jobs whose results it reads.
    int first_edge = -1;
  };
  struct Edge {
    int follower;
    int next;
  };
  // The need and position of each job that is ready.
  using Queue = std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>;

  int size() const { return static_cast<int>(jobs_.size()); }
  bool is_handed_over(int position) const {
    return schedule_.slots[position].overlaps && launches_[position] == position;
  }

  void make_jobs(const Program& program, const std::vector<Price>& prices) {
    std::vector<int> writers(program.buffers.size(), -1);  // Those that overlap.
    for (int position = 0; position < size(); ++position) {
      const Slot& slot = schedule_.slots[position];
      const Instruction& instruction = program.instructions[slot.instruction];
      const Price& price = prices[position];
      const int launch = launches_[position];
      Job& job = jobs_[launch];
      job.seconds += price.cost.seconds;
      job.link_seconds += slot.overlaps ? price.cost.seconds : price.link_seconds;
      job.link = std::max(job.link, price.link);
      links_.resize(std::max<size_t>(links_.size(), job.link + 1));
      for (const BufferId id : instruction.inputs) {
        if (writers[id] < 0) continue;
        Job& writer = jobs_[writers[id]];
        if (slot.overlaps) {
          edges_.push_back({launch, writer.first_edge});
          writer.first_edge = static_cast<int>(edges_.size()) - 1;
          ++job.blockers;
        } else {
          writer.need = std::min(writer.need, before(launch));
        }
      }
      if (!slot.overlaps) continue;
      writers[instruction.outputs[0]] = launch;
      const int end = (position < schedule_.repeated ? schedule_.repeated : size()) - 1;
      job.need = std::min(job.need, after(std::min({end, schedule_.freed_at[instruction.inputs[0]],
                                                    schedule_.freed_at[instruction.outputs[0]]})));
    }
  }

  void release(int position) {
    Job& job = jobs_[position];
    if (--job.blockers == 0) links_[job.link].emplace(job.need, position);
  }

  void finish(int position) {
    Job& job = jobs_[position];
    job.span.end = now_;
    --awaited_[job.need];
    for (int edge = job.first_edge; edge >= 0; edge = edges_[edge].next) release(edges_[edge].follower);
  }

  // Lets all links but one work until a job ends, or for `limit` seconds. Returns whether one ended.
  bool work(double& limit, int taken_link = -1) {
    const auto current = [&](int link) {
      return link == taken_link || links_[link].empty() ? nullptr : &jobs_[links_[link].top().second];
    };
    double seconds = limit;
    int first = -1;
    for (int link = 0; link < std::ssize(links_); ++link) {
      const Job* job = current(link);
      if (job == nullptr || job->seconds - job->done > seconds) continue;
      seconds = std::max(0.0, job->seconds - job->done);
      first = link;
    }
    for (int link = 0; link < std::ssize(links_); ++link) {
      Job* job = current(link);
      if (job == nullptr) continue;
      if (job->done == 0) job->span.start = now_;
      job->done += seconds;
    }
    now_ += seconds;
    limit -= seconds;
    if (first < 0) return false;
    const int position = links_[first].top().second;
    links_[first].pop();
    finish(position);
    return true;
  }

  void wait(int moment) {
    double limit = std::numeric_limits<double>::infinity();
    while (awaited_[moment] > 0 && work(limit)) continue;
  }

  // The stream does the job itself. Its messages come first, and have their link to themselves.
  void block(Job& job) {
    job.span = {now_, now_ + job.seconds};
    double talking = job.link_seconds, computing = job.seconds - job.link_seconds;
    while (talking > 0 && work(talking, job.link)) continue;
    while (computing > 0 && work(computing)) continue;
    now_ = job.span.end;
  }

  const Schedule& schedule_;
  std::vector<int> launches_;
  std::vector<Job> jobs_;
  std::vector<Edge> edges_;
  std::vector<int> awaited_;  // By moment: how many unfinished jobs it needs.
  std::vector<Queue> links_;
  double now_ = 0;
};

}  // namespace

void run_timeline(const Program& program, const Schedule& schedule, const std::vector<Price>& prices,
                  int64_t microbatches, Forecast& result) {
  Timeline(program, schedule, prices).run(microbatches, result);
}

}  // namespace shardplan
