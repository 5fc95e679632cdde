"""A plan's layouts as JAX shardings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardplan import Error
from shardplan._exports import Source, read_export

_SECTIONS = ("inputs", "parameters", "optimizer_state", "outputs", "compute", "gradients", "intermediates")


@dataclass(frozen=True)
class Shardings:
    """Each is by the tensor's name, or for `compute` and `gradients` by its parameter's."""

    meshes: list[Mesh]  # All have the same devices in the same order.
    inputs: dict[str, NamedSharding]
    parameters: dict[str, NamedSharding]
    optimizer_state: dict[str, NamedSharding]
    outputs: dict[str, NamedSharding]
    compute: dict[str, NamedSharding]
    gradients: dict[str, NamedSharding]
    intermediates: dict[str, NamedSharding]
    not_carried: list[str]

    @property
    def mesh(self) -> Mesh:
        """The plan's own, with an axis cut into parts wherever a layout needs that."""
        return self.meshes[0]


def _spec(entries: list[str | list[str] | None]) -> PartitionSpec:
    axes = [tuple(entry) if isinstance(entry, list) else entry for entry in entries]
    return PartitionSpec(*axes)  # type: ignore[no-untyped-call]


def shardings(source: Source, devices: Sequence[Any] | None = None) -> Shardings:
    """Takes a plan, or its export as a dict or a path. Rank r is `devices[r]`, by default of `jax.devices()`."""
    export = read_export(source, "jax", "JAX")
    devices = jax.devices() if devices is None else devices
    ranks = export["ranks"] or range(np.prod(export["meshes"][0]["axis_sizes"]))
    if max(ranks) >= len(devices):
        raise Error(f"the plan needs {max(ranks) + 1} devices, and there are {len(devices)}")
    ordered = np.array([devices[rank] for rank in ranks])
    meshes = [Mesh(ordered.reshape(one["axis_sizes"]), tuple(one["axis_names"])) for one in export["meshes"]]
    sections = {
        key: {
            name: NamedSharding(meshes[one["mesh"]], _spec(one["spec"])) for name, one in export[key].items()
        }
        for key in _SECTIONS
    }
    return Shardings(meshes=meshes, not_carried=list(export["not_carried"]), **sections)
