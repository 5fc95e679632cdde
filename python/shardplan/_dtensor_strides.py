"""The strides that a DTensor would have on one device."""

from typing import Any

import torch

from shardplan._dtensor_moves import whole


def strides_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Those that it would have on one device, where they decide whether a reshape is a view."""
    return tuple(getattr(tensor, "_unsharded_strides", None) or tensor.stride())


def set_strides(tensor: Any, strides: tuple[int, ...]) -> None:
    tensor._unsharded_strides = strides


def whole_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Has the strides that it would have on one device, unless its elements overlap there."""
    gathered, strides, reach = whole(tensor), strides_of(tensor), 1
    for stride, size in sorted(zip(strides, tensor.shape)):
        if size > 1 and stride < reach:
            strides = torch.empty(tensor.shape, device="meta").stride()
            break
        reach += stride * (size - 1)
    with torch.inference_mode(False):  # So that it counts its versions.
        copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=gathered.device)
    return copy.copy_(gathered)
