"""A plan's layouts as DTensor placements, and a module that runs in them."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_leaves, tree_map_only

from shardplan import Error
from shardplan._dtensor_mode import cover_backward, sharded_ops
from shardplan._dtensor_moves import across_reshape, finished, move, round_trip, whole
from shardplan._dtensor_writes import standing_for, whole_copy
from shardplan._exports import Source, read_export
from shardplan._nesting import Call, map_results, named_results

__all__ = ["ModuleSpecs", "Placements", "Spec", "apply", "placements", "sharded_ops"]

_TYPES = {kind.__name__: kind for kind in (Replicate, Shard, _StridedShard, Partial)}


@dataclass(frozen=True)
class Spec:
    """Where the elements of a tensor are."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    shape: tuple[int, ...]  # As it was planned.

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


def _plan_names(module: torch.nn.Module, stored: Mapping[str, Spec], prefix: str) -> dict[torch.Tensor, str]:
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


def _store(parameter: torch.Tensor, spec: Spec) -> torch.nn.Parameter:
    with torch.no_grad():
        copied = distribute_tensor(parameter.detach(), spec.mesh)
        return torch.nn.Parameter(spec.distribute(copied), parameter.requires_grad)


def _replace(module: torch.nn.Module, sharded: Mapping[torch.Tensor, torch.nn.Parameter]) -> None:
    """Also where the module has a parameter in a list or dict of its own."""
    for attribute, value in vars(module).items():
        if any(torch.is_tensor(leaf) and leaf in sharded for leaf in tree_leaves(value)):
            vars(module)[attribute] = tree_map_only(torch.Tensor, lambda one: sharded.get(one, one), value)


