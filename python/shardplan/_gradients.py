"""Keeps a traced graph's gradients equal to autograd's.

In the graph, a gradient flows wherever a value does. A tensor is *live* if autograd follows it, and *cut* if
its value comes from a trained parameter though autograd does not follow it, as after `detach` or `no_grad`.
Where the two kinds meet, the cut one passes through a StopGradient. Until then it is left alone, so that
writes to it still reach the tensors that share its memory.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from shardplan._marks import mark


def _floats_in(values: Any) -> list[torch.Tensor]:
    tensors = [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
    return [each for each in tensors if each.is_floating_point() or each.is_complex()]


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _custom_function_before(tensor: torch.Tensor) -> str | None:
    left: list[Any] = [tensor.grad_fn]
    seen = {None}
    while left:
        if (step := left.pop()) not in seen:
            name = type(step).__name__
            # Our own marks are such functions too.
            if isinstance(step, torch.autograd.function.BackwardCFunction) and "onnx_symbolic" not in name:
                return name.removesuffix("Backward")
            seen.add(step)
            left += [earlier for earlier, _ in step.next_functions]
    return None


class Gradients(TorchFunctionMode):
    """Watches a forward pass. `finish` must see each of its results."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._parameters = set(parameters)
        self._derived = {each.untyped_storage() for each in self._parameters}
        self._live_in = {each.untyped_storage(): {each} for each in self._parameters}
        self._overwritten: set[torch.Tensor] = set()  # Behind autograd's back.
        self._refusal = ""

    def _is_live(self, tensor: torch.Tensor) -> bool:
        # Not requires_grad, which a view that is taken under no_grad has too.
        return tensor.grad_fn is not None or tensor in self._parameters

    def _is_cut(self, tensor: torch.Tensor) -> bool:
        return not self._is_live(tensor) and tensor.untyped_storage() in self._derived

    def _read(self, live: torch.Tensor) -> None:
        if _whole(live) in self._overwritten:
            self._refusal = "forward changes a tensor in place where autograd does not see it"

    def _call_with_stops(self, func: Any, call: Any, cut: list[torch.Tensor]) -> Any:
        copies = {each: mark("StopGradient", each.detach()) for each in cut}
        args, kwargs = tree_map_only(torch.Tensor, lambda each: copies.get(each, each), call)
        result = func(*args, **kwargs)
        for each, copy in copies.items():
            if copy._version > 0:
                # All that it is a view of becomes live now.
                _whole(each).copy_(mark("StopGradient", _whole(each)))
                each.copy_(copy)
                result = each if result is copy else result
        return result

    def _embedded(self, rows: torch.Tensor, ids: torch.Tensor, table: torch.Tensor, **options: Any) -> Any:
        if options["scale_grad_by_freq"]:
            self._refusal = "an Embedding has scale_grad_by_freq"
        if options["padding_idx"] is None:
            return rows
        is_padding = (ids == options["padding_idx"] % table.size(0)).unsqueeze(-1)
        return torch.where(is_padding, mark("StopGradient", rows.detach()), rows)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = (args, kwargs or {})
        operands = _floats_in(call)
        if not any(each.untyped_storage() in self._derived for each in operands):
            return func(*args, **call[1])
        if func in (torch.Tensor.item, torch.Tensor.tolist):
            return func(mark("StopGradient", args[0].detach()))
        if func is torch.Tensor.register_hook:
            self._refusal = "forward puts a hook on a gradient"
        live = set(filter(self._is_live, operands)) if torch.is_grad_enabled() else set()
        versions = [_version(each) for each in operands]
        cut = list(filter(self._is_cut, operands)) if live else []
        result = self._call_with_stops(func, call, cut) if cut else func(*args, **call[1])

        written = [each for each, before in zip(operands, versions, strict=True) if _version(each) != before]
        for each in written:
            # A look-up with max_norm writes to its table under no_grad.
            is_seen = torch.is_grad_enabled() and self._is_live(each) and each not in self._parameters
            sharing = self._live_in.get(each.untyped_storage(), set())
            self._overwritten |= sharing - {_whole(each)} if is_seen else sharing
        if made := list(filter(self._is_live, _floats_in(result) + written)):
            for each in made:
                self._live_in.setdefault(each.untyped_storage(), set()).add(_whole(each))
            for each in live:
                self._read(each)
            if func is functional.embedding:
                result = self._embedded(result, *args, **call[1])
        self._derived.update(each.untyped_storage() for each in _floats_in(result) + written)
        return result

    def finish(self, result: torch.Tensor) -> torch.Tensor:
        """If the graph's gradient would be wrong, the result refuses one."""
        if not self._is_live(result):
            return mark("StopGradient", result) if self._is_cut(result) else result
        self._read(result)
        custom = _custom_function_before(result)
        refusal = f"the autograd.Function {custom} has a backward of its own" if custom else self._refusal
        return mark("StopGradient", result, refusal) if refusal else result
