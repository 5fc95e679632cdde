"""Reads the JSON of an export."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardplan import Error, Plan

Source = Plan | Mapping[str, Any] | str | os.PathLike[str]


def read_export(source: Source, target: str, framework: str) -> Mapping[str, Any]:
    """Takes a plan, or its export as a dict or a path."""
    if isinstance(source, Plan):
        source = source.export(target)
    try:
        export = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except ValueError as error:
        raise Error(f"{source} is not JSON; make it with `shardplan export --to {target}`") from error
    if not isinstance(export, Mapping) or export.get("format") != f"shardplan-{target}":
        raise Error(f"this is not an export for {framework}; make one with `shardplan export --to {target}`")
    if export["version"] != 1:
        raise Error(f"the export has version {export['version']}, and this shardplan reads version 1")
    return export
