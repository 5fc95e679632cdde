"""Turns a Hugging Face config.json into a graph without weights, for training or for decoding."""

import argparse
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

__all__ = ["main", "to_onnx"]

Purpose = Literal["training", "decoding"]
DTYPES = ("bfloat16", "float16", "float32")


def to_onnx(
    config: Any,
    purpose: Purpose = "training",
    *,
    dtype: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> bytes:
    """The ONNX model for a config.json, its folder, a dict or a transformers config.

    The dimensions `batch`, `sequence` and, in decoding, `past` stay open unless `dims` gives their sizes.
    Without `dtype`, the weights have the config's.
    """
    import torch

    from shardplan._configs import build, read_config
    from shardplan._steps import trace_step
    from shardplan._weights import bind_state, serialize

    if purpose not in get_args(Purpose):
        raise ValueError(f"the purpose is training or decoding, not '{purpose}'")
    if dtype not in (None, *DTYPES):
        raise ValueError(f"the dtype is one of {', '.join(DTYPES)}, not '{dtype}'")
    decoding, settings = purpose == "decoding", read_config(config)
    if getattr(settings, "quantization_config", None):
        warnings.warn("quantization_config is ignored, so the weights count at their full size", stacklevel=2)
    model = build(settings, decoding, getattr(torch, dtype) if dtype else None)
    graph = trace_step(model, decoding, dims or {})
    bind_state(graph, model)
    return serialize(graph)


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    try:
        return name.strip(), int(size)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=SIZE") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shardplan-hf", description=__doc__)
    parser.add_argument("config", metavar="CONFIG", help="a config.json, or the folder that holds it")
    parser.add_argument("-o", "--output", metavar="MODEL.onnx", type=Path, required=True)
    parser.add_argument(
        "--for", dest="purpose", choices=get_args(Purpose), default="training", help="by default, training"
    )
    parser.add_argument("--dtype", choices=DTYPES, help="by default, the config's")
    parser.add_argument(
        "--dim",
        metavar="NAME=SIZE",
        type=_dim,
        action="append",
        default=[],
        help="fix batch, sequence or past now; by default, `shardplan plan --dim` sets them",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """The command `shardplan-hf`."""
    options = _parser().parse_args(argv)
    os.environ["HF_HUB_OFFLINE"] = "1"  # Some configs name a backbone to look up.
    try:
        config = (
            Path(options.config, "config.json") if os.path.isdir(options.config) else Path(options.config)
        )
        if options.output.exists() and options.output.samefile(config):
            raise ValueError("the output would overwrite the config")
        with warnings.catch_warnings(record=True) as notes:
            graph = to_onnx(config, options.purpose, dtype=options.dtype, dims=dict(options.dim))
        options.output.write_bytes(graph)
    except ModuleNotFoundError as error:
        print(f"shardplan-hf: {error}; install shardplan[huggingface]", file=sys.stderr)
    except OSError as error:
        print(f"shardplan-hf: {error.filename}: {error.strerror}", file=sys.stderr)
    except ValueError as error:
        print(f"shardplan-hf: {options.config}: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    else:
        for note in notes:
            if note.category is UserWarning:
                print(f"shardplan-hf: note: {note.message}", file=sys.stderr)
        print(f"Wrote {options.output}, for {options.purpose}.")
        return 0
    return 2  # Bad usage or input, as for `shardplan`.


if __name__ == "__main__":
    sys.exit(main())
