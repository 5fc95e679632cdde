#include "program/buckets.h"

#include <algorithm>

namespace shardplan {
namespace {

// A bucket is full at this share of all that could go into one, so that a small model still has several to
// overlap, within bounds at which latency no longer matters, or alone does.
constexpr int64_t kBucketsWanted = 16;
constexpr int64_t kLeastBucketBytes = int64_t{1} << 20;
constexpr int64_t kMostBucketBytes = int64_t{32} << 20;
// Among many nodes it takes more: so many times what the fastest links move in one collective's latency.
constexpr double kLatenciesPerBucket = 6;

class Bucketer {
 public:
  Bucketer(const Graph& graph, const Program& program, const Forecaster& forecaster,
           const std::vector<Piece>& pieces)
      : graph_(graph), program_(program), forecaster_(forecaster) {
    int64_t total = 0;
    for (const Piece& piece : pieces) total += may_join(piece) ? bytes_of(piece) : 0;
    full_bytes_ = bucket_bytes(total, program.mesh, forecaster.cluster());
  }

  std::vector<Piece> join(std::vector<Piece> pieces, Direction direction) const {
    const Dependencies dependencies(program_, pieces);
    Sweep sweep(pieces, dependencies, direction);
    struct Bucket {
      int first;
      int64_t bytes;
    };
    std::vector<Bucket> open;
    std::vector<int> firsts(pieces.size(), -1);
    const int count = static_cast<int>(pieces.size());
    for (int visited = 0; visited < count; ++visited) {
      const int index = direction == Direction::kForwards ? visited : count - 1 - visited;
      const Piece& piece = pieces[index];
      if (!may_join(piece) || bytes_of(piece) >= full_bytes_) {
        sweep.pass(index);
        continue;
      }
      sweep.unblock(index);
      std::erase_if(open, [&](const Bucket& bucket) { return !sweep.carries(bucket.first); });
      auto bucket = std::ranges::find_if(
          open, [&](const Bucket& other) { return are_alike(pieces[other.first], piece); });
      if (bucket == open.end()) bucket = open.insert(bucket, {index, 0});
      firsts[index] = bucket->first;
      sweep.carry(index);
      sweep.tie(index, bucket->first);
      bucket->bytes += bytes_of(piece);
      if (bucket->bytes >= full_bytes_) sweep.set_down(index);
    }

    std::vector<Piece> joined;
    joined.reserve(pieces.size());
    int previous = -1;
    for (const int index : sweep.finish()) {
      Piece& piece = pieces[index];
      if (firsts[index] >= 0 && firsts[index] == previous) {
        std::ranges::copy(piece.instructions, std::back_inserter(joined.back().instructions));
        joined.back().seconds += piece.seconds;
      } else {
        joined.push_back(std::move(piece));
      }
      previous = firsts[index];
    }
    return joined;
  }

 private:
  const Step& step_at(int instruction) const { return program_.instructions[instruction].move()->step; }
  TensorId tensor_of(const Piece& piece) const {
    return program_.buffers[program_.instructions[piece.instructions[0]].inputs[0]].tensor;
  }

  bool may_join(const Piece& piece) const {
    return piece.kind == Piece::kTransfer && forecaster_.families()[tensor_of(piece)] != Family::kData;
  }

  // The larger end of each redistribution.
  int64_t bytes_of(const Piece& piece) const {
    int64_t bytes = 0;
    for (size_t first = 0; first < piece.instructions.size(); first += piece.length) {
      const BufferId from = program_.instructions[piece.instructions[first]].inputs[0];
      const BufferId to = program_.instructions[piece.instructions[first + piece.length - 1]].outputs[0];
      bytes += std::max(forecaster_.bytes()[from], forecaster_.bytes()[to]);
    }
    return bytes;
  }

  bool are_alike(const Piece& a, const Piece& b) const {
    if (a.length != b.length || graph_[tensor_of(a)].element != graph_[tensor_of(b)].element) return false;
    for (int i = 0; i < a.length; ++i) {
      const Step &one = step_at(a.instructions[i]), &other = step_at(b.instructions[i]);
      if (one.kind != other.kind || one.axes != other.axes || one.from.merge() != other.from.merge())
        return false;
    }
    return true;
  }

  const Graph& graph_;
  const Program& program_;
  const Forecaster& forecaster_;
  int64_t full_bytes_;
};

}  // namespace

int64_t bucket_bytes(int64_t total, const Mesh& mesh, const Cluster& cluster) {
  const double latency = cluster.seconds(Pattern::kRing, cluster.reach(mesh, mesh.device_axes()), 0);
  const double ample = std::min(kLatenciesPerBucket * latency * cluster.levels[0].bandwidth, 0x1p40);
  return std::clamp(total / kBucketsWanted, kLeastBucketBytes,
                    std::max(kMostBucketBytes, static_cast<int64_t>(ample)));
}

std::vector<Piece> fill_buckets(const Graph& graph, const Program& program, const Forecaster& forecaster,
                                std::vector<Piece> pieces) {
  const Bucketer bucketer(graph, program, forecaster, pieces);
  // Gradients wait for later ones, and then weights are fetched with earlier ones.
  return bucketer.join(bucketer.join(std::move(pieces), Direction::kForwards), Direction::kBackwards);
}

}  // namespace shardplan
