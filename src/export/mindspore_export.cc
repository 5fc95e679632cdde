// A plan as MindSpore's strategy file.
#include <algorithm>

#include "common/fail.h"
#include "common/units.h"
#include "export/contents.h"
#include "export/exporters.h"
#include "export/strategy_file.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// For each dimension, its axes of the matrix, counted from the right.
std::vector<Shape> axes_of_dims(const TensorLayout& layout, const Shape& matrix) {
  const Shape strides = row_major_strides(matrix);
  std::vector<Shape> dims;
  for (const Split& dim : layout.dims()) {
    Shape& axes = dims.emplace_back();
    for (const DeviceAxis& axis : dim.axes())
      axes.push_back(std::ranges::find(strides, axis.stride) - strides.begin());
    for (int64_t& axis : axes) axis = std::ssize(matrix) - 1 - axis;
    if (axes.empty()) axes.push_back(TensorMap::kWhole);
  }
  return dims;
}

// JSON cannot stack axes, but optimizer sharding says the same for rows that are split again over their
// nearest copies. MindSpore's loader reads that rightly if no other dimension is split.
std::optional<DeviceAxis> as_optimizer_sharding(const TensorLayout& layout) {
  const std::vector<DeviceAxis> used = layout.used_axes();
  if (used.size() != 2 || layout.dims()[0].axes() != used) return std::nullopt;
  const bool is_nearest = used[1].stride == 1 || (used[0].stride == 1 && used[1].stride == used[0].span());
  return is_nearest ? std::optional(used[1]) : std::nullopt;
}

void write_layout(const Placed& placed, bool as_json, strategy::ParallelLayouts& out) {
  const TensorLayout& layout = *placed.layout;
  Shape matrix = layout.device_matrix().entries();
  if (matrix.empty()) matrix = {1};
  std::vector<Shape> dims = axes_of_dims(layout, matrix);
  const auto is_stacked = [&] {
    return std::ranges::any_of(dims, [](const Shape& axes) { return axes.size() > 1; });
  };
  DeviceAxis shared = {0, 0};
  if (as_json && is_stacked()) {
    const auto copies = as_optimizer_sharding(layout);
    if (!copies) {
      fail(
          "'{}' is {}, and the JSON form of a strategy file cannot stack those axes; for protobuf, give a "
          "file name that does not end in .json",
          placed.tensor->name, to_string(layout));
    }
    shared = *copies;
    dims[0].pop_back();
  }
  set_dims(out.add_dev_matrix(), matrix);
  if (is_stacked()) {
    for (const Shape& axes : dims) set_dims(out.add_tensor_map(), axes);
    if (dims.size() == 1) out.add_tensor_map();  // Or it would read as a plain map.
  } else {
    strategy::TensorMap* map = out.add_tensor_map();
    for (const Shape& axes : dims) set_dims(map, axes);
  }
  out.add_param_split_shape();
  out.add_indices_offset();
  out.set_field(0);
  out.set_opt_weight_shard_step(static_cast<int32_t>(shared.stride));
  out.set_opt_weight_shard_size(static_cast<int32_t>(shared.count));
}

// Whether the inputs' slices tell how an op is split. They do not where it splits an output further, as Tile
// may.
bool has_strategy(const Sharding& sharding) {
  std::vector<DeviceAxis> axes;
  for (const TensorLayout& input : sharding.inputs) {
    if (why_inexpressible(input, Target::kMindSpore)) return false;
    std::ranges::copy(input.used_axes(), std::back_inserter(axes));
  }
  const auto splits_an_input = [&](const DeviceAxis& axis) {
    return std::ranges::any_of(axes, [&](const DeviceAxis& other) {
      return other.stride <= axis.stride && axis.span() <= other.span();
    });
  };
  return std::ranges::all_of(sharding.outputs, [&](const TensorLayout& output) {
    return !why_inexpressible(output.merged(), Target::kMindSpore) &&
           std::ranges::all_of(output.used_axes(), splits_an_input);
  });
}

void add_strategy(const std::string& name, std::span<const TensorLayout> inputs,
                  strategy::ParallelStrategyMap& map) {
  strategy::ParallelStrategyItem& item = *map.add_parallel_strategy_item();
  item.set_node_name(name);
  item.mutable_parallel_strategys()->set_stage(0);
  for (const TensorLayout& layout : inputs) {
    strategy::Dims& slices = *item.mutable_parallel_strategys()->add_parallel_strategy();
    for (const Split& dim : layout.dims()) slices.add_dim(group_size(dim.axes()));
  }
}

// The imported op that this node is the whole of, on the same inputs.
const Op* written_op(const Plan& plan, const Node& node, const std::vector<int>& nodes_of_op) {
  const TensorId origin = plan.origins[node.outputs[0]];
  if (origin < 0 || plan.imported[origin].producer < 0) return nullptr;
  const Node& written = plan.imported.nodes()[plan.imported[origin].producer];
  const auto origin_of = [&](TensorId id) { return plan.origins[id]; };
  const auto is_internal = [&](TensorId id) { return plan.imported[id].internal; };
  const bool is_same = nodes_of_op[written.op] == 1 && written.primitive == node.primitive &&
                       std::ranges::equal(node.inputs, written.inputs, {}, origin_of) &&
                       std::ranges::none_of(written.inputs, is_internal);
  return is_same ? &plan.imported.ops()[written.op] : nullptr;
}

