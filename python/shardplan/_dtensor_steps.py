"""Functions that are spelt out in simpler ones, so that their operands can stay sharded."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from shardplan._dtensor_strides import strides_of


def _dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Each rank draws the mask that one device would, and uses its own part."""
    if not training or p == 0 or not input.is_cpu:
        return NotImplemented
    form = torch.empty_strided(input.shape, strides_of(input), dtype=input.dtype, device="meta")
    mask = functional.dropout(torch.ones_like(form, device=input.device), p)
    return input.mul_(mask) if inplace else input * mask


def _attention_with_dropout(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The fused kernel would drop the same weights in every shard."""
    if not dropout_p:
        return NotImplemented
    if torch.is_autocast_enabled(device := query.device.type):
        # Autocast lowers the operands, and leaves the steps alone.
        def lowered(one: Any) -> Any:
            is_cast = one is not None and one.is_floating_point() and one.dtype != torch.float64
            return one.to(torch.get_autocast_dtype(device)) if is_cast else one

        query, key, value, attn_mask = map(lowered, (query, key, value, attn_mask))
        with torch.autocast(device, enabled=False):
            return _attention_with_dropout(
                query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
            )
    if enable_gqa:
        key, value = (
            torch.stack([one] * (query.size(-3) // one.size(-3)), -3).flatten(-4, -3) for one in (key, value)
        )
    dtype = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(dtype) @ key.to(dtype).mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
    if attn_mask is not None:
        is_flags = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -math.inf) if is_flags else scores + attn_mask
    weights = functional.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout_p)
    return (weights @ value.to(dtype)).to(query.dtype)


def _batch_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """The statistics are those of the whole batch."""
    dims, count = [0, *range(2, input.ndim)], input.numel() // max(input.size(1), 1)
    x = input.to(torch.promote_types(input.dtype, torch.float32))

    def by_channel(values: torch.Tensor) -> torch.Tensor:
        return values.view(-1, *[1] * (input.ndim - 2))

    if training and count > 1:
        mean = x.sum(dims) / count
        x = x - by_channel(mean)
        variance = x.square().sum(dims) / count
        with torch.no_grad():
            for running, seen in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
                if running is not None:
                    running.data.lerp_(seen.to(running.dtype), momentum)
    elif not training and running_mean is not None and running_var is not None:
        x, variance = x - by_channel(running_mean), running_var.to(x.dtype)
    else:
        return NotImplemented
    scale = (variance + eps).rsqrt()
    x = x * by_channel(scale if weight is None else scale * weight)
    return (x if bias is None else x + by_channel(bias)).to(input.dtype)


IN_STEPS: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: _attention_with_dropout,
    functional.batch_norm: _batch_norm,
}
