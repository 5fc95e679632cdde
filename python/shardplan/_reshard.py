"""Checkpoints from one set of layouts to another."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shardplan import _core
from shardplan._keywords import dict_of, json_of
from shardplan._messages import name_keywords
from shardplan._plan import Path, Plan

Layouts = Plan | Path | Mapping[str, object] | None


class Resharded(NamedTuple):
    files: list[str]
    tensors: int
    bytes: int
    unnamed: list[str]  # The target's layouts do not name these tensors, so each rank got them whole.


def _whole_shape(name: str, entry: Mapping[str, Any], part: Mapping[str, Any]) -> list[int]:
    """That of the tensor, going by the Layout of one of its parts."""
    shape, dim = list(part["layout"].shape), entry.get("dim", 0)
    if part is not entry and dim in range(-len(shape), len(shape)):
        if shape[dim] != part.get("size"):
            raise _core.Error(f"a part of '{name}' has the size {part.get('size')}, but a layout for {shape}")
        shape[dim] = sum(each.get("size", 0) for each in entry["parts"])
    return shape


def _entry(name: str, entry: object, mesh: object) -> object:
    """A Layout's text would mean something else on another mesh or shape, so the entry states its own."""
    if isinstance(entry, _core.Layout):
        entry = {"layout": entry}
    if not isinstance(entry, Mapping) or not isinstance(entry.get("parts", []), list | tuple):
        return entry
    parts = [part for part in entry.get("parts", [entry]) if isinstance(part, Mapping)]
    typed = [part for part in parts if isinstance(part.get("layout"), _core.Layout)]
    stated = dict(entry)
    if mesh and 0 < len(typed) < len(parts):  # The parts given as text are on the list's mesh.
        stated.setdefault("mesh", mesh)
    for part in typed:
        layout, shape = part["layout"], _whole_shape(name, entry, part)
        if _core.Mesh(str(stated.setdefault("mesh", layout.mesh))) != layout.mesh:
            raise _core.Error(f"'{name}' has a layout on {layout.mesh}, but its mesh is {stated['mesh']}")
        if list(stated.setdefault("shape", shape)) != shape:
            raise _core.Error(f"'{name}' has a layout for {shape}, but its shape is {list(stated['shape'])}")
    return stated


def _side(layouts: Layouts) -> _core.Plan | bytes | str | None:
    if isinstance(layouts, Plan):
        return layouts._core
    if isinstance(layouts, Mapping):
        side = dict(layouts)
        if isinstance(entries := side.get("layouts"), Mapping):
            side["layouts"] = {name: _entry(name, entry, side.get("mesh")) for name, entry in entries.items()}
        return json_of(side)
    return None if layouts is None else os.fsencode(layouts)


def reshard(
    source: Path,
    target: Path,
    *,
    from_: Layouts = None,
    to: Layouts = None,
    rank: int | None = None,
    prefix: str = "",
    aliases: Mapping[str, str] | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Resharded:
    """Does what `shardplan reshard` does. Each side is a plan, a file of layouts, or its JSON as a dict."""
    try:
        files, tensors, size, unnamed, doubts = _core.reshard(
            os.fsencode(source),
            os.fsencode(target),
            _side(from_),
            _side(to),
            rank,
            prefix,
            dict_of("aliases", aliases, "names"),
            progress,
        )
    except _core.Error as error:
        error.args = (re.sub(r"--alias (\S+)=(\S+)", r"aliases={'\1': '\2'}", str(error)),)
        name_keywords(error)
        raise
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Resharded([os.fsdecode(file) for file in files], tensors, size, unnamed)
