"""Plans a `torch.nn.Module` from example inputs, or saves it as a graph for the command."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from numpy.typing import NDArray

from shardplan._nesting import Call, named_results
from shardplan._tracing import DimNames, Tensors, TraceError, state_of, trace
from shardplan._weights import array_of, bind_state, has_values, serialize, write_weights

__all__ = ["TraceError", "save", "to_onnx"]


def _call_of(module: torch.nn.Module, example_inputs: Any, example_kwargs: Mapping[str, Any] | None) -> Call:
    args, kwargs = (), dict(example_kwargs or {})
    if isinstance(example_inputs, Mapping):
        kwargs.update(example_inputs)
    elif example_inputs is not None:
        args = tuple(example_inputs) if type(example_inputs) in (tuple, list) else (example_inputs,)
    try:
        call = Call.bind(module, args, kwargs)
    except TypeError as error:
        raise TraceError(f"the example inputs do not suit {type(module).__name__}.forward: {error}") from None
    if not call.tensors():
        raise TraceError("the example inputs hold no torch.Tensor")
    return call


def _trace(
    module: torch.nn.Module, call: Call, named_dims: DimNames | None, *, trainable: bool = True
) -> tuple[ir.Model, Tensors]:
    inputs, state = call.tensors(), state_of(module)
    if lazy := [name for name, tensor in state.items() if torch.nn.parameter.is_lazy(tensor)]:
        raise TraceError(f"'{lazy[0]}' has no shape yet; call the module once first")
    for name, axes in (named_dims or {}).items():
        if name not in inputs:
            raise TraceError(f"named_dims has '{name}', but the inputs are {', '.join(inputs)}")
        if not set(axes) <= set(range(inputs[name].ndim)):
            raise TraceError(f"named_dims has axes {list(axes)} for '{name}', of rank {inputs[name].ndim}")
    # A parameter keeps its name, so an argument of the same name gives way.
    graph_names = {name: f"input.{name}" if name in state else name for name in inputs}

    def forward(sources: Tensors) -> Tensors:
        args, kwargs = call.with_tensors({name: sources[graph_names[name]] for name in inputs})
        own = {name: sources[name] for name in state}
        result = torch.func.functional_call(module, own, args, kwargs)
        sources.update(own)
        return named_results(result)

    sources = {graph_names[name]: tensor for name, tensor in inputs.items()} | state
    dims = {graph_names[name]: axes for name, axes in (named_dims or {}).items()}
    model = trace(module, forward, sources, dims, {}, trainable=trainable)
    return model, bind_state(model, module)


@dataclasses.dataclass(frozen=True)
class Traced:
    """What `shardplan.plan` needs of a module."""

    graph: bytes
    module: torch.nn.Module
    weights: list[str]
    examples: Tensors

    def values(self) -> dict[str, NDArray[Any]]:
        """As they are now, so a run sees weights that were loaded or trained since planning."""
        state = state_of(self.module)
        tensors = {name: state[name] for name in self.weights if name in state} | self.examples
        return {name: array_of(tensor) for name, tensor in tensors.items() if has_values(tensor)}


def for_planning(
    module: Any,
    example_inputs: Any,
    example_kwargs: Mapping[str, Any] | None,
    *,
    runs_examples: bool,
    trainable: bool,
) -> Traced:
    call = _call_of(module, example_inputs, example_kwargs)
    model, weights = _trace(module, call, None, trainable=trainable)
    examples = {
        str(value.name): tensor
        for value, tensor in zip(model.graph.inputs, call.tensors().values(), strict=False)
    }
    return Traced(serialize(model), module, list(weights), examples if runs_examples else {})


def to_onnx(
    module: torch.nn.Module,
    example_inputs: Any,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    named_dims: DimNames | None = None,
) -> bytes:
    """The module in evaluation mode, as an ONNX model without weights.

    `example_inputs` is a tensor, a tuple of positional arguments or a dict of keyword arguments. Only the
    shapes and dtypes of its tensors matter. `named_dims`, such as `{"x": {0: "batch"}}`, leaves sizes open.
    """
    model, _ = _trace(module, _call_of(module, example_inputs, example_kwargs), named_dims)
    return serialize(model)


def save(
    module: torch.nn.Module,
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    named_dims: DimNames | None = None,
) -> None:
    """Writes what `to_onnx` gives to `path`, and the weights that have values to `path` plus `.data`."""
    model, left_out = _trace(module, _call_of(module, example_inputs, example_kwargs), named_dims)
    if weights := {name: tensor for name, tensor in left_out.items() if has_values(tensor)}:
        write_weights(model, weights, Path(f"{os.fspath(path)}.data"))
    Path(path).write_bytes(serialize(model))