def _first_ranks(tensor: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    if mesh.get_coordinate() is None:
        return tensor
    # As bytes, since the backends lack some dtypes.
    octets = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
    return distribute_tensor(octets, mesh).to_local().view(tensor.dtype).view(tensor.shape).to(tensor.device)


def _share_state(module: torch.nn.Module, mesh: DeviceMesh) -> None:
    """Gives the first rank's values to its buffers, and to the tensors that it has as plain attributes."""
    for tensor in tree_leaves(vars(module)):
        is_plain = torch.is_tensor(tensor) and not isinstance(tensor, DTensor)
        if is_plain and tensor.layout == torch.strided and not tensor.is_meta:
            first = _first_ranks(tensor, mesh)
            if not torch.equal(first, tensor):
                tensor.detach().copy_(first)


@contextlib.contextmanager
def _drawing_alike(mesh: DeviceMesh) -> Iterator[None]:
    """What is replicated must get the same random numbers on every rank, however they were seeded."""
    own = torch.get_rng_state()
    first = _first_ranks(own, mesh) if mesh.device_type == "cpu" else own
    with torch.random.fork_rng([], enabled=not torch.equal(own, first)):
        torch.set_rng_state(first)
        yield


def _wrap(module: torch.nn.Module, method: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the module and its method first. Unlike a closure's, those follow a deep copy."""
    inner = getattr(module, method)
    setattr(module, method, functools.update_wrapper(functools.partial(wrapper, module, inner), inner))


class _Runner:
    """Wraps the `forward` of each module."""

    def __init__(self, plan: Placements) -> None:
        self.plan = plan
        self.depth = 0
        # Several modules often take the same input, as for Q, K and V.
        self.last_input: tuple[torch.Tensor, object, torch.Tensor] | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A part of the model may also be called alone, as it is to recompute its activations."""
        self.depth += 1
        try:
            with (
                _drawing_alike(self.plan.mesh) if self.depth == 1 else contextlib.nullcontext(),
                sharded_ops(),
            ):
                yield
        finally:
            self.depth -= 1
            if self.depth == 0:
                self.last_input = None

    def hand_in(self, tensor: torch.Tensor, spec: Spec | None) -> torch.Tensor:
        key = (spec, torch.is_grad_enabled())
        if self.last_input is None or self.last_input[0] is not tensor or self.last_input[1] != key:
            moved = _follow(tensor, spec)
            if not isinstance(tensor, DTensor):
                # Nothing would tell the copy of a write through one of the tensor's views.
                return standing_for(tensor, moved)
            self.last_input = (tensor, key, standing_for(tensor, moved))
        return self.last_input[2]

    def wrap(self, module: torch.nn.Module, names: Mapping[str, str | None]) -> None:
        """`names` has the plan's name for each of the module's own parameters."""
        plan = self.plan
        is_leaf = next(module.children(), None) is None
        calls = plan.modules.get(names.get("weight") or "", {}) if is_leaf else {}

        def sharded(
            module: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
        ) -> Any:
            with self.running(), contextlib.ExitStack() as stack:
                with torch._C.DisableTorchFunction():
                    call = _call_for(calls, args)
                    for attribute, name in names.items():
                        own = call if attribute == "weight" else None
                        spec = own.compute if own else plan.compute.get(name or "")
                        stack.enter_context(
                            _computing(module, attribute, spec, own is None or own.keeps_compute)
                        )
                    if call:
                        args = (self.hand_in(args[0], call.input), *args[1:])
                result = forward(*args, **kwargs)
                with torch._C.DisableTorchFunction():
                    if self.depth == 1:
                        cover_backward(named_results(result).values())
                    for name, buffer in module._buffers.items():
                        if isinstance(buffer, DTensor):
                            module._buffers[name] = whole_copy(buffer)
                    return _follow(result, call.output) if call and torch.is_tensor(result) else result

        _wrap(module, "forward", sharded)

    def wrap_generate(self, module: torch.nn.Module) -> None:
        """Its loop mixes what the model returns with plain tensors, and a tokenizer takes only those."""

        def generate(_: torch.nn.Module, inner: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with self.running():
                result = inner(*args, **kwargs)
            return map_results(lambda _, tensor: whole(tensor), result)

        _wrap(module, "generate", generate)


def _call_for(calls: Mapping[str, ModuleSpecs], args: tuple[Any, ...]) -> ModuleSpecs | None:
    """A tied weight serves both a look-up and a product."""
    if not args or not torch.is_tensor(args[0]):
        return None
    return next(
        (call for kind, call in calls.items() if (kind == "lookup") != args[0].is_floating_point()), None
    )


def _for_compute(parameter: DTensor, spec: Spec | None) -> Any:
    """An op that leaves a sum pending sees to its own bias, so that is not split into addends."""
    if spec is not None and spec.mesh != parameter.device_mesh:
        return move(parameter, spec.mesh, finished(spec.placements))
    return round_trip(parameter, finished((spec or parameter).placements))


def _gathered_again(
    stored: DTensor, spec: Spec | None, storage: torch.UntypedStorage
) -> torch.autograd.graph.saved_tensors_hooks:
    """Autograd holds on to no view of this storage, and asks for the weight again when it needs one."""
    gathered = storage._cdata

    def pack(tensor: torch.Tensor) -> Any:
        if type(tensor) is torch.Tensor and tensor.untyped_storage()._cdata == gathered:
            return tensor.size(), tensor.stride(), tensor.storage_offset()
        return tensor.detach()

    def unpack(packed: Any) -> Any:
        if torch.is_tensor(packed):
            return packed
        with torch.no_grad(), torch._C.DisableTorchFunction():
            return _for_compute(stored, spec).to_local().as_strided(*packed)

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


@contextlib.contextmanager
def _computing(module: torch.nn.Module, attribute: str, spec: Spec | None, keeps: bool) -> Iterator[None]:
    """Puts the compute copy in the place of a parameter."""
    stored: Any = module._parameters[attribute]
    copy = _for_compute(stored, spec)
    module._parameters[attribute] = copy
    standing_for(stored, copy)
    # Recomputation has hooks of its own, and keeps nothing anyway.
    is_hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    frees = not (keeps or is_hooked or copy.placements == stored.placements)
    try:
        with (
            _gathered_again(stored, spec, copy.to_local().untyped_storage())
            if frees
            else contextlib.nullcontext()
        ):
            yield
    finally:
        module._parameters[attribute] = stored
        if isinstance(module, torch.nn.RNNBase):
            module._init_flat_weights()  # Or its own list of them keeps the copy alive.


def _follow(tensor: torch.Tensor, spec: Spec | None) -> torch.Tensor:
    """The graph may have as one dimension the tokens that a module's caller has as several."""
    if spec is None or (tensor.ndim != len(spec.shape) and not len(spec.shape) == 2 < tensor.ndim):
        return tensor
    wanted = finished(spec.placements)
    if tensor.ndim != len(spec.shape):
        flat = (tensor.shape[:-1].numel(), tensor.size(-1))
        wanted = tuple(across_reshape(wanted, spec.mesh, flat, tensor.shape)[1])
    return move(tensor, spec.mesh, wanted)


def _distribute_ends(module: torch.nn.Module, plan: Placements) -> None:
    def place(specs: Mapping[str, Spec], name: str, tensor: torch.Tensor) -> torch.Tensor:
        # An argument with the name of a parameter gives way to it.
        spec = specs.get(name) or specs.get(f"input.{name}")
        if spec and tensor.ndim != len(spec.shape):
            raise Error(f"'{name}' has the shape {list(tensor.shape)}, but {list(spec.shape)} in the plan")
        return spec.distribute(tensor) if spec else tensor

    def distributed(
        module: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        call = Call.bind(module, args, kwargs)
        with torch._C.DisableTorchFunction():
            args, kwargs = call.with_tensors(
                {
                    name: standing_for(one, place(plan.inputs, name, one))
                    for name, one in call.tensors().items()
                }
            )
        result = forward(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            return map_results(functools.partial(place, plan.outputs), result)

    _wrap(module, "forward", distributed)


def apply(
    module: torch.nn.Module, source: Source, *, device_type: str | None = None, prefix: str = ""
) -> Placements:
    """Shards the module in place. Every process must call it.

    Parameters become DTensors. They and the buffers get the first rank's values. The module then takes whole
    tensors, the same on every rank, or DTensors, and returns DTensors.
    `prefix` is what the plan's names have before the module's.
    """
    plan = placements(source, device_type)
    names = _plan_names(module, plan.stored, prefix)
    sharded: dict[torch.Tensor, torch.nn.Parameter] = {}
    for parameter in module.parameters():
        replicated = Spec(plan.mesh, (Replicate(),) * plan.mesh.ndim, parameter.shape)
        sharded[parameter] = _store(
            parameter, plan.stored[names[parameter]] if parameter in names else replicated
        )
    runner = _Runner(plan)
    for part in module.modules():
        own = part.named_parameters(recurse=False, remove_duplicate=False)
        runner.wrap(part, {attribute: names.get(parameter) for attribute, parameter in own})
        if inspect.ismethod(getattr(part, "generate", None)):
            runner.wrap_generate(part)
        _replace(part, sharded)
        _share_state(part, plan.mesh)
    _distribute_ends(module, plan)
    return plan
