"""How to draw a legal use of each op."""

import math

import numpy as np
from onnx import TensorProto, helper
from random_graphs import CODES, DTYPES, FLOATS, INTEGERS, MOST_ELEMENTS, need

DRAWS = {}
WEIGHTS = {}
BOOL = np.dtype(bool)


def draws(ops, weight=3):
    def register(draw):
        for op in ops.split():
            DRAWS[op], WEIGHTS[op] = draw, weight
        return draw

    return register


def flags(g, *names):
    return {name: g.maybe(0, 1) for name in names if g.chance(0.7)}


def divisor_of(g, number):
    return g.one_of(*(k for k in range(1, max(number, 1) + 1) if number % k == 0))


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


# Element by element.


@draws("Abs Ceil Exp Floor Log Neg Reciprocal Round Sign Sqrt Not BitwiseNot IsNaN Identity Size", 1)
@draws("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh", 1)
@draws("HardSwish Mish Relu Sigmoid Softplus Softsign", 1)
def unary(g):
    return g.node(g.pick())


@draws("Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu Shrink Gelu IsInf", 1)
def unary_with_settings(g):
    alpha = g.maybe(0.25, 1.0, 1.5)
    settings = {
        "HardSigmoid": {"alpha": alpha, "beta": g.maybe(0.25)},
        "Selu": {"alpha": alpha, "gamma": g.maybe(2.0)},
        "Shrink": {"lambd": alpha, "bias": g.maybe(1.0)},
        "Gelu": {"approximate": g.maybe("none", "tanh")},
        "IsInf": flags(g, "detect_negative", "detect_positive"),
    }
    return g.node(g.pick(), **settings.get(g.op, {"alpha": alpha}))


@draws("Erf", 1)
def erf(g):
    return g.node(g.pick(dtypes=[dtype for dtype in g.dtypes() if dtype in FLOATS]))


@draws("Dropout", 1)
def dropout(g):
    return g.node(
        g.pick(), outputs=g.between(1, 2 if g.opset >= 13 else 1), ratio=g.maybe(np.array(0.25, "f"))
    )


@draws("Add Sub Mul", 6)
@draws("And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual", 1)
def binary(g):
    x = g.pick()
    return g.node(*g.random.sample([x, g.beside(x)], 2))


@draws("Max Min Sum Mean", 2)
def variadic(g):
    x = g.pick()
    return g.node(x, *(g.like(g.narrower(x.shape), x.dtype) for _ in range(g.between(0, 3))))


@draws("Div Mod", 2)
def division(g):
    x = g.pick()
    y = g.beside(x)
    if x.dtype in INTEGERS:  # ONNX defines no quotient by 0, nor one that overflows.
        y = g.source(np.where((y.value == 0) | (y.value == -1), 3, y.value), x.dtype)
    return g.node(x, y, fmod=None if g.op == "Div" else 1 if x.dtype in FLOATS else g.maybe(0, 1))


@draws("Pow", 2)
def power(g):
    x = g.pick()
    if x.dtype in FLOATS and g.chance(0.6):
        return g.node(x, g.beside(x))
    dtype = g.dtype(g.dtypes(1)) if g.opset >= 13 else x.dtype
    return g.node(x, g.source(g.numbers.integers(0, 4, g.narrower(x.shape)), dtype))


@draws("BitShift", 1)
def bit_shift(g):
    x = g.pick()
    counts = g.source(g.numbers.integers(0, 8 * x.dtype.itemsize, g.narrower(x.shape)), x.dtype)
    return g.node(x, counts, direction=g.one_of("LEFT", "RIGHT"))


@draws("PRelu", 1)
def prelu(g):
    x = g.pick()
    return g.node(x, g.like(g.narrower(x.shape), x.dtype))


@draws("Clip", 2)
def clip(g):
    x = g.pick()
    bounds = {name: g.fresh([], x.dtype) for name in ("min", "max") if g.chance(0.7)}
    return g.node(x, **{name: each if g.chance(0.5) else each.value for name, each in bounds.items()})


@draws("Where")
def where(g):
    x = g.pick(dtypes=g.dtypes(1))
    return g.node(g.beside(x, BOOL), *g.random.sample([x, g.like(g.narrower(x.shape), x.dtype)], 2))


