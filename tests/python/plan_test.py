"""Planning gives what the command gives, from each kind of model."""

import gc
import inspect
import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import shardplan
from shardplan import Error, Failure, Layout, Mesh
from specs import mlp, node

# Keywords, and the flags that mean the same.
OPTIONS = [
    (
        {"devices": 6, "cluster": "a100", "memory": "1 GiB", "time_limit": 600, "explain": "w0"},
        "--devices 6 --cluster a100 --memory 1GiB --time-limit 600 --explain w0",
    ),
    (
        {"mesh": Mesh("a=2,b=2"), "pins": {"w*": "[a,-]", "w1": Layout("[-,b]", (16, 16), "a=2,b=2")}},
        "--mesh a=2,b=2 --pin w*=[a,-] --pin w1=[-,b]",
    ),
    (
        {"search": "random", "seed": 5, "for_": "portable", "memory": 10**9},
        "--search random --seed 5 --for portable --memory 1GB",
    ),
    (
        {"train": True, "loss": "mse", "optimizer": "sgd", "learning_rate": 0.5, "accumulate": np.int64(3)},
        "--train --loss mse --optimizer sgd --learning-rate 0.5 --accumulate 3",
    ),
    (
        {
            "train": True,
            "loss": "mse",
            "freeze": ["w0"],
            "recompute": "full",
            "recipe": "fsdp",
            "overlap": "none",
            "eager": True,
        },
        "--train --loss mse --freeze w0 --recompute full --recipe fsdp --overlap none --eager",
    ),
]


@pytest.fixture
def spec_file(tmp_path):
    path = tmp_path / "my modèle.json"
    path.write_text(json.dumps(mlp(batch="batch")))
    return path


@pytest.mark.parametrize(("keywords", "flags"), OPTIONS)
def test_keywords_are_the_commands_flags(command, spec_file, tmp_path, keywords, flags):
    plan = shardplan.plan(spec_file, dims={"batch": 12}, **keywords)
    line = ["plan", spec_file, "--dim=batch=12", *flags.split()]
    assert str(plan) == command(*line, "-o", tmp_path / "theirs", "--trace", tmp_path / "their trace").stdout
    assert plan.summary == json.loads(command(*line, "--json").stdout)
    assert {name: str(layout) for name, layout in plan.layouts.items()} == plan.summary["layouts"]
    plan.save(tmp_path / "ours")
    plan.trace(tmp_path / "our trace")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    assert (tmp_path / "our trace").read_bytes() == (tmp_path / "their trace").read_bytes()


def test_each_planning_flag_has_a_keyword(command):
    flags = re.findall(r"(?m)^  --([a-z-]+)", command("plan", "--help").stdout.partition("Planning:")[2])
    renamed = {"dim": "dims", "pin": "pins", "for": "for_"}
    keywords = {renamed.get(flag, flag.replace("-", "_")) for flag in flags}
    assert {"devices", "eager"} <= keywords <= set(inspect.signature(shardplan.plan).parameters)


def test_a_dict_may_hold_numpy_values_and_layouts():
    spec = mlp(batch=np.int64(8)) | {"mesh": Mesh("x=4"), "layouts": {"w0": Layout("[-,x]", (16, 16), "x=4")}}
    plan = shardplan.plan(spec)
    assert (plan.mesh, plan.layouts["w0"]) == (Mesh("x=4"), spec["layouts"]["w0"])


