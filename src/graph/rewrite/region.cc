// Finds regions by walking back from a product, and keeping track of how each tensor on the way is indexed.
#include "graph/rewrite/region.h"

#include <algorithm>

#include "graph/primitives/all.h"
#include "graph/rewrite/labels.h"

namespace shardplan {
namespace {

using namespace primitives;

bool is_elementwise(const Node& node) { return node.primitive == &kApply || node.primitive == &kCast; }
bool applies(const Node* node, std::string_view function) {
  return node != nullptr && node->primitive == &kApply && node->attributes.text("function") == function;
}
bool is_sum_or_extreme(const Node& node) {
  return node.primitive == &kReduce && node.signatures.front().merge != Merge::kProduct;
}

// Whether a sum of exponentials is at most so many element-wise nodes and views before the tensor.
bool follows_softmax(const Foldable& foldable, TensorId tensor, int depth) {
  const Node* node = foldable.producer(tensor);
  if (node == nullptr || depth == 0) return false;
  if (node->primitive == &kReduce) return applies(foldable.producer(node->inputs[0]), "Exp");
  return (is_elementwise(*node) || is_view(*node)) && std::ranges::any_of(node->inputs, [&](TensorId input) {
           return follows_softmax(foldable, input, depth - 1);
         });
}

bool is_weight(const Graph& graph, TensorId id) {
  while (graph[id].producer >= 0 && graph.nodes()[graph[id].producer].primitive == &kCast)
    id = graph.nodes()[graph[id].producer].inputs[0];
  return graph[id].role == Role::kParameter;
}

// The side of a constant that is true on and below the diagonal of its last two dimensions, or 0.
int64_t causal_size(const Tensor& tensor) {
  const int64_t side = tensor.shape.size() < 2 ? 0 : tensor.shape.back();
  if (tensor.role != Role::kConstant || tensor.dtype() != DType::kBool || !tensor.value || side < 2 ||
      tensor.shape.rbegin()[1] != side || tensor.value->size() / side != side) {
    return 0;
  }
  for (int64_t i = 0; i < side * side; ++i) {
    if ((tensor.value->data<uint8_t>()[i] != 0) != (i % side <= i / side)) return 0;
  }
  return side;
}

bool includes(const std::set<int>& all, const std::set<int>& some) {
  return std::ranges::includes(all, some);
}

class Tracer {
 public:
  Tracer(const Foldable& foldable, bool through_tiles)
      : foldable_(foldable), graph_(foldable.graph()), through_tiles_(through_tiles) {}

  // Walks from the root to the product that it is a view of.
  const Node* start(TensorId root) {
    for (const int64_t extent : graph_[root].shape) output_.push_back(labels_.fresh(extent));
    Index index = output_;
    const Node* node = foldable_.free_producer(root);
    while (node != nullptr && node->primitive != &kContract) {
      if (!is_view(*node) || node->primitive == &kTile || foldable_.readers(node->inputs[0]) > 1)
        return nullptr;
      const auto earlier = labels_.before(graph_, *node, index);
      if (!earlier) return nullptr;
      index = *earlier;
      node = foldable_.producer(node->inputs[0]);
    }
    const auto is_empty = [&](TensorId id) { return element_count(graph_[id].shape) == 0; };
    if (node == nullptr || std::ranges::any_of(node->inputs, is_empty)) return nullptr;
    product_ = node;
    operands_ = operands_of(*node, index, keys_);
    return node;
  }

  std::optional<ProductRegion> attention(int weights) {
    const int values = trace(product_->inputs[1 - weights], operands_[1 - weights], false);
    // A softmax over a layer's own weights is no attention, and may well want its classes split.
    if (is_weight(graph_, terms_[values].tensor)) return std::nullopt;
    // With so few queries the scores are small beside the values, and written out they let the keys be split.
    constexpr int64_t kFarSmaller = 4;
    if (element_count(graph_[product_->inputs[weights]].shape) * kFarSmaller <
        element_count(graph_[terms_[values].tensor].shape))
      return std::nullopt;
    scores_ = operands_[weights];
    values_ = terms_[values].index;
    const int probabilities = trace(product_->inputs[weights], scores_, true);
    const auto has = [&](std::string_view function) {
      return std::ranges::count(terms_, function, &Term::function) > 0;
    };
    if (terms_.size() >= kMostTerms || !has("Contract") || !has("Reduce:sum")) return std::nullopt;
    add_step("Contract",
             weights == 0 ? std::vector{probabilities, values} : std::vector{values, probabilities}, keys_,
             {});
    return finish(kAttention.name);
  }

