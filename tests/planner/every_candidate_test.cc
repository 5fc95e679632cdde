// Runs every candidate of every op against the unsharded result.
#include "executor/devices.h"
#include "executor/shared_memory.h"
#include "op_cases.h"
#include "planner/catalog.h"
#include "shardplan/graph/fuse.h"

namespace shardplan {
namespace {

// Just the nodes of one node's gradient, with its operands as inputs.
Graph backward_of(const Graph& graph, const Node& forward) {
  Graph backward;
  backward.origin = "the gradient of " + graph.origin;
  const auto input = [&](TensorId id) {
    return backward.add_source({fmt::format("t{}", id), Role::kInput, graph[id].element, graph[id].shape});
  };
  Pullback back{backward, forward, {input(forward.outputs[0])}};
  for (TensorId& id : back.node.inputs) {
    back.wanted.push_back(is_float(graph[id].dtype()));
    id = input(id);
  }
  backward.begin_op("backward", "Gradient");
  forward.primitive->gradient(back);
  return backward;
}

std::vector<Graph> graphs() {
  std::vector<Graph> all;
  for (const OpCase& test : op_cases())
    all.emplace_back(graph_of(test)).origin = test.op + " " + test.inputs + " " + test.attrs;
  // The primitives that only rewrites make.
  for (const std::string& json :
       {spec("q:3,5,2 k:2,7 v:7,3 m:bool:5,7 low:",
             {node("MatMul", "q k", "s"), node("Where", "m s low", "t"), node("Softmax", "t", "p"),
              node("MatMul", "p v", "y")}),
        spec("w:3,5,2 i:int64:7 t:7,2,3", {node("Gather", "w i", "own"), node("MatMul", "own t", "y")}),
        spec("a:3,5,2 b:7,10",
             {node("Flatten", "a", "f"), node("Gemm", "f b", "y", R"("attrs": {"transB": 1})")})}) {
    const Graph written = parse_spec(json);
    all.emplace_back(rewrite(written, std::vector<bool>(written.tensors().size())).graph).origin = json;
  }
  // The primitives that only gradients make.
  for (size_t index = 0, count = all.size(); index < count; ++index) {
    for (const Node& forward : std::vector(all[index].nodes())) {
      const std::string_view name = forward.primitive->name;
      if (!std::set<std::string_view>{"Attention", "Experts", "Convolve", "Pool", "Gather"}.contains(name))
        continue;
      if (is_float(all[index][forward.outputs[0]].dtype())) all.push_back(backward_of(all[index], forward));
    }
  }
  // Fused chains, some with several outputs or a reduction.
  for (const std::string& json :
       {spec("a:bfloat16:3,5 b:bfloat16:5", {node("LayerNormalization", "a b", "x y z")}),
        spec("a:3,5 b:5 c:3,1", {node("Mean", "a b c", "y")})}) {
    const Graph written = parse_spec(json);
    all.emplace_back(fuse(written, std::vector<bool>(written.tensors().size()), true).graph).origin = json;
  }
  return all;
}

// Few values, so that there are ties, and all exact in any float. Half of the indices count from the end.
Values inputs_for(const Graph& graph, std::mt19937_64& random) {
  Values values = gather_sources(graph, {}, random()).values;
  if (!graph.nodes().empty() && graph.nodes()[0].primitive->name == "Experts") {
    values[graph.nodes()[0].inputs[2]] = integers({7}, {2, -1, 0, 0, 1, -3, 2});
  }
  for (auto& [id, value] : values) {
    if (graph[id].role != Role::kInput || !is_float(value->dtype())) continue;
    Numbers numbers(value->size());
    for (double& number : numbers) number = static_cast<double>(pick(random, -4, 4)) / 4;
    value = array(value->shape(), numbers, value->dtype());
  }
  for (const Node& node : graph.nodes()) {
    const bool indexes = node.primitive->name == "Gather" || node.primitive->name.starts_with("Scatter");
    if (!indexes || graph[node.inputs[1]].role != Role::kInput) continue;
    Value& indices = values[node.inputs[1]];
    std::vector<int64_t> numbers = indices->to_integers();
    for (int64_t& index : numbers) index = pick(random, 0, 1) == 0 ? index : -1 - index;
    indices = integers(indices->shape(), numbers, indices->dtype());
  }
  return values;
}

// As scatter, but with unequal parts of mixed sign on all the devices of a pending sum, and the value of any
// other reduction on a device of its group that varies by element.
Shards scatter_unevenly(const Array& whole, const TensorLayout& layout, const ElementType& type,
                        std::mt19937_64& random) {
  const std::vector<int64_t> members = group_of(0, layout.pending());
  Shards shards = scatter(whole, layout, type);
  if (members.size() == 1) return shards;
  std::vector<Numbers> parts(members.size(), shards[members[1]].size() > 0
                                                 ? Numbers(whole.size(), shards[members[1]].to_doubles()[0])
                                                 : Numbers());
  const Numbers value = whole.to_doubles();
  for (int64_t i = 0; i < whole.size(); ++i) {
    const int64_t keeper = pick(random, 0, std::ssize(members) - 1);
    parts[keeper][i] = value[i];
    for (int64_t other = 0; layout.merge() == Merge::kSum && other < std::ssize(members); ++other) {
      if (other == keeper) continue;
      parts[other][i] =
          static_cast<double>(pick(random, is_signed(type.dtype) ? -3 : 0, is_signed(type.dtype) ? 3 : 0));
      parts[keeper][i] -= parts[other][i];
    }
  }
  for (size_t n = 0; n < members.size(); ++n) {
    Shards part = scatter(Array::of(type.dtype, whole.shape(), parts[n]), layout.merged(), type);
    for (int64_t position = 0; position < std::ssize(shards); ++position) {
      if (group_of(position, layout.pending())[n] == position) shards[position] = std::move(part[position]);
    }
  }
  return shards;
}

struct Coverage {
  int candidates = 0;
  int with_empty_shards = 0;
  int with_pending_inputs = 0;
  int with_letters = 0;
  std::set<const Primitive*> primitives;
};

void check(const NodeView& view, const Sharding& sharding, const std::vector<Value>& inputs,
           std::mt19937_64& random, Coverage& coverage) {
  const Mesh& mesh = sharding.outputs[0].mesh();
  SCOPED_TRACE(std::string(view.node.primitive->name) + " " + testing::PrintToString(sharding.inputs) +
               " -> " + testing::PrintToString(sharding.outputs));
  ASSERT_TRUE(is_valid(view.node, mesh, sharding));
  std::vector<Shards> shards;
  std::vector<const Shards*> operands;
  shards.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    operands.push_back(&shards.emplace_back(
        scatter_unevenly(*inputs[i], sharding.inputs[i], view.input(i).element, random)));
    coverage.with_pending_inputs += sharding.inputs[i].pending().empty() ? 0 : 1;
  }
  SharedMemory transport(mesh.size());
  const std::vector<Shards> outputs = run_node(view, sharding, operands, transport);
  const std::vector<Value> expected = evaluate_node(view.graph, view.node, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    ASSERT_TRUE(
        close(collect(outputs[i], sharding.outputs[i], view.output(i).element), *expected[i], 1e-5, 1e-5));
  }
  const Work work = work_of(view, sharding);
  const int64_t received = std::reduce(transport.received.begin(), transport.received.end());
  if (work.expected_bytes == work.received_bytes) {
    ASSERT_EQ(received, work.received_bytes);
  }
  ASSERT_LE(received, work.received_bytes);

