"""From a model and keywords to the flags of `shardplan plan`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from shardplan import _core
from shardplan._keywords import dict_of, json_of, names_of, pairs_of
from shardplan._messages import name_keywords
from shardplan._plan import Path, Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _is_instance(value: object, module: str, name: str) -> bool:
    """A framework that has not been imported cannot have made the value."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _file_of(model: Any, layouts: list[_core.Layout]) -> tuple[bytes, bytes | None]:
    """A name that tells the format, and the content unless it is to be read from there."""
    if isinstance(model, str | os.PathLike):
        return os.fsencode(model), None
    if isinstance(model, Mapping):
        return b"spec.json", json_of(model, layouts).encode()
    if isinstance(model, bytes):
        return b"model.onnx", model
    if _is_instance(model, "onnx", "ModelProto"):
        return b"model.onnx", model.SerializeToString()
    raise TypeError(f"cannot plan a {type(model).__name__}; give a path, a spec, ONNX or a torch.nn.Module")


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _mesh_of(
    mesh: _core.Mesh | str | None, pins: Mapping[str, object], in_spec: list[_core.Layout]
) -> str | None:
    """A Layout is pinned by its text, which would mean something else on another mesh."""
    named = [(f"the pin on '{name}'", pin) for name, pin in pins.items() if isinstance(pin, _core.Layout)]
    for what, layout in named + [(f"the spec's {layout}", layout) for layout in in_spec]:
        mesh = mesh or layout.mesh
        if _core.Mesh(str(mesh)) != layout.mesh:
            raise _core.Error(f"{what} is a layout on {layout.mesh}, but the mesh is {mesh}")
    return _text(mesh)


def plan(
    model: object,
    example_inputs: object = None,
    *,
    example_kwargs: Mapping[str, object] | None = None,
    devices: int | None = None,
    mesh: _core.Mesh | str | None = None,
    cluster: Path | None = None,
    memory: int | str | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    pins: Mapping[str, _core.Layout | str | Mapping[str, object]] | None = None,
    strategy: Path | None = None,
    search: str | None = None,
    seed: int | None = None,
    time_limit: float | None = None,
    for_: str | None = None,
    explain: str | Iterable[str] | None = None,
    train: bool = False,
    loss: str | None = None,
    optimizer: str | None = None,
    learning_rate: float | None = None,
    accumulate: int | None = None,
    freeze: str | Iterable[str] | None = None,
    recompute: str | None = None,
    recipe: str | None = None,
    overlap: str | None = None,
    eager: bool = False,
) -> Plan:
    """Decides how to split every tensor of a model.

    The model is the path of a spec or an ONNX file, a spec as a dict, ONNX as bytes or a `ModelProto`, or a
    `torch.nn.Module` with example inputs. The keywords are the flags of `shardplan plan`. `inputs` only sets
    named dimensions and the values that fix a shape. Raises `Failure` if no plan fits.
    """
    dims, pins = dict_of("dims", dims, "sizes"), dict_of("pins", pins, "layouts")
    inputs = dict_of("inputs", inputs, "arrays")
    values = None
    if _is_instance(model, "torch.nn", "Module"):
        try:
            from shardplan import pytorch
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"{error}; install shardplan[torch]", name=error.name) from None

        traced = pytorch.for_planning(
            model, example_inputs, example_kwargs, runs_examples=accumulate in (None, 1), trainable=train
        )
        model, values = traced.graph, traced.values
    elif example_inputs is not None or example_kwargs is not None:
        raise TypeError("example inputs are for a torch.nn.Module; other models take inputs= or dims=")
    in_spec: list[_core.Layout] = []
    file, content = _file_of(model, in_spec)
    if in_spec and isinstance(model, Mapping):
        mesh = mesh or model.get("mesh")
    flags = {
        "--devices": _text(devices),
        "--mesh": _mesh_of(mesh, pins, in_spec),
        "--cluster": _text(cluster),
        "--memory": _text(memory),
        "--dim": pairs_of(dims),
        "--pin": pairs_of(pins),
        "--strategy": _text(strategy),
        "--search": search,
        "--seed": _text(seed),
        "--time-limit": time_limit,
        "--for": for_,
        "--explain": names_of("explain", explain),
        "--train": bool(train) or None,
        "--loss": loss,
        "--optimizer": optimizer,
        "--learning-rate": learning_rate,
        "--accumulate": _text(accumulate),
        "--freeze": names_of("freeze", freeze),
        "--recompute": recompute,
        "--recipe": recipe,
        "--overlap": overlap,
        "--eager": bool(eager) or None,
    }
    lent = []
    if inputs:
        from shardplan import _arrays

        lent = _arrays.lend(inputs)
    given = {flag: value for flag, value in flags.items() if value is not None}
    try:
        return Plan(_core.plan(file, content, given, lent), values)
    except (_core.Error, _core.Failure) as error:
        name_keywords(error, "" if content is None else file.decode())
        raise
