"""Checks the keywords that hold several values, and turns Python's values into the library's text."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from shardplan import _core

Value = TypeVar("Value")


def dict_of(keyword: str, values: Mapping[str, Value] | None, what: str) -> dict[str, Value]:
    if isinstance(values, dict):
        return values
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{keyword} must be a dict of {what} by name, not a {type(values).__name__}")
    return dict(values or {})


def names_of(keyword: str, names: str | Iterable[str] | None) -> list[str] | None:
    if names is None:
        return None
    if not isinstance(names, Iterable):
        raise TypeError(f"{keyword} must be a name or a list of names, not a {type(names).__name__}")
    return [names] if isinstance(names, str) else list(names) or None


def pairs_of(values: Mapping[str, object]) -> list[str] | None:
    """A dict among the values is a layout in MindSpore's form."""
    return [
        f"{name}={json_of(value) if isinstance(value, Mapping) else value}" for name, value in values.items()
    ] or None


def json_of(fields: Mapping[str, object], layouts: list[_core.Layout] | None = None) -> str:
    """Adds each Layout among the values to `layouts`, since its text leaves out its mesh."""

    def plain(value: Any) -> object:
        if isinstance(value, _core.Layout) and layouts is not None:
            layouts.append(value)
        if isinstance(value, _core.Layout | _core.Mesh):
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"a spec or a layout cannot hold a {type(value).__name__}")

    text = json.dumps(dict(fields), default=plain)
    if "Infinity" in text or "NaN" in text:  # JSON has neither, so a spec spells them in quotes.
        text = json.dumps(json.loads(text, parse_constant=lambda word: str(float(word))))
    return text
