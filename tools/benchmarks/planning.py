#!/usr/bin/env python3
"""Times `shardplan plan` as a whole process. SHARDPLAN_DATA names the folder that holds models/."""

import argparse
import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    model: str
    flags: str
    batch: int | None = None
    sequence: int | None = None


SEQUENCES = {
    "resnet50": None,
    "bert-large": 512,
    "gpt2-xl": 1024,
    "llama3-8b": 4096,
    "mixtral-8x7b": 4096,
    "llama3-70b": 4096,
}
CASES = [
    *(Case(f"small/{model}", "--mesh dp=2,tp=4") for model in ("kmeans", "dlrm", "gpt2")),
    Case("small/gpt2", "--devices 6"),
    Case("full/llama3-8b", "--mesh dp=8,tp=8", 64, 4096),
    Case("full/llama3-70b", "--devices 8", 1, 128),
    Case("full/llama3-70b", "--devices 64", 64, 4096),
    *(Case(f"full/{model}", "--devices 1024", 1024, sequence) for model, sequence in SEQUENCES.items()),
]


def run_once(command: list[str]) -> tuple[float, int, bytes]:
    """The seconds, the peak memory in KiB, and the output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss, output


def row(program: str, case: Case, runs: int) -> str:
    path = next(Path(os.environ["SHARDPLAN_DATA"], "models", case.model).glob("model.onnx*"))
    dims = {"batch": case.batch, "sequence": case.sequence}
    command = [program, "plan", str(path), "--json", *case.flags.split()]
    command += [f"--dim={name}={size}" for name, size in dims.items() if size is not None]
    times, memories, outputs = zip(*(run_once(command) for _ in range(runs)), strict=True)
    plan = json.loads(outputs[0])
    sizes = " x ".join(str(size) for size in dims.values() if size is not None)
    return (
        f"| {case.model} | {sizes} | `{case.flags}` | {plan['mesh']} | {statistics.median(times):.3f} s "
        f"| {max(memories) // 1024} MiB | {plan['gap']:.2%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of shardplan")
    parser.add_argument("--runs", type=int, default=3, help="the median of so many runs is shown")
    arguments = parser.parse_args()
    if "SHARDPLAN_DATA" not in os.environ:
        parser.error("SHARDPLAN_DATA is not set")

    print("| model | batch x sequence | flags | mesh | time | memory | proven gap |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: |")
    for case in CASES:
        print(row(arguments.program, case, arguments.runs), flush=True)


if __name__ == "__main__":
    main()
