#!/usr/bin/env python3
"""Training plans against the recipes, against published runs, and against the clock.

SHARDPLAN_DATA names the folder that holds models/.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models import SEQUENCES, Case, make_parser, print_speeds, run
from tables import print_header, print_row

CLUSTERS = Path(__file__).parents[2] / "examples" / "clusters"
RECIPES = ("ddp", "fsdp", "tp", "tp-sp", "fsdp-tp")
GIB = 2**30


def training(model: str, flags: str, batch: int, sequence: int | None = None) -> Case:
    loss = "mse" if model == "bert-large" else "cross-entropy"
    return Case(f"full/{model}", f"--train --loss {loss} {flags}", batch, sequence or SEQUENCES[model])


def on_devices(model: str, devices: int, batch: int, sequence: int | None = None, flags: str = "") -> Case:
    return training(model, f"--devices {devices} {flags}".strip(), batch, sequence)


USUAL = [
    on_devices(model, devices, devices * (32 if model == "resnet50" else 1))
    for model in SEQUENCES
    for devices in (8, 64, 512)
]
SLOW = f"--cluster {CLUSTERS / 'h100-slow-network.json'}"
UNUSUAL = [
    on_devices("gpt2-xl", 8, 2),
    on_devices("gpt2-xl", 6, 4),
    on_devices("llama3-8b", 8, 1, 131072),
    on_devices("llama3-8b", 64, 1, 131072),
    on_devices("llama3-8b", 64, 1, 524288),
    on_devices("llama3-8b", 64, 4),
    on_devices("llama3-8b", 6, 4),
    on_devices("llama3-8b", 24, 8),
    on_devices("llama3-8b", 64, 64, flags=SLOW),
    on_devices("llama3-70b", 24, 6),
    on_devices("llama3-70b", 64, 2, 65536),
    on_devices("mixtral-8x7b", 24, 6),
]
TIMED = [
    training("llama3-8b", "--mesh dp=8,tp=8", 64),
    training("llama3-8b", "--mesh dp=4,cp=2,tp=8", 64),
    training("llama3-70b", "--devices 1024", 1024),
]


@dataclass(frozen=True)
class Published:
    """A bfloat16 row of torchtitan's benchmarks, at a sequence length of 8192."""

    model: str
    fsdp: int
    tp: int
    batch: int  # For each data-parallel rank.
    settings: str
    tokens_per_second: int  # For each device.
    peak_gib: float | None = None


PUBLISHED = [
    Published("llama3-8b", 8, 1, 2, "--recompute selective --eager", 5762, 82.4),
    Published("llama3-8b", 8, 1, 2, "--recompute selective", 6667, 77.0),
    Published("llama3-8b", 128, 1, 2, "--recompute selective --eager", 5605, 67.0),
    Published("llama3-8b", 128, 1, 2, "--recompute selective", 6514, 62.0),
    Published("llama3-8b", 8, 8, 12, "--recompute selective", 4378),
    Published("llama3-70b", 32, 8, 16, "--recompute full", 597),
]


def print_quality(program: str, cases: list[Case]) -> None:
    """Each recipe's step time as a multiple of the plan's."""
    print_header("model", "devices", "batch x sequence", "mesh", "recompute", "step", "GiB", *RECIPES, "best")
    for case in cases:
        devices = case.flags.partition("--devices ")[2].replace(SLOW, "on a slow network")
        start = case.model.removeprefix("full/"), devices, case.sizes
        done = run(program, case)
        if not done.plan:
            needs = re.search(r"needs (\S+ \S+).*: (\d+)\.", done.message, re.DOTALL)
            advice = f"needs {needs[1]}, or {needs[2]} devices" if needs else ""
            print_row(*start, f"does not fit: {advice}", *[""] * (len(RECIPES) + 4))
            continue
        plan: dict[str, Any] = done.plan
        seconds = plan["step_seconds"]
        ratios = {one["name"]: one["step_seconds"] / seconds for one in plan["recipes"] if one["fits"]}
        print_row(
            *start,
            plan["mesh"],
            plan["recompute"],
            f"{seconds * 1e3:,.1f} ms",
            f"{plan['peak_bytes'] / GIB:.1f}",
            *(f"{ratios[name]:.2f}" if name in ratios else "-" for name in RECIPES),
            f"**{min(ratios.values()):.2f}**" if ratios else "**none fits**",
        )


def compared(predicted: float, measured: float | None, digits: int) -> tuple[str, str]:
    if measured is None:
        return "", f"{predicted:,.{digits}f}"
    return f"{measured:,.{digits}f}", f"{predicted:,.{digits}f} ({predicted / measured - 1:+.0%})"


def print_truth(program: str) -> None:
    print_header("model", "mesh", "settings", "measured tokens/s", "predicted", "measured GiB", "predicted")
    for row in PUBLISHED:
        mesh, recipe = (f"dp={row.fsdp},tp={row.tp}", "fsdp-tp") if row.tp > 1 else (f"dp={row.fsdp}", "fsdp")
        flags = f"--mesh {mesh} --recipe {recipe} {row.settings} --overlap weights --freeze expand_1"
        cluster = f"--cluster {CLUSTERS / 'h100-96gb.json'}"
        plan = run(program, training(row.model, f"{flags} {cluster}", row.batch * row.fsdp, 8192)).plan
        speed = compared(row.batch * 8192 / row.tp / plan["step_seconds"], row.tokens_per_second, 0)
        print_row(
            row.model, mesh, f"`{row.settings}`", *speed, *compared(plan["peak_bytes"] / GIB, row.peak_gib, 1)
        )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=("quality", "truth", "speed"), help="print just this table")
    arguments = parser.parse_args()
    if arguments.only in (None, "quality"):
        for cases in (USUAL, UNUSUAL):
            print_quality(arguments.program, cases)
            print()
    if arguments.only in (None, "truth"):
        print_truth(arguments.program)
        print()
    if arguments.only in (None, "speed"):
        print_speeds(arguments.program, TIMED, arguments.runs)


if __name__ == "__main__":
    main()
