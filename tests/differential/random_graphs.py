"""A graph under construction. ONNX's schemas say which dtypes an op takes, and what is an attribute."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
import onnx
from ml_dtypes import bfloat16
from onnx import helper, numpy_helper

FLOATS = [np.dtype(t) for t in (np.float32, np.float64, np.float16, bfloat16)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]
CODES = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES}
BY_TYPE = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in CODES.items()}
# Ops beyond ONNX take the dtypes of these.
LIKE = {"Sort": "TopK", "ArgMinWithValue": "ArgMin", "ArgMaxWithValue": "ArgMax", "Iota": "Identity"}
MOST_ELEMENTS = 4000


class Redraw(Exception):
    """What was drawn is not legal, or is too large."""


def need(condition):
    if not condition:
        raise Redraw


@dataclass(eq=False)
class Tensor:
    name: str
    value: np.ndarray = None
    role: str = "made"  # Or "input", "parameter", or "constant" for one that must be known on import.

    shape = property(lambda self: list(self.value.shape))
    rank = property(lambda self: self.value.ndim)
    dtype = property(lambda self: self.value.dtype)


@dataclass
class Step:
    """One op, or a few nodes for an op that cannot stand alone."""

    op: str
    nodes: list
    inputs: list
    outputs: list
    attributes: dict = field(default_factory=dict)


@functools.cache
def schema_of(op, opset):
    """The names of the inputs and attributes, and each input's dtypes; None if the opset lacks the op."""
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return None
    dtypes = [[dtype for name, dtype in BY_TYPE.items() if name in each.types] for each in schema.inputs]
    return [each.name for each in schema.inputs], set(schema.attributes), dtypes


def model_of(nodes, sources, outputs, opset):
    model = onnx.ModelProto(ir_version=10)
    model.opset_import.add(version=opset)
    graph = model.graph
    graph.name = "drawn"
    graph.node.extend(nodes)
    for source in sources:
        value = source.value
        if source.role in ("parameter", "constant"):
            code = CODES[value.dtype]
            graph.initializer.add(
                name=source.name, data_type=code, dims=value.shape, raw_data=value.tobytes()
            )
        else:
            declared = graph.input.add(name=source.name).type.tensor_type
            declared.elem_type = CODES[value.dtype]
            declared.shape.SetInParent()
            for size in value.shape:
                declared.shape.dim.add(dim_value=size)
    for output in outputs:
        graph.output.add(name=output.name)
    return model


def feeds_of(sources):
    return {each.name: each.value for each in sources if each.role in ("input", "made")}