  std::optional<ProductRegion> experts(int side) {
    // Tokens that are repeated for each of their choices must stay repeated.
    through_tiles_ = false;
    read_operands();
    std::vector<ProductRegion::Hoisted> hoisted = skip_casts_and_slices(terms_[side]);
    const Node* gather = foldable_.producer(terms_[side].tensor);
    if (gather == nullptr || gather->primitive != &kGather || !find_axes(*gather, hoisted))
      return std::nullopt;
    std::optional<ProductRegion> region = pick_experts(side, *gather) ? finish(kExperts.name) : std::nullopt;
    if (!region) return std::nullopt;
    // It is the look-up that an index out of range must be blamed on.
    region->op = gather->op;
    region->inputs[0].hoisted = std::move(hoisted);
    return region;
  }

  std::optional<ProductRegion> product() {
    read_operands();
    add_step("Contract", {0, 1}, keys_, {});
    return finish(kContract.name);
  }

 private:
  static constexpr size_t kMostTerms = 96;

  // An input of the region, or a step.
  struct Term {
    TensorId tensor = -1;
    Index index;
    int64_t iota = 0;
    std::string function;
    std::vector<int> arguments;
    LabelList summed;
  };

  // Given each output dimension's labels, those of the inputs. Other factors get fresh ones, listed in
  // `added`.
  std::vector<Index> operands_of(const Node& node, const Index& output, LabelList& added) {
    const Signature& signature = node.signatures.front();
    std::map<int, LabelList> by_factor;
    for (size_t dim = 0; dim < output.size(); ++dim) {
      if (!signature.outputs[0][dim].empty()) by_factor[signature.outputs[0][dim][0]] = output[dim];
    }
    std::vector<Index> operands;
    for (const Signature::Operand& operand : signature.inputs) {
      Index& index = operands.emplace_back(operand.size());
      for (size_t dim = 0; dim < operand.size(); ++dim) {
        if (operand[dim].empty()) continue;
        const auto [entry, is_new] = by_factor.try_emplace(operand[dim][0]);
        if (is_new) entry->second = labels_.fresh(signature.factors[entry->first].size);
        if (is_new) added.insert(added.end(), entry->second.begin(), entry->second.end());
        index[dim] = entry->second;
      }
    }
    return operands;
  }

  Term see_through(Term term) {
    for (const Node* node = foldable_.producer(term.tensor); node != nullptr;
         node = foldable_.producer(term.tensor)) {
      const auto earlier = node->primitive == &kTile && !through_tiles_
                               ? std::nullopt
                               : labels_.before(graph_, *node, term.index);
      if (!earlier) break;
      term = {node->inputs[0], *earlier};
    }
    return term;
  }

  void read_operands() {
    for (const int side : {0, 1}) add_input(see_through({product_->inputs[side], operands_[side]}));
  }

  int add_input(Term term) {
    terms_.push_back(std::move(term));
    return static_cast<int>(terms_.size()) - 1;
  }

  int add_step(std::string function, std::vector<int> arguments, LabelList summed, Term term) {
    term.function = std::move(function);
    term.arguments = std::move(arguments);
    term.summed = std::move(summed);
    return add_input(std::move(term));
  }

  // Whether a tensor has an element for each pair of a query and a key.
  bool is_square(const Index& index) const {
    const std::set<int> own = labels_.set_of(index), scores = labels_.set_of(scores_),
                        values = labels_.set_of(values_);
    return includes(scores, own) && includes(own, labels_.set_of({keys_})) &&
           (own == scores || !includes(values, own));
  }

  // A scale on the queries or keys, which need not be a pass of its own.
  bool is_scale(const Node& node) const {
    const auto is_scalar = [&](TensorId id) { return element_count(graph_[id].shape) == 1; };
    return (applies(&node, "Mul") || applies(&node, "Div")) && foldable_.readers(node.outputs[0]) == 1 &&
           std::ranges::any_of(node.inputs, is_scalar);
  }

