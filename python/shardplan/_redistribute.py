"""From one layout of a tensor to another."""

import os

from shardplan import _core
from shardplan._messages import name_keywords
from shardplan._plan import Path


def redistribute(
    source: _core.Layout,
    target: _core.Layout,
    *,
    dtype: str = "float32",
    cluster: Path | None = None,
    objective: str = "time",
    for_: str | None = None,
) -> _core.Redistribution:
    """Plans the steps from one layout of a tensor to another."""
    try:
        return _core.redistribute(
            source,
            target,
            dtype=dtype,
            cluster=None if cluster is None else os.fspath(cluster),
            objective=objective,
            for_=for_,
        )
    except _core.Error as error:
        name_keywords(error)
        raise
