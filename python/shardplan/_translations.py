"""ONNX for the calls whose usual translation differs from PyTorch, in its values or in its gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnxscript.function_libs.torch_lib.ops import core, linalg, nn

aten = torch.ops.aten
op: Any = onnxscript.opset18
Value = Any  # A tensor of the graph that is being built.
Translation = Callable[..., Any]

TRANSLATIONS: dict[Translation, Translation] = {}


def _translates(*calls: Translation) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(calls, translation))
        return translation

    return register


def _number(value: float, like: Value) -> Value:
    """A bare Python number would be an int64 or a float32."""
    return op.CastLike(op.Constant(value=ir.tensor(value, dtype=ir.DataType.DOUBLE)), like)


def _is_zero(x: Value) -> Value:
    return op.Equal(x, _number(0, x))


def _unless(condition: Value, number: float, x: Value) -> Value:
    """`x`, with the number in its place where the condition holds."""
    return op.Where(condition, _number(number, x), x)


def _widened(x: Value) -> Value:
    """PyTorch works on 16-bit floats in float32, and rounds once."""
    is_narrow = x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return op.Cast(x, to=ir.DataType.FLOAT) if is_narrow else x


def _elementwise(formula: Translation) -> Translation:
    @functools.wraps(formula)
    def translation(*operands: Value) -> Value:
        return op.CastLike(formula(*map(_widened, operands)), operands[0])

    return translation


def _fixed_size(x: Value, dim: int, call: str) -> int:
    if not isinstance(size := x.shape[dim], int):
        raise TypeError(f"`{call}` needs a fixed size along dimension {dim}")
    return size


def _shape_of(*parts: Value | list[int]) -> Value:
    return op.Concat(
        *(op.Constant(value_ints=each) if isinstance(each, list) else each for each in parts), axis=0
    )


def _heads_repeated(x: Value, times: int) -> Value:
    front, back = op.Shape(x, end=-3), op.Shape(x, start=-2)
    copies = op.Expand(op.Unsqueeze(x, [-3]), _shape_of(op.Shape(x, end=-2), [times], back))
    return op.Reshape(copies, _shape_of(front, [x.shape[-3] * times], back))


@_translates(aten.scaled_dot_product_attention.default)
def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """A query that may see no key gives zeros."""
    if attn_mask is None:
        return nn.aten_scaled_dot_product_attention(
            query, key, value, None, dropout_p, is_causal, scale, enable_gqa
        )
    if scale is None:
        scale = _fixed_size(query, -1, "scaled_dot_product_attention") ** -0.5
    *leading, rows, columns = range(len(key.shape))
    if enable_gqa and (heads := query.shape[-3]) != key.shape[-3]:
        key, value = (_heads_repeated(each, heads // each.shape[-3]) for each in (key, value))
    zero, never = _number(0, query), _number(-math.inf, query)
    if attn_mask.dtype == ir.DataType.BOOL:
        is_hidden, bias = op.Not(attn_mask), op.Where(attn_mask, zero, never)
    else:
        is_hidden, bias = op.Equal(attn_mask, never), attn_mask
    # Each side is scaled before the product, which could overflow in float16.
    root = math.sqrt(abs(scale))
    keys = op.Mul(op.Transpose(key, perm=[*leading, columns, rows]), _number(root, query))
    scores = op.MatMul(op.Mul(query, _number(math.copysign(root, scale), query)), keys)
    weights = op.Softmax(op.Add(scores, bias), axis=-1)
    # IsNaN also keeps such a row out of the gradients. Alone, it would hide a NaN among the inputs.
    return op.MatMul(op.Where(op.And(op.IsNaN(weights), is_hidden), zero, weights), value)


def _as_tensor(x: Value, other: Value) -> Value:
    """For a dividend, which may be a number."""
    if not isinstance(x, ir.Value):
        x = op.Constant(value=ir.tensor(x, dtype=other.dtype))
        x.dtype = other.dtype
    return x


def _floored(x: Value, other: Value) -> tuple[Value, Value]:
    """Python's divmod of floats. The floor of x / other is too high where that rounds up, as 1 / 0.1 does."""
    a = _widened(x)
    b = op.CastLike(other, a) if isinstance(other, ir.Value) else _number(other, a)
    rest = op.Mod(a, b, fmod=1)
    is_past = op.Less(op.Mul(rest, op.Sign(b)), _number(0, a))
    whole = op.Sub(op.Round(op.Div(op.Sub(a, rest), b)), op.CastLike(is_past, a))
    quotient = op.Where(_is_zero(b), op.Floor(op.Div(a, b)), whole)
    return op.CastLike(quotient, x), op.CastLike(op.Where(is_past, op.Add(rest, b), rest), x)


