"""JAX, on host devices, holds and computes what the plan says."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shardplan
import shardplan.jax
from even_layouts import SHAPE, every_layout, iota, plan_of, shard_of
from jax.sharding import NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 12)

MLP = {
    "inputs": {"x": {"shape": [48, 24]}},
    "parameters": {"up": {"shape": [24, 96]}, "down": {"shape": [96, 24]}},
    "nodes": [
        {"op": "MatMul", "inputs": ["x", "up"], "outputs": ["wide"]},
        {"op": "Tanh", "inputs": ["wide"], "outputs": ["active"]},
        {"op": "MatMul", "inputs": ["active", "down"], "outputs": ["y"]},
    ],
    "outputs": ["y"],
}


def assert_placed(array, layout):
    indices = array.sharding.devices_indices_map(array.shape)
    assert {device.id for device in indices} == set(layout.mesh.ranks)
    for device, slices in indices.items():
        theirs = [[piece.indices(size)[:2]] for piece, size in zip(slices, array.shape, strict=True)]
        assert theirs == [list(ranges) for ranges in layout.ranges(device.id)], f"{layout}, rank {device.id}"


def mlp(shardings, parameters, x):
    hold = jax.lax.with_sharding_constraint
    up, down = (hold(parameters[name], shardings.compute[name]) for name in ("up", "down"))
    return hold(jnp.tanh(x @ up), shardings.intermediates["active"]) @ down


def random_values(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("mesh", "parts"),
    [
        ("dp=2,tp=4", ["dp", "tp/2", "tp%2"]),
        ("x=2,one=1,y=2,z=2@5,0,7,2,1,4,3,6", ["x", "y", "z"]),
        ("tp=8@4-11", ["tp/4", "tp/2%2", "tp%2"]),
        ("x=4,x_0=3", ["x/2", "x%2", "x_0"]),
        ("x=3,y=4", ["rank/6", "rank/2%3", "rank%2"]),
        ("x=1", ["x"]),
    ],
)
def test_each_device_holds_our_ranges(mesh, parts):
    plan, names = plan_of(mesh, [*every_layout(parts), "[]"])
    shardings, layouts = shardplan.jax.shardings(plan), plan.layouts
    for name in names:
        array = jax.device_put(iota(layouts[name].shape), shardings.parameters[name])
        assert_placed(array, layouts[name])
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, shard_of(layouts[name], shard.device.id))


@pytest.mark.parametrize(
    ("mesh", "pins", "meshes"),
    [
        ("dp=2,tp=4", {"x": "[dp,-]", "up": "[dp,tp]", "down": "[tp.dp,-]", "y": "[dp.tp,-]"}, 1),
        ("tp=8@7,6,5,4,0-3", {"x": "[tp/4,-]", "up": "[-,tp%4]"}, 1),
        ("x=6", {"x": "[x/2,x%2]", "up": "[x/3,x%3]", "y": "[x,-]"}, 2),
    ],
)
def test_a_jitted_model_gives_the_unsharded_result(mesh, pins, meshes):
    plan = shardplan.plan(MLP, mesh=mesh, pins=pins)
    shardings = shardplan.jax.shardings(plan)
    assert len(shardings.meshes) == meshes
    parameters, x = random_values(up=(24, 96), down=(96, 24)), random_values(x=(48, 24))["x"]
    y = jax.jit(
        lambda parameters, x: mlp(shardings, parameters, x),
        in_shardings=(shardings.parameters, shardings.inputs["x"]),
        out_shardings=shardings.outputs["y"],
    )(parameters, x)
    np.testing.assert_allclose(y, np.tanh(x @ parameters["up"]) @ parameters["down"], atol=1e-4)
    assert_placed(y, plan.layouts["y"])


def test_a_jitted_training_step_gives_our_gradients():
    plan = shardplan.plan(MLP, mesh="dp=2,tp=4", train=True, loss="mse", recipe="fsdp-tp")
    shardings = shardplan.jax.shardings(plan)
    parameters, batch = random_values(up=(24, 96), down=(96, 24)), random_values(x=(48, 24), target=(48, 24))

    def loss_of(parameters, batch):
        return jnp.mean((mlp(shardings, parameters, batch["x"]) - batch["target"]) ** 2)

    loss, gradients = jax.jit(
        jax.value_and_grad(loss_of),
        in_shardings=(shardings.parameters, shardings.inputs),
        out_shardings=(shardings.outputs["loss"], shardings.gradients),
    )(parameters, batch)
    ours = plan.run(parameters | batch)
    np.testing.assert_allclose(loss, ours["loss"], rtol=1e-5)
    for name, value in parameters.items():
        np.testing.assert_allclose(gradients[name], ours[f"{name}:grad"], atol=1e-5)
        assert_placed(gradients[name], plan.layouts[f"{name}:grad"])
        assert_placed(jax.device_put(value, shardings.compute[name]), plan.layouts[f"{name}:use"])
        assert_placed(
            jax.device_put(value, shardings.optimizer_state[f"{name}:m"]), plan.layouts[f"{name}:state"]
        )


def test_an_uneven_split_is_refused_as_jax_refuses_it():
    mesh = shardplan.jax.shardings(plan_of("x=5", ["[-,-]"])[0]).mesh
    with pytest.raises(ValueError, match="divi"):
        jax.device_put(iota(SHAPE), NamedSharding(mesh, PartitionSpec("x")))
    with pytest.raises(shardplan.Error, match="'w0'.*unevenly"):
        shardplan.jax.shardings(plan_of("x=5", ["[x,-]"])[0])


def test_it_takes_a_file_or_a_dict_and_other_devices(command, tmp_path):
    plan, _ = plan_of("x=2", ["[x,-]"])
    plan.save(tmp_path / "p.plan")
    command("export", tmp_path / "p.plan", "--to", "jax", "-o", tmp_path / "p.json")
    expected = shardplan.jax.shardings(plan)
    assert shardplan.jax.shardings(tmp_path / "p.json") == expected
    assert shardplan.jax.shardings(json.loads((tmp_path / "p.json").read_text())) == expected
    assert [device.id for device in shardplan.jax.shardings(plan, jax.devices()[::-1]).mesh.devices] == [
        11,
        10,
    ]
    with pytest.raises(shardplan.Error, match="needs 2 devices, and there are 1"):
        shardplan.jax.shardings(plan, jax.devices()[:1])
    for wrong in (tmp_path / "p.plan", {"mesh": "x=2"}):
        with pytest.raises(shardplan.Error, match="--to jax"):
            shardplan.jax.shardings(wrong)
