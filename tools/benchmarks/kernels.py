#!/usr/bin/env python3
"""Times shardplan's kernels against NumPy on one thread, and prints a Markdown table.

The two take turns on the same data, both allocate their output, and each keeps its best time.
Their results are compared too. On tiny arrays, NumPy's time is mostly the cost of a call from Python.
BUILD_DIR must be configured with -DSHARDPLAN_TESTS=ON.
"""

import argparse
import math
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

K = 1 << 10
M = 1 << 20
SHORTEST_ROUND_SECONDS = 0.005
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    kernel: str
    detail: str
    numbers: Shape
    make_operands: Callable[[], list[Array]]
    numpy: Callable[..., Any]

    @property
    def title(self) -> str:
        return f"{self.kernel} {self.detail}"


def random_array(dtype: str, shape: Shape) -> Array:
    if np.dtype(dtype).kind == "f":
        return RANDOM.standard_normal(shape, dtype=np.float32).astype(dtype)
    highest = 1 if dtype == "bool" else np.iinfo(dtype).max
    return RANDOM.integers(0, highest, shape, endpoint=True).astype(dtype)


def describe(dtype: str, shape: Shape) -> str:
    sizes = (f"{size // M}M" if size % M == 0 else str(size) for size in shape)
    return f"{dtype}[{','.join(sizes)}]"


def unary(
    kernel: str, dtype: str, shape: Shape, detail: str, numbers: Shape, numpy: Callable[[Array], Any]
) -> Case:
    detail = f"{describe(dtype, shape)} {detail}"
    return Case(kernel, detail, numbers, lambda: [random_array(dtype, shape)], numpy)


def argmin(dtype: str, shape: Shape, axis: int) -> Case:
    return unary("argmin", dtype, shape, f"axis {axis}", (axis,), lambda x: x.argmin(axis, keepdims=True))


def tile(dtype: str, shape: Shape, repeats: Shape) -> Case:
    return unary("tile", dtype, shape, f"by {list(repeats)}", repeats, lambda x: np.tile(x, repeats))


def gather(dtype: str, shape: Shape, axis: int, count: int) -> Case:
    return Case(
        "gather",
        f"{describe(dtype, shape)} axis {axis}, indices {describe('int64', (count,))}",
        (axis,),
        lambda: [random_array(dtype, shape), RANDOM.integers(0, shape[axis], count)],
        lambda table, indices: table.take(indices, axis),
    )


def argsort(dtype: str, shape: Shape) -> Case:
    return unary("argsort", dtype, shape, "axis 1", (1,), lambda x: x.argsort(1, kind="stable"))


def topk(dtype: str, shape: Shape, count: int) -> Case:
    def smallest(x: Array) -> Array:
        best = np.sort(x.argpartition(count, 1)[:, :count], 1)
        return np.take_along_axis(best, np.take_along_axis(x, best, 1).argsort(1, kind="stable"), 1)

    return unary("topk", dtype, shape, f"axis 1, k = {count}", (1, count), smallest)


def transpose(dtype: str, shape: Shape, order: Shape) -> Case:
    return unary("transpose", dtype, shape, f"to {list(order)}", order, lambda x: x.transpose(order).copy())


def total(dtype: str, shape: Shape, axis: int) -> Case:
    return unary("sum", dtype, shape, f"axis {axis}", (axis,), lambda x: x.sum(axis, keepdims=True))


def elementwise(name: str, numpy: Callable[..., Any], *operands: tuple[str, Shape]) -> Case:
    detail = ", ".join(describe(*operand) for operand in operands)
    return Case(name, detail, (), lambda: [random_array(*operand) for operand in operands], numpy)


