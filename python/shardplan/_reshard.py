"""Checkpoints from one set of layouts to another."""

import json
import os
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

from shardplan import _core
from shardplan._messages import name_keywords
from shardplan._plan import Path, Plan

Layouts = Plan | Path | Mapping[str, object] | None


class Resharded(NamedTuple):
    files: list[str]
    tensors: int
    bytes: int
    unnamed: list[str]  # The target's layouts do not name these tensors, so each rank got them whole.


def _side(layouts: Layouts) -> _core.Plan | bytes | str | None:
    if isinstance(layouts, Plan):
        return layouts._core
    if isinstance(layouts, Mapping):
        return json.dumps(dict(layouts), default=str)
    return None if layouts is None else os.fsencode(layouts)


def reshard(
    source: Path,
    target: Path,
    *,
    from_: Layouts = None,
    to: Layouts = None,
    rank: int | None = None,
    prefix: str = "",
    progress: Callable[[int, int], object] | None = None,
) -> Resharded:
    """Does what `shardplan reshard` does. Each side is a plan, a file of layouts, or its JSON as a dict."""
    try:
        files, tensors, size, unnamed, doubts = _core.reshard(
            os.fsencode(source), os.fsencode(target), _side(from_), _side(to), rank, prefix, progress
        )
    except _core.Error as error:
        name_keywords(error)
        raise
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Resharded([os.fsdecode(file) for file in files], tensors, size, unnamed)
