#!/usr/bin/env python3
"""Times `shardplan reshard` beside `cp -r` of the same checkpoint, and prints its peak resident memory.

Each time is the best of several runs, with the source in the page cache.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

# A name, the columns of a bfloat16 matrix, its layout, and the ranks before and after.
CASES = [
    ("rows", 8192, "[tp,-]", 1, 8),
    ("columns", 8192, "[-,tp]", 8, 12),
    ("fused QKV", 12288, "[-,3.tp]", 8, 1),
    ("rows of 16 bytes", 8, "[-,tp]", 8, 4),
    ("columns", 8192, "[-,tp]", 8, 1024),
    ("columns", 8192, "[-,tp]", 8, 1000),
]
MIB = 1 << 20


def write_matrix(folder: Path, mebibytes: int, columns: int) -> None:
    rows = mebibytes * MIB // (2 * columns)
    size = 2 * rows * columns
    header = json.dumps({"w": {"dtype": "BF16", "shape": [rows, columns], "data_offsets": [0, size]}})
    noise = os.urandom(MIB)
    folder.mkdir()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        for done in range(0, size, MIB):
            file.write(noise[: size - done])


def measure(command: list[str | Path], output: Path, repeats: int) -> tuple[float, int]:
    """The least seconds, and the most bytes of memory."""
    seconds, peak = [], 0
    for _ in range(repeats):
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds.append(time.perf_counter() - start)
        if status != 0:
            raise SystemExit(f"{command} failed")
        peak = max(peak, usage.ru_maxrss * 1024)
        shutil.rmtree(output)
    return min(seconds), peak


def to_flag(folder: Path, layout: str, ranks: int) -> list[str | Path]:
    file = folder / f"{ranks}.json"
    file.write_text(json.dumps({"mesh": f"tp={ranks}", "layouts": {"w": layout}}))
    return ["--to", file] if ranks > 1 else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=Path(__file__).resolve().parents[2] / "build/shardplan")
    parser.add_argument("--mib", type=int, default=512, help="the checkpoint's size")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    reshard: list[str | Path] = [arguments.program, "reshard"]
    print("| split | ranks | reshard | cp | speed against cp | peak memory |\n" + "| --- " * 6 + "|")
    for name, columns, layout, before, after in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            whole, source, target = folder / "whole", folder / "source", folder / "target"
            write_matrix(whole, arguments.mib, columns)
            command = [*reshard, whole, source, *to_flag(folder, layout, before)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            shutil.rmtree(whole)
            copy, _ = measure(["cp", "-r", source, target], target, arguments.repeats)
            command = [*reshard, source, target, *to_flag(folder, layout, after)]
            ours, peak = measure(command, target, arguments.repeats)
        times = f"{ours:.2f} s | {copy:.2f} s | {copy / ours:.2f}x"
        print(f"| {name} | {before} to {after} | {times} | {peak / MIB:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
