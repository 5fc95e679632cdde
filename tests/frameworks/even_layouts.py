"""Plans that store one parameter in each layout that cuts a tensor into equal ranges."""

import itertools

import numpy as np
import shardplan

SHAPE = (24, 48)


def every_layout(parts):
    """Each part of the mesh splits either dimension or none, in any order."""
    layouts = set()
    for order in itertools.permutations(parts):
        for first, second in itertools.combinations_with_replacement(range(len(parts) + 1), 2):
            layouts.add(f"[{'.'.join(order[:first]) or '-'},{'.'.join(order[first:second]) or '-'}]")
    return sorted(layouts)


def spec_of(shapes):
    return {
        "inputs": {},
        "parameters": {name: {"shape": shape} for name, shape in shapes.items()},
        "nodes": [{"op": "Neg", "inputs": [name], "outputs": [f"minus_{name}"]} for name in shapes],
        "outputs": [f"minus_{name}" for name in shapes],
    }


def plan_of(mesh, layouts):
    """Returns the plan and its parameters' names. A layout with fewer entries has a tensor of lower rank."""
    pins = {f"w{index}": layout for index, layout in enumerate(layouts)}
    shapes = {name: SHAPE[: 0 if layout == "[]" else layout.count(",") + 1] for name, layout in pins.items()}
    return shardplan.plan(spec_of(shapes), mesh=mesh, pins=pins, search="propagate"), list(pins)


def iota(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def shard_of(layout, rank):
    """What the rank holds of `iota`."""
    held = [[i for begin, end in ranges for i in range(begin, end)] for ranges in layout.ranges(rank)]
    return iota(layout.shape)[np.ix_(*held)]
