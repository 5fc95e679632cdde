"""Puts a module's parameters and buffers on the mesh."""

import functools
import gc
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from shardplan import Error
from shardplan._dtensor_mode import sharded_ops
from shardplan._dtensor_moves import first_ranks, move
from shardplan._dtensor_specs import Placements, Spec


def plan_names(module: torch.nn.Module, stored: Mapping[str, Spec], prefix: str) -> dict[torch.Tensor, str]:
    """What the plan calls each parameter. A tied one goes by any of its names."""
    own = {prefix + name: parameter for name, parameter in module.named_parameters(remove_duplicate=False)}
    names: dict[torch.Tensor, str] = {}
    for name, parameter in own.items():
        if isinstance(parameter, DTensor):
            raise Error(f"the parameter '{name}' is a DTensor already")
        if name not in stored:
            continue
        if stored[name].shape != parameter.shape:
            raise Error(
                f"'{name}' has the shape {list(parameter.shape)}, but {list(stored[name].shape)} in the plan"
            )
        first = names.setdefault(parameter, name)
        if stored[first] != stored[name]:
            raise Error(
                f"'{first}' and '{name}' are tied in the module, but the plan stores them differently"
            )
    missing = [name for name, parameter in own.items() if parameter not in names]
    buffers = {prefix + name for name, _ in module.named_buffers(remove_duplicate=False)}
    unknown = {
        tuple(sorted(spec.shape)): name
        for name, spec in stored.items()
        if name not in own and name not in buffers
    }
    for name in missing:
        if other := unknown.get(tuple(sorted(own[name].shape))):
            raise Error(f"the plan has no parameter '{name}', and the module none called '{other}'")
    if missing and not names:
        raise Error(f"the plan has none of the module's parameters, such as '{missing[0]}'")
    if missing:
        warnings.warn(
            f"these are not in the plan, so every rank has them whole: {', '.join(missing)}", stacklevel=3
        )
    return names


def _stored(tensor: torch.Tensor, spec: Spec) -> DTensor:
    with torch.no_grad():
        return spec.distribute(distribute_tensor(tensor.detach(), spec.mesh))


def _run_hook(hook: Callable[[DTensor], Any], tensor: DTensor) -> DTensor | None:
    with sharded_ops():
        made = hook(tensor)
    return None if made is None else move(made, tensor.device_mesh, tensor.placements)


def _successor(parameter: torch.Tensor, spec: Spec) -> torch.Tensor:
    """Has all that was attached to the parameter, which `swap_tensors` cannot turn into a DTensor."""
    sharded = torch.nn.Parameter(_stored(parameter, spec), parameter.requires_grad)
    vars(sharded).update(vars(parameter))
    if parameter.grad is not None:
        sharded.grad = _stored(parameter.grad, spec)
    for kind in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if hooks := getattr(parameter, kind):
            # The handles that remove hooks refer to this very dict.
            hooks.update({key: functools.partial(_run_hook, hook) for key, hook in hooks.items()})
            setattr(sharded, kind, hooks)
    return sharded


def _hand_over(
    optimizer: torch.optim.Optimizer,
    successors: Mapping[torch.Tensor, torch.Tensor],
    specs: Mapping[torch.Tensor, Spec],
) -> None:
    for group in optimizer.param_groups:
        group["params"][:] = [successors.get(parameter, parameter) for parameter in group["params"]]
    for parameter, spec in specs.items():
        if parameter in optimizer.state:
            optimizer.state[successors[parameter]] = {
                name: _stored(value, spec)
                if name != "step" and torch.is_tensor(value) and value.shape == parameter.shape
                else value
                for name, value in optimizer.state.pop(parameter).items()
            }


def _replace(module: torch.nn.Module, successors: Mapping[torch.Tensor, torch.Tensor]) -> None:
    """Also where a module has the tensor in a list or dict of its own."""
    for attributes in map(vars, module.modules()):
        for name, value in attributes.items():
            if any(torch.is_tensor(leaf) and leaf in successors for leaf in tree_leaves(value)):
                attributes[name] = tree_map_only(torch.Tensor, lambda one: successors.get(one, one), value)


def shard_parameters(module: torch.nn.Module, plan: Placements, names: Mapping[torch.Tensor, str]) -> None:
    replicated = (Replicate(),) * plan.mesh.ndim
    specs: dict[torch.Tensor, Spec] = {
        one: plan.stored[names[one]] if one in names else Spec(plan.mesh, replicated, one.shape)
        for one in module.parameters()
    }
    successors = {parameter: _successor(parameter, spec) for parameter, spec in specs.items()}
    _replace(module, successors)
    # A parameter does not know its optimizers.
    for found in gc.get_objects():
        if issubclass(type(found), torch.optim.Optimizer) and hasattr(found, "param_groups"):
            _hand_over(found, successors, specs)


def _first_ranks_sparse(tensor: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """The ranks may not even agree on how many elements it has."""
    box = [tensor.cpu()]
    for group in mesh.get_all_groups():
        dist.broadcast_object_list(box, group=group, group_src=0)
    return box[0].to(tensor.device)


def share_buffers(module: torch.nn.Module, mesh: DeviceMesh) -> None:
    """Gives them the first rank's values, and also the tensors that are plain attributes."""
    if mesh.get_coordinate() is None:
        return
    sparse = {}
    for tensor in dict.fromkeys(filter(torch.is_tensor, tree_leaves(list(map(vars, module.modules()))))):
        if isinstance(tensor, DTensor) or tensor.is_meta or tensor.is_mkldnn:
            continue
        if tensor.layout != torch.strided:
            sparse[tensor] = _first_ranks_sparse(tensor, mesh)
        elif not torch.equal(first := first_ranks(tensor, mesh), tensor):
            tensor.detach().copy_(first)
    _replace(module, sparse)