// Returns how many ops got one.
int64_t add_op_strategies(const Plan& plan, std::set<std::string> taken, strategy::ParallelStrategyMap& map) {
  std::vector<int> nodes_of_op(plan.imported.ops().size());
  for (const Node& node : plan.imported.nodes()) ++nodes_of_op[node.op];
  int64_t count = 0;
  for (const Instruction& instruction : plan.program.instructions) {
    const Compute* compute = instruction.compute();
    if (compute == nullptr) continue;
    const Node& node = plan.graph.nodes()[compute->node];
    const Op* op = plan.graph.pass_of(node) == Pass::kForward ? written_op(plan, node, nodes_of_op) : nullptr;
    if (op == nullptr || op->type == "Reshape" || !has_strategy(compute->sharding)) continue;
    const std::string& name = op->name.empty() ? plan.graph[node.outputs[0]].name : op->name;
    if (!taken.insert(name).second) continue;
    add_strategy(name, compute->sharding.inputs, map);
    ++count;
  }
  return count;
}

// The moments are named as by MindSpore's AdamWeightDecay, since its loader leaves whole what the file lacks.
std::string mindspore_name(const Graph& graph, const Tensor& tensor) {
  if (tensor.role != Role::kOptimizerState || tensor.parameter < 0) return tensor.name;
  const std::string& parameter = graph[tensor.parameter].name;
  return (tensor.name.starts_with(parameter + ":m") ? "adam_m." : "adam_v.") + parameter;
}

std::vector<std::string> names_of(std::span<const Placed> tensors) {
  std::vector<std::string> names;
  for (const Placed& placed : tensors) names.push_back(placed.tensor->name);
  return names;
}

// The parameters that these lay out otherwise than they are stored.
std::vector<std::string> unlike_stored(const Plan& plan, std::vector<Placed> copies) {
  std::erase_if(copies, [&](const Placed& copy) {
    const BufferId home = plan.program.homes[copy.tensor - plan.graph.tensors().data()];
    return *copy.layout == plan.program.buffers[home].layout;
  });
  return names_of(copies);
}

}  // namespace

Export export_mindspore(const Plan& plan, bool as_json) {
  const PlacedTensors contents = contents_of(plan);
  if (!plan.program.mesh.rank_list().empty())
    fail("the mesh {} has a rank list, and a strategy file has none", to_string(plan.program.mesh));
  StrategyDocument document;
  document.map.set_current_stage(1);
  for (const std::vector<Placed>* stored : {&contents.parameters, &contents.optimizer_state}) {
    require_expressible(*stored, Target::kMindSpore);
    for (const Placed& placed : *stored) {
      if (std::string name = placed.tensor->name; take_stage(name))
        fail("MindSpore would read the start of the name '{}' as a pipeline stage", placed.tensor->name);
      strategy::ParallelLayoutItem& item = *document.map.add_parallel_layout_item();
      item.set_param_name(mindspore_name(plan.graph, *placed.tensor));
      write_layout(placed, as_json, *item.mutable_parallel_layouts());
      document.shapes.push_back(placed.tensor->shape);
    }
  }

  // MindSpore's op for the inputs. Its loader takes the pipeline stage from the first strategy.
  const std::string dataset = "_VirtualDataset";
  std::vector<std::string> not_carried;
  std::vector<TensorLayout> inputs;
  for (const auto& [tensor, layout] : contents.inputs) {
    inputs.push_back(*layout);
    if (const auto reason = why_inexpressible(*layout, Target::kMindSpore))
      not_carried.push_back(fmt::format("the inputs' strategy, because of '{}': {}", tensor->name, *reason));
  }
  if (!not_carried.empty()) inputs.clear();
  add_strategy(dataset, inputs, document.map);
  const int64_t with_strategy = add_op_strategies(plan, {dataset}, document.map);
  const int64_t ops = std::ranges::count(plan.imported.ops(), Pass::kForward, &Op::pass);

  const auto lacks = [&](std::string_view what, const std::vector<std::string>& names) {
    if (!names.empty()) not_carried.push_back(fmt::format("the {} of {}", what, some_of(names)));
  };
  if (plan.program.mesh.size() > 1) {
    not_carried.emplace_back(
        "which ranks get which slice of the graph's inputs or an op's: a strategy only counts slices");
    if (with_strategy < ops) {
      not_carried.push_back(
          fmt::format("the strategies of {} of {}: they run as other kernels, or in ways that "
                      "MindSpore lacks",
                      ops - with_strategy, count_of(ops, "op")));
    }
    std::vector<Placed> masters = contents.optimizer_state;
    std::erase_if(masters, [](const Placed& state) { return state.tensor->role != Role::kMasterWeights; });
    lacks("name in MindSpore", names_of(masters));
    lacks("compute layout", unlike_stored(plan, contents.compute));
    lacks("gradient's layout", unlike_stored(plan, contents.gradients));
    lacks("layout", names_of(contents.intermediates));
    lacks("output layout", names_of(contents.outputs));
  }
  std::ranges::move(decisions_beyond_layouts(plan), std::back_inserter(not_carried));
  return {as_json ? strategy_json(document) : document.map.SerializeAsString(), std::move(not_carried)};
}

}  // namespace shardplan
