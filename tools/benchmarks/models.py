"""Runs `shardplan plan` on the shared models. SHARDPLAN_DATA names the folder that holds models/."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tables import print_header, print_row

SEQUENCES = {
    "resnet50": None,
    "bert-large": 512,
    "gpt2-xl": 1024,
    "llama3-8b": 4096,
    "mixtral-8x7b": 4096,
    "llama3-70b": 4096,
}


@dataclass(frozen=True)
class Case:
    model: str
    flags: str
    batch: int | None = None
    sequence: int | None = None

    @property
    def sizes(self) -> str:
        return " x ".join(str(size) for size in (self.batch, self.sequence) if size is not None)


@dataclass(frozen=True)
class Run:
    seconds: float
    mebibytes: int
    plan: dict[str, Any]  # Empty if nothing fits,
    message: str  # and then this says why.


def run(program: str, case: Case) -> Run:
    path = next(Path(os.environ["SHARDPLAN_DATA"], "models", case.model).glob("model.onnx*"))
    dims = {"batch": case.batch, "sequence": case.sequence}
    command = [program, "plan", str(path), "--json", *case.flags.split()]
    command += [f"--dim={name}={size}" for name, size in dims.items() if size is not None]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=errors).pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        message = errors.read()
        if status != 0 and " fits in " not in message:
            raise SystemExit(f"failed: {' '.join(command)}\n{message}")
        return Run(seconds, usage.ru_maxrss // 1024, json.load(output) if status == 0 else {}, message)


def print_speeds(program: str, cases: list[Case], runs: int) -> None:
    """The whole process, at the median of so many runs."""
    print_header("model", "batch x sequence", "flags", "mesh", "time", "memory", "proven gap")
    for case in cases:
        done = sorted((run(program, case) for _ in range(runs)), key=lambda one: one.seconds)[runs // 2]
        figures = f"{done.seconds:.3f} s", f"{done.mebibytes} MiB", f"{done.plan['gap']:.2%}"
        print_row(case.model, case.sizes, f"`{case.flags}`", done.plan["mesh"], *figures)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("program", help="the path of shardplan")
    parser.add_argument("--runs", type=int, default=3, help="times are the median of so many runs")
    if "SHARDPLAN_DATA" not in os.environ:
        parser.error("SHARDPLAN_DATA is not set")
    return parser
