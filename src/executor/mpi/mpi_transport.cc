#include "executor/mpi/mpi_transport.h"

#include <algorithm>

#include "executor/mpi/parts.h"

namespace shardplan {
namespace {

// MPI's own sums serve floats and doubles. It lacks 16-bit floats and ranked lists, and its other ops treat
// NaN and overflow otherwise than the kernels do, so the rest are merged by the kernels.
class Arithmetic {
 public:
  Arithmetic(const Elements& elements, Merge merge) : elements_(elements), merge_(merge) {
    if (merge == Merge::kSum && elements.dtype == DType::kFloat32) type = MPI_FLOAT;
    if (merge == Merge::kSum && elements.dtype == DType::kFloat64) type = MPI_DOUBLE;
    if (type != MPI_DATATYPE_NULL) return;
    MPI_Type_contiguous(static_cast<int>(elements.bytes), MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(apply, 1, &op);
    current = this;
  }
  Arithmetic(const Arithmetic&) = delete;
  ~Arithmetic() {
    if (op == MPI_SUM) return;
    MPI_Op_free(&op);
    MPI_Type_free(&type);
  }

  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_SUM;

 private:
  // NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
  static void apply(void* from, void* into, int* count, MPI_Datatype*) {
    current->elements_.merge(current->merge_, static_cast<std::byte*>(from), static_cast<std::byte*>(into),
                             *count);
  }

  // MPI hands an op no context.
  static inline const Arithmetic* current = nullptr;
  const Elements& elements_;
  Merge merge_;
};

// This device's part in a step. A collective lists its messages in the order of its group, the one to itself
// included, or has just one where all are the same.
struct Route {
  MPI_Comm group = MPI_COMM_NULL;
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Copy> copies;
  bool fills_identity = false;
};

Message to_itself(int64_t rank, const std::vector<Copy>& copies, Region Copy::*end) {
  Message message = {rank};
  for (const Copy& copy : copies) message.regions.push_back(copy.*end);
  return message;
}

std::vector<Message> in_group_order(const std::vector<int64_t>& group, const std::vector<Message>& others,
                                    const Message& own) {
  std::vector<Message> messages;
  messages.reserve(group.size());
  for (const int64_t rank : group)
    messages.push_back(rank == own.peer ? own : *std::ranges::lower_bound(others, rank, {}, &Message::peer));
  return messages;
}

int64_t largest_of(const std::vector<Message>& messages) {
  int64_t largest = 0;
  for (const Message& message : messages) largest = std::max(largest, size_of(message));
  return largest;
}

class MpiTransport : public Transport {
 public:
  MpiTransport(const Mesh& mesh, Communicators& communicators, int64_t limit)
      : mesh_(mesh), communicators_(communicators), limit_(limit), ranks_(ranks_of_both(mesh, mesh)) {
    int process = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &process);
    std::ranges::sort(ranks_);
    rank_ = ranks_[process];
    position_ = mesh.position_of(rank_).value_or(0);
  }

  Range held() const override { return {position_, position_ + 1}; }
  int process_at(int64_t position) const override { return process_of(mesh_.rank_at(position)); }

  void prepare(const Step& step) override { routes_[&step] = route_of(step); }

  void move(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
            std::span<std::byte* const> to) override {
    const Route& route = routes_.at(&step);
    if (route.fills_identity)
      elements.fill_identity(step.to.merge(), to[0], element_count(step.to.shape_at(position_)));
    copy_regions(route.copies, elements.bytes, from[0], to[0]);

    // The members of a group must make as many calls as each other, whatever the sizes of their own parts.
    const bool is_collective = route.group != MPI_COMM_NULL, is_whole = step.kind == StepKind::kAllReduce;
    const int64_t largest_part = largest_of(route.receives);
    const int64_t length = is_collective && !is_whole ? step.received / (step.group - 1)
                                                      : std::max(largest_part, largest_of(route.sends));
    const int64_t parts = is_whole ? 1 : is_collective ? step.group : mesh_.size();
    const int64_t most = limit_ / elements.bytes, piece = std::max<int64_t>(1, most / parts);
    const Arithmetic arithmetic(elements, step.from.merge());
    for (int64_t first = 0; first < length; first += piece) {
      outgoing_.select(route.sends, {first, first + piece}, elements.bytes, most,
                       step.kind == StepKind::kReduceScatter);
      incoming_.select(route.receives, {first, first + piece}, elements.bytes, most, false);
      call(step.kind, route, arithmetic, elements.bytes, outgoing_.pack(from[0]), incoming_.room(to[0]));
      incoming_.unpack(to[0]);
    }

    int64_t arrived = 0;
    for (const Message& message : route.receives) arrived += size_of(message);
    received.push_back(traffic_of(step, largest_part, arrived) * elements.bytes);
  }

