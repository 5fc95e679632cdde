#!/usr/bin/env python3
"""Times shardplan's kernels against NumPy, PyTorch and JAX on one thread, and prints Markdown tables.

All four take turns on one core with the same data, allocate their output, and keep their best CPU time.
Their results are compared too. BUILD_DIR must be configured with -DSHARDPLAN_TESTS=ON.
"""

import argparse
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tables import print_header, print_row

# The peers size their thread pools as they load, and the timer inherits the core.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1", JAX_CPU_ENABLE_ASYNC_DISPATCH="0")
torch, jax, jnp = (import_module(name) for name in ("torch", "jax", "jax.numpy"))
torch.set_num_threads(1)

Array = NDArray[Any]
Shape = tuple[int, ...]
Call = Callable[..., Any]

K = 1 << 10
M = 1 << 20
PEERS = ("NumPy", "PyTorch", "JAX")
SHORTEST_ROUND_SECONDS = 0.002
# A contender stops after so long, or once it is so many times slower than the fastest peer.
LONGEST_SECONDS = 0.5
HOPELESS = 4
MOSTLY_PYTHON_SECONDS = 5e-6
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: Shape
    below: int = 0  # Indices are drawn below this.
    is_positive: bool = False

    def __str__(self) -> str:
        sizes = (f"{size // M}M" if size % M == 0 else str(size) for size in self.shape)
        return f"{self.dtype}[{','.join(sizes)}]"

    def make(self) -> Array:
        if "float" in self.dtype:
            values = RANDOM.standard_normal(self.shape, dtype=np.float32)
            return (np.exp(values) if self.is_positive else values).astype(self.dtype)
        highest = self.below - 1 if self.below else 1 if self.dtype == "bool" else np.iinfo(self.dtype).max
        return RANDOM.integers(0, highest, self.shape, dtype=np.dtype(self.dtype), endpoint=True)


@dataclass(frozen=True)
class Case:
    kernel: str
    operands: tuple[Operand, ...]
    detail: str
    arguments: tuple[int | str, ...]  # For the timer.
    peers: tuple[Call | None, Call, Call]
    rounds_off: bool = False

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.kernel, ", ".join(map(str, self.operands)), self.detail)))


def argmin(dtype: str, shape: Shape, axis: int) -> Case:
    def call(x: Any) -> Any:
        return x.argmin(axis)

    return Case("argmin", (Operand(dtype, shape),), f"axis {axis}", (axis,), (call, call, call))


def tile(dtype: str, shape: Shape, by: Shape) -> Case:
    peers = (lambda x: np.tile(x, by), lambda x: x.repeat(by), lambda x: jnp.tile(x, by))
    return Case("tile", (Operand(dtype, shape),), f"by {list(by)}", by, peers)


def gather(dtype: str, shape: Shape, axis: int, count: int) -> Case:
    operands = (Operand(dtype, shape), Operand("int64", (count,), below=shape[axis]))
    peers = (
        lambda table, at: table.take(at, axis),
        lambda table, at: table.index_select(axis, at),
        lambda table, at: jnp.take(table, at, axis, mode="clip"),
    )
    return Case("gather", operands, f"axis {axis}", (axis,), peers)


def argsort(dtype: str, shape: Shape) -> Case:
    def call(x: Any) -> Any:
        return x.argsort(stable=True)

    return Case("argsort", (Operand(dtype, shape),), "", (len(shape) - 1,), (call, call, call))


def topk(dtype: str, shape: Shape, k: int) -> Case:
    def with_numpy(x: Array) -> tuple[Array, Array]:
        best = x.argpartition(-k, 1)[:, -k:]
        values = np.take_along_axis(x, best, 1)
        order = values.argsort(1)[:, ::-1]
        return np.take_along_axis(values, order, 1), np.take_along_axis(best, order, 1)

    peers = (with_numpy, lambda x: x.topk(k), lambda x: jax.lax.top_k(x, k))
    return Case("topk", (Operand(dtype, shape),), f"k = {k}", (1, k), peers)


def iota(dtype: str, shape: Shape) -> Case:
    torch_dtype = getattr(torch, dtype)

    def with_numpy() -> Array:
        ramp = np.arange(shape[-1], dtype=dtype)
        return ramp if len(shape) == 1 else np.broadcast_to(ramp, shape).copy()

    peers = (
        with_numpy,
        lambda: torch.arange(shape[-1], dtype=torch_dtype).expand(shape).contiguous(),
        lambda: jax.lax.broadcasted_iota(dtype, shape, len(shape) - 1),
    )
    return Case("iota", (), str(Operand(dtype, shape)), (dtype, *shape), peers)


