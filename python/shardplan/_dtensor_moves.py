"""Redistribution that is right for every placement in an export.

DTensor takes a _StridedShard to mean another order of the mesh's axes. Where it cannot, as for fused Q, K
and V, `redistribute` may put the wrong elements together. Such moves go one axis at a time here.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

Placements = tuple[Placement, ...]


def shard(dim: int, split_factor: int) -> Placement:
    return Shard(dim) if split_factor == 1 else _StridedShard(dim, split_factor=split_factor)


def dim_of(placement: Placement) -> int | None:
    return placement.dim if isinstance(placement, (Shard, _StridedShard)) else None


def factor_of(placement: Placement) -> int:
    return int(placement.split_factor) if isinstance(placement, _StridedShard) else 1


def finished(placements: Sequence[Placement]) -> Placements:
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


def _redistribute(tensor: DTensor, target: Placements) -> DTensor:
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


def _move(tensor: DTensor, target: Placements) -> DTensor:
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
    def forward(ctx: Any, tensor: DTensor, target: Placements) -> DTensor:
        ctx.source = finished(tensor.placements)
        return _move(tensor, target)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[DTensor, None]:
        return _move(gradient, ctx.source), None


def round_trip(tensor: DTensor, target: Sequence[Placement]) -> DTensor:
    """The gradient comes back in the tensor's own placements, even if they are the target's."""
    moved: DTensor = _Move.apply(tensor, tuple(target))
    return moved


def on_mesh(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    """A plain tensor is taken to be the same on every rank. One on another mesh is gathered."""
    if isinstance(tensor, DTensor):
        if tensor.device_mesh == mesh:
            return tensor
        tensor = move(tensor, tensor.device_mesh, [Replicate()] * tensor.device_mesh.ndim).to_local()
    return DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)


def move(tensor: torch.Tensor, mesh: DeviceMesh, target: Sequence[Placement]) -> DTensor:
    tensor = on_mesh(tensor, mesh)
    return tensor if tensor.placements == tuple(target) else round_trip(tensor, target)
