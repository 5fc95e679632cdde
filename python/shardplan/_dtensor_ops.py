"""Ops that run on the local shards, with their work split as the plan has it.

DTensor alone refuses reshapes that cut through a shard, and attention on a CPU, and it may choose another way
to split a product.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from shardplan._dtensor_moves import assemble, dim_of, factor_of, is_tangled, move, reshaped, shard

# A tensor with a letter for each dimension, as in an einsum. "-" stays whole, and so does a size of 1.
Operand = tuple[DTensor, str]
_BATCH = "ABCDEFGHIJKLMNOP"


class _Work:
    """Gives each mesh axis the letter that it splits in the first operand that it splits at all."""

    def __init__(
        self, operands: Sequence[Operand], result: str, sizes: Mapping[str, int] | None = None
    ) -> None:
        self.mesh = operands[0][0].device_mesh
        self.result = result
        self.operands = [
            (tensor, "".join("-" if size == 1 else letter for letter, size in zip(letters, tensor.shape)))
            for tensor, letters in operands
        ]
        pairs = [
            pair for tensor, letters in self.operands for pair in zip(letters, tensor.shape) if pair[0] != "-"
        ]
        self.sizes = dict(reversed(pairs)) | dict(sizes or {})
        # Where a letter has several sizes, as grouped heads do, it must be split evenly in each.
        grouped = {
            letter: math.gcd(size, self.sizes[letter]) for letter, size in pairs if size != self.sizes[letter]
        }
        self.cuts: dict[int, tuple[str, int]] = {}
        for axis in range(self.mesh.ndim):
            for tensor, letters in self.operands:
                dim = dim_of(tensor.placements[axis])
                if dim is not None and letters[dim] != "-":
                    self.cuts[axis] = (letters[dim], factor_of(tensor.placements[axis]))
                    break
        every = [result, *(letters for _, letters in self.operands)]
        while any(size % self.ways(letter) for letter, size in grouped.items()) or any(
            is_tangled(self.placements(letters, Replicate()), self.mesh) for letters in every
        ):
            self.cuts.popitem()

    def ways(self, letter: str) -> int:
        return math.prod(self.mesh.size(axis) * cut[1] for axis, cut in self.cuts.items() if cut[0] == letter)

    def placements(self, letters: str, lacking: Placement) -> list[Placement]:
        found: list[Placement] = [Replicate()] * self.mesh.ndim
        for axis, (letter, factor) in self.cuts.items():
            found[axis] = shard(letters.index(letter), factor) if letter in letters else lacking
        return found

    def is_first_addend(self) -> bool:
        return all(
            cut[0] in self.result or self.mesh.get_local_rank(axis) == 0 for axis, cut in self.cuts.items()
        )

    def local(self, tensor: torch.Tensor, letters: str) -> torch.Tensor:
        moved = move(tensor, self.mesh, self.placements(letters, Replicate()))
        return moved.to_local(grad_placements=self.placements(letters, Partial()))

    def run(self, function: Callable[..., torch.Tensor]) -> DTensor:
        return self.assembled(function(*(self.local(*operand) for operand in self.operands)), self.result)

    def assembled(self, made: torch.Tensor, letters: str) -> DTensor:
        shape = [self.sizes.get(letter, size) for letter, size in zip(letters, made.shape)]
        return assemble(made, self.mesh, self.placements(letters, Partial()), shape)


def _affine(
    function: Callable[..., Any], weight: Operand, x: Operand, bias: DTensor | None, result: str
) -> Any:
    if bias is None:
        return _Work([weight, x], result).run(lambda weight, x: function(x, weight, None))
    if bias.ndim != 1:
        return NotImplemented
    work = _Work([weight, x, (bias, "o")], result)
    # The bias counts once in a sum, but every rank must take part in its gradient.
    return work.run(lambda weight, x, bias: function(x, weight, bias * work.is_first_addend()))


def _linear(input: DTensor, weight: DTensor, bias: DTensor | None = None) -> Any:
    if weight.ndim != 2:
        return NotImplemented
    batch = _BATCH[: input.ndim - 1]
    return _affine(functional.linear, (weight, "oi"), (input, batch + "i"), bias, batch + "o")


def _addmm(input: DTensor, mat1: DTensor, mat2: DTensor, **scales: Any) -> Any:
    def addmm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return torch.addmm(bias, x, weight, **scales)

    return _affine(addmm, (mat2, "io"), (mat1, "bi"), input, "bo")


def _matmul(input: DTensor, other: DTensor) -> Any:
    if min(input.ndim, other.ndim) < 2:
        return NotImplemented
    left, right = (_BATCH[len(_BATCH) + 2 - tensor.ndim :] for tensor in (input, other))
    work = _Work([(other, right + "io"), (input, left + "bi")], max(left, right, key=len) + "bo")
    return work.run(lambda other, input: input @ other)


def _einsum(equation: Any, *operands: Any) -> Any:
    if not isinstance(equation, str) or "->" not in equation:
        return NotImplemented
    tensors = tree_leaves(operands)
    *terms, result = re.split(",|->", equation.replace(" ", ""))
    # Digits stand for the dimensions in an ellipsis, counted from the right.
    spans = [
        "9876543210"[10 + len(term.replace("...", "")) - one.ndim :] for term, one in zip(terms, tensors)
    ]
    terms = [term.replace("...", span) for term, span in zip(terms, spans)]
    if any(len(set(term)) != one.ndim for term, one in zip(terms, tensors)):
        return NotImplemented
    work = _Work(list(zip(tensors, terms))[::-1], result.replace("...", max(spans, key=len)))
    return work.run(lambda *parts: torch.einsum(equation, *parts[::-1]))


def _convolution(function: Callable[..., torch.Tensor], channels: str) -> Callable[..., Any]:
    """`channels` has the letters of the weight's first two dimensions."""

    def convolve(
        input: DTensor, weight: DTensor, bias: DTensor | None = None, *rest: Any, **named: Any
    ) -> Any:
        space, batch = "-" * (weight.ndim - 2), "b" * (input.ndim - weight.ndim + 1)
        if named.get("groups", rest[3] if len(rest) > 3 else 1) != 1:
            # Groups of channels stay whole.
            operands = [(input, batch + "-" + space), (weight, "--" + space)] + (
                [] if bias is None else [(bias, "-")]
            )
            return _Work(operands, batch + "-" + space).run(
                lambda x, w, b=None: function(x, w, b, *rest, **named)
            )
        return _affine(
            lambda *local: function(*local, *rest, **named),
            (weight, channels + space),
            (input, batch + "i" + space),
            bias,
            batch + "o" + space,
        )

    return convolve


