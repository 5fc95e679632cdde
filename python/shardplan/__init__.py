"""Plans how to split the tensors of a graph over devices, and proves the plan by running it."""

from shardplan._core import (
    Copy,
    Error,
    Failure,
    Layout,
    Mesh,
    Message,
    Part,
    Redistribution,
    Region,
    Round,
    Step,
    __version__,
)
from shardplan._plan import Plan, Run, load
from shardplan._planning import plan
from shardplan._redistribute import redistribute
from shardplan._reshard import Resharded, reshard

__all__ = [
    "Copy",
    "Error",
    "Failure",
    "Layout",
    "Mesh",
    "Message",
    "Part",
    "Plan",
    "Redistribution",
    "Region",
    "Resharded",
    "Round",
    "Run",
    "Step",
    "__version__",
    "load",
    "plan",
    "redistribute",
    "reshard",
]
