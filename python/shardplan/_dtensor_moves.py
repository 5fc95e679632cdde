"""Redistribution that is right for every placement in an export.

DTensor takes a _StridedShard to mean another order of the mesh's axes. Where it cannot, as for fused Q, K
and V, `redistribute` may put the wrong elements together. Such moves go one axis at a time here.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard


def shard(dim: int, split_factor: int) -> Placement:
    return Shard(dim) if split_factor == 1 else _StridedShard(dim, split_factor=split_factor)


def dim_of(placement: Placement) -> int | None:
    return placement.dim if isinstance(placement, (Shard, _StridedShard)) else None


def factor_of(placement: Placement) -> int:
    return int(placement.split_factor) if isinstance(placement, _StridedShard) else 1


def finished(placements: Sequence[Placement]) -> tuple[Placement, ...]:
    return tuple(Replicate() if one.is_partial() else one for one in placements)


def has_parts(placements: Sequence[Placement], mesh: DeviceMesh) -> bool:
    """Whether the strides are more than an order of the axes."""
    return DTensorSpec._maybe_convert_StridedShard_to_shard_order(tuple(placements), mesh) is None


def is_tangled(placements: Sequence[Placement], mesh: DeviceMesh) -> bool:
    """Whether DTensor would gather them wrongly even one axis at a time."""
    dims = [dim_of(one) for one in placements]
    nests = any(factor_of(one) > 1 and dims[axis] in dims[axis + 1 :] for axis, one in enumerate(placements))
    return nests and has_parts(placements, mesh)


def assemble(
    local: torch.Tensor, mesh: DeviceMesh, placements: Sequence[Placement], shape: Sequence[int]
) -> DTensor:
    whole = torch.empty(tuple(shape), device="meta")
    return DTensor.from_local(local.contiguous(), mesh, placements, shape=whole.shape, stride=whole.stride())


def _redistribute(tensor: DTensor, target: tuple[Placement, ...]) -> DTensor:
    mesh, source = tensor.device_mesh, tensor.placements
    if has_parts(source, mesh) or has_parts(target, mesh):
        dims = [(dim_of(old), dim_of(new)) for old, new in zip(source, target)]
        step = list(source)
        for axis, (old, new) in enumerate(zip(source, target)):
            is_alone = sum(dim_of(old) in pair for pair in dims) == 1
            if dim_of(old) is not None and not (old == new and is_alone):
                step[axis] = Replicate()
        for axis, new in enumerate(target):
            tensor = tensor.redistribute(mesh, step)
            step[axis] = new
    return tensor.redistribute(mesh, target)


def _move(tensor: DTensor, target: tuple[Placement, ...]) -> DTensor:
    """DTensor makes addends by dividing. Here the first device has the value, so nothing is rounded."""
    mesh = tensor.device_mesh
    spread = [axis for axis, new in enumerate(target) if new.is_partial() and new != tensor.placements[axis]]
    if not spread:
        return _redistribute(tensor, target)
    local = _redistribute(tensor, finished(target)).to_local()
    for axis, new in enumerate(target):
        if isinstance(new, Partial) and new.reduce_op in ("sum", "product") and mesh.get_local_rank(axis) > 0:
            local = torch.full_like(local, new.reduce_op == "product")
    return assemble(local, mesh, target, tensor.shape)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor, target: tuple[Placement, ...]) -> DTensor:
        ctx.set_materialize_grads(False)  # Its zeros would be a plain tensor.
        ctx.source = finished(tensor.placements)
        return _move(tensor, target)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor | None) -> tuple[DTensor | None, None]:
        return None if gradient is None else _move(gradient, ctx.source), None


def round_trip(tensor: DTensor, target: Sequence[Placement]) -> DTensor:
    """The gradient comes back in the tensor's own placements, even if they are the target's."""
    moved: DTensor = _Move.apply(tensor, tuple(target))
    return moved


def on_mesh(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    """A plain tensor is taken to be the same on every rank. One on another mesh is gathered."""
    if isinstance(tensor, DTensor) and tensor.device_mesh == mesh:
        return tensor
    return DTensor.from_local(whole(tensor), mesh, [Replicate()] * mesh.ndim)


def move(tensor: torch.Tensor, mesh: DeviceMesh, target: Sequence[Placement]) -> DTensor:
    tensor = on_mesh(tensor, mesh)
    return tensor if tensor.placements == tuple(target) else round_trip(tensor, target)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """As a plain tensor, the same on every rank."""
    if not isinstance(tensor, DTensor):
        return tensor
    return move(tensor, tensor.device_mesh, [Replicate()] * tensor.device_mesh.ndim).to_local()


def first_ranks(tensor: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    if mesh.get_coordinate() is None:
        return tensor
    # As bytes, since the backends lack some dtypes.
    octets = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
    return distribute_tensor(octets, mesh).to_local().view(tensor.dtype).view(tensor.shape).to(tensor.device)


def summed(tensor: DTensor) -> DTensor:
    return move(tensor, tensor.device_mesh, finished(tensor.placements))


def without_parts(tensor: DTensor) -> DTensor:
    """In placements that DTensor's own rules can move."""
    if not has_parts(tensor.placements, tensor.device_mesh):
        return tensor
    return move(
        tensor, tensor.device_mesh, [Replicate() if factor_of(one) > 1 else one for one in tensor.placements]
    )


