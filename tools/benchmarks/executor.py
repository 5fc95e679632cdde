#!/usr/bin/env python3
"""Prints all the executor's tables: kernels, whole networks, many devices, and the cost model.

SHARDPLAN_DATA names the folder that holds models/. The other scripts here say what they need.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from tables import print_header, print_row

SEARCHES = ("auto", "data-parallel", "random")


def verify_seconds(program: Path, model: Path, search: str) -> str:
    inputs = [f"--input={path.stem.removeprefix('input_')}={path}" for path in model.glob("input_*.npy")]
    command = [
        str(program),
        "run",
        str(model / "model.onnx"),
        "--devices=1024",
        f"--search={search}",
        "--verify",
    ]
    start = time.perf_counter()
    subprocess.run(command + inputs, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.1f} s"


def print_many_devices(program: Path) -> None:
    print_header("model", *(f"`{search}`" for search in SEARCHES))
    for model in sorted(Path(os.environ["SHARDPLAN_DATA"], "models", "small").iterdir()):
        print_row(model.name, *(verify_seconds(program, model, search) for search in SEARCHES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder, as tools/test leaves it")
    parser.add_argument(
        "--only", choices=("kernels", "transformer", "devices", "cost_model"), help="print just this table"
    )
    arguments = parser.parse_args()
    if "SHARDPLAN_DATA" not in os.environ:
        parser.error("SHARDPLAN_DATA is not set")
    program = arguments.build / "shardplan"
    scripts = {"kernels": arguments.build, "transformer": arguments.build, "cost_model": program}
    for name, argument in scripts.items():
        if arguments.only in (None, name):
            subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), argument], check=True)
            print(flush=True)
    if arguments.only in (None, "devices"):
        print_many_devices(program)


if __name__ == "__main__":
    main()
