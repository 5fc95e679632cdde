#!/usr/bin/env python3
"""Times pretrained networks in shardplan and in ONNX Runtime, and prints a Markdown table.

The two take turns on the same input and cores, with their weights already in memory, and each keeps its best time.
shardplan's includes handing the weights to the devices and collecting the output. The last column is a whole
`shardplan run` process, from the ONNX file to the output's file.
It needs torch, transformers, onnxscript and onnxruntime. BUILD_DIR must be configured with -DSHARDPLAN_TESTS=ON.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tables import print_header, print_row

Timer = Callable[[], float]
BATCH, SEQUENCE, DEVICES = 8, 128, 8


@dataclass(frozen=True)
class Model:
    hub_name: str
    auto_class: str
    takes_images: bool = False


MODELS = {
    "distilgpt2": Model("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "bert-base": Model("google-bert/bert-base-uncased", "AutoModel"),
    "resnet-50": Model("microsoft/resnet-50", "AutoModelForImageClassification", takes_images=True),
}


def input_for(model: Model) -> NDArray[Any]:
    random = np.random.default_rng(0)
    if model.takes_images:
        return random.standard_normal((BATCH, 3, 224, 224), dtype=np.float32)
    return random.integers(1000, 30000, (BATCH, SEQUENCE))


def export(model: Model, path: Path) -> None:
    torch = import_module("torch")
    network = getattr(import_module("transformers"), model.auto_class).from_pretrained(model.hub_name)
    network.config.use_cache = False
    wrapper = torch.nn.Sequential(network).eval()
    wrapper.register_forward_hook(lambda _module, _inputs, outputs: outputs[0])
    example = (torch.from_numpy(input_for(model)),)
    torch.onnx.export(
        wrapper, example, path, input_names=["x"], output_names=["y"], dynamo=True, verbose=False
    )


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def start_runtime(path: Path, threads: int) -> Any:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise its threads go on spinning into shardplan's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def start_timer(build: Path, path: Path, devices: int, scratch: Path, stack: ExitStack) -> Timer:
    plan = scratch / f"{devices}.plan"
    command = [build / "shardplan", "plan", path, f"--devices={devices}", "-o", plan]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    timer = [build / "tests/executor/plan_timer", plan, "x", scratch / "x.npy"]
    process = stack.enter_context(
        subprocess.Popen(
            [str(word) for word in timer], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    )

    def run() -> float:
        assert process.stdin and process.stdout
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return run


def compare(build: Path, path: Path, x: NDArray[Any], threads: int, runs: int) -> list[str]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        np.save(scratch / "x.npy", x)
        infer = partial(start_runtime(path, threads).run, None, {"x": x})
        command = [build / "shardplan", "run", path, "--devices=1", f"--input=x={scratch}/x.npy"]
        command += ["--output-dir", scratch]
        timers: list[Timer] = [
            partial(seconds_of, infer),
            *(start_timer(build, path, devices, scratch, stack) for devices in (1, DEVICES)),
            partial(seconds_of, partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)),
        ]
        theirs, one, many, whole = np.min([[timer() for timer in timers] for _ in range(runs)], axis=0)
        expected = infer()[0]
        if not np.abs(np.load(scratch / "y.npy") - expected).max() <= 1e-4 * np.abs(expected).max():
            raise SystemExit(f"{path.name}: the outputs differ")
    return [
        f"{theirs:.2f} s",
        f"{one:.2f} s",
        f"{one / theirs:.2f}",
        f"{many:.2f} s",
        f"{many / one:.2f}",
        f"{whole:.2f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", metavar="BUILD_DIR", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--exports", type=Path, help="where exported models are kept (default: BUILD_DIR/exports)"
    )
    arguments = parser.parse_args()
    # transformers would take the kernels.py of this folder for a package of its own.
    del sys.path[0]
    build = arguments.build.resolve()
    exports = arguments.exports or build / "exports"
    exports.mkdir(parents=True, exist_ok=True)
    paths = {name: exports / f"{name}.onnx" for name in arguments.models}
    for name, path in paths.items():
        if not path.exists():
            export(MODELS[name], path)

    cores = sorted(os.sched_getaffinity(0))
    if max(arguments.threads) > len(cores):
        parser.error(f"there are only {len(cores)} cores")
    print_header(
        "model", "threads", "ONNX Runtime", "1 device", "ratio", f"{DEVICES} devices", "ratio to 1", "process"
    )
    for name, path in paths.items():
        for threads in arguments.threads:
            # shardplan takes a thread for each core that it may run on.
            os.sched_setaffinity(0, cores[:threads])
            print_row(name, threads, *compare(build, path, input_for(MODELS[name]), threads, arguments.runs))


if __name__ == "__main__":
    main()
