#include "graph/training/recompute.h"

#include <algorithm>

#include "graph/copier.h"
#include "graph/primitives/all.h"
#include "graph/training/layers.h"

namespace shardplan {
namespace {

using namespace primitives;

bool is_product(const Node& node) {
  return node.primitive == &kContract || node.primitive == &kConvolve || node.primitive == &kExperts ||
         node.primitive == &kAttention;
}

// Decides which forward tensors the backward pass makes again.
class Policy {
 public:
  Policy(const Graph& step, Recompute mode, bool eager)
      : step_(step), mode_(mode), eager_(eager), facts_(step.tensors().size()), remade_(facts_.size()) {}

  // After `run`. A checkpoint without a compiler keeps every second product, whether or not it is needed.
  std::multimap<int, TensorId> kept_idle() const {
    std::multimap<int, TensorId> by_layer;
    if (!eager_ || mode_ != Recompute::kSelective) return by_layer;
    for (const Node& node : step_.nodes()) {
      const Op& op = step_.ops()[node.op];
      const TensorId id = node.outputs[0];
      if (op.pass == Pass::kForward && op.layer >= 0 && is_product(node) && !remade_[id] &&
          !facts_[id].leaves_layer)
        by_layer.emplace(op.layer, id);
    }
    std::vector<bool> is_needed(facts_.size());
    for (size_t index = step_.nodes().size(); index-- > 0;) {
      const Node& node = step_.nodes()[index];
      if (step_.pass_of(node) != Pass::kForward || (is_needed[node.outputs[0]] && remade_[node.outputs[0]])) {
        for (const TensorId id : node.inputs) is_needed[id] = true;
      }
    }
    std::erase_if(by_layer, [&](const auto& entry) { return is_needed[entry.second]; });
    return by_layer;
  }

  const std::vector<bool>& run() {
    learn_readers();
    for (const TensorId id : step_.sources()) facts_[id].is_small = step_[id].role != Role::kInput;
    const std::vector<bool> by_weights = weight_products(step_);
    std::map<int, int> products;  // So far, by layer.
    for (size_t index = 0; index < step_.nodes().size(); ++index) {
      const Node& node = step_.nodes()[index];
      const Op& op = step_.ops()[node.op];
      if (op.pass != Pass::kForward) break;
      const bool is_costly =
          node.primitive == &kAttention || (by_weights[index] && products[op.layer]++ % 2 == 0);
      const bool is_small = node.primitive == &kReduce || std::ranges::all_of(node.inputs, [&](TensorId id) {
                              return facts_[id].is_small;
                            });
      for (const TensorId id : node.outputs) {
        facts_[id].is_small = is_small;
        if (facts_[id].leaves_layer) continue;
        remade_[id] = op.layer < 0 || mode_ == Recompute::kNone ? is_cheap(node, id)
                                                                : mode_ == Recompute::kFull || !is_costly;
      }
    }
    return remade_;
  }

 private:
  struct Facts {
    bool leaves_op = false;
    bool leaves_layer = false;
    bool feeds_product = false;  // Also through views.
    bool read_backward = false;
    bool is_small = false;  // Made of statistics, weights and constants alone.
    TensorId basis = -1;    // The one kept tensor of its size from which it can be remade.
  };

  void learn_readers() {
    for (size_t index = step_.nodes().size(); index-- > 0;) {
      const Node& node = step_.nodes()[index];
      const Op& op = step_.ops()[node.op];
      for (const TensorId id : node.inputs) {
        Facts& facts = facts_[id];
        facts.read_backward |= op.pass == Pass::kBackward;
        if (op.pass != Pass::kForward || step_[id].producer < 0) continue;
        const int maker = step_.nodes()[step_[id].producer].op;
        facts.leaves_op |= maker != node.op;
        facts.leaves_layer |= step_.ops()[maker].layer != op.layer;
        facts.feeds_product |= is_product(node) || (is_view(node) && facts_[node.outputs[0]].feeds_product);
      }
    }
  }

