#include "checkpoint/stream.h"

#include <algorithm>
#include <future>
#include <mutex>

#include "checkpoint/transfer.h"
#include "common/fail.h"
#include "common/parallel.h"

namespace shardplan {
namespace {

constexpr int kMostThreads = 4;
// For all threads together. Each may also hold as much again, packed.
constexpr int64_t kRoomForSlabs = 64 << 20;

int worker_count() { return std::min(thread_count(), kMostThreads); }

Transfer transfer_of(const PlacedTensor& tensor, const Placement& to) {
  return {tensor.type, tensor.placement, to, kRoomForSlabs / worker_count()};
}

// A tensor's transfer, and for each of its holders on either side, their shards in the files at hand.
struct Job {
  struct Group {
    int64_t position;
    std::vector<Shard> shards;
  };
  const PlacedTensor* tensor;
  Transfer transfer;
  std::vector<Group> from;
  std::vector<Group> to;
  // In the target's mesh, if one rank is made alone.
  std::optional<int64_t> only;
};

std::vector<Job::Group> groups_in(const Shards& files, int tensor, const Transfer::Side& side) {
  std::vector<Job::Group> groups;
  for (const Holders& holders : side.holders) {
    Job::Group group{holders.position};
    for (const int64_t rank : holders.ranks) {
      if (const auto shard = files.find(rank, tensor)) group.shards.push_back(*shard);
    }
    if (!group.shards.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

// One thread's buffers.
class Worker {
 public:
  void compare(const Job& job, const Window& window) {
    if (!assemble(job, window)) return;
    // Holders overlap only if the tensor has parts. Otherwise the slab is what their first shards have.
    const bool trusts_first = job.tensor->placement.parts().size() == 1;
    for (const Job::Group& group : job.from) {
      if (!find_source(job, group, window)) continue;
      const std::span<const char> bytes = gather(window);
      for (size_t i = trusts_first ? 1 : 0; i < group.shards.size(); ++i) {
        const Shard& shard = group.shards[i];
        if (shard.file->has(shard.offset + share_.offset(), bytes)) continue;
        fail("tensor '{}' is taken to be {}, but its copies in {} and {} differ", job.tensor->name,
             to_string(job.tensor->placement), rival(job, group, i, window).path().string(),
             shard.file->path().string());
      }
    }
  }

  void write(const Job& job, const Window& window) {
    if (!assemble(job, window)) return;
    std::vector<const Job::Group*> batched;
    const auto write_batch = [&] {
      batch_.gather(slab_.data(), window);
      for (size_t i = 0; i < batched.size(); ++i) write(*batched[i], batch_.share(i), batch_.bytes(i));
      batch_.clear();
      batched.clear();
    };
    for (const Job::Group& group : job.to) {
      share_.find(job.transfer.to().dims, group.position, window);
      if (share_.size() == 0) continue;
      if (const auto bytes = stretch()) {
        write(group, share_, *bytes);
        continue;
      }
      batch_.add(share_);
      batched.push_back(&group);
      if (batch_.is_full()) write_batch();
    }
    write_batch();
  }

 private:
  static void write(const Job::Group& group, const Share& share, std::span<const char> bytes) {
    for (const Shard& shard : group.shards) shard.file->write(shard.offset + share.offset(), bytes);
  }

  // Returns whether the target needs any of it.
  bool find_source(const Job& job, const Job::Group& group, const Window& window) {
    share_.find(job.transfer.from().dims, group.position, window);
    return job.only ? share_.meets(wanted_) : share_.size() > 0;
  }

  // Returns false if the target needs none of this slab.
  bool assemble(const Job& job, const Window& window) {
    if (job.only) {
      wanted_.find(job.transfer.to().dims, *job.only, window);
      if (wanted_.size() == 0) return false;
    }
    if (std::ssize(slab_) < size_of(window)) slab_ = std::vector<char>(size_of(window));
    batch_.clear();
    const auto scatter_batch = [&] {
      batch_.scatter(slab_.data(), window);
      batch_.clear();
    };
    for (const Job::Group& group : job.from) {
      if (!find_source(job, group, window)) continue;
      const std::optional<std::span<char>> in_place = stretch();
      // Where holders overlap, the last one's bytes must stay.
      if (in_place || batch_.is_full()) scatter_batch();
      const Shard& shard = group.shards.front();
      shard.file->read(shard.offset + share_.offset(), in_place ? *in_place : batch_.add(share_));
    }
    scatter_batch();
    return true;
  }

  std::optional<std::span<char>> stretch() {
    const std::optional<int64_t> start = share_.stretch();
    if (!start) return std::nullopt;
    return std::span(slab_).subspan(*start, share_.size());
  }

  std::span<const char> gather(const Window& window) {
    if (const auto bytes = stretch()) return *bytes;
    batch_.clear();
    const std::span<char> bytes = batch_.add(share_);
    batch_.gather(slab_.data(), window);
    return bytes;
  }

  // The file whose copy is in the slab, where this shard differs from it.
  const File& rival(const Job& job, const Job::Group& group, size_t shard, const Window& window) const {
    const Job::Group* last = &group;
    Share other;
    for (const Job::Group& later : std::span(&group + 1, job.from.data() + job.from.size())) {
      other.find(job.transfer.from().dims, later.position, window);
      if (shard == 0 && other.meets(share_)) last = &later;
    }
    return *last->shards.front().file;
  }

  std::vector<char> slab_;
  Batch batch_;
  Share share_;
  Share wanted_;
};

// The ranks to blame if no file has some elements of the part that are needed.
void find_absent(const Shards& shards, int tensor, const TensorLayout& part,
                 const std::function<bool(int64_t)>& is_needed, std::set<int64_t>& absent) {
  const std::vector<DeviceAxis> axes = part.used_axes();
  std::set<int64_t> present;
  for (int64_t position = 0; position < part.mesh().size(); ++position) {
    if (shards.find(part.mesh().rank_at(position), tensor)) present.insert(first_alike(position, axes));
  }
  for (int64_t position = 0; position < part.mesh().size(); ++position) {
    if (first_alike(position, axes) == position && !present.contains(position) && is_needed(position)) {
      absent.insert(part.mesh().rank_at(position));
    }
  }
}

void find_absent(const Source& source, int tensor, const Placement& to, std::optional<int64_t> only,
                 std::set<int64_t>& absent) {
  const Placement& from = source.contents.tensors[tensor].placement;
  Window window;
  std::vector<std::vector<Split>> target, dims;
  for (const int64_t extent : from.shape()) {
    target.push_back(to.splits_of(static_cast<int>(window.size())));
    dims.push_back(from.splits_of(static_cast<int>(window.size())));
    window.push_back({0, extent});
  }
  Share wanted, held;
  int64_t start = 0;
  for (const TensorLayout& part : from.parts()) {
    if (!window.empty()) {
      window[from.dim()] = {start, start + part.shape()[from.dim()]};
      start = window[from.dim()].end;
    }
    const auto is_needed = [&](int64_t position) {
      held.find(dims, position, window);
      if (only) wanted.find(target, *only, window);
      return only ? held.meets(wanted) : held.size() > 0;
    };
    find_absent(source.shards, tensor, part, is_needed, absent);
  }
}

}  // namespace

Stream::Stream(const Source& source, const Contents& target, const ReshardOptions& options)
    : source_(source), target_(target), options_(options) {
  for (int tensor = 0; tensor < std::ssize(target.tensors); ++tensor) {
    const PlacedTensor& placed = target.tensors[tensor];
    if (options.rank && !placed.placement.mesh().position_of(*options.rank)) continue;
    if (placed.type.bytes() > 0) wanted_.push_back(tensor);
  }
}

int64_t Stream::bytes_of(const std::vector<int>& tensors) const {
  int64_t bytes = 0;
  for (const int tensor : tensors) bytes += target_.tensors[tensor].type.bytes();
  return bytes;
}

void Stream::check() {
  std::vector<int> copied;
  std::set<int64_t> absent;
  for (const int tensor : wanted_) {
    const PlacedTensor& placed = source_.contents.tensors[tensor];
    const Placement& to = target_.tensors[tensor].placement;
    within("tensor '" + placed.name + "'", [&] {
      if (placed.type.bits() < 8) transfer_of(placed, to);
      find_absent(source_, tensor, to, options_.rank ? to.mesh().position_of(*options_.rank) : std::nullopt,
                  absent);
      for (const int64_t rank : absent) {
        if (source_.shards.has(rank)) fail("{} lacks it", source_.shards.file_of(rank).path().string());
      }
    });
    if (placed.placement.has_copies()) copied.push_back(tensor);
  }
  if (!absent.empty()) fail("{}", missing_shards_text({absent.begin(), absent.end()}));
  total_ = bytes_of(copied) + bytes_of(wanted_);
  run(copied, nullptr);
}

void Stream::write(const Shards& files) {
  run(wanted_, &files);
  if (options_.progress) options_.progress(total_, total_);
  obey_stop();
}

void Stream::obey_stop() const {
  if (options_.stop != nullptr && *options_.stop) throw Failure("resharding was interrupted");
}

// Without files to write, it compares the source's copies.
void Stream::run(const std::vector<int>& tensors, const Shards* files) {
  const auto make_job = [&](int tensor) {
    const PlacedTensor& placed = source_.contents.tensors[tensor];
    const Placement& to = target_.tensors[tensor].placement;
    Job job{&placed, transfer_of(placed, to)};
    job.from = groups_in(source_.shards, tensor, job.transfer.from());
    if (files != nullptr) job.to = groups_in(*files, tensor, job.transfer.to());
    if (!options_.rank) return job;
    job.only = to.mesh().position_of(*options_.rank);
    // Every rank may be doing this at once, so each compares just the two copies that are furthest apart.
    for (Job::Group& group : job.from) {
      if (group.shards.size() > 2) group.shards = {group.shards.front(), group.shards.back()};
    }
    return job;
  };

  std::mutex mutex;
  std::shared_ptr<const Job> current;
  size_t next_tensor = 0;
  int64_t next_slab = 0;
  bool has_failed = false;
  const auto next = [&]() -> std::pair<std::shared_ptr<const Job>, int64_t> {
    const std::lock_guard lock(mutex);
    if (has_failed) return {};
    if (!current || next_slab == current->transfer.slab_count()) {
      if (next_tensor == tensors.size()) return {};
      current = std::make_shared<Job>(make_job(tensors[next_tensor++]));
      next_slab = 0;
    }
    return {current, next_slab++};
  };
  const auto work = [&](bool is_caller) {
    try {
      Worker worker;
      while (true) {
        obey_stop();
        if (is_caller && options_.progress) options_.progress(done_, total_);
        const auto [job, slab] = next();
        if (!job) return;
        const Window window = job->transfer.slab(slab);
        files != nullptr ? worker.write(*job, window) : worker.compare(*job, window);
        done_ += size_of(window);
      }
    } catch (...) {
      const std::lock_guard lock(mutex);
      has_failed = true;
      throw;
    }
  };
  // Not parallel_for, since progress is reported on the caller's thread and the others mostly wait on files.
  std::vector<std::future<void>> helpers(worker_count() - 1);
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, work, false);
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace shardplan
