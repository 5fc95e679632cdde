"""Draws a graph from each seed, and compares its sharded run with its ops run alone, and those with others'.

usage: differential.py FIRST_SEED COUNT
"""

import functools
import itertools
import multiprocessing
import pickle
import random
import sys
from collections import Counter
from dataclasses import replace

import ml_dtypes
import numpy as np
import shardplan
from random_graphs import (
    FLOATS,
    INTEGERS,
    LIKE,
    MOST_ELEMENTS,
    Graph,
    Redraw,
    feeds_of,
    model_of,
    need,
    schema_of,
)
from random_ops import DRAWS, WEIGHTS
from random_plans import draw_options
from references import by_numpy, by_onnx_reference, by_onnx_runtime, by_shape_inference


def names(text):
    return set(text.split())


EPSILON = {dtype: float(ml_dtypes.finfo(dtype).eps) for dtype in FLOATS}
TINY = {dtype: float(ml_dtypes.finfo(dtype).tiny) for dtype in FLOATS}
# The ops that add or multiply in an order of their choice. All others must give the same bits under any plan.
SUMS = names(
    """Add Sub Sum Mean Loop If CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd
    ReduceSum ReduceSumSquare Softmax LogSoftmax Einsum Gemm MatMul AveragePool Conv ConvTranspose
    GlobalAveragePool GlobalLpPool LpPool Attention GRU LSTM RNN Resize Upsample ScatterElements ScatterND
    LRN GroupNormalization InstanceNormalization LayerNormalization LpNormalization
    MeanVarianceNormalization RMSNormalization"""
)
# The ops whose last bits depend on how they are worked out. All others must give ONNX Runtime's bits.
INEXACT = SUMS | names(
    """Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Sin Sinh Tan Tanh Exp Log Pow Sqrt Reciprocal Div Celu
    Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Sigmoid Softplus Softsign Swish BatchNormalization
    RotaryEmbedding"""
)
THROUGH_FLOATS = names("Reduce Pow Gemm PRelu Shrink Relu Where OneHot DepthToSpace SpaceToDepth")
OPEN_ON_NAN = names(
    """ArgMax ArgMin Hardmax TopK ReduceMax ReduceMin MaxPool GlobalMaxPool ScatterElements ScatterND
    Softmax LogSoftmax ReduceLogSumExp Attention Conv ConvTranspose Resize Upsample LRN GRU LSTM RNN"""
)


class Fault(Exception):
    pass


def finite(value):
    return np.nan_to_num(value.astype(float), nan=0, posinf=0, neginf=0)


def largest(value):
    return float(np.abs(finite(value)).max(initial=0))


def differs(got, expected, allowed=0):
    """Which elements are off by more than is allowed."""
    if expected.dtype not in FLOATS:
        return got != expected
    x, y = got.astype(float), expected.astype(float)
    return ~((x == y) | (np.isnan(x) & np.isnan(y)) | (np.abs(x - y) <= allowed))


def rounding(value, epsilon, scale=0):
    """A few units in the last place of the largest element, or of `scale`."""
    return 4 * epsilon * max(largest(value), scale) + TINY.get(value.dtype, 0) if epsilon else 0


