"""Turns a function of a module's tensors into an ONNX graph.

The exporter sees every weight as an input with no value. So it cannot fold, merge, rename or copy one, and
it does not matter which device holds it.
"""

import contextlib
import copy
import functools
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from shardplan._core import Error
from shardplan._gradients import Gradients
from shardplan._marks import add_note, hide_marks, mark
from shardplan._mending import mend
from shardplan._repeats import Marker, expand, repeated_layers
from shardplan._translations import TRANSLATIONS

Tensors = dict[str, torch.Tensor]
Forward = Callable[[Tensors], Tensors]
DimNames = Mapping[str, Mapping[int, str]]


class TraceError(Error):
    """A model that cannot be turned into a graph."""


def state_of(module: torch.nn.Module) -> Tensors:
    """Parameters and buffers. A tied tensor appears once, under its first name."""
    state: Tensors = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    known = set(state.values())
    for prefix, owner in module.named_modules():
        for name, value in vars(owner).items():
            # The exporter makes constants of plain attributes by itself, but only on the CPU.
            if isinstance(value, torch.Tensor) and not value.is_cpu and value not in known:
                known.add(value)
                state[f"{prefix}.{name}" if prefix else name] = value
    return state


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards every attribute is as before, whatever `forward` has assigned."""
    tables: list[dict[str, Any]] = [
        table
        for owner in module.modules()
        for table in (vars(owner), owner._parameters, owner._buffers, owner._modules)
    ]
    before = [dict(table) for table in tables]
    try:
        for owner in module.modules():
            owner.training = False  # Not eval(), which some modules override to change their weights.
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


def _stretched(rotary: Any, x: torch.Tensor, position_ids: torch.Tensor) -> Any:
    """Dynamic rotary scaling, as in a model's first call."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    length = position_ids.max() + 1
    rotary.inv_freq, _ = ROPE_INIT_FUNCTIONS["dynamic"](rotary.config, x.device, seq_len=length)
    return type(rotary).forward(rotary, x, position_ids)


@contextlib.contextmanager
def traceable(module: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode, with forms of transformers' layers that can be traced and trained."""
    configs: dict[int, object] = {}
    with evaluating(module):
        for part in (part for part in module.modules() if "transformers." in type(part).__module__):
            fields = vars(part)
            if fields.get("rope_type") == "dynamic":
                fields.update(rope_type="default", forward=functools.partial(_stretched, part))
            if type(part).__name__ == "BloomGelu":  # Its own backward is only the derivative, written out.
                fields["forward"] = functools.partial(torch.nn.functional.gelu, approximate="tanh")
            if "has_gate" in fields and hasattr(fields.get("config"), "_experts_implementation"):
                config = configs.setdefault(id(fields["config"]), copy.copy(fields["config"]))
                vars(config)["_experts_implementation_internal"] = "batched_mm"
                fields["config"] = config
        yield


def without_values(tensors: Tensors, trained: Collection[str]) -> Tensors:
    with FakeTensorMode():
        return {
            name: torch.empty(each.shape, dtype=each.dtype, device="cpu", requires_grad=name in trained)
            for name, each in tensors.items()
        }


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns and logs about its own workings."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def trace_error(module: torch.nn.Module, error: BaseException) -> TraceError:
    """Says in one line what PyTorch says in pages, with the model's own line of code."""
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "its control flow or a shape depends on the values in a tensor"
    elif op := re.search(r"op='aten\.(\w+)'.*complex-valued input", str(error)):
        cause = f"PyTorch's ONNX exporter has no `{op[1]}` of complex numbers"
    else:
        lines = [line.strip() for line in str(error).splitlines()] or [type(error).__name__]
        cause = " ".join([line for line in lines if line.startswith("- ")][:1] or lines[:1]).removeprefix(
            "- "
        )
    ours = (Path(torch.__file__).parent, Path(__file__).parent)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "forward"]
    frames = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, ours))]
    place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return TraceError(f"cannot export {type(module).__name__}: {cause}{place}")


