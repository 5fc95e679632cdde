#include "shardplan/redistribute/rank_step.h"

#include <algorithm>

#include "redistribute/axes.h"
#include "redistribute/overlap.h"
#include "redistribute/senders.h"
#include "redistribute/step.h"

namespace shardplan {
namespace {

// One end of the copies, padded to `size` if that is more.
Message message_of(int64_t peer, std::vector<Copy>&& copies, Region Copy::*end, int64_t size) {
  Message message = {peer};
  for (Copy& copy : copies) {
    message.size += element_count((copy.*end).shape);
    message.regions.push_back(std::move(copy.*end));
  }
  message.size = std::max(message.size, size);
  return message;
}

class RankPlanner {
 public:
  explicit RankPlanner(const Step& step)
      : step_(step), from_mesh_(step.from.mesh()), to_mesh_(step.to.mesh()), overlaps_(step.from, step.to) {
    if (step.kind == StepKind::kSlice) identity_axes_ = identity_axes(step);
    if (step.kind == StepKind::kPermute || step.kind == StepKind::kExchange) {
      senders_.emplace(Comparison(step.from, step.to).grid);
    }
  }

  RankStep plan(int64_t rank) {
    const auto before = from_mesh_.position_of(rank);
    RankStep part = local_part(before, to_mesh_.position_of(rank));
    if (senders_) {
      add_messages(*senders_, rank, part);
    } else if (communicates(step_.kind) && before) {
      const std::vector<int64_t> members = group_of(*before, step_.axes);
      for (const int64_t member : members) part.group.push_back(from_mesh_.rank_at(member));
      if (step_.kind == StepKind::kAllReduce) {
        add_ring(*before, part);
      } else {
        add_equal_parts(*before, members, part);
      }
    }
    for (Round& round : part.rounds) {
      std::ranges::sort(round.sends, {}, &Message::peer);
      std::ranges::sort(round.receives, {}, &Message::peer);
    }
    return part;
  }

  Pull pull(int64_t position) {
    RankStep own = local_part(position, position);
    Pull pull = {own.fills_identity};
    pull.fetches.push_back({position, std::move(own.copies)});
    if (!senders_ && step_.kind != StepKind::kAllGather && step_.kind != StepKind::kAllToAll) return pull;
    // In a collective, the sender is the holder in the receiver's own group.
    const int64_t own_tile = position_in_group(index_in_group(position, split_axes_), split_axes_);
    const auto choice =
        senders_ ? senders_->choice_of(position) : Senders::Choice{position - own_tile, own_tile};
    for (const auto& [tile, count] : overlaps_.shares_of(position)) {
      if (tile != choice.own_tile)
        pull.fetches.push_back({tile + choice.copy, overlaps_.copies(tile, position)});
    }
    return pull;
  }

 private:
  RankStep local_part(std::optional<int64_t> before, std::optional<int64_t> after) const {
    RankStep part;
    if (before && after && index_in_group(*after, identity_axes_) == 0)
      part.copies = overlaps_.copies(*before, *after);
    if (communicates(step_.kind) || !after) return part;
    int64_t copied = 0;
    for (const Copy& copy : part.copies) copied += element_count(copy.to.shape);
    part.fills_identity = copied < element_count(step_.to.shape_at(*after));
    return part;
  }

  void add_equal_parts(int64_t position, const std::vector<int64_t>& members, RankStep& part) const {
    const int64_t size = step_.received / (step_.group - 1);
    Round& round = part.rounds.emplace_back();
    round.merges = step_.kind == StepKind::kReduceScatter;
    for (const int64_t member : members) {
      if (member == position) continue;
      const int64_t peer = from_mesh_.rank_at(member);
      round.sends.push_back(message_of(peer, overlaps_.copies(position, member), &Copy::from, size));
      round.receives.push_back(message_of(peer, overlaps_.copies(member, position), &Copy::to, size));
    }
  }

  // Each chunk goes round once to be merged and once more to be handed out, so all copies of it are the same.
  void add_ring(int64_t position, RankStep& part) const {
    const int64_t members = step_.group, own = index_in_group(position, step_.axes);
    const int64_t size = element_count(step_.to.shape_at(position));
    const auto add_chunk = [&](int64_t chunk, int64_t member, std::vector<Message>& messages) {
      const auto start = [&](int64_t i) { return size / members * i + size % members * i / members; };
      const int64_t begin = start(chunk % members), length = start(chunk % members + 1) - begin;
      if (length > 0) messages.push_back({part.group[member % members], {{begin, {length}, {1}}}, length});
    };
    for (int64_t turn = 0; turn < 2 * (members - 1); ++turn) {
      Round& round = part.rounds.emplace_back();
      round.forwards = true;
      round.merges = turn < members - 1;
      add_chunk(own + 2 * members - turn, own + 1, round.sends);
      add_chunk(own + 2 * members - turn - 1, own + members - 1, round.receives);
    }
  }

  void add_messages(const Senders& senders, int64_t rank, RankStep& part) {
    const int64_t padded = step_.kind == StepKind::kPermute ? step_.received : 0;
    Round& round = part.rounds.emplace_back();
    if (const auto after = to_mesh_.position_of(rank)) {
      const Senders::Choice choice = senders.choice_of(*after);
      for (const auto& [tile, count] : overlaps_.shares_of(*after)) {
        if (tile == choice.own_tile) continue;
        const int64_t peer = from_mesh_.rank_at(tile + choice.copy);
        round.receives.push_back(message_of(peer, overlaps_.copies(tile, *after), &Copy::to, padded));
      }
    }
    if (const auto before = from_mesh_.position_of(rank)) {
      const int64_t tile = senders.tile_at(*before);
      for (int64_t receiver = 0; receiver < to_mesh_.size(); ++receiver) {
        const Senders::Choice choice = senders.choice_of(receiver);
        if (tile == choice.own_tile || tile + choice.copy != *before) continue;
        std::vector<Copy> copies = overlaps_.copies(tile, receiver);
        if (copies.empty()) continue;
        round.sends.push_back(message_of(to_mesh_.rank_at(receiver), std::move(copies), &Copy::from, padded));
      }
    }
    for (const auto* messages : {&round.sends, &round.receives}) {
      for (const Message& message : *messages) part.group.push_back(message.peer);
    }
    if (!part.group.empty()) part.group.push_back(rank);
    std::ranges::sort(part.group);
    part.group.erase(std::unique(part.group.begin(), part.group.end()), part.group.end());
  }

  const Step& step_;
  const Mesh& from_mesh_;
  const Mesh& to_mesh_;
  Overlaps overlaps_;
  std::vector<DeviceAxis> split_axes_ = split_axes(step_.from);
  std::vector<DeviceAxis> identity_axes_;
  std::optional<Senders> senders_;
};

}  // namespace

std::vector<RankStep> rank_steps(const Step& step, std::span<const int64_t> ranks) {
  std::vector<RankStep> parts(ranks.size());
  if (element_count(step.from.shape()) == 0) return parts;
  RankPlanner planner(step);
  std::ranges::transform(ranks, parts.begin(), [&](int64_t rank) { return planner.plan(rank); });
  return parts;
}

RankStep rank_step(const Step& step, int64_t rank) { return std::move(rank_steps(step, {&rank, 1}).front()); }

void for_each_pull(const Step& step, std::span<const int64_t> positions,
                   const std::function<void(int64_t, const Pull&)>& visit) {
  if (element_count(step.from.shape()) == 0) return;
  RankPlanner planner(step);
  for (const int64_t position : positions) visit(position, planner.pull(position));
}

}  // namespace shardplan
