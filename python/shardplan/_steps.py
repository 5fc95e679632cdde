"""The graph of a transformers model's forward pass, or of one step of its decoding."""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch
import transformers as hf
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from shardplan._marks import add_note
from shardplan._nesting import named_results
from shardplan._positions import declared_length, guard_open_dims, position_limit, require_within
from shardplan._tracing import (
    Tensors,
    TraceError,
    evaluating,
    quietly,
    state_of,
    trace,
    trace_error,
    traceable,
)

# The sizes that open dimensions have while tracing. They differ, so that none is taken for another.
EXAMPLE_SIZES = {"batch": 3, "sequence": 5, "past": 7, "decoder_sequence": 7}
HALVES = ("key", "value")


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: torch.dtype
    shape: tuple[int | str, ...]

    def sizes(self, named: Mapping[str, int]) -> list[int]:
        return [named[dim] if isinstance(dim, str) else dim for dim in self.shape]

    def open_dims(self, fixed: Mapping[str, int]) -> dict[int, str]:
        return {axis: dim for axis, dim in enumerate(self.shape) if isinstance(dim, str) and dim not in fixed}


def _main_inputs(model: hf.PreTrainedModel) -> dict[str, Input]:
    config, name = model.config, model.main_input_name
    if name == "input_ids":
        inputs = {name: Input(torch.int64, ("batch", "sequence"))}
    elif name == "pixel_values":
        size = getattr(config, "image_size", None)
        sides = (size, size) if isinstance(size, int) else tuple(size or (224, 224))
        inputs = {name: Input(model.dtype, ("batch", getattr(config, "num_channels", 3), *sides))}
    else:
        raise TraceError(f"{type(model).__name__} takes {name}; give shardplan.pytorch.save an example of it")
    if config.is_encoder_decoder and hasattr(model.base_model, "decoder"):
        inputs["decoder_input_ids"] = Input(torch.int64, ("batch", "decoder_sequence"))
    return inputs


def _cache_after_a_token(model: hf.PreTrainedModel) -> list[Any]:
    """Only running the model tells how it shapes its cache. Nothing is computed."""
    name = type(model).__name__
    if not model.can_generate() or model.config.is_encoder_decoder or model.main_input_name != "input_ids":
        raise TraceError(f"decoding needs a decoder-only language model, and {name} is not one")
    try:
        with quietly(), evaluating(model), FakeTensorMode(allow_non_fake_inputs=True):
            state = {key: torch.empty_like(each, device="cpu") for key, each in state_of(model).items()}
            arguments = {"input_ids": torch.zeros(1, 1, dtype=torch.int64), "use_cache": True}
            result = torch.func.functional_call(model, state, (), arguments | {"return_dict": True})
    except Exception as error:
        raise trace_error(model, error) from error
    layers = [layer for value in result.values() if type(value) is hf.DynamicCache for layer in value.layers]
    if not layers or not {type(layer) for layer in layers} <= {DynamicLayer, DynamicSlidingWindowLayer}:
        raise TraceError(f"{name} does not decode with a plain cache of keys and values")
    return layers


def _cache_inputs(layers: list[Any], past: int | None) -> dict[str, Input]:
    inputs = {}
    for index, layer in enumerate(layers):
        length = min(past, layer.sliding_window - 1) if past is not None and layer.is_sliding else "past"
        for half, held in zip(HALVES, (layer.keys, layer.values), strict=True):
            if held is not None:
                shape = ("batch", *held.shape[1:-2], length, held.shape[-1])
                inputs[f"past_key_values.{index}.{half}"] = Input(held.dtype, shape)
    return inputs


def _filled_cache(model: hf.PreTrainedModel, sources: Tensors, count: int, past: int | None) -> Any:
    cache: Any = hf.DynamicCache(config=model.config)
    if past is None:
        cache.layers = [DynamicLayer() for _ in range(count)]  # type: ignore[no-untyped-call]
    for index, layer in enumerate(cache.layers):
        keys, values = (sources.get(f"past_key_values.{index}.{half}") for half in HALVES)
        if keys is not None:
            vars(layer).update(keys=keys, values=values, is_initialized=True)
            vars(layer).update({"cumulative_length": past} if layer.is_sliding else {})
    return cache


def _new_cache(cache: Any) -> Tensors:
    return {
        f"present.{index}.{half}": held
        for index, layer in enumerate(cache.layers)
        for half, held in zip(HALVES, (layer.keys, layer.values), strict=True)
        if held is not None
    }


def trace_step(model: hf.PreTrainedModel, decoding: bool, fixed: Mapping[str, int]) -> ir.Model:
    """`fixed` has the sizes of the dimensions that are not to stay open."""
    if positions := position_limit(model):
        require_within(positions, fixed)
    with traceable(model):
        layers, past = _cache_after_a_token(model) if decoding else [], fixed.get("past")
        main = _main_inputs(model)
        inputs, state = main | _cache_inputs(layers, past), state_of(model)
        names = {dim for each in inputs.values() for dim in each.open_dims({}).values()}
        for name, size in fixed.items():
            if name not in (known := names | ({"past"} if decoding else set())):
                raise TraceError(f"there is no dimension '{name}'; there are {', '.join(sorted(known))}")
            if size < 1:
                raise TraceError(f"dimension '{name}' must be at least 1, not {size}")

        cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

        def forward(sources: Tensors) -> Tensors:
            arguments: dict[str, Any] = {name: sources[name] for name in main} | {"return_dict": True}
            if decoding:
                arguments[cache_name] = _filled_cache(model, sources, len(layers), past)
            if model.can_generate():
                arguments["use_cache"] = decoding
            result = torch.func.functional_call(model, {name: sources[name] for name in state}, (), arguments)
            first = dict([next(iter(named_results(result).items()))])
            wanted = {"logits": result["logits"]} if "logits" in result else first
            return wanted | (_new_cache(arguments[cache_name]) if decoding else {})

        sizes = {**EXAMPLE_SIZES, **fixed}
        examples = {
            name: torch.empty(each.sizes(sizes), dtype=each.dtype, device="meta")
            for name, each in inputs.items()
        }
        dims = {name: each.open_dims(fixed) for name, each in inputs.items()}
        longest = declared_length(model)
        limits = dict.fromkeys(names - {"batch"}, longest) if longest > max(EXAMPLE_SIZES.values()) else {}
        graph = trace(model, forward, examples | state, dims, limits, trainable=not decoding)
    if positions:
        guard_open_dims(graph.graph, positions, fixed)
    if past is None and (windows := [layer.sliding_window for layer in layers if layer.is_sliding]):
        layers_of = f"layers with a window of {min(windows)}"
        add_note(graph, "assumes", f"a whole cache for {layers_of}")
        warnings.warn(f"{layers_of} keep their whole cache here; fix 'past' to have it cut")
    return graph
