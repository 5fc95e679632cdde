"""Lets a model that was written for one device run on DTensors, with the same results.

A call is first rehearsed without values. It then goes to our own handler, or to DTensor if its rules for all
of the call's ops are sound, or else it runs on every rank with its operands gathered, which is always right.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from shardplan import Error
from shardplan._dtensor_effects import Effects, Result, Template, memory_of, observe, rehearse
from shardplan._dtensor_moves import on_mesh, summed, whole, without_parts
from shardplan._dtensor_ops import HANDLERS, elementwise
from shardplan._dtensor_steps import IN_STEPS
from shardplan._dtensor_strides import set_strides, strides_of, whole_copy
from shardplan._dtensor_writes import become_view, is_part, link, separate, set_data, write


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These are about the tensor as an object, and not about its values.
_UNTOUCHED = _names("""
    __delete__ __len__ __hash__ __repr__ __deepcopy__ __reduce_ex__ size dim numel
    is_floating_point data_ptr untyped_storage requires_grad_ detach_ retain_grad
""")
_VIEW_PROPERTIES = _names("T mT H mH data real imag")
_VIEWS_IN_PLACE = _names("t_ transpose_ swapaxes_ swapdims_ squeeze_ unsqueeze_")
# ATen ops for which DTensor's rules are right in both passes. With the first, a sum can stay pending.
_LINEAR = _names("""
    alias detach expand permute transpose t squeeze unsqueeze slice select unbind split
    split_with_sizes clone add sub mul div neg sum mean
    empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full scalar_tensor lift_fresh
""")
_SOUND = _LINEAR | _names("""
    cat stack copy _to_copy fill zero masked_fill where tril triu amax amin linalg_vector_norm
    mm bmm addmm baddbmm _softmax _safe_softmax _log_softmax native_layer_norm _fused_rms_norm nll_loss_forward
""")


def _property(function: Any) -> str | None:
    """The name of the property that it gets or sets, if any."""
    return function.__self__.__name__ if getattr(function, "__name__", "") in ("__get__", "__set__") else None


def _name(function: Any) -> str:
    return _property(function) or getattr(function, "__name__", "")


_signature = functools.cache(inspect.signature)


def _try(handler: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A handler knows only the usual names of the arguments."""
    try:
        _signature(handler).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return handler(*args, **kwargs)


def _stem(op: Any) -> str:
    return str(op.overloadpacket.__name__.removesuffix("_"))


def _is_pointwise(op: Any) -> bool:
    """Not every op that works in place is tagged as its twin is."""
    twin = getattr(getattr(torch.ops.aten, _stem(op), None), op._overloadname, op)
    return torch.Tag.pointwise in (*op.tags, *twin.tags) and torch.Tag.nondeterministic_seeded not in op.tags


def _is_sound(ops: Sequence[Any], mesh: DeviceMesh) -> bool:
    def has_rule(op: Any) -> bool:
        if torch.Tag.nondeterministic_seeded in op.tags:
            # Only on an accelerator does DTensor give each shard its own random numbers.
            return mesh.device_type != "cpu" and op in DTensor._op_dispatcher._random_ops
        if torch.Tag.inplace_view in op.tags or any(argument.is_out for argument in op._schema.arguments):
            return False
        return _is_pointwise(op) or _stem(op) in _SOUND

    writes_to_view = any(op.is_view for op in ops) and any(op._schema.is_mutable for op in ops)
    return not writes_to_view and all(map(has_rule, ops))


def _by_rules(template: Template, operands: list[Any], effects: Effects) -> Any:
    """Replaces each operand that is written with its new value."""
    ops = effects.ops
    makes_one = len(effects.results) == 1 and effects.results[0] is not None
    if makes_one and len(ops) == 1 and _is_pointwise(ops[0]) and _stem(ops[0]) not in _LINEAR:
        # DTensor lacks the backward pass of some.
        def local(*parts: torch.Tensor) -> Any:
            return template([one.clone() if at in effects.written else one for at, one in enumerate(parts)])

        made = elementwise(local, operands)
        for position in effects.written:
            operands[position] = made
        return made
    for position, operand in enumerate(map(without_parts, operands)):
        if position in effects.written:
            operands[position] = summed(operand).clone()
        else:
            operands[position] = operand if all(_stem(op) in _LINEAR for op in ops) else summed(operand)
    try:
        made = template(operands)
    except RuntimeError as error:
        # Every rank gets these alike.
        if isinstance(error, NotImplementedError) or "Sharding propagation failed" in str(error):
            return NotImplemented
        raise
    is_split = type(made) is tuple and len(ops) == 1 and ops[0].is_view
    return separate(*made) if is_split else made


def _on_shards(
    template: Template, tensors: list[Any], mesh: DeviceMesh
) -> tuple[Any, Effects, list[Any]] | None:
    """Gives the result, the effects, and the operands, of which the written ones are copies."""
    if (effects := rehearse(template, tensors)) is None:
        return None
    ops = effects.ops
    bases = [result.base for result in effects.results if result and result.base is not None]
    if not ops and all(result and result.is_base for result in effects.results) and len(bases) == 1:
        return tensors[bases[0]], effects, tensors
    if not ops and not any(effects.results):
        return template(tensors), effects, tensors
    if not all(isinstance(tensors[position], DTensor) for position in (*effects.written, *bases)):
        return None
    operands = [on_mesh(tensor, mesh) for tensor in tensors]
    made = NotImplemented
    if (handler := HANDLERS.get(template.function)) and not effects.written:
        args, kwargs = template.arguments(operands)
        made = _try(handler, args, kwargs)
    if made is NotImplemented and _is_sound(ops, mesh):
        made = _by_rules(template, operands, effects)
    return None if made is NotImplemented else (made, effects, operands)


