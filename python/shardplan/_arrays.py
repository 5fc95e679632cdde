"""NumPy arrays on their way into the library and out of it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardplan._core import Output


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


@functools.cache
def _dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 - teaches NumPy the name.
    return np.dtype(name)


def lend(inputs: Mapping[str, ArrayLike]) -> list[tuple[str, str, object]]:
    """Copies only the arrays that are strided, unaligned or in the other byte order."""
    lent: list[tuple[str, str, object]] = []
    for name, value in inputs.items():
        array = np.asarray(value, order="C")
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
        lent.append((str(name), _name_of(array.dtype), array))
    return lent


def adopt(shape: tuple[int, ...], dtype: str, output: Output) -> NDArray[Any]:
    return np.ndarray(shape, _dtype_named(dtype), memoryview(output))