def test_onnx_as_a_file_bytes_or_a_proto(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 2] x) => (float[n, 1] y) <float[2, 1] w = {2, 3}> { y = MatMul(x, w) }""")
    onnx.save(model, tmp_path / "m.onnx")
    inputs = {"x": np.float32([[1, 10], [100, 0], [0, 1]])}
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), model.SerializeToString(), model):
        assert shardplan.plan(source, devices=2, inputs=inputs).run(inputs)["y"].tolist() == [
            [32],
            [200],
            [3],
        ]


def test_a_plan_keeps_its_own_copy_of_an_input_that_fixes_a_shape():
    inputs = {"x": {"shape": [6]}, "shape": {"shape": [2], "dtype": "int64"}}
    shape = np.array([2, 3])
    spec = {"inputs": inputs, "nodes": [node("Reshape", "x shape", "y")], "outputs": ["y"]}
    plan = shardplan.plan(spec, devices=2, inputs={"shape": shape})
    shape[:] = 3, 2
    gc.collect()
    assert plan.run({"shape": np.array([2, 3])}, seed=0)["y"].shape == (2, 3)
    with pytest.raises(Error, match="is a constant"):
        plan.run({"shape": shape}, seed=0)


def test_saving_loading_and_pickling(tmp_path):
    plan = shardplan.plan(mlp(), devices=4, train=True, loss="mse")
    plan.save(tmp_path / "plan")
    for again in (shardplan.load(tmp_path / "plan"), pickle.loads(pickle.dumps(plan))):
        assert (again.summary, again.layouts) == (plan.summary, plan.layouts)
    assert [path.name for path in tmp_path.iterdir()] == ["plan"]


def test_saving_never_replaces_the_model(spec_file):
    before = spec_file.read_bytes()
    with pytest.raises(Error, match="would overwrite"):
        shardplan.plan(spec_file, dims={"batch": 2}).save(spec_file)
    assert spec_file.read_bytes() == before


@pytest.mark.parametrize("target", ["dtensor", "jax", "mindspore"])
def test_exports_are_the_commands(command, tmp_path, target):
    plan = shardplan.plan(mlp(), mesh="x=4", pins={"w0": "[-,x]", "w1": "[x,-]", "x": "[-,-]"})
    plan.save(tmp_path / "plan")
    printed = command("export", tmp_path / "plan", "--to", target, "-o", tmp_path / "theirs", "--json").stdout
    export, theirs = plan.export(target, tmp_path / "ours"), (tmp_path / "theirs").read_bytes()
    assert (tmp_path / "ours").read_bytes() == theirs
    assert repr(plan.export(target)) == repr(export)
    assert export["not_carried"] == json.loads(printed)["not_carried"]
    assert export["strategy"] == theirs if target == "mindspore" else export == json.loads(theirs)


ROWS = shardplan.Layout("[a,-]", (16, 16), "a=4,b=2")


def test_a_pinned_layout_brings_its_mesh():
    assert shardplan.plan(mlp(), pins={"w0": ROWS}).layouts["w0"] == ROWS


def test_a_layout_may_be_a_dict_in_mindspores_form():
    form = {"device_matrix": (4, 2), "tensor_map": np.array([1, -1])}
    assert shardplan.plan(mlp(), pins={"w0": form}).layouts["w0"] == Layout(form, (16, 16)) == ROWS


def test_none_is_a_keyword_left_out():
    keywords = dict.fromkeys(list(inspect.signature(shardplan.plan).parameters)[1:])
    assert shardplan.plan(mlp(), **keywords).summary == shardplan.plan(mlp()).summary


def test_a_spec_may_hold_floats_that_json_lacks():
    spec = {"inputs": {}, "constants": {"NaN": {"value": [-np.inf, np.nan, 1]}}, "outputs": ["y"]}
    spec["nodes"] = [{"op": "Neg", "inputs": ["NaN"], "outputs": ["y"]}]
    np.testing.assert_array_equal(shardplan.plan(spec, devices=2).run()["y"], [np.inf, np.nan, -1])


def test_a_keyword_of_the_wrong_type_leaves_the_heap_sound():
    script = """
import contextlib, shardplan
for _ in range(100):
    with contextlib.suppress(shardplan.Error):
        shardplan.plan({}, search=1)
