"""Running plans on NumPy arrays."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import shardplan
from shardplan import Error, Failure
from specs import mlp, node, one_op

DTYPES = [np.dtype(code) for code in (*"dfelihbLIHB?", ml_dtypes.bfloat16)]


def values(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) / 4 for name, shape in shapes.items()}


def test_a_run_gives_numpys_result_and_its_counts():
    given = values(x=(8, 16), w0=(16, 16), w1=(16, 16))
    plan = shardplan.plan(mlp(), mesh="a=2,b=3", pins={"w0": "[a,b]"})
    run = plan.run(given, verify=True)
    expected = np.tanh(np.tanh(given["x"] @ given["w0"]) @ given["w1"])
    np.testing.assert_allclose(run["y"], expected, atol=1e-6)
    assert (list(run), run.seeded, run.losses) == (["y"], [], [])
    assert run.received_bytes == plan.summary["received_bytes"] > 0
    assert run.peak_bytes == plan.summary["peak_bytes"]


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype_however_it_is_stored(dtype):
    x = (np.arange(35).reshape(5, 7) % 11).astype(dtype)
    plan = shardplan.plan(one_op("Transpose", x.shape, dtype.name), mesh="a=3", pins={"x": "[a,-]"})
    forms = [
        x,
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        x[::-1].copy()[::-1],
        np.frombuffer(x.tobytes(), dtype).reshape(x.shape),
        unaligned(x),
        x.byteswap().view(dtype.newbyteorder()),
    ]
    for form in forms:
        np.testing.assert_array_equal(plan.run({"x": form})["y"], x.T, strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_scalars_and_empty_arrays(shape):
    x = np.full(shape, 2, np.float32)
    y = shardplan.plan(one_op("Neg", shape), devices=2).run({"x": x[()]})["y"]
    np.testing.assert_array_equal(y, -x, strict=True)


def test_any_byte_but_zero_is_true():
    x = np.uint8([0, 1, 2, 255]).view(bool)
    assert shardplan.plan(one_op("Not", [4], "bool"), devices=1).run({"x": x})["y"].tobytes() == b"\1\0\0\0"


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize(("op", "attrs"), [("Identity", {}), ("Flatten", {"axis": 0}), ("Abs", {})])
def test_outputs_own_their_memory(devices, op, attrs):
    x = np.ones((256, 256), np.float32)
    plan = shardplan.plan(one_op(op, x.shape, **attrs) | {"outputs": ["y", "x"]}, devices=devices)
    y, same = plan.run({"x": x}).values()
    assert not (np.shares_memory(y, x) or np.shares_memory(same, x) or np.shares_memory(y, same))
    x[:] = 7
    plan.run({"x": x})
    del plan, x
    gc.collect()
    y += 1
    assert (y == 2).all() and (same == 1).all()


PEAK_GROWTH = """
import numpy as np, shardplan
from specs import one_op
def peak():  # Not ru_maxrss, which starts at the peak of the parent process.
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
def growth(x, devices):
    plan = shardplan.plan(one_op("ReduceMax", x.shape), mesh=f"a={devices}", pins={"x": "[a,-]"})
    before = peak()
    assert plan.run({"x": x})["y"] == 1
    return (peak() - before) * 1024 / x.nbytes
x = np.ones((8192, 8192), np.float32)
x.flags.writeable = False
print(growth(x, 1), growth(x, 8), growth(x[::-1], 8))
"""


def test_only_a_strided_input_is_copied():
    printed = subprocess.check_output([sys.executable, "-c", PEAK_GROWTH], cwd=Path(__file__).parent)
    whole, split, strided = map(float, printed.split())
    assert max(whole, split) < 0.1 and strided > 0.9


def test_training_is_the_commands_and_can_be_resumed(command, tmp_path):
    given = values(x=(8, 16), target=(8, 16), w0=(16, 16), w1=(16, 16))
    untouched = {name: value.copy() for name, value in given.items()}
    plan = shardplan.plan(mlp(), devices=4, train=True, loss="mse", optimizer="sgd", learning_rate=0.5)
    run = plan.run(given, steps=4, verify=True)
    np.testing.assert_equal(given, untouched)
    plan.save(tmp_path / "plan")
    for name, value in given.items():
        np.save(tmp_path / name, value)
    inputs = [f"--input={name}={tmp_path / name}.npy" for name in given]
    printed = command(
        "run", tmp_path / "plan", *inputs, "--steps=4", "--json", "--output-dir", tmp_path / "out"
    )
    report = json.loads(printed.stdout)
    assert run.losses == report["losses"] == sorted(set(run.losses), reverse=True)
    np.testing.assert_equal(dict(run), {name: np.load(path) for name, path in report["files"].items()})
    half = plan.run(given, steps=2)
    assert plan.run(given | {name: half[name] for name in ("w0", "w1")}, steps=2).losses == run.losses[2:]


def test_values_that_are_not_given_are_seeded():
    plan = shardplan.plan(mlp(), devices=2)
    with pytest.warns(UserWarning, match="no value was given for w0, w1"):
        run = plan.run(values(x=(8, 16)))
    assert run.seeded == ["w0", "w1"]
    assert (plan.run(seed=1)["y"] == plan.run(seed=1)["y"]).all()
    assert (plan.run(seed=1)["y"] != plan.run(seed=2)["y"]).any()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": {"x": np.zeros((8, 16))}}, "float64"),
        ({"inputs": {"x": np.zeros((8, 15), np.float32)}}, r"\[8,15\]"),
        ({"inputs": {"x": np.zeros((8, 16), np.complex64)}}, "input 'x'.*complex64"),
        ({"inputs": {"x": None}}, "input 'x'.*object"),
        ({"inputs": {"w3": np.zeros(1)}}, "unknown input 'w3'"),
        ({"steps": 2}, "train"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(Error, match=message):
        shardplan.plan(mlp(), devices=2).run(**keywords)


def test_bad_data_is_a_failure():
    inputs = {"table": {"shape": [4]}, "ids": {"shape": [1], "dtype": "int64"}}
    plan = shardplan.plan({"inputs": inputs, "nodes": [node("Gather", "table ids", "y")], "outputs": ["y"]})
    with pytest.raises(Failure, match="9"):
        plan.run({"ids": [9]}, seed=0)
