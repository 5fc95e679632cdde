#!/usr/bin/env python3
"""Prints the time of each Python call beside that of the same call in C++.

After tools/test and tools/test-python: PYTHONPATH=build/python build/venv/bin/python tools/benchmarks/python.py
"""

import json
import os
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shardplan
from safetensors.numpy import save_file
from tables import print_header, print_row

TIMER = Path(__file__).resolve().parents[2] / "build/tests/cli/call_timer"
ROUNDS, ROUND_SECONDS = 40, 0.002

Calls = dict[str, Callable[[], object]]


def layout_calls() -> Calls:
    mesh, shape = shardplan.Mesh("x=4,y=2"), (16, 16, 16)
    source, target = (shardplan.Layout(text, shape, mesh) for text in ("[y,-,x]", "[-,x.y,-]"))
    step = shardplan.redistribute(source, target).steps[0]
    return {
        "Mesh": lambda: shardplan.Mesh("x=4,y=2"),
        "Layout": lambda: shardplan.Layout("[y,-,x]", shape, mesh),
        "str": lambda: str(source),
        "ranges": lambda: source.ranges(5),
        "redistribute": lambda: shardplan.redistribute(source, target),
        "part": lambda: step.part(5),
    }


def plan_calls(spec: Path, layers: int, width: int) -> Calls:
    """On a chain of square products."""
    shape = {"shape": [width, width]}
    weights = {f"w{i}": shape for i in range(layers)}
    nodes = [{"op": "MatMul", "inputs": [f"x{i}", f"w{i}"], "outputs": [f"x{i + 1}"]} for i in range(layers)]
    graph = {"inputs": {"x0": shape}, "parameters": weights, "nodes": nodes, "outputs": [f"x{layers}"]}
    spec.write_text(json.dumps(graph))
    plan, saved = shardplan.plan(spec, devices=4), f"{spec}.plan"
    plan.save(saved)
    zeros = {name: np.full((width, width), 0, np.float32) for name in ["x0", *weights]}
    checkpoint, shards = f"{spec}.safetensors", f"{spec}.shards"
    save_file({name: zeros[name] for name in weights}, checkpoint)

    def reshard() -> None:
        for file in shardplan.reshard(checkpoint, shards, to=plan).files:
            os.remove(file)
        os.rmdir(shards)

    calls: Calls = {
        "plan": lambda: shardplan.plan(spec, devices=4),
        "load": lambda: shardplan.load(saved),
        "text": plan.text,
        "export": lambda: plan.export("jax"),
        "report": lambda: plan.report(f"{spec}.html"),
        "reshard": reshard,
        "run": lambda: plan.run(zeros),
    }
    return {f"{name} {spec.stem}": call for name, call in calls.items()}


def compare(timer: "subprocess.Popen[str]", name: str, call: Callable[[], object]) -> None:
    """The two take turns, and each is given its best time."""
    count = max(1, int(ROUND_SECONDS / min(timeit.repeat(call, number=1))))

    def time_native() -> float:
        assert timer.stdin and timer.stdout
        print(count, name, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    native = python = float("inf")
    for _ in range(ROUNDS):
        # A turn has two rounds, since the first finds the processor's caches filled by the other side.
        native = min(native, 1e6 * min(time_native(), time_native()))
        python = min(python, 1e6 * min(timeit.repeat(call, number=count, repeat=2)) / count)
    extra = f"{python - native:+,.1f} us ({python / native - 1:+.0%})"
    print_row(name, f"{native:,.1f} us", f"{python:,.1f} us", extra)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.json"), Path(folder, "large.json")
        calls = layout_calls() | plan_calls(small, 2, 16) | plan_calls(large, 64, 256)
        print_header("call", "C++", "Python", "difference")
        pipe = subprocess.PIPE
        with subprocess.Popen([TIMER, small, large], stdin=pipe, stdout=pipe, text=True) as timer:
            for name, call in calls.items():
                compare(timer, name, call)


if __name__ == "__main__":
    main()