class DataAsDetach(TorchFunctionMode):
    """The exporter takes a tensor's `data` for a constant, and crashes if that is assigned."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **(kwargs or {}))
        if func.__name__ != "__get__":
            raise TypeError("it assigns to a tensor's `data`; use `copy_` or a new tensor")
        return args[0].detach()


class Flat(torch.nn.Module):
    """Tensors in, tensors out."""

    def __init__(self, module: torch.nn.Module, function: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.function(*tensors)


def name_ends(graph: ir.Graph, inputs: list[str], outputs: list[str]) -> None:
    """Names the inputs and outputs. Any other value that has one of these names gives way."""
    names = inputs + [f"output.{name}" if name in inputs else name for name in outputs]
    taken = set(names)
    made = [value for node in graph.all_nodes() for value in node.outputs]
    for value in [*graph.initializers.values(), *made]:
        if value.name in taken:
            value.name = f"{value.name}#"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


def name_dims(graph: ir.Graph, dims: DimNames) -> None:
    """Leaves shapes only on the inputs, with their names. The importer works out the rest."""
    for node in graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
            if value.is_graph_output() and value.shape is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
            else:
                value.shape = value.type = None
    for value in graph.inputs:
        value.metadata_props.clear()
        if value.shape is not None and value.name in dims:
            value.shape = ir.Shape(
                [dims[str(value.name)].get(axis, size) for axis, size in enumerate(value.shape)]
            )
    graph.metadata_props.clear()


def equate_dims(tensors: Tensors, dims: DimNames) -> None:
    """The exporter gives each axis a symbol of its own, so layers with equal caches would seem to differ."""
    sizes: dict[str, int] = {}
    for name, axes in dims.items():
        for axis, dim in axes.items():
            size = tensors[name].shape[axis]
            torch._check(size == sizes.setdefault(dim, size))


def with_gradients(function: Forward, sources: Tensors, trained: Collection[str]) -> Tensors:
    """Calls it so that the graph's gradients are those of autograd."""
    sources.update({name: mark("Trainable", sources[name]) for name in trained if sources[name].ndim == 0})
    with Gradients(sources[name] for name in trained) as gradients:
        results = function(sources)
    return {name: gradients.finish(result) for name, result in results.items()}


def trace(
    module: torch.nn.Module,
    function: Forward,
    sources: Tensors,
    dims: DimNames,
    limits: Mapping[str, int],
    *,
    trainable: bool,
) -> ir.Model:
    """The graph of `function`, whose inputs are `sources`: the module's inputs and its state.

    The graph holds for any sizes of the named dimensions, up to their `limits`. `function` puts any
    buffer that the module replaces back among its sources.
    """
    outputs: list[str] = []
    changed: list[str] = []
    trained = [name for name, each in module.named_parameters() if trainable and each.requires_grad]
    buffers = [name for name, _ in module.named_buffers()]

    def forward(named: Tensors) -> Tensors:
        with DataAsDetach():
            return function(named)

    def positional(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(sources, tensors, strict=True))
        equate_dims(named, dims)
        before = {name: (named[name], named[name]._version) for name in buffers}
        results = with_gradients(forward, named, trained) if trained else forward(named)
        changed[:] = [
            name
            for name, (old, version) in before.items()
            if named[name] is not old or old._version != version
        ]
        if not results:
            raise TypeError("its result holds no tensor, in itself or in tuples, lists, dicts or dataclasses")
        outputs[:] = results
        # An output needs a value of its own to carry its name, even if it is an input or another output.
        return tuple(result.clone() for result in results.values())

    # A named Dim makes the exporter refuse a graph that holds for some sizes only.
    names = {name for axes in dims.values() for name in axes.values()}
    symbols = {name: torch.export.Dim(name, min=2, max=limits.get(name)) for name in names}
    shapes = tuple({axis: symbols[dim] for axis, dim in dims.get(name, {}).items()} for name in sources)

    def export(layers: list[tuple[torch.nn.Module, int, Hashable]]) -> ir.Model:
        flat, marker = Flat(module, positional), Marker()
        with quietly(), evaluating(flat), torch.device("cpu"), torch.inference_mode(False):
            for layer in layers:
                marker.install(*layer)
            examples = tuple(without_values(sources, trained).values())
            exported = torch.export.export(flat, examples, dynamic_shapes=(shapes,), strict=False)
            mend(exported)
            program = torch.onnx.export(exported, custom_translation_table=TRANSLATIONS, verbose=False)
        assert program is not None
        expand(program.model)
        hide_marks(program.model)
        add_note(program.model, "assumes", "the module in evaluation mode")
        if any(module.get_parameter(name)._backward_hooks for name in trained):
            add_note(program.model, "assumes", "no hooks on the parameters' gradients")
        if changed:
            add_note(program.model, "assumes", f"no lasting change to buffers such as '{changed[0]}'")
        name_ends(program.model.graph, list(sources), outputs)
        name_dims(program.model.graph, dims)
        return program.model

    with traceable(module):
        if layers := list(repeated_layers(module)):
            with contextlib.suppress(Exception):
                return export(layers)
        try:
            return export([])
        except Exception as error:
            raise trace_error(module, error) from error