  // What a framework does not store even without recomputation: views, the insides of its kernels, and what
  // its compiler can work out from one tensor that it does store.
  bool is_cheap(const Node& node, TensorId id) {
    Facts& facts = facts_[id];
    if (is_view(node)) {
      const TensorId base = node.inputs[0];
      facts.basis = remade_[base] ? facts_[base].basis : base;
      const bool is_stored_anyway =
          facts.basis >= 0 && (step_[facts.basis].producer < 0 || facts_[facts.basis].read_backward);
      // Otherwise the view is kept in place of its base, unless a chain of element-wise steps runs through
      // it.
      return is_stored_anyway || facts_[base].read_backward || node.primitive == &kTile ||
             (remade_[base] && (step_[id].internal || step_[id].shape == step_[base].shape));
    }
    if ((node.primitive != &kApply && node.primitive != &kCast) || facts.is_small || facts.feeds_product)
      return false;
    std::set<TensorId> bases;
    for (const TensorId input : node.inputs) {
      if (element_count(step_[input].shape) == element_count(step_[id].shape))
        bases.insert(remade_[input] ? facts_[input].basis : input);
    }
    facts.basis = bases.size() == 1 ? *bases.begin() : -1;
    if (step_[id].internal && !facts.leaves_op) return true;
    return !eager_ && step_.ops()[node.op].layer >= 0 && facts.basis >= 0;
  }

  const Graph& step_;
  Recompute mode_;
  bool eager_;
  std::vector<Facts> facts_;
  std::vector<bool> remade_;
};

class Recomputer {
 public:
  Recomputer(const Graph& step, Policy& policy)
      : step_(step),
        remade_(policy.run()),
        idle_(policy.kept_idle()),
        copier_(step),
        clones_(remade_.size(), -1) {}

  Rewritten run(const std::vector<int>& order) {
    copier_.copy_sources(std::vector<bool>(remade_.size(), true));
    for (size_t first = 0, end = 0; first < order.size(); first = end) {
      const int op = step_.nodes()[order[first]].op;
      while (end < order.size() && step_.nodes()[order[end]].op == op) ++end;
      const std::span<const int> members = std::span(order).subspan(first, end - first);
      const bool is_backward = step_.ops()[op].pass == Pass::kBackward;
      if (is_backward) {
        release_idle(step_.ops()[op].layer);
        remake_inputs(members);
      }
      for (const int index : members) {
        const Node& node = step_.nodes()[index];
        copier_.copy(node, is_backward ? inputs_again(node) : copier_[node.inputs]);
      }
    }
    return copier_.finish(step_.outputs());
  }

 private:
  std::vector<TensorId> inputs_again(const Node& node) {
    std::vector<TensorId> inputs;
    inputs.reserve(node.inputs.size());
    for (const TensorId id : node.inputs) inputs.push_back(remade_[id] ? clones_[id] : copier_[id]);
    return inputs;
  }

  void enter_again(int op) { copier_.enter(op, step_.ops()[op].type + " again", Pass::kBackward); }

  // A view that nothing reads holds each until its layer's turn.
  void release_idle(int layer) {
    for (auto entry = idle_.find(layer); entry != idle_.end(); entry = idle_.find(layer)) {
      const TensorId id = entry->second;
      enter_again(step_.nodes()[step_[id].producer].op);
      copier_.graph().add_node(kReshape.name, {copier_[id]}, {{"shape", step_[id].shape}});
      idle_.erase(entry);
    }
  }

  void remake_inputs(std::span<const int> readers) {
    std::set<int> missing;
    for (std::vector<int> open(readers.begin(), readers.end()); !open.empty();) {
      const Node& node = step_.nodes()[open.back()];
      open.pop_back();
      for (const TensorId id : node.inputs) {
        if (remade_[id] && clones_[id] < 0 && missing.insert(step_[id].producer).second)
          open.push_back(step_[id].producer);
      }
    }
    for (const int index : missing) {
      const Node& node = step_.nodes()[index];
      enter_again(node.op);
      const std::vector<TensorId> outputs = copier_.repeat(node, inputs_again(node));
      for (size_t i = 0; i < outputs.size(); ++i) clones_[node.outputs[i]] = outputs[i];
    }
  }

  const Graph& step_;
  std::vector<bool> remade_;
  std::multimap<int, TensorId> idle_;  // By layer.
  Copier copier_;
  std::vector<TensorId> clones_;
};

}  // namespace

Rewritten with_recomputation(const Graph& step, const std::vector<int>& order, Recompute mode, bool eager) {
  Policy policy(step, mode, eager);
  return Recomputer(step, policy).run(order);
}

}  // namespace shardplan