  // The sizes go first, since they may depend on the data.
  void swap_letters(std::span<const DeviceAxis>, std::span<std::vector<Letter>> letters) override {
    std::vector<Letter>& outbox = letters[0];
    std::vector<int64_t> own_sizes(outbox.size()), their_sizes(outbox.size());
    for (size_t i = 0; i < outbox.size(); ++i) {
      own_sizes[i] = std::ssize(outbox[i].bytes);
      start_receiving(&their_sizes[i], 1, MPI_INT64_T, process_at(outbox[i].peer));
      start_sending(&own_sizes[i], 1, MPI_INT64_T, process_at(outbox[i].peer));
    }
    finish();
    std::vector<Letter> inbox(outbox.size());
    for (size_t i = 0; i < inbox.size(); ++i)
      inbox[i] = {outbox[i].peer, std::vector<std::byte>(their_sizes[i])};
    for (size_t i = 0; i < inbox.size(); ++i) {
      const int peer = process_at(inbox[i].peer);
      for (int64_t at = 0; at < their_sizes[i]; at += limit_)
        start_receiving(&inbox[i].bytes[at], std::min(limit_, their_sizes[i] - at), MPI_BYTE, peer);
      for (int64_t at = 0; at < own_sizes[i]; at += limit_)
        start_sending(&outbox[i].bytes[at], std::min(limit_, own_sizes[i] - at), MPI_BYTE, peer);
    }
    finish();
    received.push_back(bytes_in(inbox));
    outbox = std::move(inbox);
  }

 private:
  int process_of(int64_t rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }

  Route route_of(const Step& step) {
    RankStep part = rank_step(step, rank_);
    if (part.group.empty()) return {.copies = std::move(part.copies), .fills_identity = part.fills_identity};
    Round& round = part.rounds.front();
    if (step.kind == StepKind::kPermute || step.kind == StepKind::kExchange)
      return {MPI_COMM_NULL, std::move(round.sends), std::move(round.receives), std::move(part.copies)};

    std::vector<int> processes(part.group.size());
    std::ranges::transform(part.group, processes.begin(), [&](int64_t rank) { return process_of(rank); });
    Route route = {communicators_.of(processes),
                   {to_itself(rank_, part.copies, &Copy::from)},
                   {to_itself(rank_, part.copies, &Copy::to)}};
    if (step.kind == StepKind::kAllToAll || step.kind == StepKind::kReduceScatter)
      route.sends = in_group_order(part.group, round.sends, route.sends[0]);
    if (step.kind == StepKind::kAllToAll || step.kind == StepKind::kAllGather)
      route.receives = in_group_order(part.group, round.receives, route.receives[0]);
    return route;
  }

  void call(StepKind kind, const Route& route, const Arithmetic& arithmetic, int64_t element_bytes,
            const std::byte* from, std::byte* to) {
    const auto sent = [&](size_t i) { return from + outgoing_.offsets[i] * element_bytes; };
    const auto awaited = [&](size_t i) { return to + incoming_.offsets[i] * element_bytes; };
    const auto &out = outgoing_.counts, &in = incoming_.counts;
    MPI_Datatype type = arithmetic.type;
    if (kind == StepKind::kAllGather) {
      MPI_Allgatherv(sent(0), out[0], type, to, in.data(), incoming_.offsets.data(), type, route.group);
    } else if (kind == StepKind::kAllToAll) {
      MPI_Alltoallv(from, out.data(), outgoing_.offsets.data(), type, to, in.data(), incoming_.offsets.data(),
                    type, route.group);
    } else if (kind == StepKind::kReduceScatter) {
      MPI_Reduce_scatter(from, awaited(0), out.data(), type, arithmetic.op, route.group);
    } else if (kind == StepKind::kAllReduce) {
      MPI_Allreduce(sent(0), awaited(0), out[0], type, arithmetic.op, route.group);
    } else {
      for (size_t i = 0; i < in.size(); ++i)
        start_receiving(awaited(i), in[i], type, process_of(route.receives[i].peer));
      for (size_t i = 0; i < out.size(); ++i)
        start_sending(sent(i), out[i], type, process_of(route.sends[i].peer));
      finish();
    }
  }

  void start_sending(const void* data, int64_t count, MPI_Datatype type, int to) {
    if (count > 0)
      MPI_Isend(data, static_cast<int>(count), type, to, kTag, MPI_COMM_WORLD, &pending_.emplace_back());
  }
  void start_receiving(void* data, int64_t count, MPI_Datatype type, int from) {
    if (count > 0)
      MPI_Irecv(data, static_cast<int>(count), type, from, kTag, MPI_COMM_WORLD, &pending_.emplace_back());
  }
  void finish() {
    MPI_Waitall(static_cast<int>(pending_.size()), pending_.data(), MPI_STATUSES_IGNORE);
    pending_.clear();
  }

  static constexpr int kTag = 1;

  Mesh mesh_;
  Communicators& communicators_;
  int64_t limit_;
  std::vector<int64_t> ranks_;  // By process.
  int64_t rank_ = 0;
  int64_t position_ = 0;
  std::map<const Step*, Route> routes_;
  Parts outgoing_;
  Parts incoming_;
  std::vector<MPI_Request> pending_;
};

}  // namespace

MPI_Comm Communicators::of(const std::vector<int>& processes) {
  const auto [known, is_new] = known_.try_emplace(processes, MPI_COMM_NULL);
  if (!is_new) return known->second;
  constexpr int kTag = 2;
  MPI_Group all = MPI_GROUP_NULL, members = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  MPI_Group_incl(all, static_cast<int>(processes.size()), processes.data(), &members);
  MPI_Comm_create_group(MPI_COMM_WORLD, members, kTag, &known->second);
  MPI_Group_free(&members);
  MPI_Group_free(&all);
  return known->second;
}

std::unique_ptr<Transport> mpi_transport(const Mesh& mesh, Communicators& communicators, int64_t limit) {
  return std::make_unique<MpiTransport>(mesh, communicators, limit);
}

}  // namespace shardplan