"""
    uncached = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | uncached)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: shardplan.plan("absent.json"), Error, "cannot read absent.json"),
        (lambda: shardplan.plan("absent\udcff.json"), Error, r"absent\\xff"),
        (lambda: shardplan.plan(b"\x01\x02"), Error, "ONNX"),
        (lambda: shardplan.plan(mlp() | {"nodez": []}), Error, "did you mean 'nodes'"),
        (lambda: shardplan.plan(mlp(), devices=2.5), Error, "devices '2.5'"),
        (lambda: shardplan.plan(mlp(), time_limit="soon"), Error, "^time_limit cannot be 'soon'"),
        (lambda: shardplan.plan(mlp(), loss="mse"), Error, "^loss needs train=True"),
        (lambda: shardplan.plan(mlp(), train=True), Error, "with loss='mse' or loss='cross-entropy'"),
        (lambda: shardplan.plan(mlp(batch="batch")), Error, "^input 'x'.* with dims={'batch': SIZE}$"),
        (lambda: shardplan.plan(mlp(), train=True, loss="mse", freeze="a --dim"), Error, "^freeze 'a --dim'"),
        (lambda: shardplan.plan(mlp(), inputs={"z": np.zeros(1)}), Error, "unknown input 'z'"),
        (lambda: shardplan.plan(mlp(), memory=10), Failure, "fit"),
        (lambda: shardplan.plan(mlp()).save("/absent/plan"), Failure, "cannot write /absent/plan"),
        (lambda: shardplan.plan(mlp()).export("jaz"), Error, "did you mean 'jax'"),
        (lambda: shardplan.load(__file__), Error, "plan file"),
        (lambda: shardplan.plan(mlp(), mesh="a=2,b=4", pins={"w0": ROWS}), Error, "on a=4,b=2, but the mesh"),
        (lambda: shardplan.plan(mlp()).run({0: np.zeros(1)}), Error, "unknown input '0'"),
        (lambda: shardplan.plan(mlp()).run(np.zeros(2)), TypeError, "dict of arrays"),
        (lambda: shardplan.plan(mlp()).run(seed=-1), Error, "^seed must be .* at least 0 .*not -1"),
        (lambda: shardplan.plan(mlp()).run(seed=2**64), Error, "^seed must .* fits in 64 bits"),
        (lambda: shardplan.plan(mlp()).run(steps=1.5), Error, "^steps must be an integer"),
        (lambda: shardplan.plan(mlp(), pins=["x=[-,-]"]), TypeError, "^pins must be a dict of layouts"),
        (lambda: shardplan.plan(mlp(), dims=[("batch", 8)]), TypeError, "^dims must be a dict of sizes"),
        (lambda: shardplan.plan(mlp(), inputs=np.zeros(2)), TypeError, "^inputs must be a dict of arrays"),
        (lambda: shardplan.plan(mlp(), explain=True), TypeError, "^explain must be a name or a list"),
        (lambda: shardplan.redistribute(ROWS, ROWS, for_="jax"), Error, "^for_ 'jax'"),
        (lambda: Layout(("a", None), (4, 4), "a=2"), TypeError, "a layout must be text"),
        (lambda: shardplan.plan(7), TypeError, "cannot plan"),
        (lambda: shardplan.plan(mlp(), np.zeros(1)), TypeError, "torch.nn.Module"),
    ],
)
def test_errors(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, ValueError) == (kind is Error)
    assert type(pickle.loads(pickle.dumps(caught.value))) is kind


def test_planning_imports_no_framework(examples):
    script = "import shardplan, sys; print(shardplan.plan(sys.argv[1]).layouts, *sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", script, examples / "mlp.json"], text=True
    ).split()
    assert {"shardplan", "numpy", "torch", "onnx", "jax"} & set(modules) == {"shardplan"}


def test_a_hugging_face_config_is_sent_to_its_own_command(examples):
    with pytest.raises(shardplan.Error, match="make a graph of it with shardplan-hf"):
        shardplan.plan(examples / "configs/llama3-8b.json")


def test_an_unknown_subject_lists_each_name_once(examples):
    with pytest.raises(shardplan.Error, match=r"\(known: active, down, up, wide, x, y\)"):
        shardplan.plan(examples / "mlp.json", explain="other")


def test_a_layout_in_a_spec_keeps_its_mesh():
    layout = shardplan.Layout("[a,b]", (8, 16), "b=2,a=2")
    spec = mlp() | {"layouts": {"x": layout}}
    assert shardplan.plan(spec).layouts["x"] == layout
    for model, options in [(spec | {"mesh": "a=2,b=2"}, {}), (spec, {"mesh": "a=2,b=2"})]:
        with pytest.raises(shardplan.Error, match="is a layout on b=2,a=2, but the mesh is a=2,b=2"):
            shardplan.plan(model, **options)
