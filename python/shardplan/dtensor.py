"""A plan's layouts as DTensor placements, and a module that runs in them."""

import torch

from shardplan._dtensor_mode import sharded_ops
from shardplan._dtensor_runner import Runner
from shardplan._dtensor_specs import ModuleSpecs, Placements, Spec, placements
from shardplan._dtensor_state import plan_names, shard_parameters, share_buffers
from shardplan._exports import Source

__all__ = ["ModuleSpecs", "Placements", "Spec", "apply", "placements", "sharded_ops"]


def apply(
    module: torch.nn.Module, source: Source, *, device_type: str | None = None, prefix: str = ""
) -> Placements:
    """Shards the module in place. Every process must call it.

    Parameters become DTensors. They and the buffers get the first rank's values. The module then takes whole
    tensors, the same on every rank, or DTensors, and returns DTensors.
    `prefix` is what the plan's names have before the module's.
    """
    plan = placements(source, device_type)
    names = plan_names(module, plan.stored, prefix)
    Runner(plan).wrap(module, names)
    shard_parameters(module, plan, names)
    share_buffers(module, plan.mesh)
    return plan