@draws("Cast CastLike")
def cast(g):
    x, to = g.pick(), g.dtype(g.dtypes())
    if x.dtype in FLOATS and to in INTEGERS:  # Out of range, it is not defined.
        value = x.value.astype(float)
        need(((value >= np.iinfo(to).min / 2) & (value < np.iinfo(to).max / 2)).all())
    return g.node(x, to=CODES[to]) if g.op == "Cast" else g.node(x, g.fresh(g.shape(0, 1), to))


# Making tensors.


@draws("Constant", 1)
def constant(g):
    return g.node(value=g.fresh(g.shape(), g.dtype(DTYPES if g.opset >= 13 else FLOATS[:3])).value)


@draws("ConstantOfShape", 1)
def constant_of_shape(g):
    dtype = g.dtype([dtype for dtype in DTYPES if g.opset >= 21 or dtype != FLOATS[3]])
    return g.node(input=g.shape(), value=g.maybe(g.fresh([1], dtype).value))


@draws("Range", 1)
def range_(g):
    dtype = g.dtype(g.dtypes())
    ends = g.between(-9, 9), g.between(-20, 20), g.one_of(1, 2, 3, -1, -2)
    return g.node(*(g.constant(end / 2 if dtype in FLOATS else end, dtype) for end in ends))


@draws("Iota", 1)
def iota(g):
    shape = g.shape(1)
    need(max(shape) < 128)
    return g.node(shape=shape, axis=g.axis(len(shape)), dtype=g.maybe(g.dtype(FLOATS + INTEGERS).name))


@draws("Shape", 1)
def shape_of(g):
    return g.node(g.pick(), start=g.maybe(g.between(-6, 6)), end=g.maybe(g.between(-6, 6)))


@draws("EyeLike", 1)
def eye_like(g):
    return g.node(g.pick(2, 2), k=g.maybe(g.between(-4, 4)), dtype=g.maybe(CODES[g.dtype(g.dtypes())]))


@draws("Trilu", 2)
def trilu(g):
    return g.node(g.pick(2), g.maybe(g.source(g.between(-5, 5), np.int64)), **flags(g, "upper"))


@draws("OneHot", 2)
def one_hot(g):
    depth, shape = g.size(1), g.shape(0, 3)
    indices, values = g.indices(shape, depth + 2, np.int64), g.fresh([2], g.dtype(g.dtypes(2)))
    return g.node(indices, g.constant(depth), values, axis=g.maybe(g.axis(len(shape) + 1)))


# Rearranging.