@_translates(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(x: Value, other: Value) -> Value:
    x = _as_tensor(x, other)
    return core.aten_floor_divide(x, other) if x.dtype.is_integer() else _floored(x, other)[0]


@_translates(aten.remainder.Tensor, aten.remainder.Scalar)
def _remainder(x: Value, other: Value) -> Value:
    return op.Mod(x, other) if x.dtype.is_integer() else _floored(x, other)[1]


@_translates(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(x: Value, other: Value, rounding_mode: str | None = None) -> Value:
    x = _as_tensor(x, other)
    if rounding_mode == "floor":
        return _floor_divide(x, other)
    if rounding_mode == "trunc" and x.dtype.is_integer():
        return op.Div(x, other)
    return core.aten_div_mode(x, other, rounding_mode)


@_translates(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool = True
) -> Value:
    if reduce != "mean":
        return core.aten_scatter_reduce(x, dim, index, src, reduce, include_self)
    add = functools.partial(op.ScatterElements, axis=dim, reduction="add")
    counts = add(op.Expand(int(include_self), op.Shape(x)), index, op.Expand(1, op.Shape(index)))
    start = _widened(x)
    if not include_self:
        start = _unless(op.Not(_is_zero(counts)), 0, start)
    totals = add(start, index, _widened(src))
    divisors = op.CastLike(_unless(_is_zero(counts), 1, counts), totals)
    if x.dtype.is_integer():
        totals = op.Sub(totals, op.Mod(totals, divisors))
    return op.CastLike(op.Div(totals, divisors), x)


def _average_pool(
    rank: int,
    usual: Translation,
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    kernel, strides, before = (
        (list(each) * rank)[:rank] for each in (kernel_size, stride or kernel_size, padding)
    )
    if divisor_override is None:
        return usual(x, kernel, strides, before, ceil_mode, count_include_pad)
    # With padding in place of ceil_mode, every window has the same size.
    after = [
        min(p + s - 1, k - 1) if ceil_mode else p for k, s, p in zip(kernel, strides, before, strict=True)
    ]
    is_batch = len(x.shape) == rank + 2
    batch = _widened(x) if is_batch else op.Unsqueeze(_widened(x), [0])
    means = op.AveragePool(
        batch, kernel_shape=kernel, strides=strides, pads=before + after, count_include_pad=1
    )
    result = op.CastLike(op.Mul(means, _number(math.prod(kernel) / divisor_override, means)), x)
    return result if is_batch else op.Squeeze(result, [0])


@_translates(aten.avg_pool2d.default)
def _average_pool_2d(*args: Any, **kwargs: Any) -> Value:
    return _average_pool(2, nn.aten_avg_pool2d, *args, **kwargs)


@_translates(aten.avg_pool3d.default)
def _average_pool_3d(*args: Any, **kwargs: Any) -> Value:
    return _average_pool(3, nn.aten_avg_pool3d, *args, **kwargs)


@_translates(aten.log_sigmoid.default)
def _log_sigmoid(x: Value) -> Value:
    return op.Neg(op.Softplus(op.Neg(x)))


@_translates(aten.log1p.default)
@_elementwise
def _log1p(x: Value) -> Value:
    """Adds back, to first order, what is rounded off in 1 + x."""
    one = _number(1, x)
    small = _unless(op.GreaterOrEqual(op.Abs(x), one), 0, x)
    rounded = op.Add(small, one)
    return op.Add(op.Log(op.Add(x, one)), op.Div(op.Sub(small, op.Sub(rounded, one)), rounded))


@_translates(aten.expm1.default, aten.special_expm1.default)
@_elementwise
def _expm1(x: Value) -> Value:
    return op.Mul(op.Tanh(op.Div(x, _number(2, x))), op.Add(op.Exp(x), _number(1, x)))


def _log_of_sum(a: Value, b: Value, base: float = math.e) -> Value:
    gap = _unless(op.Equal(a, b), 0, op.Abs(op.Sub(a, b)))  # Equal infinities have no difference.
    unit = _number(math.log(base), a)
    return op.Add(op.Max(a, b), op.Div(op.Softplus(op.Neg(op.Mul(gap, unit))), unit))


@_translates(aten.logaddexp.default)
@_elementwise
def _logaddexp(a: Value, b: Value) -> Value:
    return _log_of_sum(a, b)


@_translates(aten.logaddexp2.default)
@_elementwise
def _logaddexp2(a: Value, b: Value) -> Value:
    return _log_of_sum(a, b, 2)


@_translates(aten.logcumsumexp.default)
def _logcumsumexp(x: Value, dim: int) -> Value:
    """A scan whose reach doubles with each step, since no one shift suits all the sums of a row."""
    size = _fixed_size(x, dim, "logcumsumexp") if len(x.shape) else 1
    sums, reach = _widened(x), 1
    while reach < size:
        spans = [(0, reach), (0, size - reach), (reach, size)]
        done, earlier, later = (op.Slice(sums, [start], [end], [dim]) for start, end in spans)
        sums, reach = op.Concat(done, _log_of_sum(earlier, later), axis=dim), reach * 2
    return op.CastLike(sums, x)


def _has_minus(x: Value) -> Value:
    """True of -0.0 too."""
    return op.Less(op.Add(x, op.Reciprocal(x)), _number(0, x))


@_translates(aten.atan2.default)
@_elementwise
def _atan2(y: Value, x: Value) -> Value:
    """Divides by the larger side, so that the gradient is finite on the axes."""
    is_steep = op.Greater(op.Abs(y), op.Abs(x))
    short, long = op.Where(is_steep, x, y), op.Where(is_steep, y, x)
    ratio = op.Div(short, _unless(_is_zero(long), math.inf, long))
    angle = op.Atan(op.Where(op.IsInf(short), op.Mul(op.Sign(short), op.Sign(long)), ratio))
    half_turn = op.Where(_has_minus(y), _number(-math.pi, y), _number(math.pi, y))
    shallow = op.Where(_has_minus(x), op.Add(angle, half_turn), angle)
    return op.Where(is_steep, op.Sub(op.Div(half_turn, _number(2, y)), angle), shallow)


@_translates(aten.clamp.Tensor, aten.clamp_min.Tensor)
def _clamp(x: Value, min: Value = None, max: Value = None) -> Value:
    """At a tie, a bound that is a number stops the gradient, and a tensor shares it.

    The exporter has by now made a tensor of any number of another type, so only its name tells.
    """
    if all(bound is None or bound.name.startswith("scalar_tensor_default") for bound in (min, max)):
        return op.Clip(x, min, max)
    return core.aten_clamp_tensor(x, min, max)


@_translates(aten.clamp_max.Tensor)
def _clamp_max(x: Value, max: Value) -> Value:
    return _clamp(x, None, max)


def _first_extreme(find: Translation, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    """Looks the value up, so that the first of equals takes the whole gradient."""
    index = find(x, axis=dim, keepdims=1)
    found = op.GatherElements(x, index, axis=dim)
    return (found, index) if keepdim else (op.Squeeze(found, [dim]), op.Squeeze(index, [dim]))


@_translates(aten.max.dim)
def _max(x: Value, dim: int, keepdim: bool = False) -> Any:
    has_gradient = x.dtype.is_floating_point() and len(x.shape)
    return _first_extreme(op.ArgMax, x, dim, keepdim) if has_gradient else core.aten_max_dim(x, dim, keepdim)


@_translates(aten.min.dim)
def _min(x: Value, dim: int, keepdim: bool = False) -> Any:
    has_gradient = x.dtype.is_floating_point() and len(x.shape)
    return _first_extreme(op.ArgMin, x, dim, keepdim) if has_gradient else core.aten_min_dim(x, dim, keepdim)


@_translates(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Value, output_size: Sequence[int]) -> Any:
    rank = len(output_size)
    if set(output_size) == {1}:
        flat = op.Reshape(x, _shape_of(op.Shape(x, end=-rank), [1] * (rank - 1) + [-1]))
        return _first_extreme(op.ArgMax, flat, -1, keepdim=True)
    call = f"adaptive_max_pool{rank}d"
    sizes = [_fixed_size(x, dim, call) for dim in range(-rank, 0)]
    kernel, rests = zip(*map(divmod, sizes, output_size), strict=True)
    if any(rests):
        raise TypeError(f"`{call}` cannot cut {sizes} into {list(output_size)} equal windows")
    pool = nn.aten_max_pool2d_with_indices if rank == 2 else nn.aten_max_pool3d_with_indices
    return pool(x, list(kernel), list(kernel))


def _power_flat_at_zero(x: Value, exponent: float) -> Value:
    is_zero = _is_zero(x)
    power = op.Pow(_unless(is_zero, 1, x), _number(exponent, x))
    return _unless(is_zero, 0.0 if exponent > 0 else math.inf, power)


@_translates(aten.std_mean.correction)
def _std_mean(
    x: Value, dim: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    wide, axes = _widened(x), dim or None
    squares = op.ReduceL2(op.Sub(wide, op.ReduceMean(wide, axes)), axes, keepdims=keepdim)
    count = op.CastLike(op.ReduceProd(op.Gather(op.Shape(x), dim), keepdims=0) if dim else op.Size(x), wide)
    freedom = op.Relu(op.Sub(count, _number(1 if correction is None else correction, wide)))
    mean = op.ReduceMean(wide, axes, keepdims=keepdim)
    return op.CastLike(op.Div(squares, op.Sqrt(freedom)), x), op.CastLike(mean, x)


@_translates(aten.std.correction)
def _std(*args: Any, **kwargs: Any) -> Value:
    return _std_mean(*args, **kwargs)[0]


@_translates(aten.linalg_vector_norm.default)
def _norm(
    x: Value, ord: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: int = -1
) -> Value:
    axes = list(dim or range(len(x.shape))) if len(x.shape) else None
    if ord in (0, 1, 2, math.inf, -math.inf):
        # Without axes, it would ignore keepdim.
        return linalg.aten_linalg_vector_norm(x, ord, axes, keepdim, dtype)
    result_type = x.dtype if dtype == -1 else dtype
    wide = op.Cast(x, to=dtype) if dtype == ir.DataType.DOUBLE else _widened(x)
    total = op.ReduceSum(_power_flat_at_zero(op.Abs(wide), ord), axes, keepdims=keepdim)
    return op.Cast(_power_flat_at_zero(total, 1 / ord), to=result_type)