def transpose(dtype: str, shape: Shape, order: Shape) -> Case:
    peers = (
        lambda x: x.transpose(order).copy(),
        lambda x: x.permute(order).contiguous(),
        lambda x: x.transpose(order),
    )
    return Case("transpose", (Operand(dtype, shape),), f"to {list(order)}", order, peers)


def total(dtype: str, shape: Shape, axis: int) -> Case:
    # NumPy would add bfloat16 in bfloat16, which gives another answer.
    accumulator = "float32" if dtype == "bfloat16" else dtype
    peers = (
        lambda x: x.sum(axis, dtype=accumulator),
        lambda x: x.sum(axis, dtype=x.dtype),
        lambda x: x.sum(axis, dtype=accumulator).astype(dtype),
    )
    return Case("sum", (Operand(dtype, shape),), f"axis {axis}", (axis,), peers, rounds_off=True)


def maximum(dtype: str, shape: Shape, axis: int) -> Case:
    peers = (lambda x: x.max(axis), lambda x: x.amax(axis), lambda x: x.max(axis))
    return Case("max", (Operand(dtype, shape),), f"axis {axis}", (axis,), peers)


def cast(dtype: str, shape: Shape, to: str) -> Case:
    torch_dtype = getattr(torch, to)
    peers = (lambda x: x.astype(to), lambda x: x.to(torch_dtype), lambda x: x.astype(to))
    return Case("cast", (Operand(dtype, shape),), f"to {to}", (to,), peers)


def add(dtype: str, first: Shape, second: Shape) -> Case:
    return Case("Add", (Operand(dtype, first), Operand(dtype, second)), "", (), (np.add, torch.add, jnp.add))


def where(dtype: str, shape: Shape, other: Shape) -> Case:
    operands = (Operand("bool", shape), Operand(dtype, shape), Operand(dtype, other))
    return Case("Where", operands, "", (), (np.where, torch.where, jnp.where))


def function(name: str, dtype: str, shape: Shape) -> Case:
    lower = name.lower()
    peers = (
        getattr(np, lower, None),
        getattr(torch, lower),
        getattr(jnp, lower, None) or getattr(jax.lax, lower),
    )
    return Case(name, (Operand(dtype, shape, is_positive=name == "Log"),), "", (), peers, rounds_off=True)


