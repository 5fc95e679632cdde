#!/usr/bin/env python3
"""Times each command on extreme inputs, and at about a tenth of their size. Needs onnx and shardplan."""

import argparse
import json
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tables import print_header, print_row

Spec = dict[str, Any]
MATRIX = [64, 32]


def node(op: str, inputs: Iterable[str], output: str, **attrs: object) -> Spec:
    return {"op": op, "inputs": list(inputs), "outputs": [output], "attrs": attrs}


def tensors(prefix: str, count: int, shape: Sequence[int] = MATRIX) -> Spec:
    return {f"{prefix}{i}": {"shape": shape} for i in range(count)}


def chain(count: int, ops: str = "MatMul Tanh Softmax Neg") -> Spec:
    """So many of these ops in turn, after a product. All that take a weight take the same one."""
    cycle = ops.split()
    more = {"MatMul": ["w0"], "Add": ["x0"], "Mul": ["x0"], "Reshape": ["shape"]}
    nodes = [node("MatMul", ["x0", "w0"], "x1")]
    for i in range(1, count):
        op = cycle[i % len(cycle)]
        nodes.append(node(op, [f"x{i}", *more.get(op, [])], f"x{i + 1}"))
    sources = {"inputs": tensors("x", 1), "parameters": tensors("w", 1, [32, 32])}
    constants = {"shape": {"dtype": "int64", "value": [8, 8, 32]}}
    return sources | {"constants": constants, "nodes": nodes, "outputs": [f"x{count}"]}


def layers(count: int, shape: Sequence[int] = MATRIX) -> Spec:
    nodes = []
    for i in range(count):
        nodes += [node("MatMul", [f"x{i}", f"w{i}"], f"h{i}"), node("Tanh", [f"h{i}"], f"x{i + 1}")]
    weights = tensors("w", count, [shape[-1]] * 2)
    return {"inputs": tensors("x", 1, shape), "parameters": weights, "nodes": nodes, "outputs": [f"x{count}"]}


def pinned(count: int) -> Spec:
    return layers(count) | {"layouts": {f"w{i}": ["[-,tp]", "[tp,-]"][i % 2] for i in range(count)}}


def readers(count: int) -> Spec:
    nodes = [node("MatMul", ["x0", f"w{i}"], f"h{i}") for i in range(count)]
    nodes.append(node("Sum", (f"h{i}" for i in range(count)), "y"))
    return {
        "inputs": tensors("x", 1),
        "parameters": tensors("w", count, [32, 32]),
        "nodes": nodes,
        "outputs": ["y"],
    }


def concat(count: int) -> Spec:
    parts = tensors("w", count)
    return {
        "inputs": tensors("x", 1),
        "parameters": parts,
        "nodes": [node("Concat", ["x0", *parts], "y", axis=1)],
        "outputs": ["y"],
    }


def outputs(count: int) -> Spec:
    nodes = [node("Mul", [f"x{i}", "w0"], f"y{i}") for i in range(count)]
    return {
        "inputs": tensors("x", count),
        "parameters": tensors("w", 1),
        "nodes": nodes,
        "outputs": [f"y{i}" for i in range(count)],
    }


def high_rank(rank: int) -> Spec:
    spec = layers(2, [4] * rank)
    spec["nodes"] += [
        node("Transpose", ["x2"], "t"),
        node("Add", ["t", "x0"], "s"),
        node("Softmax", ["s"], "y", axis=1),
    ]
    return spec | {"outputs": ["y"]}


def write_spec(spec: Spec, folder: Path) -> None:
    (folder / "g.json").write_text(json.dumps(spec))


def write_onnx(spec: Spec, folder: Path) -> None:
    import onnx
    from onnx import helper

    sources = spec["inputs"] | spec["parameters"]
    graph = helper.make_graph(
        [helper.make_node(one["op"], one["inputs"], one["outputs"]) for one in spec["nodes"]],
        "graph",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, one["shape"])
            for name, one in sources.items()
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in spec["outputs"]],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / "g.onnx")


def instance(count: int) -> Spec:
    """A chain for the solver, in which only some of the nodes that are live can take the cheap choice."""
    nodes = {
        "costs": [[1 + i % 3, 7 + i % 5] for i in range(count)],
        "usages": [[4, 1]] * count,
        "intervals": [[i, i + 4] for i in range(count)],
    }
    edges = {"nodes": [[i, i + 1] for i in range(count - 1)], "costs": [[0, 2, 2, 0]] * (count - 1)}
    return {"problem": {"nodes": nodes, "edges": edges, "usage_limit": 10}}


@dataclass(frozen=True)
class Corner:
    """The commands run in order in one folder, with {} for the size. `python` gets an expression."""

    name: str
    sizes: tuple[int | str, int | str]
    commands: dict[str, str]
    make: Callable[[Any], Spec] | None = None
    write: Callable[[Spec, Path], None] = write_spec


def graph_commands(flags: str, names: str = "") -> dict[str, str]:
    """All of them, or those named. "plan" writes the file that the last four read."""
    commands = {
        "plan": f"plan g.json {flags} -o g.plan",
        "plan --json": f"plan g.json {flags} --json",
        "plan --train": f"plan g.json {flags} --train --loss mse",
        "run --verify": "run g.plan --verify",
        "report": "report g.plan -o g.html",
        "export": "export g.plan --to dtensor -o out.json",
        "Python": "python \"(p := shardplan.load('g.plan')).layouts, p.summary, p.text()\"",
    }
    return {name: commands[name] for name in (names.split(", ") if names else commands)}


