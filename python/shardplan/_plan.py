"""A finished plan, and what can be done with it."""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from shardplan import _core
from shardplan._keywords import dict_of
from shardplan._messages import name_keywords

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Path = str | os.PathLike[str]


class Run(dict[str, "NDArray[Any]"]):
    """The outputs of a run, by name. A training step's include each parameter's new value."""

    losses: list[float]  # Of each training step, before its update.
    seeded: list[str]  # The inputs and parameters that got made-up values.
    magnified_rounding: str  # How an output differs, if verifying found only rounding to blame.
    seconds: float
    peak_bytes: int
    received_bytes: int


class Plan:
    """How every tensor of a graph is split. `plan` and `load` make one, and it never changes."""

    def __init__(self, core: _core.Plan, values: Callable[[], Mapping[str, ArrayLike]] | None = None) -> None:
        self._core = core
        self._values = values  # A module's weights and example inputs.

    @property
    def mesh(self) -> _core.Mesh:
        return self._core.mesh

    @functools.cached_property
    def layouts(self) -> Mapping[str, _core.Layout]:
        """By tensor. A training step also has `NAME:use`, `NAME:grad` and `NAME:state` for a parameter."""
        return self._core.layouts()

    @functools.cached_property
    def summary(self) -> Mapping[str, Any]:
        """What `shardplan plan --json` prints."""
        summary: dict[str, Any] = json.loads(self._core.json())
        return summary

    def text(self, *, notation: str = "native", unfold: bool = False) -> str:
        """What `shardplan plan` prints."""
        return self._core.text(notation, unfold)

    def save(self, path: Path) -> None:
        """Writes a plan file, which `load` and the command read."""
        self._core.save(os.fsencode(path))

    def report(self, path: Path) -> None:
        """Writes the report, as one HTML file."""
        self._core.report(os.fsencode(path))

    def trace(self, path: Path) -> None:
        """Writes each device's predicted timeline in Chrome trace format."""
        self._core.trace(os.fsencode(path))

    def export(self, to: str, path: Path | None = None) -> dict[str, Any]:
        """The plan for "dtensor", "jax" or "mindspore", written to `path` too if there is one.

        The result is the file's JSON, except that MindSpore's file is bytes, under "strategy". In each case
        "not_carried" lists what the file leaves out.
        """
        try:
            if path is None and to != "mindspore":
                return self._core.export_as_dict(to)
            content, not_carried = self._core.export(to, os.fsencode(path or ""))
        except _core.Error as error:
            name_keywords(error)
            raise
        if path is not None:
            self._core.write(os.fsencode(path), content)
        return {"strategy": content, "not_carried": not_carried} if to == "mindspore" else json.loads(content)

    def run(
        self,
        inputs: Mapping[str, ArrayLike] | None = None,
        *,
        verify: bool = False,
        steps: int | None = None,
        seed: int | None = None,
    ) -> Run:
        """Runs the plan on simulated devices.

        `inputs` has inputs and parameters by name. Those that have no value get one from `seed`, with a
        warning if no seed is given. `verify` also runs the graph unsharded, and raises `Failure` on a
        mismatch. A training plan takes `steps` steps on the same inputs.
        """
        from shardplan import _arrays

        given = dict_of("inputs", inputs, "arrays")
        if self._values:
            # A training step drops the weights that its loss does not depend on.
            given = {name: value for name, value in self._values().items() if name in self.layouts} | given
        run = Run()
        (
            outputs,
            run.losses,
            run.seeded,
            run.magnified_rounding,
            run.seconds,
            run.peak_bytes,
            run.received_bytes,
        ) = self._core.run(_arrays.lend(given), seed, steps, bool(verify))
        for name, shape, dtype, output in outputs:
            run[name] = _arrays.adopt(shape, dtype, output)
        if run.seeded and seed is None:
            warnings.warn(
                f"no value was given for {', '.join(run.seeded)}; using seeded values", stacklevel=2
            )
        return run

    def _repr_html_(self) -> str:
        return self._core.frame()

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Plan on {self.mesh}>"

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return _from_bytes, (self._core.serialize(),)


def _from_bytes(content: bytes) -> Plan:
    return Plan(_core.load(b"plan", content))


def load(path: Path) -> Plan:
    """Reads a plan file."""
    return Plan(_core.load(os.fsencode(path), None))
