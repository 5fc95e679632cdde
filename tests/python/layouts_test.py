"""Meshes, layouts and redistribution."""

import copy
import json
import pickle

import numpy as np
import pytest
from shardplan import Error, Layout, Mesh, redistribute

LAYOUTS = [
    ("[x,y]", (6, 8), "x=2,y=4"),
    ("[3.y,-]+x", (24, 5), "x=2,y=4"),
    ("[y.x]", (13,), "x=2,y=2@7,5,3,1"),
    ("[tp:8,-]", (10, 0), "tp=2@4-5"),
    ("[]", (), "x=3"),
    ('{"device_matrix": [2, 4], "tensor_map": [1, -1]}', (4, 4), None),
]


def test_mesh():
    mesh = Mesh("dp=2,tp=2@0,2,1,3")
    assert list(mesh.axes.items()) == [("dp", 2), ("tp", 2)]
    assert (mesh.size, mesh.ranks) == (4, (0, 2, 1, 3))
    assert eval(repr(mesh)) == pickle.loads(pickle.dumps(mesh)) == mesh != Mesh("dp=2,tp=2")
    assert len({mesh, Mesh(str(mesh))}) == 1


@pytest.mark.parametrize("arguments", LAYOUTS)
def test_a_layout_survives_printing_and_pickling(arguments):
    layout = Layout(*arguments)
    for again in (eval(repr(layout)), pickle.loads(pickle.dumps(layout)), copy.deepcopy(layout)):
        assert (again, hash(again), again.mesh) == (layout, hash(layout), layout.mesh)


@pytest.mark.parametrize(("text", "shape", "mesh"), LAYOUTS)
def test_ranges_are_the_commands(command, text, shape, mesh):
    layout = Layout(text, shape, mesh)
    flags = [text, f"--shape={list(shape)}", *([f"--mesh={mesh}"] if mesh else [])]
    ranks = json.loads(command("layout", *flags, "--json").stdout)["ranks"]
    assert tuple(entry["rank"] for entry in ranks) == layout.mesh.ranks
    for entry in ranks:
        assert layout.ranges(entry["rank"]) == [list(map(tuple, dim)) for dim in entry["ranges"]]
        assert layout.local_shape(entry["rank"]) == tuple(entry["shape"])
    assert layout.picture() == command("layout", *flags).stdout


def test_layouts_are_equal_by_placement():
    layout = Layout("[x.y,-]", np.array([8, 3]), Mesh("x=2,y=4"))
    assert len({layout, Layout("[all,-]", [8, 3], "all=8")}) == 1
    assert layout not in (Layout("[y.x,-]", (8, 3), "x=2,y=4"), str(layout), None)
    assert (layout.tile_shape, layout.ranks_holding((5, 0))) == ((1, 3), [5])
    assert json.loads(layout.text("mindspore")) == {"device_matrix": [8], "tensor_map": [0, -1]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Mesh("x=0"), "x"),
        (lambda: Layout("[z]", (4,), "x=2"), "'z'"),
        (lambda: Layout("[x]", (4,), "x=2,x=2"), "x"),
        (lambda: Layout("[x]", (-4,), "x=2"), "negative"),
        (lambda: Layout("[x]", (4,)), "mesh"),
        (lambda: Layout("[x]", (4,), "x=2").ranges(2), "rank 2"),
        (lambda: Layout("[x]", (4,), "x=2").local_shape(-1), "rank -1"),
        (lambda: Layout("[x]", (4,), "x=2").ranks_holding((4,)), "4"),
        (lambda: redistribute(Layout("[x]", (4,), "x=2"), Layout("[x]", (6,), "x=2")), "6"),
        (lambda: redistribute(*[Layout("[x]", (4,), "x=2")] * 2, objective="tim"), "did you mean 'time'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(Error, match=message):
        call()


def test_redistribution_is_the_commands(command):
    source, target = (Layout(text, (16, 16, 16), "x=4,y=2") for text in ("[y,-,x]", "[-,x.y,-]"))
    route = redistribute(source, target, dtype="bfloat16", cluster="a100", for_="portable")
    flags = "--shape 16,16,16 --mesh x=4,y=2 --dtype bfloat16 --cluster a100 --for portable --json"
    printed = json.loads(command("redistribute", "--from", source, "--to", target, *flags.split()).stdout)
    for key in ("received", "sent", "peak", "collectives", "seconds"):
        assert getattr(route, key) == printed[key]
    assert [(step.kind, step.axes, step.group, str(step.target)) for step in route.steps] == [
        (step["kind"], step["axes"], step["group"], step["layout"]) for step in printed["steps"]
    ]
    route.verify()


def tile(whole, layout, rank):
    indices = [np.concatenate([np.arange(*pair) for pair in dim]) for dim in layout.ranges(rank)]
    return whole[np.ix_(*indices)].flatten()


def places(*regions):
    grids = [region.offset + np.tensordot(region.strides, np.indices(region.shape), 1) for region in regions]
    return np.concatenate([grid.flatten() for grid in grids])


@pytest.mark.parametrize("target", [("[-,x.y]", "x=2,y=2"), ("[-,-]", "x=2,y=2"), ("[z,-]", "z=3@2-4")])
def test_the_ranks_parts_carry_it_out(target):
    whole = np.arange(72).reshape(6, 12)
    route = redistribute(Layout("[x,y]", whole.shape, "x=2,y=2"), Layout(target[0], whole.shape, target[1]))
    held = {rank: tile(whole, route.source, rank) for rank in route.source.mesh.ranks}
    for step in route.steps:
        made = {rank: np.full(np.prod(step.target.local_shape(rank)), -1) for rank in step.target.mesh.ranks}
        parts = {rank: step.part(rank) for rank in {*held, *made}}
        sent = {}
        for rank, part in parts.items():
            for local in part.copies:
                made[rank][places(local.target)] = held[rank][places(local.source)]
            for message in (message for turn in part.rounds for message in turn.sends):
                sent[rank, message.peer] = held[rank][places(*message.regions)]
        for rank, part in parts.items():
            for message in (message for turn in part.rounds for message in turn.receives):
                made[rank][places(*message.regions)] = sent[message.peer, rank]
        held = made
    for rank in route.target.mesh.ranks:
        np.testing.assert_array_equal(held[rank], tile(whole, route.target, rank))
