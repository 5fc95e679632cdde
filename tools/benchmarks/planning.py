#!/usr/bin/env python3
"""Times `shardplan plan`, as a whole process, on exported models. SHARDPLAN_DATA names the folder with models/."""

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

MODELS = ("kmeans", "dlrm", "gpt2")
FLAGS = (("--mesh", "dp=2,tp=4"), ("--devices", "8"), ("--devices", "6"))


def measure(command: list[str], runs: int) -> tuple[float, float]:
    """The median time in milliseconds, and the plan's proven gap."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), json.loads(output)["gap"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of shardplan")
    parser.add_argument("--runs", type=int, default=11)
    arguments = parser.parse_args()
    if "SHARDPLAN_DATA" not in os.environ:
        parser.error("SHARDPLAN_DATA is not set")

    print("| model |", " | ".join(f"`{' '.join(flags)}`" for flags in FLAGS), "| largest gap |")
    print("| --- |" + " ---: |" * (len(FLAGS) + 1))
    for model in MODELS:
        path = Path(os.environ["SHARDPLAN_DATA"], "models", "small", model, "model.onnx")
        results = [
            measure([arguments.program, "plan", str(path), "--json", *flags], arguments.runs)
            for flags in FLAGS
        ]
        times = " | ".join(f"{milliseconds:.0f} ms" for milliseconds, _ in results)
        print(f"| {model} | {times} | {max(gap for _, gap in results):.3%} |")


if __name__ == "__main__":
    main()
