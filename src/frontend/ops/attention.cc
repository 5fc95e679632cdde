// Attention and rotary embeddings, written out as an exporter would write them.
#include <cmath>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

enum AttentionInput : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

// [batch, sequence, heads * size] as [batch, sequence, heads, size].
TensorId cut_heads(OpCall& op, TensorId x, const char* attribute) {
  const Shape shape = op.shape(x);
  const int64_t heads = op.attributes.integer(attribute);
  if (heads < 1 || shape[2] % heads != 0) fail("{} does not hold {} equal heads", to_string(shape), heads);
  return op.reshape(x, {shape[0], shape[1], heads, shape[2] / heads});
}

TensorId swap_heads_and_sequence(OpCall& op, TensorId x) {
  return op.einsum({x}, {{0, 1, 2, 3}}, {0, 2, 1, 3});
}

void require_rank_3_or_4(const OpCall& op, TensorId x) {
  if (op.rank(x) != 3 && op.rank(x) != 4) fail("{} must have 3 or 4 dimensions", to_string(op.shape(x)));
}

// As [batch, heads, sequence, size].
TensorId by_heads(OpCall& op, size_t input, const char* attribute) {
  const TensorId x = op.inputs[input];
  require_rank_3_or_4(op, x);
  return op.rank(x) == 4 ? x : swap_heads_and_sequence(op, cut_heads(op, x, attribute));
}

TensorId with_past(OpCall& op, size_t input, size_t past) {
  const TensorId x = by_heads(op, input, "kv_num_heads");
  return op.has_input(past) ? op.concat({op.inputs[past], x}, 2) : x;
}

TensorId for_each_query_head(OpCall& op, TensorId x, int64_t heads) {
  const int64_t own = op.shape(x)[1];
  if (own == 0 || heads % own != 0) fail("{} query heads cannot share {} key heads", heads, own);
  return op.repeat_each(x, 1, heads / own);
}

TensorId add_masks(OpCall& op, TensorId scores) {
  const Shape shape = op.shape(scores);
  const TensorId unmasked = scores;
  const auto as_bias = [&](TensorId allowed) {
    return op.apply("Where", {allowed, op.scalar(0, unmasked), op.scalar(-INFINITY, unmasked)});
  };
  TensorId bias = kAbsent;
  const auto add = [&](TensorId more) { bias = bias == kAbsent ? more : op.apply("Add", {bias, more}); };
  if (op.has_input(kMask)) {
    TensorId mask = op.inputs[kMask];
    mask = op.dtype(mask) == DType::kBool ? as_bias(mask) : op.cast(mask, op.dtype(scores));
    // From opset 24, a mask may leave out the last keys.
    if (op.opset >= 24 && op.rank(mask) > 0) {
      mask = op.pad(mask, static_cast<int>(op.rank(mask)) - 1, 0, shape[3] - op.shape(mask).back(),
                    op.scalar(-INFINITY, mask));
    }
    broadcast_strides(op.shape(mask), shape);
    add(mask);
  }
  const TensorId counts =
      op.has_input(kKeyCounts) ? op.reshape(op.inputs[kKeyCounts], {shape[0], 1, 1, 1}) : kAbsent;
  if (counts != kAbsent) add(as_bias(op.apply("Less", {op.iota({1, shape[3]}, 1), counts})));
  if (op.attributes.flag("is_causal")) {
    // The queries come after whatever a cache holds.
    TensorId places = op.iota({shape[2], 1}, 0);
    if (op.has_input(kPastKey))
      places = op.apply("Add", {places, op.integer(op.shape(op.inputs[kPastKey])[2])});
    if (counts != kAbsent)
      places = op.apply("Add", {places, op.apply("Sub", {counts, op.integer(shape[2])})});
    add(as_bias(op.apply("LessOrEqual", {op.iota({1, shape[3]}, 1), places})));
  }
  return bias == kAbsent ? scores : op.apply("Add", {scores, bias});
}