def mismatch(name, got, expected, allowed):
    """Describes the first difference. `allowed()` is only asked where the bits differ."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{name} is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}"
    if got.tobytes() == expected.tobytes():
        return None
    wrong = differs(got, expected, allowed())
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{name}{list(at)} of {got.dtype}{list(got.shape)} is {got[at]}, not {expected[at]}"


@functools.cache
def ops_of(opset):
    ops = [op for op in DRAWS if schema_of(LIKE.get(op, op), opset)]
    return ops, list(itertools.accumulate(WEIGHTS[op] for op in ops))


def run_alone(step, opset, values=None):
    inputs = [replace(x, value=values[x.name]) for x in step.inputs] if values else step.inputs
    model = model_of(step.nodes, inputs, step.outputs, opset).SerializeToString()
    run = shardplan.plan(model, mesh="x=1", search="random").run(feeds_of(inputs))
    return [run[each.name] for each in step.outputs]


def epsilon_of(tensors):
    return max((EPSILON.get(each.dtype, 0) for each in tensors), default=0)


def term_size(step):
    """How large the numbers are that a step adds up."""
    sizes = [largest(x.value) for x in step.inputs if x.dtype in FLOATS]
    is_product = step.op in ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose")
    return max([*sizes, np.prod(sizes[:2]) if is_product else 0])


def excuse(step, opset):
    """Why ONNX Runtime may give something else for this step, if it may."""
    # Nor does it say in which order an Einsum takes its products.
    is_open = step.op in OPEN_ON_NAN or (step.op == "Einsum" and len(step.inputs) > 2)
    if is_open and not all(np.isfinite(x.value).all() for x in step.inputs):
        return "ONNX does not say what NaN or infinity gives"
    if step.op.startswith(("Reduce", "Pow")) and step.outputs[0].dtype in INTEGERS:
        wide = {x.name: x.value if x.role == "constant" else x.value.astype(float) for x in step.inputs}
        if largest(run_alone(step, opset, wide)[0]) > np.iinfo(step.outputs[0].dtype).max:
            return "ONNX does not say what an integer's overflow gives"
    integers = [x for x in step.inputs + step.outputs if x.dtype in INTEGERS]
    if step.op.startswith(tuple(THROUGH_FLOATS)) and any(largest(x.value) > 2**24 for x in integers):
        return "ONNX Runtime takes large integers through floats"
    if step.op in ("MeanVarianceNormalization", "GroupNormalization"):
        x, axes = step.inputs[0].value.astype(float), tuple(step.attributes.get("axes", [2]))
        if step.op == "GroupNormalization":
            x = x.reshape(len(x), step.attributes["num_groups"], -1)
        if not (x.var(axes) > (x * x).mean(axes) / 4).all():
            return "ONNX Runtime's variance cancels"
    return None


class Case:
    def __init__(self, seed, tally):
        self.tally = tally
        self.graph = Graph(random.Random(seed))
        self.ops, self.weights = ops_of(self.graph.opset)
        self.options = None

    def run(self):
        g = self.graph
        compared = [
            self.check_step(self.draw_step()) for _ in range(g.one_of(1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 5))
        ]
        self.tally["graphs with every op compared with ONNX Runtime"] += all(compared)
        self.tally["graphs with an op compared with ONNX Runtime"] += any(compared)
        read = [x for step in g.steps for x in step.inputs]
        made = [y for step in g.steps for y in step.outputs]
        outputs = [y for y in made[:-1] if g.chance(0.2 if y in read else 0.9)] + made[-1:]
        nodes = [node for step in g.steps for node in step.nodes]
        model = model_of(nodes, g.sources(), outputs[::-1], g.opset).SerializeToString()
        self.options = draw_options(g, lambda: self.pinnable(model))
        run = self.run_sharded(model, self.options, feeds_of(g.sources()))
        self.check_outputs(run, outputs)
        if g.chance(0.05):
            self.check_training(model, outputs[-1])

    def draw_step(self, op=None):
        g = self.graph
        while True:
            g.op = op or g.random.choices(self.ops, cum_weights=self.weights)[0]
            try:
                step = DRAWS[g.op](g)
                try:
                    values = run_alone(step, g.opset)
                except (shardplan.Error, shardplan.Failure) as error:
                    g.steps.append(step)
                    raise Fault(f"{step.op} is refused: {error}") from None
                need(all(value.size <= MOST_ELEMENTS and value.ndim <= 5 for value in values))
            except Redraw:
                continue
            for output, value in zip(step.outputs, values, strict=True):
                output.value = value
            g.add(step)
            return step

    def check_step(self, step):
        """Compares a step with others on the same inputs. Returns whether ONNX Runtime was among them."""
        tally, opset = self.tally, self.graph.opset
        tally["ops"] += 1
        if step.op in LIKE:
            if found := self.step_mismatch(step, by_numpy(step), False):
                raise Fault(f"{step.op} against NumPy: {found}")
            tally["ops compared with NumPy"] += 1
            return False
        if not any(y.value.size for y in step.outputs):  # These crash ONNX Runtime.
            for y, shape in zip(step.outputs, by_shape_inference(step, opset), strict=True):
                if shape not in (None, y.shape):
                    raise Fault(f"{step.op} against ONNX's shape inference: {y.shape}, not {shape}")
            tally["ops with empty outputs, compared with ONNX's shape inference"] += 1
            return False
        if not (theirs := by_onnx_runtime(step, opset)):
            tally["ops not compared: ONNX Runtime refuses"] += 1
            return False
        if not (found := self.step_mismatch(step, *theirs)):
            tally["ops compared with ONNX Runtime" + ", in another dtype" * theirs[1]] += 1
            return True
        if reason := excuse(step, opset):
            tally[f"ops excused: {reason}"] += 1
            return False
        for in_float64 in (False, True):
            third = by_onnx_reference(step, opset, in_float64)
            if third is not None and not self.step_mismatch(step, third, True):
                reference = "ONNX's reference" + " in float64" * in_float64
                tally[f"ops excused: {reference} sides with us against ONNX Runtime"] += 1
                return False
        raise Fault(f"{step.op} against ONNX Runtime: {found}")

    @staticmethod
    def step_mismatch(step, theirs, stood_in):
        for ours, value in zip(step.outputs, theirs, strict=True):
            epsilon = 0
            if step.op in INEXACT or (stood_in and ours.dtype == np.float64):
                # ONNX Runtime works out some float64 ops with float32's constants.
                epsilon = max(epsilon_of([ours, *step.inputs]), 4 * EPSILON[FLOATS[0]])
            value = np.asarray(value).astype(ours.dtype) if stood_in else value

            def allowed(value=value, epsilon=epsilon):
                return rounding(value, epsilon, term_size(step))

            if found := mismatch(ours.name, ours.value, value, allowed):
                return found
        return None

    def pinnable(self, model):
        """The tensors that importing does not drop."""
        kept = shardplan.plan(model, mesh="x=1", search="random").layouts
        return [x for x in self.graph.pool if x.name in kept]

    def run_sharded(self, model, options, feeds):
        g = self.graph
        plan = shardplan.plan(model, **options)
        if g.chance(0.1):
            plan = pickle.loads(pickle.dumps(plan))
            self.tally["plans saved and loaded"] += 1
        run, summary = plan.run(feeds, verify=g.chance(0.2)), plan.summary
        # Only where a Gather routes its rows do the counts depend on the data.
        routes = summary["expected_received_bytes"] != summary["received_bytes"]
        for count in ("peak_bytes", "received_bytes"):
            measured, predicted = getattr(run, count), summary[count]
            if measured > predicted or (measured < predicted and not routes):
                raise Fault(f"{count} is {measured}, but {predicted} was predicted")
        self.tally["plans that communicate"] += run.received_bytes > 0
        for name, pin in options.get("pins", {}).items():
            layout = plan.layouts[name]
            if layout != shardplan.Layout(pin, layout.shape, plan.mesh):
                raise Fault(f"{name} is pinned to {pin}, but lies as {layout}")
        return run

    def check_outputs(self, run, outputs):
        epsilons = {}
        for step in self.graph.steps:
            own = epsilon_of(step.inputs) if step.op in SUMS else 0
            epsilon = max([own, *(epsilons.get(x, 0) for x in step.inputs)])
            for y in step.outputs:
                epsilons[y] = max(epsilon, EPSILON.get(y.dtype, 0)) if epsilon else 0
        for y in outputs:
            got = run[y.name]
            if found := mismatch(y.name, got, y.value, lambda y=y: rounding(y.value, epsilons[y])):
                if not epsilons[y] or got.shape != y.value.shape or not self.is_magnified(got, y):
                    raise Fault(f"sharded: {found}")
                self.tally["outputs excused: the graph magnifies rounding"] += 1

    def shaken(self):
        """Every tensor, had each sum been rounded otherwise."""
        g, values = self.graph, {}
        for step in g.steps:
            given = {x.name: values.get(x.name, x.value) for x in step.inputs}
            for x in step.inputs:
                if step.op in SUMS and x.dtype in FLOATS and x.role != "constant":
                    factors = 1 + 2 * EPSILON[x.dtype] * g.numbers.uniform(-1, 1, x.shape)
                    given[x.name] = np.array(given[x.name].astype(float) * factors).astype(x.dtype)
            for y, value in zip(step.outputs, run_alone(step, g.opset, given), strict=True):
                if step.op in SUMS and y.dtype in FLOATS:
                    noise = rounding(y.value, epsilon_of([y, *step.inputs]), term_size(step)) / 2
                    if "Normalization" in step.op:  # Equal elements are divided by the root of epsilon.
                        noise += 300 * EPSILON[FLOATS[0]] * term_size(step)
                    value = np.array(value.astype(float) + noise * g.numbers.uniform(-1, 1, y.shape)).astype(
                        y.dtype
                    )
                values[y.name] = value
        return values

    def is_magnified(self, got, y):
        """Whether rounding alone moves each wrong element about as far, as at a near tie."""
        wrong = differs(got, y.value, rounding(y.value, EPSILON.get(y.dtype, 0)))
        for _ in range(40):
            moved = self.shaken()[y.name]
            if y.dtype in FLOATS:
                reach = np.abs(moved.astype(float) - y.value.astype(float))
                wrong &= differs(got, y.value, 2 * reach) & differs(got, moved)
            else:
                wrong &= moved == y.value
            if not wrong.any():
                return True
        return False

    def check_training(self, model, y):
        """Compares a sharded step's loss and gradients with those on one device."""
        g = self.graph
        if y.dtype not in FLOATS or not all(
            np.isfinite(x.value.astype(float)).all() and x.value.size for x in g.pool
        ):
            return
        step = {"train": True, "loss": "mse", "optimizer": "sgd"}
        feeds = feeds_of(g.sources()) | {"target": g.numbers.normal(size=y.shape).astype(y.dtype)}
        try:
            alone = shardplan.plan(model, mesh="x=1", search="random", eager=True, **step)
        except shardplan.Error as error:
            if "nothing to train" in str(error):
                self.tally["graphs with nothing to train"] += 1
                return
            raise
        feeds = {name: value for name, value in feeds.items() if name in alone.layouts}
        expected = alone.run(feeds)
        pins = {
            name: pin
            for name, pin in self.options.get("pins", {}).items()
            if name in alone.layouts and "+" not in pin
        }
        self.options |= step | {
            "pins": pins,
            "recompute": g.one_of("none", "selective", "full"),
            "eager": g.chance(0.2),
        }
        if self.options["search"] == "auto":
            self.options["search"] = "random"
        run = self.run_sharded(model, self.options, feeds)
        self.tally["training steps"] += 1
        epsilon = 4 * max(epsilon_of(g.pool), EPSILON[FLOATS[0]])
        scale = max(map(largest, expected.values()))
        for name, value in expected.items():
            if found := mismatch(name, run[name], value, functools.partial(rounding, value, epsilon, scale)):
                raise Fault(f"training: {found}")

    def __str__(self):
        def typed(x):
            return x.name if x.value is None else f"{x.name}:{x.role[0]}:{x.dtype}{x.shape}"

        lines = [f"opset {self.graph.opset}, {self.options}"]
        for step in self.graph.steps:
            inputs, outputs = (", ".join(map(typed, each)) for each in (step.inputs, step.outputs))
            settings = {key: getattr(value, "name", value) for key, value in step.attributes.items()}
            lines.append(f"{outputs} = {step.op}({inputs}) {settings}")
        return "\n    ".join(lines)