def _carry(
    placements: Sequence[Placement], mesh: DeviceMesh, old: list[int], new: list[int]
) -> list[Placement] | int:
    """The same elements in the new shape, or else a mesh axis whose split cannot be kept."""
    carried = list(placements)
    kept = {
        dim: to
        for dim in range(len(old))
        for to in range(len(new))
        if old[dim] == new[to] and math.prod(old[:dim]) == math.prod(new[:to])
    }
    for axis, placement in enumerate(placements):
        dim, ways = dim_of(placement), mesh.size(axis)
        if dim is None:
            continue
        if dim in kept:
            carried[axis] = shard(kept[dim], factor_of(placement))
            continue
        outer = math.prod(old[:dim]) * factor_of(placement)
        before = [math.prod(new[:to]) for to in range(len(new))]
        fitting = [
            to
            for to, count in enumerate(before)
            if outer % count == 0 and new[to] % (outer // count * ways) == 0
        ]
        if old[dim] % (factor_of(placement) * ways) or not fitting:
            return axis
        carried[axis] = shard(fitting[0], outer // before[fitting[0]])
        old[dim] //= ways
        new[fitting[0]] //= ways
    return (
        max(axis for axis, one in enumerate(carried) if dim_of(one) is not None)
        if is_tangled(carried, mesh)
        else carried
    )


def across_reshape(
    placements: Sequence[Placement], mesh: DeviceMesh, old: Sequence[int], new: Sequence[int]
) -> tuple[list[Placement], list[Placement]]:
    """As much of these placements as a reshape can keep, in the old shape and in the new."""
    before = list(placements)
    while isinstance(after := _carry(before, mesh, list(old), list(new)), int):
        before[after] = Replicate()
    return before, after


class _Reshape(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor, shape: torch.Size) -> DTensor:
        ctx.set_materialize_grads(False)
        ctx.shape, mesh = tensor.shape, tensor.device_mesh
        before, after = across_reshape(tensor.placements, mesh, tensor.shape, shape)
        local = move(tensor, mesh, before).to_local()
        tile = move(torch.empty(shape, device="meta"), mesh, finished(after)).to_local().shape
        return assemble(local.reshape(tile), mesh, after, shape)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor | None) -> tuple[DTensor | None, None]:
        return None if gradient is None else _Reshape.apply(gradient, ctx.shape), None


def reshaped(tensor: torch.Tensor, shape: Sequence[int]) -> DTensor:
    """Gathers only along the mesh axes whose split the new shape cannot keep."""
    made: DTensor = _Reshape.apply(tensor, torch.Size(shape))
    return made
