#include "planner/pins.h"

#include <algorithm>

#include "common/fail.h"
#include "graph/strategy.h"
#include "planner/catalog.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

using Layouts = std::map<TensorId, TensorLayout>;

const TensorLayout* find(const Layouts& layouts, TensorId tensor) {
  const auto found = layouts.find(tensor);
  return found == layouts.end() ? nullptr : &found->second;
}

class Resolver {
 public:
  Resolver(const Graph& graph, const MatchedPins& matched, const Mesh& mesh, bool mesh_is_given)
      : graph_(graph), matched_(matched), mesh_(mesh), mesh_is_given_(mesh_is_given) {}

  Pins run() {
    for (TensorId id = 0; id < std::ssize(matched_); ++id) {
      const auto read = [&](const Pin* pin, std::string_view suffix, Layouts& layouts) {
        if (pin == nullptr) return;
        within(fmt::format("the pin on '{}{}'", handle_of(graph_, id), suffix),
               [&] { layouts[id] = parse(pin->layout, id); });
      };
      read(matched_[id].home, "", pins_.tensors);
      read(matched_[id].use, ":use", pins_.uses);
    }
    const std::vector<Node>& nodes = graph_.nodes();
    for (int index = 0, first = 0; index < std::ssize(graph_.ops()); ++index) {
      int end = first;
      while (end < std::ssize(nodes) && nodes[end].op == index) ++end;
      const Op& op = graph_.ops()[index];
      if (has_strategy(op)) within(op.label(), [&] { follow(op, first, end); });
      first = end;
    }
    return std::move(pins_);
  }

 private:
  TensorLayout parse(const std::string& text, TensorId id) const {
    TensorLayout layout;
    try {
      layout = parse_layout(text, graph_[id].shape, mesh_is_given_ ? mesh_ : Mesh({{"rank", mesh_.size()}}))
                   .on(mesh_);
    } catch (const Error& error) {
      if (mesh_is_given_ || std::string_view(error.what()).find("mesh axis") == std::string_view::npos) throw;
      fail("layout '{}' names mesh axes, so it needs a mesh: give one with --mesh", text);
    }
    const Merge merge = layout.merge();
    const Tensor& tensor = graph_[id];
    if (!layout.pending().empty() && graph_.is_training_step() && tensor.role != Role::kComputed &&
        tensor.role != Role::kInput && tensor.role != Role::kSum) {
      fail("a weight or its state cannot be stored as a pending {} in training", name_of(merge));
    }
    if (!layout.pending().empty() &&
        (merge == Merge::kBest || (graph_[id].dtype() == DType::kBool && merge < Merge::kMax))) {
      fail("{} cannot hold a pending {}", type_of(graph_[id]), name_of(merge));
    }
    return layout;
  }

  TensorLayout place(const OperandPin& pin, TensorId id) const {
    const auto* given = std::get_if<MatrixPin>(&pin);
    if (given == nullptr) return parse(std::get<std::string>(pin), id);
    const int64_t slices = element_count(given->matrix);
    if (mesh_.size() % slices != 0) {
      fail("its strategy makes {} slices, which do not divide among {} devices", slices, mesh_.size());
    }
    const bool copies_first = given->table_slices > 1 && given->table_slices < mesh_.size();
    const int64_t copies_last = copies_first ? 1 : mesh_.size() / slices;
    const Shape strides = row_major_strides(given->matrix);
    std::vector<Split> dims;
    for (const int axis : given->axis_of_dim) {
      const DeviceAxis devices =
          axis < 0 ? DeviceAxis() : DeviceAxis{strides[axis] * copies_last, given->matrix[axis]};
      dims.push_back(Split::over(graph_[id].shape[dims.size()], {&devices, 1}));
    }
    return {mesh_, std::move(dims)};
  }

