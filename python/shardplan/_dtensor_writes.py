"""Writes to DTensors that reach every view, as they do on one device.

A view of a DTensor may be a gathered copy, so shared memory cannot be relied on. Instead each view is linked
to its base. A write gives the tensor new shards, and then does the same for everything that is linked to it.
Only a leaf that is no view keeps its memory, as it may have aliases that we never saw, such as `state_dict`'s.
"""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.utils._mode_utils import no_dispatch
from torch.utils.weak import WeakIdKeyDictionary

from shardplan import Error
from shardplan._dtensor_moves import assemble, finished, move, reshaped, whole
from shardplan._dtensor_strides import set_strides, strides_of, whole_copy

Take = Callable[[Any], Any]


class _Family:
    """Lives as long as one of the views does. A weak reference to a parameter would break `Module.to`."""

    def __init__(self, base: torch.Tensor) -> None:
        self.base = base
        self.views: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class _Link:
    family: _Family
    take: Take | None  # Makes the view from its base. None if it is the base in other placements.
    carries_gradient: bool


_families: weakref.WeakValueDictionary[int, _Family] = weakref.WeakValueDictionary()
_links: Any = WeakIdKeyDictionary()


class _Separate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: DTensor) -> tuple[DTensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.specs = [(one._local_tensor.shape, one._spec) for one in tensors]
        return tuple(DTensor(one._local_tensor, one._spec, requires_grad=False) for one in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: DTensor | None) -> tuple[DTensor | None, ...]:
        given = next((gradient._local_tensor for gradient in gradients if gradient is not None), None)
        if given is None:
            return gradients
        # For an unused part of a split, autograd's own zeros would be a plain tensor.
        return tuple(
            assemble(given.new_zeros(tile), spec.mesh, finished(spec.placements), spec.shape)
            if gradient is None
            else gradient
            for gradient, (tile, spec) in zip(gradients, ctx.specs)
        )


def separate(*tensors: torch.Tensor) -> tuple[DTensor, ...]:
    """The same shards in tensors that autograd does not take for views."""
    made: tuple[DTensor, ...] = _Separate.apply(*tensors)
    return made


def link(view: torch.Tensor, base: torch.Tensor, take: Take | None, carries_gradient: bool = True) -> None:
    family = _families.setdefault(id(base), _Family(base))
    family.views[id(view)] = view
    _links[view] = _Link(family, take, carries_gradient and torch.is_grad_enabled())


def standing_for(base: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
    """Makes writes to a tensor's copy in other placements reach the tensor."""
    if moved is not base:
        set_strides(moved, strides_of(base))
        link(moved, base, None)
    return moved


def _take_shards(target: DTensor, value: DTensor) -> None:
    local = value._local_tensor.detach()
    if local.stride() != target._local_tensor.stride():
        local = torch.empty_like(target._local_tensor).copy_(local)
    target._local_tensor = local
    target._spec = DTensorSpec(target.device_mesh, value.placements, target._spec.tensor_meta)


class _Assign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, target: DTensor, value: DTensor) -> DTensor:
        _take_shards(target, value)
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(target)
        return target

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[None, DTensor]:
        return None, gradient


def _assign(target: torch.Tensor, value: torch.Tensor, is_seen: bool = True) -> None:
    if not isinstance(target, DTensor):
        target.copy_(whole(value))
        return
    if target._is_view():
        raise Error("cannot write to a view of a DTensor that was made outside the model; pass a clone of it")
    value = move(value, target.device_mesh, finished(target.placements))
    if torch.is_grad_enabled() and (target.requires_grad or value.requires_grad):
        _Assign.apply(target, value)
    elif target.is_leaf and target not in _links and value.placements == target.placements:
        local = target._local_tensor
        (local.detach() if is_seen else local.data).copy_(value._local_tensor.detach())
    else:
        _take_shards(target, value)


def _base_with(view: DTensor, tie: _Link) -> torch.Tensor:
    """The base's value, with the view's in its place."""
    base = tie.family.base
    if tie.take is None:
        return view
    if view.numel() == base.numel() and view.dtype == base.dtype and 0 not in strides_of(view):
        # Both list the same elements in the order of memory, so nothing need be gathered.
        ours, theirs = (
            sorted(range(one.ndim), key=lambda dim: -strides_of(one)[dim]) for one in (view, base)
        )
        value = reshaped(view.permute(ours), [base.size(dim) for dim in theirs])
        return value.permute([theirs.index(dim) for dim in range(base.ndim)])
    copy = whole_copy(base)
    if copy.stride() != strides_of(base):
        raise Error("cannot write to a part of a sharded tensor whose elements overlap, as after `expand`")
    tie.take(copy).copy_(whole(view))
    return copy


def write(
    target: torch.Tensor, value: torch.Tensor, source: torch.Tensor | None = None, is_seen: bool = True
) -> None:
    """`source` is the linked tensor that the write came from, and which has it already.

    Autograd refuses a saved tensor after a write that it has seen. It does not see one through `.data`.
    """
    _assign(target, value, is_seen)
    has_gradients = torch.is_grad_enabled()
    family = _families.get(id(target))
    for view in list(family.views.values()) if family else []:
        if view is not source:
            tie = _links[view]
            with torch.set_grad_enabled(has_gradients and tie.carries_gradient):
                write(view, tie.take(target) if tie.take else target, target)
    if isinstance(target, DTensor) and (tie := _links.get(target)) and tie.family.base is not source:
        with torch.set_grad_enabled(has_gradients and tie.carries_gradient):
            write(tie.family.base, _base_with(target, tie), target, is_seen and tie.carries_gradient)


def set_data(target: DTensor, value: torch.Tensor) -> None:
    """As `target.data = value`, after which its old base and views go their own way."""
    if (value.shape, value.dtype) != (target.shape, target.dtype):
        raise Error("cannot give the `.data` of a sharded tensor another shape or dtype")
    family = _families.get(id(target))
    for view in [target, *(family.views.values() if family else [])]:
        if (tie := _links.get(view)) and tie.take:
            del _links[view], tie.family.views[id(view)]
    owner: torch.Tensor = target
    while tie := _links.get(owner):
        owner = tie.family.base
    with torch.no_grad():
        if isinstance(owner, DTensor):
            owner._local_tensor = owner._local_tensor.clone()
        write(target, value.clone())


def become_view(target: DTensor, take: Take) -> None:
    """As `target.unsqueeze_(0)` does. A tensor in the old shape takes its place among its base and views."""
    (old,) = separate(target)
    set_strides(old, strides_of(target))
    if family := _families.pop(id(target), None):
        family.base, _families[id(old)] = old, family
    if tie := _links.pop(target, None):
        del tie.family.views[id(target)]
        tie.family.views[id(old)], _links[old] = old, tie
    view = take(old)
    with torch.no_grad(), no_dispatch():
        target.as_strided_(view.shape, view.stride())
    target._local_tensor, target._spec = view._local_tensor, view._spec
    set_strides(target, strides_of(view))
    link(target, old, take)
    _assign(target, view)


def is_part(tensor: torch.Tensor) -> bool:
    """Whether it is a view that leaves out some of the memory that it is in."""
    tie = _links.get(tensor)
    return tie is not None and (tensor.numel() < tie.family.base.numel() or is_part(tie.family.base))