def _gathered(template: Template, tensors: list[Any]) -> tuple[Any, Effects, list[Any]]:
    """A plain tensor is passed as it is, so writes to it and views of it need no help."""
    operands = [whole_copy(tensor) if isinstance(tensor, DTensor) else tensor for tensor in tensors]
    return *observe(template, operands), operands


def _take(template: Template, others: list[Any], position: int, index: int, base: torch.Tensor) -> Any:
    """Makes a view again, of its base or of a whole copy of that."""
    if isinstance(base, DTensor):
        return tree_leaves(_run(template, [*others[:position], base, *others[position:]]))[index]
    others = [whole(other) for other in others]
    return tree_leaves(template([*others[:position], base, *others[position:]]))[index]


def _local_memory(tensor: torch.Tensor) -> int | None:
    return memory_of(tensor._local_tensor if isinstance(tensor, DTensor) else tensor)


def _run(template: Template, tensors: list[Any]) -> Any:
    mesh = next(tensor.device_mesh for tensor in tensors if isinstance(tensor, DTensor))
    made, effects, operands = _on_shards(template, tensors, mesh) or _gathered(template, tensors)
    name = _name(template.function)
    for position in effects.written:
        target, value = tensors[position], operands[position]
        if isinstance(target, DTensor):
            if value.shape != target.shape or name in ("as_strided_", "set_"):
                raise Error(f"`{name}` cannot change the size or the memory of a sharded tensor in place")
            with torch.set_grad_enabled(torch.is_grad_enabled() and position not in effects.unrecorded):
                write(target, value)

    def hand_back(index: int, leaf: Any, result: Result | None) -> Any:
        if result is None:
            return leaf
        base = None if result.base is None else tensors[result.base]
        if result.is_base:
            return base
        if not isinstance(leaf, DTensor):
            if leaf.device.type != mesh.device_type or not (base is None or isinstance(base, DTensor)):
                return leaf
            leaf = on_mesh(leaf, mesh)
        if any(one.is_partial() and type(one) is not Partial for one in leaf.placements):
            # DTensor's private kinds of pending sum do not outlast a second use.
            leaf = summed(leaf)
        if base is None and _local_memory(leaf) in map(_local_memory, tensors):
            leaf = leaf.clone()  # A reshape that copies on one device may be a view of the shard.
        if leaf._is_view() or any(leaf is tensor for tensor in tensors):
            (leaf,) = separate(leaf)
        set_strides(leaf, result.strides)
        if result.base is not None:
            others = tensors[: result.base] + tensors[result.base + 1 :]
            take = functools.partial(_take, template, others, result.base, index)
            link(leaf, tensors[result.base], take, name not in ("detach", "data"))
        return leaf

    leaves, structure = tree_flatten(made)
    return tree_unflatten(map(hand_back, range(len(leaves)), leaves, effects.results), structure)


class _ShardedOps(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _UNTOUCHED or _property(func) not in (None, *_VIEW_PROPERTIES):
            return func(*args, **kwargs)
        if name in ("backward", "grad"):
            cover_backward(filter(torch.is_tensor, tree_leaves((args, kwargs))))
            return func(*args, **kwargs)
        if name == "register_hook":
            return func(args[0], sharded_ops()(args[1]))
        if func is torch.nn.functional.multi_head_attention_forward:
            # The ops inside it need handling too.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        template, tensors = Template.of(func, args, kwargs)
        if not any(isinstance(tensor, DTensor) for tensor in tensors):
            return template(tensors)
        if name in ("stride", "is_contiguous"):
            return template([torch.empty_strided(args[0].shape, strides_of(args[0]), device="meta")])
        if name == "__set__" and _property(func) == "data":
            return set_data(*args) if isinstance(args[0], DTensor) else func(args[0], whole_copy(args[1]))
        if name in _VIEWS_IN_PLACE:
            view = dataclasses.replace(template, function=getattr(torch.Tensor, name.removesuffix("_")))
            become_view(args[0], functools.partial(_take, view, [], 0, 0))
            return args[0]
        if name == "as_strided" and is_part(tensors[0]):
            raise Error("`as_strided` cannot take a slice of a sharded tensor; pass a clone of it")
        if func in IN_STEPS:
            with self:
                if (made := _try(IN_STEPS[func], args, kwargs)) is not NotImplemented:
                    return made
        return _run(template, tensors)


def _mode_unless_on() -> contextlib.AbstractContextManager[Any]:
    is_on = any(isinstance(mode, _ShardedOps) for mode in _get_current_function_mode_stack())  # type: ignore[no-untyped-call]
    return contextlib.nullcontext() if is_on else _ShardedOps()


@contextlib.contextmanager
def sharded_ops() -> Iterator[None]:
    """Inside it, DTensors mix with plain tensors and take any op or write, as they do inside the model."""
    with _mode_unless_on():
        yield


def _cover(node: Any) -> None:
    stack = contextlib.ExitStack()

    def enter(_: Any) -> None:
        # If the node fails, the engine drops the mode. A generator would drop another when it is collected.
        stack.pop_all()
        stack.enter_context(_mode_unless_on())

    node.register_prehook(enter)
    node.register_hook(lambda *_: stack.close())


def cover_backward(results: Iterable[torch.Tensor]) -> None:
    """The backward pass runs the model's code too: its autograd functions, and whatever it recomputes."""
    nodes: list[Any] = [result.grad_fn for result in results]
    while nodes:
        if (node := nodes.pop()) is None or "shardplan" in node.metadata:
            continue
        node.metadata["shardplan"] = True
        nodes.extend(before for before, _ in node.next_functions)
        home = getattr(node, "_forward_cls", type(node)).__module__
        if node.next_functions and not home.startswith(("torch.distributed.", "shardplan.")):
            _cover(node)
