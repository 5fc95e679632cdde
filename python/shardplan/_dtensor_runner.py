"""Runs a module with its parameters, inputs and outputs in the plan's placements."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from shardplan import Error
from shardplan._dtensor_mode import cover_backward, sharded_ops
from shardplan._dtensor_moves import across_reshape, finished, first_ranks, move, round_trip, whole
from shardplan._dtensor_specs import ModuleSpecs, Placements, Spec
from shardplan._dtensor_strides import whole_copy
from shardplan._dtensor_writes import standing_for
from shardplan._nesting import Call, map_results, named_results

Method = Callable[..., Any]


@contextlib.contextmanager
def _drawing_alike(mesh: DeviceMesh) -> Iterator[None]:
    """What is replicated must get the same random numbers on every rank, however they were seeded."""
    own = torch.get_rng_state()
    first = first_ranks(own, mesh) if mesh.device_type == "cpu" else own
    with torch.random.fork_rng([], enabled=not torch.equal(own, first)):
        torch.set_rng_state(first)
        yield


class _Wrapped:
    """A method of one module. Unlike a closure, it follows the module into a deep copy or a pickle."""

    def __init__(self, module: torch.nn.Module, name: str, wrapper: Method) -> None:
        self.module, self.__name__, self.wrapper = module, name, wrapper
        self.own = vars(module).get(name)

    @property
    def __wrapped__(self) -> Any:
        return self.own or getattr(type(self.module), self.__name__).__get__(self.module)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.wrapper(self.module, self.__wrapped__, *args, **kwargs)


def _wrap(module: torch.nn.Module, name: str, wrapper: Method) -> None:
    """The wrapper gets the module and its method first."""
    setattr(module, name, _Wrapped(module, name, wrapper))


class Runner:
    """Wraps the methods of a module and of its parts."""

    def __init__(self, plan: Placements) -> None:
        self.plan = plan
        self.rank = dist.get_rank()
        self.depth = 0
        # Several modules often take the same input, as for Q, K and V.
        self.last_input: tuple[torch.Tensor, object, torch.Tensor] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["rank"] != dist.get_rank():
            raise Error(
                f"this model has the shards of rank {state['rank']}, so rank {dist.get_rank()} cannot load it; "
                "save its state_dict with torch.distributed.checkpoint"
            )
        vars(self).update(state, depth=0, last_input=None)

    def wrap(self, module: torch.nn.Module, names: Mapping[torch.Tensor, str]) -> None:
        """`names` has the plan's name for each parameter."""
        for part in module.modules():
            parameters = part.named_parameters(recurse=False, remove_duplicate=False)
            own = {attribute: names.get(parameter) for attribute, parameter in parameters}
            _wrap(part, "forward", functools.partial(self.forward, own))
            _wrap(part, "_call_impl", self.call)  # It runs the hooks.
            if inspect.ismethod(getattr(part, "generate", None)):
                _wrap(part, "generate", self.generate)
        _wrap(module, "forward", self.with_ends_placed)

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

    def call(self, _: torch.nn.Module, inner: Method, /, *args: Any, **kwargs: Any) -> Any:
        with self.running():
            result = inner(*args, **kwargs)
            if self.depth == 1:
                with torch._C.DisableTorchFunction():
                    cover_backward(named_results(result).values())
            return result

    def forward(
        self,
        names: Mapping[str, str | None],
        module: torch.nn.Module,
        inner: Method,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """`names` has the plan's name for each of the module's own parameters."""
        is_leaf = next(module.children(), None) is None
        call = _call_for(self.plan.modules.get(names.get("weight") or "", {}) if is_leaf else {}, args)

        def planned(*args: Any) -> Any:
            with contextlib.ExitStack() as stack:
                with torch._C.DisableTorchFunction():
                    for attribute, name in names.items():
                        own = call if attribute == "weight" else None
                        spec = own.compute if own else self.plan.compute.get(name or "")
                        stack.enter_context(
                            _computing(module, attribute, spec, own is None or own.keeps_compute)
                        )
                    if call:
                        args = (self.hand_in(args[0], call.input), *args[1:])
                result = inner(*args, **kwargs)
                with torch._C.DisableTorchFunction():
                    for name, buffer in module._buffers.items():
                        if isinstance(buffer, DTensor):
                            module._buffers[name] = whole_copy(buffer)
                    return _follow(result, call.output) if call and torch.is_tensor(result) else result

        return self.call(module, planned, *args)

    def generate(self, _: torch.nn.Module, inner: Method, /, *args: Any, **kwargs: Any) -> Any:
        """Its loop mixes what the model returns with plain tensors, and a tokenizer takes only those."""
        with self.running():
            result = inner(*args, **kwargs)
        return map_results(lambda _, tensor: whole(tensor), result)

    def with_ends_placed(self, module: torch.nn.Module, inner: Method, /, *args: Any, **kwargs: Any) -> Any:
        call = Call.bind(module, args, kwargs)
        with torch._C.DisableTorchFunction():
            args, kwargs = call.with_tensors(
                {
                    name: standing_for(one, _place(self.plan.inputs, name, one))
                    for name, one in call.tensors().items()
                }
            )
        result = inner(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            return map_results(functools.partial(_place, self.plan.outputs), result)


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


def _place(specs: Mapping[str, Spec], name: str, tensor: torch.Tensor) -> torch.Tensor:
    # An argument with the name of a parameter gives way to it.
    spec = specs.get(name) or specs.get(f"input.{name}")
    if spec and tensor.ndim != len(spec.shape):
        raise Error(f"'{name}' has the shape {list(tensor.shape)}, but {list(spec.shape)} in the plan")
    return spec.distribute(tensor) if spec else tensor