def check(seed, tally, tensors=None):
    """Returns what is wrong with this seed's graph, if anything. Adds its tensors to the list."""
    case = Case(seed, tally)
    tally["graphs"] += 1
    try:
        with np.errstate(all="ignore"):
            case.run()
    except (Fault, shardplan.Error, shardplan.Failure) as fault:
        return f"seed {seed}: {fault}\n    {case}"
    if tensors is not None:
        tensors += case.graph.pool
    return None


def serve(seeds, pipe):
    for seed in seeds:
        tally = Counter()
        pipe.send((check(seed, tally), tally))


def survey(seeds, tally):
    """Yields each fault. The work is done by a child, which a crash or a hang only replaces."""
    context = multiprocessing.get_context("fork")
    while seeds:
        ours, theirs = context.Pipe()
        child = context.Process(target=serve, args=(seeds, theirs), daemon=True)
        child.start()
        theirs.close()
        for seed in seeds:
            seeds = seeds[1:]
            try:
                if not ours.poll(120):
                    raise EOFError
                fault, counted = ours.recv()
            except EOFError:
                yield f"seed {seed}: it crashes or hangs"
                break
            tally.update(counted)
            if fault:
                yield fault
        child.kill()
        child.join()


def main():
    first, count = map(int, sys.argv[1:])
    tally = Counter(faults=0)
    for fault in survey(range(first, first + count), tally):
        print(fault, flush=True)
        tally["faults"] += 1
    for what, number in sorted(tally.items()):
        print(f"{number:9,} {what}")
    return tally["faults"] > 0


if __name__ == "__main__":
    sys.exit(main())