Tensors attention(OpCall& op) {
  if (op.has_input(kPastKey) != op.has_input(kPastValue))
    fail("it needs both past_key and past_value, or neither");
  if (op.has_input(kPastKey) && op.has_input(kKeyCounts))
    fail("it cannot have both past_key and nonpad_kv_seqlen");
  const DType dtype = op.dtype(op.float_input());
  const TensorId query = by_heads(op, kQuery, "q_num_heads");
  const TensorId key = with_past(op, kKey, kPastKey), value = with_past(op, kValue, kPastValue);
  const Shape shape = op.shape(query);
  const double scale = op.attributes.real("scale", 1 / std::sqrt(static_cast<double>(shape[3])));
  const double cap = op.attributes.real("softcap", 0);
  const int64_t stage = op.attributes.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail("qk_matmul_output_mode must be 0 to 3, not {}", stage);

  enum Label : int64_t { kBatch, kHead, kQueries, kKeys, kSize };
  // Each side takes a share of the scale, so that 16-bit products do not overflow.
  const double root = std::sqrt(std::abs(scale));
  const TensorId products = op.einsum({op.apply("Mul", query, std::copysign(root, scale)),
                                       op.apply("Mul", for_each_query_head(op, key, shape[1]), root)},
                                      {{kBatch, kHead, kQueries, kSize}, {kBatch, kHead, kKeys, kSize}},
                                      {kBatch, kHead, kQueries, kKeys});
  const TensorId capped =
      cap > 0 ? op.apply("Mul", op.apply("Tanh", {op.apply("Div", products, cap)}), cap) : products;
  const TensorId scores = add_masks(op, capped);
  if (op.output_count > 3 && (stage == 1 || stage == 2) && capped != products && scores != capped) {
    fail(
        "qk_matmul_output_mode {} is not supported with both softcap and a mask: ONNX's releases disagree on "
        "their order",
        stage);
  }
  const DType precision =
      op.attributes.has("softmax_precision") ? op.dtype_attribute("softmax_precision") : dtype;
  TensorId weights = op.cast(op.invoke("Softmax", {op.cast(scores, precision)}), dtype);
  // A query that may see no key gives zeros. Any other NaN stays.
  if (op.has_input(kMask) || op.has_input(kKeyCounts)) {
    const TensorId is_masked =
        op.apply("And", {op.apply("IsNaN", {weights}), op.apply("Equal", scores, -INFINITY)});
    weights = op.apply("Where", {is_masked, op.scalar(0, weights), weights});
  }
  TensorId y = op.einsum({weights, for_each_query_head(op, value, shape[1])},
                         {{kBatch, kHead, kQueries, kKeys}, {kBatch, kHead, kKeys, kSize}},
                         {kBatch, kHead, kQueries, kSize});
  if (op.rank(op.inputs[kQuery]) == 3)
    y = op.reshape(swap_heads_and_sequence(op, y), {shape[0], shape[2], shape[1] * op.shape(y)[3]});
  return {y, key, value, stage == 0 ? products : stage == 3 ? weights : scores};
}

Tensors rotary_embedding(OpCall& op) {
  const TensorId input = op.float_input();
  require_rank_3_or_4(op, input);
  const bool packed = op.rank(input) == 3, interleaved = op.attributes.flag("interleaved");
  const TensorId x = packed ? cut_heads(op, input, "num_heads") : input;
  const Shape shape = op.shape(x);
  const int64_t asked = op.attributes.integer("rotary_embedding_dim", 0),
                turned = asked == 0 ? shape[3] : asked;
  if (turned < 0 || turned > shape[3] || turned % 2 != 0)
    fail("it cannot rotate {} of the {} elements of a head in pairs", turned, shape[3]);

  // The two members of each pair lie along a dimension of their own.
  const int members = interleaved ? 4 : 3;
  const auto with_members = [&](Shape own, int64_t count) {
    own[3] = turned / 2;
    own.insert(own.begin() + members, count);
    return own;
  };
  const auto table = [&](size_t index) {
    const TensorId rows =
        op.has_input(3) ? op.invoke("Gather", {op.inputs[index], op.inputs[3]}) : op.inputs[index];
    Shape own = op.shape(rows);
    if (own.size() != 3 || own[2] < turned / 2)
      fail("its caches must give [batch,sequence,{}], not {}", turned / 2, to_string(own));
    own.insert(own.begin() + (packed ? 2 : 1), 1);
    return op.reshape(op.slice(rows, 2, 0, turned / 2), with_members(own, 1));
  };
  const TensorId cos = table(1), sin = table(2);
  const TensorId pairs = op.reshape(op.slice(x, 3, 0, turned), with_members(shape, 2));
  const TensorId first = op.slice(pairs, members, 0, 1), second = op.slice(pairs, members, 1, 1);
  const TensorId quarter_turn = op.concat({op.apply("Neg", {second}), first}, members);
  const TensorId along = op.apply("Mul", {pairs, cos});
  TensorId y = op.apply("Add", {along, op.apply("Mul", {quarter_turn, sin})});
  y = op.reshape(y, {shape[0], shape[1], shape[2], turned});
  if (turned < shape[3]) y = op.concat({y, op.slice(x, 3, turned, shape[3] - turned)}, 3);
  return {op.reshape(y, op.shape(input))};
}

}  // namespace

OpDefinitions attention_ops() {
  return {
      {"Attention",
       3,
       7,
       {},
       {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap",
        "softmax_precision"},
       attention},
      {"RotaryEmbedding", 3, 4, {}, {"interleaved", "num_heads", "rotary_embedding_dim"}, rotary_embedding},
  };
}

}  // namespace shardplan::frontend
