"""Traces one of each kind of layer, and copies its nodes for the others.

Two calls give the same nodes if they run the same code, with equal attributes, on the same arguments apart
from the hidden state, the weights and the cache. A layer also knows its own index, so the one that is traced
gets an index and a cache that refuse all but `cache.update(keys, values, index)`. If it needs more, the trace
fails and the caller traces every layer. Only PyTorch's and transformers' own classes are trusted to keep no
other state.
"""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any, NoReturn

import onnx_ir as ir
import torch

from shardplan._nesting import named_tensors

DOMAIN = "shardplan"
TRUSTED = ("torch.nn.", "transformers.")
PLAIN_CACHE_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.SymInt)


class NotRepeatableError(Exception):
    """A layer did something that another might do differently."""


class _HiddenIndex:
    def _refuse(self, *_: object) -> NoReturn:
        raise NotRepeatableError

    __eq__ = __ne__ = __hash__ = __bool__ = __repr__ = _refuse


class _OwnCache:
    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def update(self, keys: torch.Tensor, values: torch.Tensor, index: object, *_: Any, **__: Any) -> Any:
        if not isinstance(index, _HiddenIndex):
            raise NotRepeatableError
        return self._layer.update(keys, values)


def _type_of(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, str(tensor.shape)


def _key(value: Any) -> Hashable:
    """Equal for equal plain data, and for the very same object."""
    if isinstance(value, SCALARS):
        return repr(value)
    if isinstance(value, dict):
        return dict, _key(list(value.items()))
    if isinstance(value, (tuple, list, set)):
        return type(value), tuple(map(_key, value))
    if isinstance(value, functools.partial):
        return functools.partial, _key([value.func, value.args, value.keywords])
    if isinstance(value, torch.nn.Module) and not _state(value):
        return _key([type(value), vars(value)])
    return id(value)


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return isinstance(value, (*SCALARS, torch.Tensor))


def _state(layer: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*layer.named_parameters(), *layer.named_buffers()]


def _indexed_parts(layer: torch.nn.Module, index: int) -> list[torch.nn.Module]:
    return [part for part in layer.modules() if vars(part).get("layer_idx") == index]


def _kind(layer: torch.nn.Module, index: int) -> Hashable:
    """All that a layer is, but for its index and the values of its weights."""
    indexed, parts = _indexed_parts(layer, index), []
    for name, part in layer.named_modules(remove_duplicate=False):
        if not type(part).__module__.startswith(TRUSTED) or part._forward_hooks or part._forward_pre_hooks:
            return object()
        skipped = {"_parameters", "_buffers", "_modules", *(["layer_idx"] if part in indexed else [])}
        attributes = {key: value for key, value in vars(part).items() if key not in skipped}
        parts.append(_key([name, type(part), attributes, list(part._parameters), list(part._buffers)]))
    return tuple(parts), tuple((name, _type_of(tensor)) for name, tensor in _state(layer))


def repeated_layers(module: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, int, Hashable]]:
    """The outermost layers that have a twin in their list, each with its index and kind."""
    children = list(module if isinstance(module, torch.nn.ModuleList) else module.children())
    is_stack = isinstance(module, torch.nn.ModuleList) and len(set(children)) == len(children) > 2
    kinds = [_kind(child, index) if is_stack else index for index, child in enumerate(children)]
    counts = collections.Counter(kinds)
    for index, (child, kind) in enumerate(zip(children, kinds, strict=True)):
        if counts[kind] > 1:
            yield child, index, kind
        else:
            yield from repeated_layers(child)


def _mark(name: str, inputs: list[torch.Tensor], like: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    return list(
        torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::{name}",
            inputs,
            {"number": number},
            dtypes=[tensor.dtype for tensor in like],
            shapes=[tensor.shape for tensor in like],
            version=1,
        )
    )


def _cached(slot: Any) -> list[torch.Tensor]:
    return [] if slot is None or slot.keys is None else [slot.keys, slot.values]


def _slot_of(cache: Any, index: int) -> Any:
    """The layer's own part of a cache that holds only keys and values, or else None."""
    if type(cache).__name__ != "DynamicCache" or index >= len(cache.layers):
        return None
    return cache.layers[index] if type(cache.layers[index]).__name__ in PLAIN_CACHE_LAYERS else None


@dataclasses.dataclass
class _Traced:
    number: int
    outputs: list[torch.Tensor]  # The hidden state, then the new cache.
    rest: tuple[Any, ...] | None  # What follows the hidden state, if the layer returns a tuple.
    slot: Any
    arguments: Any  # Kept alive, since their ids are in the key.


