"""What a call of a PyTorch function does on one device: its ops, what it writes, and which results are views."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from shardplan._dtensor_moves import whole
from shardplan._dtensor_strides import strides_of


class _Slot(NamedTuple):
    position: int


class _Slice(NamedTuple):
    """Unlike a slice, it can be hashed."""

    start: int | None
    stop: int | None
    step: int | None


@dataclass(frozen=True)
class Template:
    """A call with its tensors taken out."""

    function: Callable[..., Any]
    structure: TreeSpec
    leaves: tuple[Any, ...]
    types: tuple[type, ...]  # Since 1 == 1.0 == True.

    @classmethod
    def of(cls, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple["Template", list[Any]]:
        """Also gives the tensors, each once."""
        leaves, structure = tree_flatten((args, kwargs))
        tensors = {id(leaf): leaf for leaf in leaves if torch.is_tensor(leaf)}
        slots = {key: _Slot(position) for position, key in enumerate(tensors)}

        def blank(leaf: Any) -> Any:
            if isinstance(leaf, slice):
                ends = (leaf.start, leaf.stop, leaf.step)
                return _Slice(*(operator.index(whole(end)) if torch.is_tensor(end) else end for end in ends))
            return slots.get(id(leaf), leaf)

        template = cls(function, structure, tuple(map(blank, leaves)), tuple(map(type, leaves)))
        return template, list(tensors.values())

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Any:
        def filled(leaf: Any) -> Any:
            if isinstance(leaf, _Slot):
                return tensors[leaf.position]
            return slice(*leaf) if isinstance(leaf, _Slice) else leaf

        return tree_unflatten(map(filled, self.leaves), self.structure)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self.arguments(tensors)
        return self.function(*args, **kwargs)


@dataclass(frozen=True)
class Result:
    strides: tuple[int, ...]
    base: int | None  # The operand whose memory it shares.
    is_base: bool  # It is that very operand.


@dataclass(frozen=True)
class Effects:
    ops: tuple[Any, ...]
    written: tuple[int, ...]
    unrecorded: tuple[int, ...]  # Those of them that the call hides from autograd, as `nn.init` does.
    results: tuple[Result | None, ...]  # For each leaf that is returned; None unless it is a dense tensor.


def memory_of(tensor: Any) -> int | None:
    is_dense = torch.is_tensor(tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_dense else None


class _Recorder(TorchDispatchMode):
    """Notes the ATen ops, and the memory that their schemas say they write."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ops: list[Any] = []
        self.written: set[int | None] = set()
        self.recorded: set[int] = set()  # The ids of the tensors whose history a write would change.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "prim":
            self.ops.append(func)
        for position, argument in enumerate(func._schema.arguments):
            if argument.is_write:
                given = args[position] if position < len(args) else kwargs.get(argument.name)
                for tensor in filter(memory_of, tree_leaves(given)):
                    self.written.add(memory_of(tensor))
                    if torch.is_grad_enabled():
                        self.recorded.add(id(tensor._base if tensor._is_view() else tensor))
        return func(*args, **kwargs)


def observe(template: Template, tensors: Sequence[torch.Tensor]) -> tuple[Any, Effects]:
    """Makes the call, on tensors that are not sharded."""

    def versions() -> list[int]:
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]

    def result(leaf: Any) -> Result | None:
        if (memory := memory_of(leaf)) is None:
            return None
        bases = [position for position, tensor in enumerate(tensors) if memory_of(tensor) == memory]
        same = [position for position in bases if tensors[position] is leaf]
        return Result(leaf.stride(), next(iter(same + bases), None), bool(same))

    before = versions()
    with _Recorder() as recorder:
        made = template(tensors)
    # A fused optimizer counts no versions.
    written = tuple(
        position
        for position, version in enumerate(versions())
        if version != before[position] or memory_of(tensors[position]) in recorder.written
    )
    unrecorded = tuple(position for position in written if id(tensors[position]) not in recorder.recorded)
    return made, Effects(tuple(recorder.ops), written, unrecorded, tuple(map(result, tree_leaves(made))))


@functools.lru_cache(maxsize=4096)
def _rehearse(template: Template, kinds: tuple[Any, ...]) -> Effects | None:
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.enable_grad(),
        FakeTensorMode(allow_fallback_kernels=False),
    ):
        fakes = [torch.empty_strided(*form, dtype=dtype, device=device) for *form, dtype, device in kinds]
        try:
            return observe(template, fakes)[1]
        except Exception:  # noqa: BLE001 - A call that is itself at fault fails again on the real tensors.
            return None


def rehearse(template: Template, tensors: Sequence[torch.Tensor]) -> Effects | None:
    """None if the effects cannot be known without the values."""
    if any(one.layout != torch.strided for one in tensors):
        return None
    if not all(isinstance(leaf, Hashable) for leaf in template.leaves):
        return None
    return _rehearse(template, tuple((one.shape, strides_of(one), one.dtype, one.device) for one in tensors))