def layout_commands(shape: str, mesh: str, source: str, target: str) -> dict[str, str]:
    route = f"redistribute --shape {shape} --mesh {mesh} --from {source} --to {target}"
    return {
        "layout": f"layout --shape {shape} --mesh {mesh} {source}",
        "layout --json": f"layout --shape {shape} --mesh {mesh} {source} --json",
        "redistribute": route,
        "redistribute --for portable": f"{route} --for portable",
        "redistribute --rank": f"{route} --rank 1 --json",
        "redistribute -o": f"{route} -o g.html",
    }


def four_layers(*shape: int) -> Callable[[object], Spec]:
    return lambda _: layers(4, shape)


SMALL = "--mesh dp=2,tp=4"
BOTH = "plan, plan --train"
CORNERS = [
    Corner("layers", (1, 10), graph_commands(SMALL), layers),
    Corner("layers", (300, 3000), graph_commands(SMALL), layers),
    Corner("pins", (500, 5000), graph_commands(SMALL, "plan"), pinned),
    Corner("nodes in a chain", (10_000, 100_000), graph_commands(SMALL, "plan, run --verify, report"), chain),
    Corner(
        "nodes in ONNX", (10_000, 100_000), {"plan --json": f"plan g.onnx {SMALL} --json"}, chain, write_onnx
    ),
    Corner(
        "element-wise ops", (2000, 20_000), graph_commands(SMALL, BOTH), partial(chain, ops="Add Tanh Mul")
    ),
    Corner("views", (2000, 20_000), graph_commands(SMALL, BOTH), partial(chain, ops="Flatten Reshape")),
    Corner("readers, summed", (100, 1000), graph_commands(SMALL, f"{BOTH}, run --verify"), readers),
    Corner("inputs of a Concat", (100, 1000), graph_commands(SMALL, f"{BOTH}, run --verify"), concat),
    Corner(
        "inputs and outputs",
        (1000, 10_000),
        graph_commands(SMALL, "plan, run --verify, export, Python"),
        outputs,
    ),
    Corner("rank, on three axes", (4, 8), graph_commands("--mesh a=2,b=2,c=2", BOTH), high_rank),
    Corner(
        "mesh",
        ("a=2,b=2,c=2", "a=2,b=2,c=2,d=2,e=2"),
        graph_commands("--mesh {}", BOTH),
        four_layers(65536, 8192),
    ),
    Corner(
        "devices",
        (8192, 65536),
        graph_commands("--devices {}", f"{BOTH}, report, export"),
        four_layers(65536, 8192),
    ),
    Corner("devices, prime", (7, 8191), graph_commands("--devices {}", BOTH), four_layers(10007, 1009)),
    Corner("devices, ragged", (6000, 60000), graph_commands("--devices {}", BOTH), four_layers(10007, 1009)),
    Corner(
        "devices, simulated",
        (8192, 65536),
        graph_commands("--devices {} --search data-parallel", "plan, run --verify"),
        four_layers(65536, 8),
    ),
    Corner("devices / 2", (4, 32768), layout_commands("65536,65536", "x={},y=2", "[x,y]", "[y,x]")),
    Corner(
        "devices / 127, ragged", (53, 521), layout_commands("100003,70001", "x={},y=127", "[x,y]", "[y.x,-]")
    ),
    Corner("nodes to solve", (1000, 10_000), {"solve": "solve g.json"}, instance),
]


def prepare(index: int, size: int | str, folder: Path) -> None:
    corner = CORNERS[index]
    if corner.make:
        corner.write(corner.make(size), folder)


def measure(program: str, command: str, folder: Path, limit: int) -> str:
    words = shlex.split(command)
    argv = (
        [sys.executable, "-c", f"import shardplan; {words[1]}"] if words[0] == "python" else [program, *words]
    )
    with open(folder / "errors", "w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        resource.prlimit(child.pid, resource.RLIMIT_CPU, (limit, limit))
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        errors.seek(0)
        if status != 0:
            print(f"{command}: status {status} {errors.read()[:200]}", file=sys.stderr)
    cpu = usage.ru_utime + usage.ru_stime
    figures = f"{cpu:.3f} / {wall:.3f} s, {usage.ru_maxrss // 1024} MiB"
    return figures if status == 0 else f"failed: {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of shardplan")
    parser.add_argument("--only", default="", help="a regular expression for the rows, as 'corner: command'")
    parser.add_argument("--tenth", action="store_true", help="leave out the whole sizes")
    parser.add_argument("--limit", type=int, default=30, help="CPU seconds for each command")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the inputs")
    arguments = parser.parse_args()
    program = os.path.abspath(arguments.program)
    print_header("corner", "sizes", "command", "smaller", "larger")
    # A child's peak memory starts at its parent's, so another process makes the inputs.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as maker:
        for index, corner in enumerate(CORNERS):
            names = [name for name in corner.commands if re.search(arguments.only, f"{corner.name}: {name}")]
            sizes = corner.sizes[: 0 if not names else 1 if arguments.tenth else 2]
            folders = {
                size: Path(arguments.keep or scratch, re.sub(r"\W+", "-", f"{corner.name} {size}"))
                for size in sizes
            }
            for size, folder in folders.items():
                folder.mkdir(parents=True, exist_ok=True)
                maker.submit(prepare, index, size, folder).result()
            for name in names:
                command = corner.commands[name]
                cells = [
                    measure(program, command.format(size), folders[size], arguments.limit) for size in sizes
                ]
                print_row(corner.name, " and ".join(str(size) for size in sizes), name, *cells)


if __name__ == "__main__":
    main()