TABLES = {
    "Large arrays": [
        argmin("float32", (4 * K, 4 * K), 1),
        argmin("float32", (M, 16), 1),
        argmin("float32", (4 * K, 4 * K), 0),
        tile("float32", (512, 512), (8, 8)),
        tile("float32", (M, 4), (1, 4)),
        gather("float32", (16 * M,), 0, 4 * M),
        argsort("float32", (4 * K, 4 * K)),
        gather("float32", (50_257, 768), 0, 8 * K),
        gather("float32", (M, 16), 0, M // 4),
        topk("float32", (64, 50_257), 50),
        topk("float32", (64, 50_257), 2000),
        iota("int64", (4 * M,)),
        iota("float32", (2 * K, 2 * K)),
        add("float32", (4 * K, 4 * K), (4 * K,)),
        add("float32", (K, 768), (K, 1)),
        add("float32", (12 * K, 128), (12 * K, 1)),
        where("float32", (K, K), (1,)),
        transpose("float32", (4 * K, 4 * K), (1, 0)),
        transpose("float32", (8, 128, 12, 64), (0, 2, 1, 3)),
        function("Exp", "float32", (M,)),
        function("Tanh", "float32", (M,)),
        function("Erf", "float32", (M,)),
        function("Log", "float32", (M,)),
        total("float32", (4 * K, 4 * K), 1),
        total("float32", (4 * K, 4 * K), 0),
        maximum("float32", (12 * K, 128), 1),
    ],
    "Other dtypes": [
        argmin("float64", (2 * K, 4 * K), 1),
        argmin("float16", (K, 4 * K), 1),
        argmin("int64", (2 * K, 4 * K), 1),
        argmin("uint8", (4 * K, 4 * K), 1),
        tile("uint8", (3,), (M,)),
        gather("int64", (1001, 1003), 1, 301),
        gather("uint8", (M,), 0, M),
        argsort("float64", (M,)),
        argsort("int64", (256, K)),
        argsort("int8", (M,)),
        topk("bfloat16", (32, 32_000), 8),
        add("int8", (K, 4 * K), (4 * K,)),
        add("int16", (K, K), (1,)),
        add("int64", (M,), (M,)),
        add("float16", (K, K), (K,)),
        add("bfloat16", (K, K), (K, K)),
        where("int8", (K, K), (K, K)),
        transpose("float16", (2 * K, K), (1, 0)),
        transpose("int8", (2 * K, 2 * K), (1, 0)),
        function("Exp", "float64", (M,)),
        function("Exp", "bfloat16", (M,)),
        function("Tanh", "float64", (M,)),
        function("Tanh", "float16", (M,)),
        total("float64", (2 * K, 4 * K), 1),
        total("bfloat16", (K, 4 * K), 1),
        total("int64", (K, K), 0),
        total("int8", (K, 4 * K), 1),
        cast("float32", (M,), "float16"),
        cast("float32", (M,), "bfloat16"),
    ],
    "Small and odd sizes": [
        argmin("float32", (M, 3), 0),
        argmin("float32", (M, 3), 1),
        argmin("float32", (101, 1003), 1),
        argmin("float64", (101, 1003), 1),
        argmin("int32", (101, 1003), 1),
        argmin("float32", (7, 13), 1),
        tile("float64", (333, 1), (3, 77)),
        tile("float16", (1001, 7), (5, 9)),
        tile("int64", (3, 5), (2, 3)),
        gather("float32", (1003,), 0, 100_003),
        gather("float16", (100_003, 7), 0, 100_003),
        gather("float64", (11, 3), 0, 5),
        argsort("float32", (1001, 101)),
        topk("float32", (4099, 9), 2),
        iota("int32", (1003,)),
        add("float32", (M, 3), (M, 1)),
        add("float32", (101, 1003), (1003,)),
        add("float32", (3, 5), (5,)),
        where("float64", (101, 103), (103,)),
        transpose("float32", (1001, 1003), (1, 0)),
        transpose("float32", (100_003, 3), (1, 0)),
        transpose("float64", (1001, 1003), (1, 0)),
        transpose("float64", (301, 303), (1, 0)),
        transpose("uint8", (1080, 1920, 3), (2, 0, 1)),
        transpose("uint8", (3, 1080, 1920), (1, 2, 0)),
        transpose("uint8", (7, 100_003), (1, 0)),
        function("Exp", "float32", (10_007,)),
        function("Tanh", "float32", (37,)),
        total("float32", (101, 1003), 1),
        total("float64", (101, 1003), 1),
        total("float32", (100_003, 7), 1),
        total("float32", (100_003, 7), 0),
    ],
}


def to_torch(x: Array) -> Any:
    if x.dtype == "bfloat16":
        return torch.tensor(x.view("int16")).view(torch.bfloat16)
    return torch.tensor(x)


def peer_calls(case: Case, operands: list[Array]) -> dict[str, Callable[[], Any]]:
    """Each has its own copy of the data in place, and JAX's is compiled."""
    with_numpy, with_torch, with_jax = case.peers
    tensors = [to_torch(x) for x in operands]
    on_device = [jnp.array(x) for x in operands]
    compiled = jax.jit(with_jax).lower(*on_device).compile()

    def run_jax() -> Any:
        result = compiled(*on_device)
        return (result[0] if isinstance(result, (tuple, list)) else result).block_until_ready()

    calls = {"PyTorch": lambda: with_torch(*tensors), "JAX": run_jax}
    return calls | ({"NumPy": lambda: with_numpy(*operands)} if with_numpy else {})


def check(case: Case, ours: Array, peer: str, theirs: Any) -> None:
    """Top-k is compared by its values, since the peers break ties as they like."""
    theirs = theirs[0] if isinstance(theirs, tuple) else theirs
    if peer == "PyTorch" and theirs.dtype == torch.bfloat16:
        theirs = theirs.float()
    theirs = np.asarray(theirs).reshape(ours.shape)
    if case.rounds_off and "float" in ours.dtype.name:
        got, expected = ours.astype("float64"), theirs.astype("float64")
        # The peers' sums lose more with each term, and relative to the terms.
        terms = math.prod(case.operands[0].shape) / ours.size
        tolerance = float(jnp.finfo(ours.dtype).eps) * (8 if ours.itemsize > 2 else 2)
        floor = 0 if terms == 1 else tolerance * (terms if ours.itemsize > 2 else 1)
        agrees = np.allclose(got, expected, rtol=tolerance, atol=floor)
    else:
        agrees = np.array_equal(ours, theirs)
    if not agrees:
        raise SystemExit(f"{case.title}: the result differs from {peer}'s")


def race(timers: dict[str, Callable[[int], float]], best: dict[str, float], rounds: int) -> None:
    """Lowers each best time. A timer gives the seconds that so many calls take."""
    spent = best.copy()
    for turn in range(rounds):
        for name, timer in timers.items():
            bar = HOPELESS * min(best.get(peer, math.inf) for peer in PEERS)
            if spent[name] < LONGEST_SECONDS and (turn < 2 or best[name] < bar):
                calls = math.ceil(SHORTEST_ROUND_SECONDS / best[name])
                seconds = timer(calls)
                best[name] = min(best[name], seconds / calls)
                spent[name] += seconds


def measure(case: Case, timer: Path, rounds: int) -> dict[str, float]:
    """The best seconds per call of shardplan and of each peer that has the kernel."""
    operands = [operand.make() for operand in case.operands]
    with tempfile.TemporaryDirectory() as folder:
        for number, operand in enumerate(operands):
            np.save(Path(folder, f"{number}.npy"), operand)
        command = [str(timer), folder, case.kernel, *map(str, case.arguments)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def time_ours(calls: int) -> float:
                assert process.stdin and process.stdout
                print(calls, file=process.stdin, flush=True)
                return float(process.stdout.readline())

            timers: dict[str, Callable[[int], float]] = {"shardplan": time_ours}
            best = {"shardplan": time_ours(1)}
            ours = np.load(Path(folder, "result.npy"))
            ours = ours.view("bfloat16") if ours.dtype.kind == "V" else ours
            for peer, call in peer_calls(case, operands).items():
                start = time.process_time()
                theirs = call()
                best[peer] = time.process_time() - start
                check(case, ours, peer, theirs)
                del theirs
                timers[peer] = timeit.Timer(call, timer=time.process_time).timeit
            race(timers, best, rounds)
    return best


@dataclass(frozen=True)
class Outcome:
    ratio: float
    title: str
    is_mostly_python: bool


def print_case(case: Case, seconds: dict[str, float]) -> Outcome:
    fastest = min(PEERS, key=lambda peer: seconds.get(peer, math.inf))
    outcome = Outcome(
        seconds[fastest] / seconds["shardplan"], case.title, seconds[fastest] < MOSTLY_PYTHON_SECONDS
    )
    times = (
        f"{seconds[name] * 1e6:,.{2 if seconds[name] < 1e-4 else 0}f}" if name in seconds else "-"
        for name in ("shardplan", *PEERS)
    )
    note = " (mostly Python overhead)" if outcome.is_mostly_python else ""
    print_row(case.title, *times, fastest + note, f"{outcome.ratio:.2f}")
    return outcome


def print_summary(label: str, outcomes: list[Outcome]) -> None:
    if outcomes:
        worst = min(outcomes, key=lambda outcome: outcome.ratio)
        mean = statistics.geometric_mean(outcome.ratio for outcome in outcomes)
        slower = sum(outcome.ratio < 1 / 1.1 for outcome in outcomes)
        print_row(label, len(outcomes), f"**{mean:.2f}**", f"{worst.ratio:.2f}, {worst.title}", slower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, metavar="BUILD_DIR")
    parser.add_argument("--rounds", type=int, default=15, help="timings to take the best of (default 15)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose title matches")
    arguments = parser.parse_args()
    timer = arguments.build_dir / "tests" / "kernels" / "kernel_timer"
    if not timer.is_file():
        parser.error(f"{timer} is missing; build the kernel_timer target")
    tables = {
        heading: [case for case in cases if re.search(arguments.only, case.title)]
        for heading, cases in TABLES.items()
    }
    if not any(tables.values()):
        parser.error(f"no case matches {arguments.only}")

    print(
        f"Microseconds per call, with NumPy {np.__version__}, PyTorch {torch.__version__} and JAX {jax.__version__}.\n"
    )
    outcomes: list[Outcome] = []
    for heading, cases in tables.items():
        if cases:
            print_header(heading, "shardplan", *PEERS, "fastest peer", "speed-up")
            outcomes += [print_case(case, measure(case, timer, arguments.rounds)) for case in cases]
            print()
    print_header("", "cases", "geometric mean", "worst speed-up", "over 10% slower")
    print_summary("all", outcomes)
    print_summary("without Python overhead", [one for one in outcomes if not one.is_mostly_python])


if __name__ == "__main__":
    main()