def _embedding(input: DTensor, weight: DTensor, padding_idx: int | None = None, **rest: Any) -> Any:
    if any(rest.get(name) for name in ("max_norm", "scale_grad_by_freq", "sparse")):
        return NotImplemented
    batch, rows = _BATCH[: input.ndim], weight.size(0)
    work = _Work([(weight, "vo"), (input, batch)], batch + "o")

    def look_up(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        held = work.local(torch.arange(rows, device=ids.device), "v")
        places = torch.full((rows,), -1, device=ids.device).index_copy(
            0, held, torch.arange(len(held)).to(held)
        )
        places = places.index_select(0, ids.flatten()).view_as(ids)
        found = functional.embedding(
            places.clamp(min=0), table if len(held) else functional.pad(table, (0, 0, 0, 1))
        )
        if padding_idx is not None:
            found = torch.where((ids == padding_idx % rows)[..., None], found.detach(), found)
        return found.masked_fill((places < 0)[..., None], 0)

    return work.run(look_up)


def _attention(
    query: DTensor,
    key: DTensor,
    value: DTensor,
    attn_mask: DTensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **rest: Any,
) -> DTensor:
    batch = _BATCH[: query.ndim - 2]
    queries = batch + ("-" if is_causal else "q") + "-"
    keys = batch[len(batch) + 2 - key.ndim :] + "--"

    def repeated(tensor: DTensor) -> DTensor:
        work = _Work([(tensor, keys)], keys, {batch[-1]: query.size(-3)})
        return work.run(lambda local: local.repeat_interleave(query.size(-3) // tensor.size(-3), -3))

    if (
        rest.get("enable_gqa")
        and key.size(-3) > 1
        and key.size(-3) % _Work([(query, queries)], queries).ways(batch[-1])
    ):
        key, value = repeated(key), repeated(value)
    operands = [(query, queries), (key, keys), (value, keys)]
    if attn_mask is not None:
        operands.append((attn_mask, queries[-attn_mask.ndim :]))
    rest |= {"dropout_p": dropout_p, "is_causal": is_causal}
    return _Work(operands, queries).run(functools.partial(functional.scaled_dot_product_attention, **rest))


def elementwise(function: Callable[..., torch.Tensor], operands: Sequence[DTensor]) -> DTensor:
    letters = _BATCH[: max(operand.ndim for operand in operands)]
    return _Work([(one, letters[len(letters) - one.ndim :]) for one in operands], letters).run(function)


def _by_sample(input: DTensor, batch: str) -> _Work | None:
    """Only the batch stays split, and only if it is split evenly, as many kernels refuse an empty one."""
    work = _Work([(input, batch)], batch)
    return None if work.sizes.get("b", 1) % work.ways("b") else work


def _per_sample(function: Callable[..., Any], holds: Callable[..., bool]) -> Callable[..., Any]:
    """`holds` tells from the arguments whether each row of the result comes from that row of the input."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        if not args or args[0].ndim < 2 or not holds(*args, **kwargs):
            return NotImplemented
        batch = "b".ljust(args[0].ndim, "-")
        if (work := _by_sample(args[0], batch)) is None:
            return NotImplemented
        rest, named = tree_map_only(DTensor, lambda one: work.local(one, "-" * one.ndim), (args[1:], kwargs))
        return work.run(lambda local: function(local, *rest, **named))

    return apply


def _recurrent(function: Callable[..., Any]) -> Callable[..., Any]:
    def recur(input: DTensor, state: Any, weights: Any, *options: Any) -> Any:
        is_packed = len(options) != 6 or not isinstance(options[0], bool)
        if is_packed:
            return NotImplemented
        _, _, dropout, trains, _, batch_first = options
        steps = "b--" if batch_first else "-b-"
        if (dropout and trains) or (work := _by_sample(input, steps)) is None:
            return NotImplemented
        output, *last = function(
            work.local(input, steps),
            tree_map_only(DTensor, lambda one: work.local(one, "-b-"), state),
            [work.local(weight, "-" * weight.ndim) for weight in weights],
            *options,
        )
        return work.assembled(output, steps), *(work.assembled(one, "-b-") for one in last)

    return recur


def _split(tensor: DTensor, size: Any, dim: int = 0) -> Any:
    """Fused projections come apart where they are."""
    dim %= tensor.ndim
    axes = [axis for axis, one in enumerate(tensor.placements) if dim_of(one) == dim]
    if len(axes) != 1 or not isinstance(size, int) or tensor.size(dim) % size:
        return NotImplemented
    parts, factor, placements = (
        tensor.size(dim) // size,
        factor_of(tensor.placements[axes[0]]),
        list(tensor.placements),
    )
    if factor % parts or tensor.size(dim) % factor:
        return NotImplemented
    placements[axes[0]] = shard(dim, factor // parts)
    shape = (*tensor.shape[:dim], size, *tensor.shape[dim + 1 :])
    return tuple(
        assemble(part, tensor.device_mesh, placements, shape)
        for part in tensor.to_local().tensor_split(parts, dim)
    )


def _chunk(tensor: DTensor, chunks: int, dim: int = 0) -> Any:
    return _split(tensor, max(1, -(-tensor.size(dim) // chunks)), dim)


def _reshaping(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def reshape(*args: Any, **kwargs: Any) -> Any:
        stand_ins = tree_map_only(
            DTensor, lambda one: torch.empty(one.shape, dtype=one.dtype, device="meta"), args
        )
        made = function(*stand_ins, **kwargs)
        if not args or made.dtype != args[0].dtype or made.numel() == 0:
            return NotImplemented
        return reshaped(args[0], made.shape)

    return reshape


_RESHAPES = (
    *(torch.Tensor.view, torch.Tensor.reshape, torch.Tensor.flatten, torch.Tensor.unflatten),
    *(torch.Tensor.view_as, torch.Tensor.reshape_as, torch.reshape, torch.flatten, torch.unflatten),
)
_PER_SAMPLE: dict[Any, Callable[..., bool]] = {
    **{
        getattr(functional, f"{kind}_pool{rank}d"): lambda *_, **__: True
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
        for rank in (1, 2, 3)
    },
    **dict.fromkeys((functional.interpolate, functional.group_norm, torch.prelu), lambda *_, **__: True),
    functional.pad: lambda input, pad, *_, **__: len(pad) < 2 * input.ndim,
    functional.instance_norm: lambda _, running_mean=None, **__: running_mean is None,
    functional.embedding_bag: lambda *_, **named: (
        not any(
            named.get(name) is not None and named[name] is not False
            for name in ("max_norm", "scale_grad_by_freq", "sparse", "per_sample_weights")
        )
    ),
}
HANDLERS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    functional.scaled_dot_product_attention: _attention,
    torch.addmm: _addmm,
    torch.einsum: _einsum,
    **dict.fromkeys(
        (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__, torch.mm, torch.bmm), _matmul
    ),
    **dict.fromkeys((torch.split, torch.Tensor.split), _split),
    **dict.fromkeys((torch.chunk, torch.Tensor.chunk), _chunk),
    **{function: _convolution(function, "oi") for function in (torch.conv1d, torch.conv2d, torch.conv3d)},
    **{
        function: _convolution(function, "io")
        for function in (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
    },
    **{function: _per_sample(function, holds) for function, holds in _PER_SAMPLE.items()},
    **{
        function: _recurrent(function) for function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    },
    **{function: _reshaping(function) for function in _RESHAPES},
}
