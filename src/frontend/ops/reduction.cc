// Reductions, running sums and softmax.
#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

struct Reduction {
  OpCall& op;
  Shape axes;
  bool keepdims;

  TensorId by(Merge merge, TensorId x) const { return op.reduce(merge, x, axes, keepdims); }
  TensorId sum_of_squares(TensorId x) const { return by(Merge::kSum, op.apply("Mul", {x, x})); }
  // For results that have no exact integer form.
  TensorId real_input() const {
    const TensorId x = op.inputs[0];
    return is_float(op.dtype(x)) ? op.widened(x) : op.cast(x, DType::kFloat64);
  }
};

OpDefinition reduction(std::string_view name, TensorId (*build)(const Reduction&, TensorId)) {
  return {name, 1, 1, {"axes"}, {"keepdims", "noop_with_empty_axes"}, [build](OpCall& op) -> Tensors {
            const TensorId x = op.inputs[0];
            Shape axes = op.attributes.has("axes") ? op.axes("axes", op.rank(x)) : Shape();
            if (axes.empty() && !op.attributes.flag("noop_with_empty_axes")) axes = count_up(0, op.rank(x));
            return {op.cast(build({op, axes, op.attributes.flag("keepdims", true)}, x), op.dtype(x))};
          }};
}

// The Relu changes no value. It gives a vector of zeros the gradient 0 rather than NaN.
TensorId length(const Reduction& reduce, TensorId /*input*/) {
  return reduce.op.apply("Sqrt", {reduce.op.apply("Relu", {reduce.sum_of_squares(reduce.real_input())})});
}

TensorId log_sum_exp(const Reduction& reduce, TensorId /*input*/) {
  OpCall& op = reduce.op;
  const TensorId x = reduce.real_input();
  const TensorId most = op.peak(x, reduce.axes);
  const TensorId shift = op.apply("Where", {op.apply("IsInf", {most}), op.scalar(0, x), most});
  const TensorId sum = reduce.by(Merge::kSum, op.apply("Exp", {op.apply("Sub", {x, shift})}));
  return op.apply("Add", {op.apply("Log", {sum}), op.reshape(shift, op.shape(sum))});
}

Tensors softmax(OpCall& op, bool logarithm) {
  const TensorId x = op.widened(op.float_input());
  // Before opset 13, the input counted as a matrix cut at the axis.
  const Shape axes = op.opset < 13 ? count_up(op.axis(1), op.rank(x)) : Shape{op.axis(-1)};
  const TensorId shifted = op.apply("Sub", {x, op.peak(x, axes)});
  const TensorId powers = op.apply("Exp", {shifted});
  const TensorId sum = op.reduce(Merge::kSum, powers, axes, true);
  const TensorId y =
      logarithm ? op.apply("Sub", {shifted, op.apply("Log", {sum})}) : op.apply("Div", {powers, sum});
  return {op.cast(y, op.dtype(op.inputs[0]))};
}

Tensors cumsum(OpCall& op) {
  // A device's total can overflow float16 although no running sum does.
  const DType dtype = op.dtype(op.inputs[0]);
  const TensorId sums =
      op.node("CumSum", {dtype == DType::kFloat16 ? op.widened(op.inputs[0]) : op.inputs[0]},
              {{"axis", int64_t{op.axis()}},
               {"exclusive", int64_t{op.attributes.flag("exclusive")}},
               {"reverse", int64_t{op.attributes.flag("reverse")}}});
  return {op.cast(sums, dtype)};
}

}  // namespace

OpDefinitions reduction_ops() {
  using R = const Reduction&;
  return {
      reduction("ReduceSum", [](R r, TensorId x) { return r.by(Merge::kSum, x); }),
      reduction("ReduceProd", [](R r, TensorId x) { return r.by(Merge::kProduct, x); }),
      reduction("ReduceMax", [](R r, TensorId x) { return r.by(Merge::kMax, x); }),
      reduction("ReduceMin", [](R r, TensorId x) { return r.by(Merge::kMin, x); }),
      reduction("ReduceMean", [](R r, TensorId x) { return r.op.mean(x, r.axes, r.keepdims); }),
      reduction("ReduceL1", [](R r, TensorId x) { return r.by(Merge::kSum, r.op.apply("Abs", {x})); }),
      reduction("ReduceSumSquare", [](R r, TensorId x) { return r.sum_of_squares(r.op.widened(x)); }),
      reduction("ReduceL2", length),
      reduction("ReduceLogSum",
                [](R r, TensorId) { return r.op.apply("Log", {r.by(Merge::kSum, r.real_input())}); }),
      reduction("ReduceLogSumExp", log_sum_exp),
      {"Softmax", 1, 1, {}, {"axis"}, [](OpCall& op) { return softmax(op, false); }},
      {"LogSoftmax", 1, 1, {}, {"axis"}, [](OpCall& op) { return softmax(op, true); }},
      {"CumSum", 1, 1, {"axis"}, {"exclusive", "reverse"}, cumsum},
  };
}

}  // namespace shardplan::frontend