class Marker:
    """Stands in for layers while a module is traced.

    The first call of a kind runs between the nodes Enter and Leave. Each later one is a node Repeat.
    """

    def __init__(self) -> None:
        self._traced: dict[Hashable, _Traced] = {}

    def install(self, layer: torch.nn.Module, index: int, kind: Hashable) -> None:
        vars(layer)["forward"] = functools.partial(self._call, layer, index, kind)

    def _call(self, layer: torch.nn.Module, index: int, kind: Hashable, /, *args: Any, **kwargs: Any) -> Any:
        hidden, shared = args[0], [*args[1:], *kwargs.values()]
        slots = [_slot_of(value, index) for value in shared if not _is_immutable(value)]
        if len(slots) > 1 or None in slots:
            raise NotRepeatableError
        slot = slots[0] if slots else None
        inputs = [hidden, *(tensor for _, tensor in _state(layer)), *_cached(slot)]
        fields = vars(slot).items() if slot else []
        key = (
            kind,
            torch.is_grad_enabled(),
            tuple(tensor.requires_grad for tensor in inputs[1:]),
            _key([args[1:], kwargs, type(slot), [item for item in fields if not torch.is_tensor(item[1])]]),
            tuple(map(_type_of, inputs)),
        )
        if traced := self._traced.get(key):
            hidden, *cache = _mark("Repeat", inputs, traced.outputs, traced.number)
            if cache:
                vars(slot).update(vars(traced.slot), keys=cache[0], values=cache[1])
        else:
            number = len(self._traced)
            (hidden,) = _mark("Enter", inputs, [hidden], number)
            hidden, rest = _run_blind(layer, index, slot, (hidden, *args[1:]), kwargs)
            traced = self._traced[key] = _Traced(number, [hidden, *_cached(slot)], rest, slot, shared)
            (hidden,) = _mark("Leave", traced.outputs, [hidden], number)
        return hidden if traced.rest is None else (hidden, *traced.rest)


def _run_blind(
    layer: torch.nn.Module, index: int, slot: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[torch.Tensor, tuple[Any, ...] | None]:
    """Calls the layer without letting it learn which one it is."""

    def guarded(value: Any) -> Any:
        return value if _is_immutable(value) else _OwnCache(slot)

    shared = named_tensors("", [args, kwargs]).values()
    versions = [tensor._version for tensor in shared]
    parts = _indexed_parts(layer, index)
    for part in parts:
        vars(part)["layer_idx"] = _HiddenIndex()
    result = type(layer).forward(layer, *map(guarded, args), **{k: guarded(v) for k, v in kwargs.items()})
    for part in parts:
        vars(part)["layer_idx"] = index
    hidden, rest = (result[0], result[1:]) if isinstance(result, tuple) else (result, None)
    passed_on = {id(None), *map(id, list(shared)[1:])}
    if versions != [tensor._version for tensor in shared] or not set(map(id, rest or ())) <= passed_on:
        raise NotRepeatableError
    return hidden, rest


def _body(enter: ir.Node, leave: ir.Node, span: list[ir.Node]) -> list[ir.Node]:
    """The nodes that depend on the layer's own inputs. The others, such as a mask, serve all the copies."""
    weights = [value for value in enter.inputs[1:] if value is not None]
    own, body = {*enter.outputs, *weights}, []
    for node in span:
        if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            raise NotRepeatableError
        if own.intersection(node.inputs):
            body.append(node)
            own.update(node.outputs)
    inside = {enter, leave, *body}
    if any(user not in inside and user.op_type != "Shape" for value in weights for user in value.consumers()):
        raise NotRepeatableError
    return body


def _copy(repeat: ir.Node, enter: ir.Node, leave: ir.Node, body: list[ir.Node], suffix: str) -> None:
    assert repeat.graph is not None
    values = dict(zip([*enter.outputs, *enter.inputs[1:]], repeat.inputs, strict=True))
    for node in body:
        inputs = [values.get(value, value) for value in node.inputs]
        outputs = [ir.Value(name=f"{value.name}{suffix}") for value in node.outputs]
        values.update(zip(node.outputs, outputs, strict=True))
        attributes, name = list(node.attributes.values()), f"{node.name}{suffix}"
        copy = ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=name)
        repeat.graph.insert_before(repeat, copy)
    _replace(repeat, [values.get(value, value) for value in leave.inputs])


def _replace(marker: ir.Node, values: list[ir.Value | None]) -> None:
    assert marker.graph is not None
    for old, new in zip(marker.outputs, values, strict=False):
        assert new is not None
        if old.is_graph_output():
            new.type, new.shape = old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    marker.graph.remove(marker, safe=True)


def expand(model: ir.Model) -> None:
    """Replaces the nodes that a Marker left."""
    nodes = list(model.graph)
    marks = [(at, node) for at, node in enumerate(nodes) if node.domain == DOMAIN]
    starts, layers = {}, {}
    for at, node in marks:
        number = node.attributes["number"].as_int()
        if node.op_type == "Enter":
            starts[number] = at
        elif node.op_type == "Leave":
            enter = nodes[starts[number]]
            layers[number] = enter, node, _body(enter, node, nodes[starts[number] + 1 : at])
    calls = [node for _, node in marks if node.op_type != "Leave"]
    for count, node in enumerate(calls):
        if node.op_type == "Repeat":
            _copy(node, *layers[node.attributes["number"].as_int()], suffix=f".{count}")
    for enter, leave, _ in layers.values():
        _replace(enter, list(enter.inputs))
        _replace(leave, list(leave.inputs))
    model.opset_imports.pop(DOMAIN, None)
