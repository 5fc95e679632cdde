#include "planner/factorings.h"

#include <deque>
#include <utility>

namespace shardplan {
namespace {

Arrangement uncut(int64_t size) { return size > 1 ? Arrangement{size} : Arrangement(); }

// Where two ways to cut clash, the first stays.
bool refine(Arrangement& pieces, const Arrangement& other) {
  if (other.rank() < 2 || other == pieces) return false;
  const auto both = try_unify(pieces, other);
  return both && std::exchange(pieces, *both) != *both;
}

template <class Visit>
void for_each_dim(const Node& node, const Signature& signature, const Visit& visit) {
  const auto side = [&](const std::vector<TensorId>& tensors,
                        const std::vector<Signature::Operand>& operands) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      for (size_t dim = 0; dim < operands[i].size(); ++dim) visit(tensors[i], dim, operands[i][dim]);
    }
  };
  side(node.inputs, signature.inputs);
  side(node.outputs, signature.outputs);
}

}  // namespace

Factorings::Factorings(const Graph& graph) {
  std::vector<std::vector<int>> neighbours(graph.tensors().size());
  for (const Tensor& tensor : graph.tensors()) {
    auto& dims = dims_.emplace_back();
    for (const int64_t extent : tensor.shape) dims.push_back(uncut(extent));
  }
  std::deque<int> open;
  std::vector<bool> is_open(graph.nodes().size(), true);
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    open.push_back(index);
    for (const TensorId id : graph.nodes()[index].inputs) neighbours[id].push_back(index);
    for (const TensorId id : graph.nodes()[index].outputs) neighbours[id].push_back(index);
  }
  for (; !open.empty(); open.pop_front()) {
    const Node& node = graph.nodes()[open.front()];
    is_open[open.front()] = false;
    for (const TensorId changed : spread(node, node.signatures.front())) {
      for (const int index : neighbours[changed]) {
        if (!is_open[index]) open.push_back(index);
        is_open[index] = true;
      }
    }
  }
}

std::vector<Arrangement> Factorings::of(const Node& node, const Signature& signature) const {
  std::vector<Arrangement> pieces;
  pieces.reserve(signature.factors.size());
  for (const Factor& factor : signature.factors) pieces.push_back(uncut(factor.size));
  for_each_dim(node, signature, [&](TensorId tensor, size_t dim, const std::vector<int>& factors) {
    const Arrangement& own = dims_[tensor][dim];
    if (own.rank() < 2) return;
    if (factors.size() == 1) return void(refine(pieces[factors[0]], own));
    const Arrangement sizes(signature.sizes_of(factors));
    const auto both = try_unify(sizes, own);
    if (!both) return;
    const std::vector<Arrangement> runs = sizes.runs_of(*both);
    for (size_t i = 0; i < factors.size(); ++i) refine(pieces[factors[i]], runs[i].squeezed());
  });
  return pieces;
}

std::vector<TensorId> Factorings::spread(const Node& node, const Signature& signature) {
  const std::vector<Arrangement> pieces = of(node, signature);
  std::vector<TensorId> changed;
  for_each_dim(node, signature, [&](TensorId tensor, size_t dim, const std::vector<int>& factors) {
    if (factors.empty() || (factors.size() == 1 && pieces[factors[0]].rank() < 2)) return;
    Shape all;
    for (const int factor : factors)
      all.insert(all.end(), pieces[factor].entries().begin(), pieces[factor].entries().end());
    if (refine(dims_[tensor][dim], Arrangement(std::move(all)))) changed.push_back(tensor);
  });
  return changed;
}

}  // namespace shardplan