  // The index of a reduction's input, if it reduces just the keys.
  std::optional<Index> over_keys(const Node& node, const Index& output) {
    LabelList reduced;
    Index input = operands_of(node, output, reduced).front();
    Shape sizes;
    for (const int label : reduced) sizes.push_back(labels_.size_of(label));
    int64_t count = 1;
    for (const int label : keys_) count *= labels_.size_of(label);
    const std::set<int> kept = labels_.set_of(output);
    const auto is_kept = [&](int key) { return kept.contains(key); };
    if (element_count(sizes) != count || std::ranges::any_of(labels_.finest(keys_), is_kept))
      return std::nullopt;
    const auto keys = labels_.regroup(keys_, sizes);
    for (size_t i = 0; keys && i < reduced.size(); ++i)
      *std::ranges::find(input, LabelList{reduced[i]}) = (*keys)[i];
    return keys && is_square(input) ? std::optional(input) : std::nullopt;
  }

  std::optional<int> trace_node(const Node& node, const Term& term) {
    LabelList summed;
    std::vector<Index> operands;
    std::string function;
    const bool is_real = is_float(graph_[term.tensor].dtype());
    if (is_elementwise(node) && (is_square(term.index) || is_scale(node))) {
      operands = operands_of(node, term.index, summed);
      function = node.primitive == &kCast ? "Cast:" + node.attributes.text("dtype")
                                          : node.attributes.text("function");
    } else if (is_real && node.primitive == &kContract &&
               labels_.set_of(term.index) == labels_.set_of(scores_)) {
      if (element_count(graph_[node.inputs[0]].shape) == 0) return std::nullopt;
      operands = operands_of(node, term.index, summed);
      function = "Contract";
    } else if (const auto input =
                   is_real && is_sum_or_extreme(node) ? over_keys(node, term.index) : std::nullopt) {
      operands = {*input};
      summed = keys_;
      function = "Reduce:" + node.attributes.text("merge");
    } else {
      return std::nullopt;
    }
    std::vector<int> arguments;
    arguments.reserve(operands.size());
    for (size_t i = 0; i < operands.size(); ++i)
      arguments.push_back(trace(node.inputs[i], operands[i], true));
    return add_step(function, arguments, summed, term);
  }

  int trace(TensorId tensor, Index index, bool into_steps) {
    const Term term = see_through({tensor, std::move(index)});
    const auto same = std::ranges::find_if(terms_, [&](const Term& other) {
      return other.tensor == term.tensor && labels_.finest(other.index) == labels_.finest(term.index);
    });
    if (same != terms_.end()) return static_cast<int>(same - terms_.begin());
    if (!into_steps || terms_.size() >= kMostTerms || depth_ >= kMostTerms) return add_input(term);
    if (const int64_t side = causal_size(graph_[term.tensor]); side > 0) {
      const int keys = add_input({-1, {term.index.back()}, side}),
                queries = add_input({-1, {term.index.rbegin()[1]}, side});
      return add_step("LessOrEqual", {keys, queries}, {}, term);
    }
    const Node* node = foldable_.producer(term.tensor);
    ++depth_;
    const std::optional<int> step = node != nullptr ? trace_node(*node, term) : std::nullopt;
    --depth_;
    return step ? *step : add_input(term);
  }

  // Moves a term back past them. It keeps the labels of the slice, so no view may come before one.
  std::vector<ProductRegion::Hoisted> skip_casts_and_slices(Term& term) {
    std::vector<ProductRegion::Hoisted> skipped;
    bool is_sliced = false;
    for (const Node* node = foldable_.producer(term.tensor);
         node != nullptr && (node->primitive == &kCast || node->primitive == &kSlice);
         node = foldable_.producer(term.tensor)) {
      skipped.insert(skipped.begin(), {term.tensor});
      is_sliced = is_sliced || node->primitive == &kSlice;
      term.tensor = node->inputs[0];
      if (!is_sliced) term = see_through(term);
    }
    return skipped;
  }

  // False if a slice is not along a dimension that the table alone supplies.
  bool find_axes(const Node& gather, std::vector<ProductRegion::Hoisted>& hoisted) const {
    const Signature& signature = gather.signatures.front();
    const Signature::Operand &table = signature.inputs[0], &indices = signature.inputs[1];
    for (auto& [output, axis] : hoisted) {
      const Node& node = *foldable_.producer(output);
      if (node.primitive != &kSlice) continue;
      const std::vector<int>& factors = signature.outputs[0][axis_of({graph_, node})];
      axis = static_cast<int>(std::ranges::find(table, factors) - table.begin());
      if (factors.empty() || axis == std::ssize(table) || std::ranges::count(indices, factors) > 0)
        return false;
    }
    return true;
  }

