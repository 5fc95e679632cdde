#!/usr/bin/env python3
"""Tests the cost model against this machine: calibrates, then runs varied plans under mpirun."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tables import print_header, print_row

PLANS = 20
Spec = dict[str, Any]


def node(op: str, inputs: str, output: str, **attributes: Any) -> Spec:
    return {"op": op, "inputs": inputs.split(), "outputs": [output], "attrs": attributes}


def spec(inputs: Spec, parameters: Spec, nodes: list[Spec]) -> Spec:
    def declared(shapes: Spec) -> Spec:
        return {name: {"shape": shape} for name, shape in shapes.items()}

    return {
        "inputs": declared(inputs),
        "parameters": declared(parameters),
        "nodes": nodes,
        "outputs": nodes[-1]["outputs"],
    }


def mlp(batch: int, width: int) -> Spec:
    nodes = [
        node("MatMul", "x up", "wide"),
        node("Relu", "wide", "active"),
        node("MatMul", "active down", "y"),
    ]
    return spec({"x": [batch, width]}, {"up": [width, 4 * width], "down": [4 * width, width]}, nodes)


def transformer_block(batch: int, sequence: int, heads: int) -> Spec:
    width = 64 * heads
    nodes = [node("LayerNormalization", "x scale", "normal")]
    for name, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items():
        nodes += [
            node("MatMul", f"normal w{name}", f"{name}0"),
            node("Reshape", f"{name}0", f"{name}1", shape=[batch, sequence, heads, 64]),
            node("Transpose", f"{name}1", name, perm=order),
        ]
    nodes += [
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "mixed"),
        node("Transpose", "mixed", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token", "joined", shape=[batch, sequence, width]),
        node("MatMul", "joined wo", "change"),
        node("Add", "x change", "h"),
        node("MatMul", "h up", "wide"),
        node("Gelu", "wide", "active"),
        node("MatMul", "active down", "y"),
    ]
    weights = {f"w{name}": [width, width] for name in "qkvo"}
    weights |= {"scale": [width], "up": [width, 4 * width], "down": [4 * width, width]}
    return spec({"x": [batch, sequence, width]}, weights, nodes)


def kmeans(points: int, centroids: int, width: int) -> Spec:
    nodes = [
        node("Tile", "points", "tiled", repeats=[1, centroids, 1]),
        node("Sub", "tiled centroids", "difference"),
        node("Mul", "difference difference", "square"),
        node("ReduceSum", "square", "distance", axes=[2], keepdims=0),
        node("ArgMin", "distance", "label", axis=1, keepdims=0),
    ]
    return spec({"points": [points, 1, width]}, {"centroids": [centroids, width]}, nodes)


GRAPHS = {
    "MLP, 1024 x 512": (mlp(1024, 512), ""),
    "transformer block, 4 x 256 x 384": (transformer_block(4, 256, 6), ""),
    "k-means, 4096 x 24 x 64": (kmeans(4096, 24, 64), ""),
    "MLP training step, 512 x 512": (mlp(512, 512), "--train --loss mse"),
}


def ranks(values: list[float]) -> list[float]:
    """Equal values share the mean of their places."""
    return [sum(other < value for other in values) + (values.count(value) - 1) / 2 for value in values]


class Bench:
    def __init__(self, program: str, processes: int, runs: int, folder: Path) -> None:
        self.program, self.runs, self.folder = program, runs, folder
        self.launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(processes), program]
        self.cluster = folder / "cluster.json"
        subprocess.run([*self.launch, "calibrate", "-o", self.cluster], check=True, stdout=subprocess.DEVNULL)

    def plans(self, graph: Spec, flags: str) -> dict[Path, float]:
        """Predicted seconds by plan file: the search's own, then random ones that differ in it."""
        path = self.folder / "graph.json"
        path.write_text(json.dumps(graph))
        found: dict[Path, float] = {}
        for seed in range(10 * PLANS):
            plan = self.folder / f"{seed}.plan"
            search = f"--search random --seed {seed}" if seed > 0 else ""
            command = f"plan {path} --cluster {self.cluster} --json -o {plan} {flags} {search}"
            seconds = json.loads(subprocess.check_output([self.program, *command.split()]))["step_seconds"]
            if seconds not in found.values() and len(found) < PLANS:
                found[plan] = seconds
        return found

    def measure(self, plan: Path) -> float:
        command = [*self.launch, "run", str(plan), "--json", "--repeat", str(self.runs)]
        report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        return float(report["measured"]["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of shardplan")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--runs", type=int, default=7, help="a measurement is the median of so many runs")
    parser.add_argument("--passes", type=int, default=3, help="a plan keeps the best of so many measurements")
    parser.add_argument("--verbose", action="store_true", help="also print each plan's two times")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.program, arguments.processes, arguments.runs, Path(folder))
        print_header(
            "graph", "plans", "measured ms", "rank correlation", "predicted / measured", "chosen / fastest"
        )
        for title, (graph, flags) in GRAPHS.items():
            plans = bench.plans(graph, flags)
            # Other work on the machine only ever slows a run, and seldom in every pass.
            passes = [[bench.measure(plan) for plan in plans] for _ in range(arguments.passes)]
            predicted, measured = list(plans.values()), [min(times) for times in zip(*passes, strict=True)]
            ratios = [guess / seconds for guess, seconds in zip(predicted, measured, strict=True)]
            print_row(
                title,
                len(plans),
                f"{min(measured) * 1e3:.1f} to {max(measured) * 1e3:.1f}",
                f"{statistics.correlation(ranks(predicted), ranks(measured)):.2f}",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                f"{measured[0] / min(measured):.2f}",
            )
            for plan, guess, seconds in (
                zip(plans, predicted, measured, strict=True) if arguments.verbose else ()
            ):
                print(f"  seed {plan.stem}: predicted {guess * 1e3:.2f} ms, measured {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