TABLES = {
    "ArgMin, Tile and Gather": [
        argmin("float32", (4 * K, 4 * K), 1),
        argmin("float32", (16 * M,), 0),
        argmin("float32", (M, 16), 1),
        argmin("float32", (4 * K, 4 * K), 0),
        argmin("float32", (M, 3), 0),
        argmin("float32", (M, 3), 1),
        argmin("float32", (101, 1003), 1),
        argmin("float32", (7, 13), 1),
        argmin("float64", (2 * K, 4 * K), 1),
        argmin("float64", (101, 1003), 1),
        argmin("float16", (K, 4 * K), 1),
        argmin("int64", (2 * K, 4 * K), 1),
        argmin("int32", (101, 1003), 1),
        argmin("uint8", (4 * K, 4 * K), 1),
        tile("float32", (512, 512), (8, 8)),
        tile("float32", (M, 4), (1, 4)),
        tile("float64", (333, 1), (3, 77)),
        tile("float16", (1001, 7), (5, 9)),
        tile("uint8", (3,), (M,)),
        tile("int64", (3, 5), (2, 3)),
        gather("float32", (16 * M,), 0, 4 * M),
        gather("float32", (1003,), 0, 100_003),
        gather("float32", (50_257, 768), 0, 8 * K),
        gather("float32", (M, 16), 0, M // 4),
        gather("float16", (100_003, 7), 0, 100_003),
        gather("int64", (1001, 1003), 1, 301),
        gather("uint8", (M,), 0, M),
        gather("float64", (11, 3), 0, 5),
    ],
    "Other kernels": [
        argsort("float32", (1, 4 * M)),
        argsort("float32", (16 * K, 100)),
        topk("float32", (64, 50_257), 50),
        transpose("float32", (4 * K, 4 * K), (1, 0)),
        transpose("float32", (8, 128, 12, 64), (0, 2, 1, 3)),
        total("float32", (4 * K, 4 * K), 1),
        total("float32", (4 * K, 4 * K), 0),
        elementwise("Add", np.add, ("float32", (4 * K, 4 * K)), ("float32", (4 * K,))),
        elementwise("Add", np.add, ("float32", (M, 3)), ("float32", (M, 1))),
        elementwise("Add", np.add, ("int32", (M,)), ("int32", (M,))),
        elementwise("Add", np.add, ("float32", (3, 5)), ("float32", (5,))),
        elementwise("Where", np.where, ("bool", (K, K)), ("float32", (K, K)), ("float32", (1,))),
        elementwise("Exp", np.exp, ("float32", (M,))),
        elementwise("Tanh", np.tanh, ("float32", (M,))),
    ],
}


def measure(case: Case, timer: Path, rounds: int) -> tuple[float, float]:
    """Returns the best seconds per call of shardplan and of NumPy."""
    operands = case.make_operands()
    numpy_timer = timeit.Timer(lambda: case.numpy(*operands))
    calls = math.ceil(SHORTEST_ROUND_SECONDS / min(numpy_timer.repeat(2, 1)))
    ours, numpys = [], []
    with tempfile.TemporaryDirectory() as folder:
        for number, operand in enumerate(operands):
            np.save(Path(folder, f"{number}.npy"), operand)
        command = [str(timer), folder, case.kernel, *map(str, case.numbers)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdin and process.stdout
            for _ in range(rounds):
                print(calls, file=process.stdin, flush=True)
                ours.append(float(process.stdout.readline()))
                numpys.append(numpy_timer.timeit(calls) / calls)
            process.communicate()
        result, expected = np.load(Path(folder, "result.npy")), case.numpy(*operands)
    # Only arithmetic may differ, by rounding: NumPy's float32 sums are the less accurate.
    tolerance = {"sum": 2e-3, "Exp": 1e-4, "Tanh": 1e-6}.get(case.kernel, 0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, err_msg=case.title)
    return min(ours), min(numpys)


def print_table(heading: str, cases: list[Case], timer: Path, rounds: int) -> None:
    print(f"| {heading} | shardplan (µs) | NumPy {np.__version__} (µs) | speed-up |")
    print("| --- | ---: | ---: | ---: |")
    speedups = []
    for case in cases:
        ours, numpys = measure(case, timer, rounds)
        speedups.append(numpys / ours)
        print(f"| {case.title} | {ours * 1e6:,.2f} | {numpys * 1e6:,.2f} | {speedups[-1]:.2f} |", flush=True)
    print(f"| **geometric mean** | | | **{statistics.geometric_mean(speedups):.2f}** |\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, metavar="BUILD_DIR")
    parser.add_argument("--rounds", type=int, default=9, help="timings to take the best of (default 9)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the cases whose title has this text")
    arguments = parser.parse_args()
    timer = arguments.build_dir / "tests" / "kernels" / "kernel_timer"
    if not timer.is_file():
        parser.error(f"{timer} is missing; build the kernel_timer target")
    for heading, cases in TABLES.items():
        if chosen := [case for case in cases if arguments.only in case.title]:
            print_table(heading, chosen, timer, arguments.rounds)


if __name__ == "__main__":
    main()