  // Replaces a gathered operand by its table and indices, if each token gets a matrix of its own from it.
  bool pick_experts(int side, const Node& gather) {
    const Term gathered = terms_[side], data = terms_[1 - side];
    LabelList expert;
    const std::vector<Index> operands = operands_of(gather, gathered.index, expert);
    const std::set<int> table = labels_.set_of(operands[0]), tokens = labels_.set_of(operands[1]),
                        keys = labels_.set_of({keys_});
    const std::set<int> own = labels_.set_of(data.index), kept = labels_.set_of(output_);
    std::set<int> shared, all = own;
    std::ranges::set_intersection(table, own, std::inserter(shared, shared.end()));
    all.insert(table.begin(), table.end());
    all.insert(tokens.begin(), tokens.end());
    // A token may be broadcast over its choices, but data that all tokens share is a weight itself.
    const bool is_per_token =
        own == keys || std::ranges::any_of(tokens, [&](int label) { return own.contains(label); });
    if (expert.size() != 1 ||
        std::ranges::count(gather.signatures[0].factors, FactorKind::kLookedUp, &Factor::kind) != 1 ||
        keys.empty() || shared != keys || table.size() <= keys.size() + 1 || !is_per_token ||
        !includes(kept, tokens) ||
        std::ranges::any_of(tokens, [&](int label) { return table.contains(label); }) ||
        !includes(all, kept)) {
      return false;
    }
    terms_ = {{gather.inputs[0], operands[0]}, data, see_through({gather.inputs[1], operands[1]})};
    add_step("Contract", {0, 1}, keys_, {});
    return true;
  }

  // Numbers the labels in use, and the inputs before the steps.
  std::optional<ProductRegion> finish(std::string_view primitive) const {
    ProductRegion region{primitive, {}, {}, product_->op};
    Equation& equation = region.equation;
    std::map<int, int> numbers;
    const auto numbered = [&](const Index& index) {
      Index result = labels_.finest(index);
      for (LabelList& dim : result) {
        for (int& label : dim) {
          if (numbers.try_emplace(label, numbers.size()).second)
            equation.sizes.push_back(labels_.size_of(label));
          label = numbers[label];
        }
      }
      return result;
    };
    std::vector<int> value_of(terms_.size());
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (!terms_[i].function.empty()) continue;
      value_of[i] = static_cast<int>(region.inputs.size());
      region.inputs.push_back({terms_[i].tensor, terms_[i].iota});
      equation.inputs.push_back(numbered(terms_[i].index));
    }
    equation.output = numbered(output_);
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i].function.empty()) continue;
      value_of[i] = static_cast<int>(region.inputs.size() + equation.steps.size());
      const Index summed = numbered({terms_[i].summed});
      if (std::ssize(equation.sizes) > Equation::kMaxLabels) return std::nullopt;
      Equation::Step& step =
          equation.steps.emplace_back(Equation::Step{terms_[i].function, {}, Equation::labels_in(summed)});
      for (const int argument : terms_[i].arguments) step.arguments.push_back(value_of[argument]);
    }
    // A broadcast that was looked through may have left a label that nothing supplies.
    if (primitive != kExperts.name && !equation.label_sets()) return std::nullopt;
    return region;
  }

  const Foldable& foldable_;
  const Graph& graph_;
  bool through_tiles_;
  Labelling labels_;
  Index output_;
  const Node* product_ = nullptr;
  std::vector<Index> operands_;
  LabelList keys_;  // What the product sums over.
  Index scores_;
  Index values_;
  std::vector<Term> terms_;
  size_t depth_ = 0;
};

}  // namespace

std::optional<ProductRegion> region_ending_in(const Foldable& foldable, TensorId root) {
  constexpr int kNearby = 8;
  if (element_count(foldable.graph()[root].shape) == 0) return std::nullopt;
  for (const bool through_tiles : {true, false}) {
    Tracer tracer(foldable, through_tiles);
    const Node* product = tracer.start(root);
    if (product == nullptr) return std::nullopt;
    for (const int side : {0, 1}) {
      if (auto region = Tracer(tracer).experts(side)) return region;
      if (!follows_softmax(foldable, product->inputs[side], kNearby)) continue;
      if (auto region = Tracer(tracer).attention(side)) return region;
    }
    if (auto region = tracer.product()) return region;
  }
  return std::nullopt;
}

}  // namespace shardplan
