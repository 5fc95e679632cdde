#!/usr/bin/env python3
"""Solve the ASPLOS 2025 contest instances, check each answer, and print a table against the published costs.

SHARDPLAN_DATA names a folder with iopddl/ (the instances and reference.csv) and tools/iopddl_check.py.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tables import print_row


@dataclass(frozen=True)
class Run:
    cost: int
    lower_bound: int
    seconds: float
    mebibytes: float

    @property
    def gap(self) -> float:
        return 1 - self.lower_bound / self.cost


def solve(program: Path, instance: Path, limit: float, checker: Path) -> Run:
    """Time one whole run of the program, and exit unless the checker finds the cost that it printed."""
    command = [str(program), "solve", str(instance), "--json", "--time-limit", str(limit)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{' '.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    answer = json.loads(output)

    with tempfile.NamedTemporaryFile("w") as choice:
        print(answer["choice"], file=choice, flush=True)
        check = [sys.executable, str(checker), str(instance), choice.name]
        verdict = subprocess.run(check, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()
    if verdict != f"cost {answer['cost']}":
        sys.exit(
            f"{instance.name}: the program printed cost {answer['cost']}, but the checker says: {verdict}"
        )
    return Run(answer["cost"], answer["lower_bound"], seconds, usage.ru_maxrss / 1024)


def against(cost: int, published: str) -> str:
    return "equal" if cost == int(published) else f"{cost / int(published) - 1:+.3%}"


def print_table(program: Path, data: Path, references: list[dict[str, str]], limit: float) -> None:
    print(f"\nTime limit {limit:g} s\n")
    print_row("instance", "nodes", "cost", "vs best known", "vs winner", "proven gap", "seconds", "peak MiB")
    print_row("---", *["---:"] * 7)
    gaps = []
    for row in references:
        instance = data / "iopddl" / f"asplos-2025-iopddl-{row['instance']}.json.gz"
        run = solve(program, instance, limit, data / "tools" / "iopddl_check.py")
        gaps.append(run.gap)
        print_row(
            f"{row['instance']} ({row['model']})",
            f"{int(row['nodes']):,}",
            f"{run.cost:,}",
            against(run.cost, row["best_known"]),
            against(run.cost, row["winner_cost"]),
            "0" if run.gap == 0 else f"{run.gap:.4%}",
            f"{run.seconds:.2f}",
            f"{run.mebibytes:.0f}",
        )
    print(f"\nProven gap: median {statistics.median(gaps):.4%}, worst {max(gaps):.4%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the shardplan program")
    parser.add_argument("--time-limits", type=float, nargs="+", default=[3, 60], metavar="SECONDS")
    parser.add_argument("--instances", nargs="+", metavar="LETTER", help="default: all in reference.csv")
    arguments = parser.parse_args()
    data = Path(os.environ.get("SHARDPLAN_DATA", ""))
    reference = data / "iopddl" / "reference.csv"
    if not reference.is_file():
        parser.error("set SHARDPLAN_DATA to the folder that holds iopddl/reference.csv")
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} does not exist")
    with reference.open(newline="") as stream:
        rows = {row["instance"]: row for row in csv.DictReader(stream)}
    names = arguments.instances or list(rows)
    if unknown := set(names) - set(rows):
        parser.error(f"reference.csv has no instance {', '.join(sorted(unknown))}")
    for limit in arguments.time_limits:
        print_table(arguments.program.resolve(), data, [rows[name] for name in names], limit)


if __name__ == "__main__":
    main()