@draws("Reshape", 10)
def reshape(g):
    x = g.pick()
    if x.value.size == 0:
        return g.node(x, shape=g.random.sample([0, *(more := g.shape(0, 3))], len(more) + 1), allowzero=1)
    shape = []
    for _ in range(g.between(0, 4)):
        shape.append(divisor_of(g, x.value.size // math.prod(shape)))
    shape += [x.value.size // math.prod(shape)] if x.value.size > 1 else []
    g.random.shuffle(shape)
    if shape and g.chance(0.3):
        shape[g.between(0, len(shape) - 1)] = -1
    return g.node(
        x, shape=[0 if [n] == x.shape[i : i + 1] and g.chance(0.3) else n for i, n in enumerate(shape)]
    )


@draws("Flatten", 2)
def flatten(g):
    x = g.pick(1)
    return g.node(x, axis=g.maybe(g.axis(x.rank), x.rank))


@draws("Squeeze", 2)
def squeeze(g):
    x = g.pick()
    return g.node(x, axes=[axis for axis in g.axes(x.rank, 0) if x.shape[axis] == 1] or None)


@draws("Unsqueeze", 2)
def unsqueeze(g):
    x = g.pick(0, 4)
    count = g.between(1, 5 - x.rank)
    return g.node(x, axes=g.axes(x.rank + count, count)[:count])


@draws("Transpose", 5)
def transpose(g):
    x = g.pick()
    return g.node(x, perm=g.maybe(*[g.random.sample(range(x.rank), x.rank) or None] * 3))


@draws("Expand")
def expand(g):
    x = g.pick()
    shape = g.shape(0, min(1, 5 - x.rank)) + [g.size() if n == 1 else g.one_of(1, n) for n in x.shape]
    need(math.prod(shape) * x.value.size < 10 * MOST_ELEMENTS)
    return g.node(x, shape=shape)


@draws("Tile", 4)
def tile(g):
    x = g.pick()
    repeats = [g.one_of(1, 1, 1, 2, 3, g.size()) for _ in x.shape]
    need(math.prod(repeats) * x.value.size <= MOST_ELEMENTS)
    return g.node(x, repeats=repeats)


@draws("Slice", 6)
def slice_(g):
    x = g.pick(1)
    axes = g.axes(x.rank)[:3]
    steps = [g.one_of(1, 1, 1, 2, 3, -1, -2) if g.opset > 9 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = x.shape[axis]
        low = g.between(0, max(0, size - 1))
        high = g.between(0 if g.has_empties else low + 1, size + 2)
        starts.append(g.one_of(low, low - size) if step > 0 else high)
        ends.append(g.one_of(high, high, 2**62) if step > 0 else g.one_of(low - 1 - size, -(2**62)))
    return g.node(x, starts=starts, ends=ends, axes=axes, steps=steps if g.opset > 9 else None)


@draws("Concat", 6)
def concat(g):
    x = g.pick(1)
    axis, equal = g.axis(x.rank), g.chance(0.5)
    shapes = [x.shape if equal else resized(x.shape, axis, g.size()) for _ in range(g.between(0, 3))]
    parts = [x, *(g.like(shape, x.dtype) for shape in shapes)]
    return g.node(*g.random.sample(parts, len(parts)), axis=axis)


def lengths_of(g, size, count):
    cuts = sorted(g.between(0, size) for _ in range(count - 1))
    return np.diff([0, *cuts, size]).tolist()


@draws("Split", 5)
def split(g):
    x = g.pick(1)
    axis, count = g.axis(x.rank), g.between(1, 3)
    size = x.shape[axis]
    if g.chance(0.5):
        return g.node(x, outputs=count, axis=axis, split=lengths_of(g, size, count))
    need(size % count == 0 or (g.opset >= 18 and -(-size // count) * (count - 1) < size))
    return g.node(x, outputs=count, axis=axis, num_outputs=count if g.opset >= 18 else None)


@draws("Pad", 5)
def pad(g):
    x, mode = g.pick(1), g.one_of(None, "constant", "reflect", "edge", "wrap")
    need(mode != "wrap" or g.opset >= 21)
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance(0.5) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    if mode in (None, "constant"):
        pads = [g.one_of(0, 0, 1, 2, 5, -(size // 3)) for size in sizes * 2]
        value = g.maybe(g.fresh([], x.dtype))
    else:
        need(0 not in sizes)
        pads, value = [g.one_of(0, g.between(0, min(5, size - 1))) for size in sizes * 2], None
    return g.node(x, pads=pads, mode=mode, constant_value=value, axes=axes)


@draws("DepthToSpace SpaceToDepth", 2)
def blocks(g):
    block, shape = g.between(1, 3), g.shape(4, 4)
    factors = [1, block**2, 1, 1] if g.op == "DepthToSpace" else [1, 1, block, block]
    shape = [min(size, 5) * factor for size, factor in zip(shape, factors, strict=True)]
    x = g.pick(4, 4, suits=lambda shape: not np.any(np.mod(shape, factors)), shape=shape)
    return g.node(x, blocksize=block, mode=g.maybe("DCR", "CRD") if g.op == "DepthToSpace" else None)


@draws("Upsample", 10)
def upsample(g):
    x = g.pick(4, 4, 1, FLOATS[:3])
    scales = np.array([1, 1, g.one_of(1, 2, 3), g.one_of(1, 1.5, 2)], "f")
    return g.node(x, scales=scales, mode=g.maybe("nearest", "linear"))


@draws("Resize", 5)
def resize(g):
    need(g.opset >= 13)
    mode = g.one_of(None, "nearest", "linear", "cubic")
    smooth = mode in ("linear", "cubic")
    x = g.pick(2, 4, 1, FLOATS[:3], lambda shape: len(shape) != 3, g.shape(*[g.one_of(2, 4)] * 2, 1))
    mapping = g.maybe("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    if (mapping == "align_corners" and g.opset < 20) or g.chance(0.5):
        target = {"sizes": [*x.shape[:-2], g.size(1), g.size(1)]}
    else:
        scales = [g.one_of(1, 1.5, 2, 3, 0.5 if size > 1 else 4) for size in x.shape[-2:]]
        target = {"scales": np.array([1] * (x.rank - 2) + scales, "f")}
    return g.node(
        x,
        **target,
        mode=mode,
        coordinate_transformation_mode=mapping,
        nearest_mode=None if smooth else g.maybe("round_prefer_ceil", "floor", "ceil"),
        antialias=g.maybe(0, 1) if smooth and g.opset >= 18 else None,
        exclude_outside=g.maybe(1) if mode == "cubic" else None,
        cubic_coeff_a=g.maybe(-0.5) if mode == "cubic" else None,
    )


# Reductions and indices.


@draws("ReduceSum", 8)
@draws("ReduceMax ReduceMin ReduceMean ReduceProd")
@draws("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", 1)
def reduce(g):
    x = g.pick(dtypes=[dtype for dtype in g.dtypes() if dtype in FLOATS or "Log" not in g.op])
    need(g.op != "ReduceMean" or x.dtype in FLOATS or x.value.size)  # No integer is the mean of none.
    noop = g.maybe(0, 1) if g.opset >= 18 else None
    return g.node(x, axes=g.axes(x.rank, 0) or None, noop_with_empty_axes=noop, **flags(g, "keepdims"))


@draws("CumSum", 4)
def cumulative_sum(g):
    x = g.pick(1)
    return g.node(x, axis=g.axis(x.rank), **flags(g, "exclusive", "reverse"))


@draws("Softmax LogSoftmax Hardmax")
def softmax(g):
    x = g.pick(1)
    return g.node(x, axis=g.axis(x.rank))


@draws("ArgMin ArgMax ArgMinWithValue ArgMaxWithValue", 2)
def arg_extreme(g):
    x = g.pick(1)
    axis = g.axis(x.rank)
    need(x.shape[axis] > 0)
    return g.node(
        x, outputs=2 if "Value" in g.op else 1, axis=axis, **flags(g, "keepdims", "select_last_index")
    )


@draws("TopK")
def top_k(g):
    x = g.pick(1)
    axis = g.axis(x.rank)
    need(g.opset > 9)
    k = g.between(0 if g.has_empties else 1, x.shape[axis])
    return g.node(x, outputs=2, K=[k], axis=axis, **flags(g, "largest"))


@draws("Sort", 2)
def sort(g):
    x = g.pick(1)
    index_dtype = g.maybe("int32", "uint32")
    return g.node(x, outputs=2, axis=g.axis(x.rank), index_dtype=index_dtype, **flags(g, "descending"))


@draws("Gather", 8)
def gather(g):
    x = g.pick(1)
    axis = g.axis(x.rank)
    size = x.shape[axis]
    for made in g.pool:
        if made.dtype in g.dtypes(1) and ((made.value >= 0) & (made.value < size)).all() and g.chance(0.5):
            need(made.value.size * x.value.size < 20 * MOST_ELEMENTS)
            return g.node(x, made, axis=axis)
    return g.node(x, g.indices(g.shape(0, min(2, 6 - x.rank)), size), axis=axis)


@draws("GatherElements ScatterElements")
@draws("Scatter", 10)
def by_elements(g):
    x = g.pick(1)
    axis = g.axis(x.rank)
    shape = resized([g.one_of(n, n, g.between(min(n, 1), n)) for n in x.shape], axis, g.size())
    indices = g.indices(shape, x.shape[axis])
    if g.op == "GatherElements":
        return g.node(x, indices, axis=axis)
    return g.node(x, indices, g.like(shape, x.dtype), axis=axis, reduction=scatter_reduction(g, x))


def scatter_reduction(g, x):
    return g.maybe("add", "mul", "max", "min") if g.opset >= 18 and x.dtype != BOOL else None


@draws("GatherND ScatterND")
def by_tuples(g):
    x = g.pick(1)
    batch = g.between(0, x.rank - 1) if g.op == "GatherND" and g.opset >= 13 else 0
    depth, shape = g.between(1, x.rank - batch), x.shape[:batch] + g.shape(0, 2)
    columns = [g.indices(shape, size).value for size in x.shape[batch : batch + depth]]
    indices = g.source(np.stack(columns, -1), np.int64)
    if g.op == "GatherND":
        return g.node(x, indices, batch_dims=batch or None)
    return g.node(x, indices, g.like(shape + x.shape[depth:], x.dtype), reduction=scatter_reduction(g, x))


# Products and windows.


@draws("MatMul", 12)
def matmul(g):
    x = g.pick(1)
    batch = g.narrower(x.shape[:-2])
    if g.chance(0.7):
        return g.node(x, g.like(x.shape[-1:] if g.chance(0.15) else [*batch, x.shape[-1], g.size()], x.dtype))
    return g.node(g.like([*batch, g.size(), x.shape[-min(2, x.rank)]], x.dtype), x)


@draws("Gemm", 5)
def gemm(g):
    x, turns = g.pick(2, 2), flags(g, "transA", "transB")
    rows, inner = x.shape[:: -1 if turns.get("transA") else 1]
    columns = g.size()
    w = g.like([inner, columns][:: -1 if turns.get("transB") else 1], x.dtype)
    bias = g.like(g.narrower([rows, columns]), x.dtype) if g.opset == 9 or g.chance(0.7) else None
    scales = {"alpha": g.maybe(0.5, -2.0), "beta": g.maybe(0.5, 3.0)} if x.dtype in FLOATS else {}
    return g.node(x, w, bias, **turns, **scales)


@draws("Einsum", 6)
def einsum(g):
    x, sizes, term = g.pick(), {}, ""
    for letter, size in zip("abcde", x.shape, strict=False):
        same = [known for known in sizes if sizes[known] == size]
        term += g.one_of(*same) if same and g.chance(0.2) else letter
        sizes[term[-1]] = size
    sizes |= {"y": g.size(), "z": g.size()}
    others = [
        "".join(g.random.sample(list(sizes), g.between(0, min(3, len(sizes)))))
        for _ in range(g.between(0, 2))
    ]
    letters = sorted(set(term + "".join(others)))
    need(math.prod(sizes[letter] for letter in letters) < 20 * MOST_ELEMENTS)
    result = "".join(g.random.sample(letters, g.between(0, min(5, len(letters)))))
    operands = [g.like([sizes[letter] for letter in other], x.dtype) for other in others]
    return g.node(x, *operands, equation=",".join([term, *others]) + "->" + result)


def image(g):
    """Its batch may be empty."""
    shape = g.shape(3, 5, 1)
    shape[:2] = min(g.size(), 4), min(shape[1], 6)
    return g.pick(3, 5, suits=lambda shape: 0 not in shape[1:], shape=shape)


def window(g, x, dilates):
    """The taps, and the attributes of a window that fits and always touches the input."""
    space = x.shape[2:]
    auto_pad = g.one_of(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    dilations = [g.one_of(1, 1, 2) if dilates and not auto_pad else 1 for _ in space]
    taps = [g.between(1, min(4, (size - 1) // step + 1)) for size, step in zip(space, dilations, strict=True)]
    strides = [g.between(1, tap if auto_pad else 3) for tap in taps]
    pads = None if auto_pad else g.maybe(*[[g.between(0, tap - 1) for tap in taps * 2]] * 2)
    dilations = dilations if max(dilations) > 1 else None
    return taps, {"auto_pad": auto_pad, "dilations": dilations, "strides": strides, "pads": pads}


@draws("Conv ConvTranspose", 6)
def convolution(g):
    x = image(g)
    taps, settings = window(g, x, True)
    channels, each = x.shape[1], g.between(1, 4)
    groups = g.one_of(1, divisor_of(g, channels))
    shape = [each * groups, channels // groups] if g.op == "Conv" else [channels, each]
    if g.op == "ConvTranspose" and not settings["auto_pad"]:
        settings["output_padding"] = g.maybe([g.between(0, stride - 1) for stride in settings["strides"]])
    bias = g.maybe(g.like([each * groups], x.dtype))
    return g.node(
        x, g.like(shape + taps, x.dtype), bias, group=groups, kernel_shape=g.maybe(taps), **settings
    )


@draws("MaxPool AveragePool LpPool")
def pool(g):
    x = image(g)
    taps, settings = window(g, x, g.opset >= 21)
    if g.opset >= 24 and not settings["auto_pad"]:
        settings["ceil_mode"] = g.maybe(1)
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[g.op]
    settings[own] = g.maybe(1, 3 if own == "p" else 0)
    has_indices = g.op == "MaxPool" and math.prod(taps) <= 4 and g.chance(0.3)
    return g.node(x, outputs=1 + has_indices, kernel_shape=taps, **settings)


@draws("GlobalAveragePool GlobalMaxPool GlobalLpPool", 1)
def global_pool(g):
    return g.node(image(g), p=g.maybe(1, 3) if g.op == "GlobalLpPool" else None)


# Normalisations, and ops over time.


@draws("LayerNormalization RMSNormalization")
def trailing_normalization(g):
    x = g.pick(1)
    axis, layer = g.axis(x.rank), g.op == "LayerNormalization"
    need(0 not in x.shape[axis:])
    weights = [g.like(x.shape[axis:], x.dtype) for _ in range(g.between(1, 1 + layer))]
    return g.node(x, *weights, outputs=g.one_of(1, 1, 3) if layer else 1, axis=axis, epsilon=g.maybe(0.25))


@draws("BatchNormalization InstanceNormalization GroupNormalization", 2)
def channel_normalization(g):
    x = image(g)
    channels = x.shape[1]
    weights = [g.like([channels], x.dtype) for _ in range(2)]
    if g.op == "BatchNormalization":
        weights += [g.like([channels], x.dtype), g.source(g.numbers.uniform(0.25, 2, channels), x.dtype)]
    groups = divisor_of(g, channels) if g.op == "GroupNormalization" else None
    return g.node(x, *weights, num_groups=groups, epsilon=g.maybe(0.25))


@draws("LpNormalization", 1)
def lp_normalization(g):
    x = g.pick(1)
    return g.node(x, axis=g.axis(x.rank), p=g.maybe(1, 2))


@draws("MeanVarianceNormalization", 1)
def mean_variance_normalization(g):
    x = g.pick(1, least=1)
    return g.node(x, axes=sorted(axis % x.rank for axis in g.axes(x.rank)))


@draws("LRN", 1)
def local_response_normalization(g):
    return g.node(
        g.pick(4, 4, 1), size=g.one_of(1, 3, 5), alpha=g.maybe(0.5), beta=g.maybe(0.5), bias=g.maybe(2.0)
    )


@draws("Attention", 4)
def attention(g):
    q = g.pick(4, 4, 1)
    batch, heads, queries, size = q.shape
    shared, keys, past = divisor_of(g, heads), g.size(1), g.one_of(0, 0, g.size(1))
    need(batch * heads * queries * (keys + past) <= MOST_ELEMENTS)
    sizes, settings = (
        (size, g.size(1)),
        {"scale": g.maybe(0.5), "softcap": g.maybe(2.0), **flags(g, "is_causal")},
    )
    operands = [q, *(g.like([batch, shared, keys, n], q.dtype) for n in sizes)]
    if g.chance(0.3):
        shapes = [queries, heads * size], *([keys, shared * n] for n in sizes)
        operands = [g.like([batch, *shape], q.dtype) for shape in shapes]
        settings |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = g.maybe(g.like([*g.narrower([batch, heads]), queries, keys + past], g.one_of(BOOL, q.dtype)))
    cache = [g.like([batch, shared, past, n], q.dtype) for n in sizes if past]
    return g.node(*operands, mask, *cache, outputs=3 if past else 1, **settings)


@draws("RotaryEmbedding", 2)
def rotary_embedding(g):
    batch, heads, length, half = (min(size, 5) for size in g.shape(4, 4, 1))
    x = g.pick(4, 4, 1, suits=lambda shape: shape[3] % 2 == 0, shape=[batch, heads, length, 2 * half])
    batch, heads, length, size = x.shape
    if packed := g.chance(0.3):
        x = g.like([batch, length, heads * size], x.dtype)
    turned = g.maybe(2 * g.between(1, size // 2))
    places = g.maybe(g.source(g.numbers.integers(0, length + 2, [batch, length]), np.int64))
    rows = [length + 2] if places else [batch, length]
    tables = [g.like([*rows, (turned or size) // 2], x.dtype) for _ in range(2)]
    settings = {"rotary_embedding_dim": turned, "num_heads": heads if packed or turned else None}
    return g.node(x, *tables, places, **settings, **flags(g, "interleaved"))


@draws("RNN GRU LSTM", 1)
def recurrent(g):
    x = g.pick(3, 3, 1, suits=lambda shape: shape[0] <= 3, shape=[g.between(1, 3), *g.shape(2, 2, 1)])
    length, batch, width = x.shape
    direction, hidden = g.maybe("forward", "reverse", "bidirectional"), g.between(1, 5)
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[g.op] * hidden
    optional = {"B": [ways, 2 * gates], "initial_h": [ways, batch, hidden]}
    if g.op == "LSTM":
        optional |= {"initial_c": [ways, batch, hidden], "P": [ways, 3 * hidden]}
    return g.node(
        x,
        *(g.like([ways, gates, n], x.dtype) for n in (width, hidden)),
        **{name: g.like(shape, x.dtype) for name, shape in optional.items() if g.chance(0.5)},
        outputs=g.between(1, 2 + (g.op == "LSTM")),
        sequence_lens=g.maybe(None, g.source(g.numbers.integers(1, length + 1, batch), np.int32)),
        hidden_size=hidden,
        direction=direction,
        clip=g.maybe(None, 1.5),
        linear_before_reset=g.maybe(1) if g.op == "GRU" else None,
    )


# Resolved on import.


def body_of(steps, inputs=()):
    nodes = [node for step in steps for node in step.nodes]
    outputs = [helper.make_empty_tensor_value_info(step.outputs[0].name) for step in steps]
    return helper.make_graph(nodes, "body", inputs, outputs)


@draws("If", 1)
def if_(g):
    x = g.pick(dtypes=FLOATS[:2])
    branches = {"then_branch": g.node(x, op="Neg"), "else_branch": g.node(x, x, op="Add")}
    step = g.node(
        g.constant(g.chance(0.5), bool), **{name: body_of([each]) for name, each in branches.items()}
    )
    step.inputs.append(x)
    return step


@draws("Loop", 1)
def loop(g):
    x = g.pick(0, 4, 1, FLOATS[:2])
    count, going, carried = g.named(), g.named(), g.named()
    inputs = [
        helper.make_tensor_value_info(count.name, TensorProto.INT64, []),
        helper.make_tensor_value_info(going.name, TensorProto.BOOL, []),
        helper.make_empty_tensor_value_info(carried.name),
    ]
    steps = [g.node(going, op="Identity"), g.node(carried, x, op="Add"), g.node(carried, op="Neg")]
    return g.node(
        g.constant(g.between(1, 3)), g.constant(True, bool), x, outputs=2, body=body_of(steps, inputs)
    )


@draws("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceInsert", 0.4)
@draws("SequenceLength SplitToSequence", 0.4)
def sequence(g):
    x = g.pick(1, 4, 1, [FLOATS[0], np.dtype(np.int64)])
    axis = g.axis(x.rank)
    if g.op == "SplitToSequence":
        steps = [g.node(x, axis=axis, split=g.maybe(g.between(1, 3), lengths_of(g, x.shape[axis], 2)))]
    elif g.op == "SequenceEmpty":
        steps = [g.node(dtype=CODES[x.dtype])]
    else:
        steps = [g.node(x, g.like(x.shape, x.dtype), op="SequenceConstruct")]
    if g.op in ("SequenceEmpty", "SequenceInsert"):
        steps.append(
            g.node(*steps[-1].outputs, g.like(x.shape, x.dtype), op="SequenceInsert", position=g.maybe(0))
        )
    held = steps[-1].outputs[0]
    if g.op == "SequenceLength":
        return g.joined(*steps, g.node(held))
    if g.op == "SequenceAt" or (g.op != "ConcatFromSequence" and g.chance(0.5)):
        return g.joined(*steps, g.node(held, op="SequenceAt", position=g.one_of(0, -1)))
    stacks = g.maybe(1) if g.op != "SplitToSequence" else None
    return g.joined(*steps, g.node(held, op="ConcatFromSequence", axis=axis, new_axis=stacks))
