"""Names the tensors inside a module's arguments and results."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

Visit = Callable[[str, torch.Tensor], torch.Tensor]


def map_tensors(visit: Visit, name: str, value: Any) -> Any:
    """A copy of `value` with each tensor replaced. Items are named `name.key`, or `key` without a name."""

    def item(key: object, inner: Any) -> Any:
        return map_tensors(visit, f"{name}.{key}" if name else str(key), inner)

    if isinstance(value, torch.Tensor):
        return visit(name, value)
    if isinstance(value, Mapping):
        mapping: Any = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, inner in value.items():
            mapping[key] = item(key, inner)
        return mapping
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(item, value._fields, value))
    if isinstance(value, (tuple, list)):
        return type(value)([item(index, inner) for index, inner in enumerate(value)])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, item(field.name, getattr(value, field.name)))
        return record
    return value


def named_tensors(name: str, value: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_tensors(found.setdefault, name, value)
    return found


def map_results(visit: Visit, result: Any) -> Any:
    """Keys and fields name themselves. Anything else is `output`, or `output.0` and so on."""
    has_names = isinstance(result, Mapping) or hasattr(result, "_fields") or dataclasses.is_dataclass(result)
    return map_tensors(visit, "" if has_names else "output", result)


def named_results(result: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_results(found.setdefault, result)
    return found


@dataclasses.dataclass(frozen=True)
class Call:
    """The arguments of one call of a module, with the names that its `forward` gives them."""

    positional: dict[str, Any]
    keywords: dict[str, Any]

    @classmethod
    def bind(cls, module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Call":
        """Raises TypeError if `forward` does not take these."""
        signature = inspect.signature(module.forward)
        signature.bind(*args, **kwargs)
        positional = {}
        for name, value in signature.bind_partial(*args).arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                positional.update({f"{name}.{index}": item for index, item in enumerate(value)})
            else:
                positional[name] = value
        return cls(positional, dict(kwargs))

    def tensors(self) -> dict[str, torch.Tensor]:
        return named_tensors("", self.positional | self.keywords)

    def with_tensors(self, tensors: Mapping[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, keywords = (
            map_tensors(lambda name, _: tensors[name], "", part) for part in (self.positional, self.keywords)
        )
        return tuple(positional.values()), keywords
