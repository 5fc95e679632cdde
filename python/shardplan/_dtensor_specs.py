"""Reads an export into DTensor's meshes and placements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from shardplan import Error
from shardplan._dtensor_moves import has_parts, move
from shardplan._exports import Source, read_export

_TYPES = {kind.__name__: kind for kind in (Replicate, Shard, _StridedShard, Partial)}


@dataclass(frozen=True)
class Spec:
    """Where the elements of a tensor are."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    shape: tuple[int, ...]  # As it was planned.

    def __post_init__(self) -> None:
        # PyTorch is patched only for those who need it.
        if has_parts(self.placements, self.mesh):
            from shardplan._dtensor_checkpoints import mend_checkpoints

            mend_checkpoints()

    def __reduce__(self) -> tuple[Any, ...]:
        """So that loading a model comes through the above too."""
        return Spec, (self.mesh, self.placements, self.shape)

    def distribute(self, tensor: torch.Tensor) -> DTensor:
        """Takes a DTensor, or the whole tensor, which must be the same on every rank."""
        if tensor.ndim != len(self.shape):
            raise Error(
                f"a tensor of shape {list(tensor.shape)} cannot take a layout of shape {list(self.shape)}"
            )
        return move(tensor, self.mesh, self.placements)


@dataclass(frozen=True)
class ModuleSpecs:
    """Of one product, look-up or convolution with a weight."""

    compute: Spec
    keeps_compute: bool  # For the backward pass, which otherwise gathers the weight again.
    input: Spec | None
    output: Spec | None


@dataclass(frozen=True)
class Placements:
    """Each is by the tensor's name. `modules` is by the weight's, and then by the kind of call."""

    meshes: list[DeviceMesh]  # All have the same ranks in the same order.
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    stored: dict[str, Spec]
    compute: dict[str, Spec]
    modules: dict[str, dict[str, ModuleSpecs]]
    not_carried: list[str]

    @property
    def mesh(self) -> DeviceMesh:
        """The plan's own, with an axis cut into parts wherever a layout needs that."""
        return self.meshes[0]


def _device_mesh(mesh: Mapping[str, Any], listed: list[int] | None, device_type: str) -> DeviceMesh:
    ranks = listed or list(range(torch.Size(mesh["shape"]).numel()))
    if max(ranks) >= dist.get_world_size():
        raise Error(f"the plan needs {max(ranks) + 1} processes, and there are {dist.get_world_size()}")
    # Otherwise a group sorts its ranks, and gathers in that order.
    order: dict[str, Any] = {} if ranks == sorted(ranks) else {"preserve_rank_order": True}
    grid = torch.tensor(ranks, device="cpu").view(mesh["shape"])
    return DeviceMesh(device_type, grid, mesh_dim_names=tuple(mesh["names"]), **order)


def placements(source: Source, device_type: str | None = None) -> Placements:
    """Takes a plan, or its export as a dict or a path. Every process must call it, as it makes the meshes.

    The device type is by default "cuda" under NCCL, and otherwise "cpu".
    """
    export = read_export(source, "dtensor", "DTensor")
    if not dist.is_initialized():
        raise Error("there is no process group; call torch.distributed.init_process_group first")
    device_type = device_type or ("cuda" if "nccl" in dist.get_backend() else "cpu")
    meshes = [_device_mesh(mesh, export["ranks"], device_type) for mesh in export["meshes"]]

    def placement(type: str, **arguments: Any) -> Any:
        return _TYPES[type](**arguments)

    def spec(entry: Mapping[str, Any]) -> Spec:
        return Spec(
            meshes[entry["mesh"]],
            tuple(placement(**one) for one in entry["placements"]),
            tuple(entry["shape"]),
        )

    modules: dict[str, dict[str, ModuleSpecs]] = {}
    for call in export["modules"]:
        ends = (call[side] and spec(call[side]) for side in ("input", "output"))
        modules.setdefault(call["weight"], {})[call["kind"]] = ModuleSpecs(
            spec(call["compute"]), call["keeps_compute"], *ends
        )
    return Placements(
        meshes,
        inputs={name: spec(entry) for name, entry in export["inputs"].items()},
        outputs={name: spec(entry) for name, entry in export["outputs"].items()},
        stored={name: spec(entry["stored"]) for name, entry in export["parameters"].items()},
        compute={name: spec(entry["compute"]) for name, entry in export["parameters"].items()},
        modules=modules,
        not_carried=list(export["not_carried"]),
    )