class Graph:
    def __init__(self, random):
        self.random = random
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.opset = random.choice([9, 11, 13, 18, 21, *[24] * 10])
        self.has_extremes = self.chance(0.12)  # Infinities, NaNs, and integers that overflow.
        self.has_empties = self.chance(0.12)
        self.has_long_sides = self.chance(0.15)
        self.steps = []
        self.pool = []
        self.op = None  # The one being drawn.
        self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def between(self, least, most):
        need(least <= most)
        return self.random.randint(least, most)

    def maybe(self, *choices):
        """For an attribute that may be left out."""
        return self.one_of(None, *choices)

    def size(self, least=0):
        if self.has_empties and least == 0 and self.chance(0.2):
            return 0
        if self.has_long_sides and self.chance(0.3):
            return self.one_of(16, 17, 24, 31, 32, 64, 67, 127, 257)
        return self.one_of(1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 11, 12, 13)

    def shape(self, lowest=0, highest=5, least=0):
        shape = [self.size(least) for _ in range(self.between(lowest, highest))]
        while math.prod(size or 1 for size in shape) > MOST_ELEMENTS // 4:
            shape[shape.index(max(shape))] = self.one_of(1, 2, 3, 4)
        return shape

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        axes = self.random.sample(range(rank), self.between(least, rank))
        return [axis - rank if self.opset >= 11 and self.chance(0.3) else axis for axis in axes]

    def named(self, value=None, role="made"):
        self.names += 1
        return Tensor(f"t{self.names}", value, role)

    def source(self, value, dtype):
        value = np.array(value).astype(dtype)
        need(value.size <= MOST_ELEMENTS)
        return self.named(value, self.one_of("input", "input", "parameter"))

    def constant(self, value, dtype=np.int64):
        return self.named(np.array(value, dtype), "constant")

    def fresh(self, shape, dtype):
        """Half of all floats are quarters, which tie, and meet bounds exactly."""
        need(math.prod(shape) <= MOST_ELEMENTS)
        numbers = self.numbers
        if dtype in FLOATS:
            value = numbers.integers(-8, 9, shape) / 4 if self.chance(0.5) else numbers.normal(size=shape)
            if self.has_extremes and self.chance(0.5):
                extremes = numbers.choice([np.nan, np.inf, -np.inf, -0.0], shape)
                value = np.where(numbers.random(shape) < 0.1, extremes, value)
        elif dtype in INTEGERS and self.has_extremes and self.chance(0.5):
            value = numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        else:
            value = numbers.integers(-4 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 5, shape)
        return self.source(value, dtype)

    def dtypes(self, index=0):
        schema = schema_of(LIKE.get(self.op, self.op), self.opset)
        return schema[2][index]

    def dtype(self, allowed=DTYPES):
        need(allowed)
        floats = [dtype for dtype in allowed if dtype in FLOATS]
        return self.random.choice(floats if floats and self.chance(0.5) else allowed)

    def pick(self, lowest=0, highest=5, least=0, dtypes=None, suits=lambda shape: True, shape=None):
        """An op's main operand: a late tensor that suits it, or now and then a new one."""
        dtypes = dtypes or self.dtypes()
        for tensor in reversed(self.pool):
            fits = lowest <= tensor.rank <= highest and min(tensor.shape, default=1) >= least
            if fits and tensor.dtype in dtypes and suits(tensor.shape) and self.chance(0.75):
                return tensor
        need(not self.pool or self.chance(0.3))
        return self.fresh(shape or self.shape(lowest, highest, least), self.dtype(dtypes))

    def like(self, shape, dtype):
        known = [tensor for tensor in self.pool if tensor.shape == shape and tensor.dtype == dtype]
        return self.random.choice(known) if known and self.chance(0.6) else self.fresh(shape, dtype)

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.one_of(0, 0, self.between(0, len(shape))) :]
        return [size if self.chance(0.75) else 1 for size in kept]

    def beside(self, x, dtype=None):
        """A tensor that broadcasts with x, either way."""
        shape = [self.size() if size == 1 and self.chance(0.3) else size for size in x.shape]
        need(math.prod(shape) <= MOST_ELEMENTS)
        return self.like(self.narrower(shape), dtype or x.dtype)

    def indices(self, shape, size, dtype=None):
        need((size > 0 or 0 in shape) and math.prod(shape) <= MOST_ELEMENTS)
        drawn = self.numbers.integers(-size if self.opset >= 11 else 0, max(size, 1), shape)
        return self.source(drawn, dtype or self.one_of(np.int32, np.int64))

    def node(self, /, *inputs, outputs=1, op=None, **settings):
        """A step of one node. Each setting becomes an attribute or a constant input, as the opset has it."""
        op = op or self.op
        settings = {name: value for name, value in settings.items() if value is not None}
        names, attributes, _ = ([], settings, None) if op in LIKE else schema_of(op, self.opset)
        inputs, made = list(inputs), [self.named() for _ in range(outputs)]
        node = onnx.NodeProto(op_type=op, output=[each.name for each in made])
        for name, value in settings.items():
            if name in attributes:
                need(not isinstance(value, Tensor))
                if isinstance(value, np.ndarray):
                    value = numpy_helper.from_array(value) if name == "value" else value.tolist()
                kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
                node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
            else:
                need(name in names)
                inputs += [None] * (names.index(name) + 1 - len(inputs))
                if not isinstance(value, Tensor):
                    value = self.constant(value, getattr(value, "dtype", np.int64))
                inputs[names.index(name)] = value
        node.input.extend(each.name if each else "" for each in inputs)
        return Step(op, [node], list(dict.fromkeys(filter(None, inputs))), made, settings)

    def joined(self, *steps):
        """One step whose outputs are those of the last."""
        inner = [output for step in steps for output in step.outputs]
        inputs = dict.fromkeys(each for step in steps for each in step.inputs if each not in inner)
        return Step(self.op, [node for step in steps for node in step.nodes], list(inputs), steps[-1].outputs)

    def add(self, step):
        self.steps.append(step)
        self.pool[:0] = [each for each in step.inputs if each.role != "constant" and each not in self.pool]
        self.pool += step.outputs

    def sources(self):
        return list(dict.fromkeys(each for step in self.steps for each in step.inputs if each.role != "made"))