  // MindSpore reads an out_strategy against what the op makes: the same slices, or those and a
  // reduce-scatter.
  std::optional<TensorLayout> place_like(const OperandPin& pin, const TensorLayout* made) const {
    const auto* given = std::get_if<MatrixPin>(&pin);
    if (given == nullptr || made == nullptr) return std::nullopt;
    std::vector<DeviceAxis> pending = made->pending();
    std::vector<Split> dims = made->dims();
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      std::vector<DeviceAxis> axes = dims[dim].axes();
      if (group_size(axes) == given->matrix[dim]) continue;
      std::ranges::copy(std::exchange(pending, {}), std::back_inserter(axes));
      if (group_size(axes) != given->matrix[dim]) return std::nullopt;
      dims[dim] = Split::over(dims[dim].extent(), axes);
    }
    return TensorLayout(mesh_, std::move(dims));
  }

  // Makes the node run in the layouts that its operands have, if they are known and it can.
  const Sharding* fix(int index, const Layouts& wanted, const Layouts& made) {
    const Node& node = graph_.nodes()[index];
    KnownLayouts known(node);
    bool complete = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId id = node.inputs[i];
      known.inputs[i] = wanted.contains(id) ? find(wanted, id) : find(made, id);
      complete &= known.inputs[i] != nullptr || element_count(graph_[id].shape) == 1;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!graph_[node.outputs[i]].internal) known.outputs[i] = find(wanted, node.outputs[i]);
    }
    std::vector<Sharding> shardings = complete ? match(node, mesh_, known) : std::vector<Sharding>();
    if (!shardings.empty()) return &(pins_.nodes[index] = std::move(shardings)).front();

    for (const TensorId id : node.inputs) {
      if (wanted.contains(id)) pins_.detours.try_emplace({index, id}, wanted.at(id));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (known.outputs[i] != nullptr) pins_.tensors.try_emplace(node.outputs[i], *known.outputs[i]);
    }
    return nullptr;
  }

  // Carries an op's strategy through its nodes, first to end.
  void follow(const Op& op, int first, int end) {
    Layouts wanted, made;
    for (const auto& [id, pin] : op.strategy) wanted[id] = place(pin, id);
    const bool output_is_pinned = !op.out_strategy.empty() ||
                                  (first < end && pins_.tensors.contains(graph_.nodes()[end - 1].outputs[0]));
    std::map<Shape, TensorLayout> last_of_shape;
    for (int index = first; index < end && !wanted.empty(); ++index) {
      const Sharding* sharding = fix(index, wanted, made);
      for (size_t i = 0; sharding != nullptr && i < sharding->outputs.size(); ++i) {
        const TensorId id = graph_.nodes()[index].outputs[i];
        const TensorLayout& layout = last_of_shape[graph_[id].shape] = sharding->outputs[i];
        // MindSpore ends a split sum with an all-reduce. Gather may scatter instead, so that is left open.
        if (!layout.pending().empty() && (output_is_pinned || layout.merge() == Merge::kBits)) continue;
        made[id] = layout.merged();
        if (!layout.pending().empty() && !graph_[id].internal) pins_.tensors.try_emplace(id, made[id]);
      }
    }
    for (const auto& [id, pin] : op.out_strategy) {
      const auto natural = last_of_shape.find(graph_[id].shape);
      const auto alike = place_like(pin, natural == last_of_shape.end() ? nullptr : &natural->second);
      const TensorLayout layout = alike ? *alike : place(pin, id);
      if (matched_[id].home != nullptr && pins_.tensors.at(id) != layout) {
        fail("two pins on '{}' conflict: its out_strategy asks for {}, and the pin '{}' for {}",
             graph_[id].name, to_string(layout), matched_[id].home->glob, matched_[id].home->layout);
      }
      pins_.tensors[id] = layout;
    }
  }

  const Graph& graph_;
  const MatchedPins& matched_;
  const Mesh& mesh_;
  bool mesh_is_given_;
  Pins pins_;
};

}  // namespace

Pins resolve_pins(const Graph& graph, const MatchedPins& matched, const Mesh& mesh, bool mesh_is_given) {
  return Resolver(graph, matched, mesh, mesh_is_given).run();
}

std::optional<std::string> why_inexpressible(const Graph& graph, const Pins& pins, Target target) {
  std::optional<std::string> found;
  const auto check = [&](TensorId id, std::string_view suffix, const TensorLayout& layout) {
    const auto reason = found ? std::nullopt : why_inexpressible(layout, target);
    if (!reason) return;
    const bool has_handle = !graph[id].internal || graph[id].parameter >= 0;
    found = fmt::format("{} is pinned to {} on {}, which {} cannot express: {}",
                        has_handle ? fmt::format("'{}{}'", handle_of(graph, id), suffix) : graph.describe(id),
                        to_string(layout), to_string(layout.mesh()), name_of(target), *reason);
  };
  for (const auto& [index, shardings] : pins.nodes) {
    const Node& node = graph.nodes()[index];
    for (size_t i = 0; i < node.inputs.size() + node.outputs.size(); ++i)
      check(operand_of(node, i), "", operand_of(shardings.front(), i).merged());
  }
  for (const auto& [read, layout] : pins.detours) check(read.second, "", layout);
  for (const auto& [id, layout] : pins.tensors) check(id, "", layout);
  for (const auto& [id, layout] : pins.uses) check(id, ":use", layout);
  return found;
}

std::vector<std::string> written_layouts(const Graph& graph) {
  std::vector<std::string> texts;
  texts.reserve(graph.pins.size());
  for (const Pin& pin : graph.pins) texts.push_back(pin.layout);
  for (const Op& op : graph.ops()) {
    for (const Op::Pins* operands : {&op.strategy, &op.out_strategy}) {
      for (const auto& [id, pin] : *operands) {
        if (const auto* text = std::get_if<std::string>(&pin)) texts.push_back(*text);
      }
    }
  }
  return texts;
}

}  // namespace shardplan
