#!/usr/bin/env python3
"""Runs the redistribution suite, and prints each target beside shardplan's result and the peers' recorded ones.

SHARDPLAN_DATA names the folder that holds redistribution/ and tools/. The exit status is 1 if a target for
traffic or peak is missed. A problem's time is its best of several runs of the whole suite, each in a new process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tables import print_header, print_row

Record = dict[str, Any]
Results = dict[str, Record]  # By problem id.

PEERS = {"MindSpore": "mindspore", "XLA": "xla", "DTensor": "dtensor"}
REGULAR = ("simple", "stacked", "cross_mesh", "partial", "large")
IRREGULAR = ("coprime", "reshape", "uneven")
MODES = {
    "traffic": ["--objective", "traffic"],
    "portable": ["--objective", "traffic", "--for", "portable"],
    "time": ["--objective", "time"],
}


def by_id(lines: str) -> Results:
    records = map(json.loads, lines.splitlines())
    return {record["id"]: record for record in records if record.get("status", "ok") == "ok"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def plan_all(program: Path, problems: Path, flags: list[str], runs: int) -> Results:
    results = [by_id(output_of(program, "redistribute", "--problems", problems, *flags)) for _ in range(runs)]
    return {name: min((run[name] for run in results), key=lambda r: r["plan_us"]) for name in results[0]}


@dataclass(frozen=True)
class Suite:
    problems: Results
    floors: Results
    peers: dict[str, Results]  # Empty for a fresh seed.

    def within(self, results: Results, families: Iterable[str]) -> list[str]:
        wanted = set(families)
        return [name for name in results if self.problems[name]["family"] in wanted]

    def ratio(self, results: Results, families: Iterable[str]) -> float | None:
        """The geometric mean of `received` over the floor, leaving out floors of 0."""
        names = [name for name in self.within(results, families) if self.floors[name]["received"] > 0]
        ratios = [results[name]["received"] / self.floors[name]["received"] for name in names]
        return statistics.geometric_mean(ratios) if ratios else None

    def share_at_floor(self, results: Results, families: Iterable[str], keys: list[str]) -> float | None:
        names = self.within(results, families)
        hits = [all(results[name][key] <= self.floors[name][key] for key in keys) for name in names]
        return statistics.mean(hits) if hits else None

    def best_peer(self) -> Results:
        return {
            name: min(
                (peer[name] for peer in self.peers.values() if name in peer), key=lambda r: r["received"]
            )
            for name in self.problems
        }


class Table:
    def __init__(self, suite: Suite) -> None:
        self.peers = {**suite.peers, "best peer": suite.best_peer()} if suite.peers else {}
        self.missed: list[str] = []
        print_header("", "target", "shardplan", *self.peers)

    def add(self, title: str, target: str, met: bool, cells: list[str]) -> None:
        print_row(
            title,
            target,
            cells[0] + ("" if met else " (missed)"),
            *cells[1:],
            *[""] * (1 + len(self.peers) - len(cells)),
        )

    def measure(
        self,
        title: str,
        ours: Results,
        figure: Callable[[Results], float | None],
        limit: float,
        is_share: bool = False,
    ) -> None:
        """A share must reach the limit, and a ratio must not pass it."""
        form = "{:.0%}" if is_share else "{:.3f}"
        values = [figure(results) for results in (ours, *self.peers.values())]
        met = values[0] is not None and (values[0] >= limit if is_share else values[0] <= limit)
        self.add(
            title, form.format(limit), met, ["-" if value is None else form.format(value) for value in values]
        )
        if not met:
            self.missed.append(title)


def print_targets(suite: Suite, ours: dict[str, Results]) -> list[str]:
    table = Table(suite)
    traffic, portable = ours["traffic"], ours["portable"]
    fresh = not suite.peers
    settled = [family for family in REGULAR + IRREGULAR if family != "partial"]

    def ratio(title: str, results: Results, families: Iterable[str], limit: float) -> None:
        table.measure(f"{title}: received over the floor", results, lambda r: suite.ratio(r, families), limit)

    def at_floor(title: str, results: Results, families: Iterable[str], *keys: str) -> None:
        title = f"{title}: {' and '.join(keys)} at the floor"
        table.measure(
            title, results, lambda r: suite.share_at_floor(r, families, list(keys)), 1, is_share=True
        )

    def unbeaten(title: str, families: Iterable[str]) -> None:
        best = suite.best_peer()

        def share(results: Results) -> float:
            names = suite.within(results, families)
            return statistics.fmean(results[name]["received"] <= best[name]["received"] for name in names)

        table.measure(f"{title}: above no peer", portable, share, 1, is_share=True)

    table.measure("supported", traffic, lambda r: len(r) / len(suite.problems), 1, is_share=True)
    at_floor("no pending sums", traffic, settled, "received", "peak")
    ratio("pending sums", traffic, ["partial"], 1.08 if fresh else 1.05)
    at_floor("pending sums", traffic, ["partial"], "peak")
    ratio("portable, regular", portable, REGULAR, 1.16 if fresh else 1.12)
    at_floor("portable, regular", portable, REGULAR, "peak")
    ratio("portable, irregular", portable, IRREGULAR, 1.27 if fresh else 1.20)
    if not fresh:
        unbeaten("portable, regular", REGULAR)
        unbeaten("portable, coprime and reshape", ["coprime", "reshape"])
        peers_on_uneven = [suite.ratio(peer, ["uneven"]) for peer in suite.peers.values()]
        ratio("portable, uneven", portable, ["uneven"], min(filter(None, peers_on_uneven)))

    peer_times = [
        [r.get("partition_us", r["plan_us"]) for r in peer.values()] for peer in suite.peers.values()
    ]
    for mode, limit in (("traffic", 8), ("portable", 50), ("time", 50)):
        medians = [
            statistics.median(times) for times in ([r["plan_us"] for r in ours[mode].values()], *peer_times)
        ]
        table.add(
            f"median us to plan, {mode}", str(limit), medians[0] <= limit, [f"{m:,.1f}" for m in medians]
        )
    our_times = [r["plan_us"] for results in ours.values() for r in results.values()]
    worst = [max(times) for times in (our_times, *peer_times)]
    table.add("worst us to plan", "10,000", worst[0] <= 10_000, [f"{time:,.0f}" for time in worst])
    return table.missed


def print_families(suite: Suite, ours: dict[str, Results]) -> None:
    columns = {**ours, **suite.peers}
    print()
    print_header("received over the floor", *columns)
    for family in REGULAR + IRREGULAR:
        ratios = [suite.ratio(results, [family]) for results in columns.values()]
        print_row(family, *("-" if ratio is None else f"{ratio:.2f}" for ratio in ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the shardplan program")
    parser.add_argument("--seed", type=int, help="generate a fresh suite; the peers are then left out")
    parser.add_argument("--runs", type=int, default=5, help="runs of the suite to take each time from")
    arguments = parser.parse_args()
    if "SHARDPLAN_DATA" not in os.environ:
        parser.error("SHARDPLAN_DATA is not set")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    data = Path(os.environ["SHARDPLAN_DATA"])
    recorded = data / "redistribution"

    with tempfile.TemporaryDirectory() as scratch:
        if arguments.seed is None:
            problems = recorded / "problems.jsonl"
            floors = (recorded / "floor.jsonl").read_text()
            peers = {name: by_id((recorded / f"{file}.jsonl").read_text()) for name, file in PEERS.items()}
        else:
            problems = Path(scratch) / "problems.jsonl"
            problems.write_text(
                output_of(sys.executable, data / "tools/make_redistribution_problems.py", str(arguments.seed))
            )
            floors = output_of(sys.executable, data / "tools/redistribution_floor.py", problems)
            peers = {}
        suite = Suite(by_id(problems.read_text()), by_id(floors), peers)
        ours = {
            mode: plan_all(arguments.program.resolve(), problems, flags, arguments.runs)
            for mode, flags in MODES.items()
        }
    missed = print_targets(suite, ours)
    print_families(suite, ours)
    if missed:
        sys.exit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