  ++coverage.candidates;
  coverage.with_letters += received > 0 ? 1 : 0;
  coverage.with_empty_shards += expected[0]->size() > 0 && outputs[0].back().size() == 0 ? 1 : 0;
  coverage.primitives.insert(view.node.primitive);
}

TEST(EveryCandidate, GivesTheUnshardedResultWithThePredictedTraffic) {
  std::mt19937_64 random(2);
  const Cluster cluster = Cluster::load("h100");
  Coverage coverage;
  for (const Graph& graph : graphs()) {
    SCOPED_TRACE(graph.origin);
    const Factorings factorings(graph);
    const Values sources = inputs_for(graph, random);
    for (const char* mesh : {"x=2,y=4", "x=3,y=2", "x=7"}) {
      Catalog catalog(graph, factorings, Mesh::parse(mesh), cluster, std::nullopt);
      for (const Node& node : graph.nodes()) {
        const std::vector<Value> inputs = evaluate(graph, node.inputs, sources);
        std::set<const Candidates*> sets;
        for (const Merge merge : {Merge::kSum, Merge::kProduct, Merge::kMax, Merge::kMin, Merge::kBits}) {
          if (!inputs.empty() && inputs[0]->dtype() == DType::kBool && merge < Merge::kMax) continue;
          const Candidates* candidates =
              catalog.candidates(node, std::vector(inputs.size(), std::optional(merge)));
          if (!sets.insert(candidates).second) continue;
          for (const Sharding& sharding : candidates->shardings) {
            ASSERT_NO_FATAL_FAILURE(check({graph, node}, sharding, inputs, random, coverage));
          }
        }
      }
    }
  }
  EXPECT_EQ(coverage.primitives.size(), all_primitives().size());
  EXPECT_GT(coverage.with_empty_shards, coverage.candidates / 10);
  EXPECT_GT(coverage.with_pending_inputs, coverage.candidates / 10);
  EXPECT_GT(coverage.with_letters, 100);
}

}  // namespace
}  // namespace shardplan
