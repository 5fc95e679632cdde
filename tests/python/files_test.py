"""Reports, pictures and checkpoints."""

import html
import json

import numpy as np
import pytest
import shardplan
from safetensors.numpy import load_file, save_file
from specs import mlp

LAYOUTS = {"mesh": "x=3", "layouts": {"w": "[x,-]"}}
WEIGHTS = np.arange(24).reshape(6, 4)


def test_a_notebook_gets_the_commands_report(command, tmp_path):
    plan = shardplan.plan(mlp(), devices=4)
    plan.save(tmp_path / "plan")
    plan.report(tmp_path / "ours.html")
    command("report", tmp_path / "plan", "-o", tmp_path / "theirs.html")
    page = (tmp_path / "theirs.html").read_text()
    assert (tmp_path / "ours.html").read_text() == page
    assert f'srcdoc="{html.escape(page)}"' in plan._repr_html_()


def test_layouts_and_redistributions_draw_themselves():
    split, whole = (shardplan.Layout(text, (8,), "x=4") for text in ("[x]", "[-]"))
    assert "<svg" in split._repr_svg_() != whole._repr_svg_()
    assert "all-gather" in shardplan.redistribute(split, whole)._repr_html_()


@pytest.fixture
def source(tmp_path):
    save_file({"w": WEIGHTS}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_reshard_there_and_back(source, tmp_path):
    seen = []
    split = shardplan.reshard(
        source, tmp_path / "split", to=LAYOUTS, progress=lambda *pair: seen.append(pair)
    )
    np.testing.assert_equal([load_file(file)["w"] for file in split.files], np.split(WEIGHTS, 3))
    assert seen[-1][0] == seen[-1][1] > 0
    (tmp_path / "layouts.json").write_text(json.dumps(LAYOUTS))
    (whole,) = shardplan.reshard(
        tmp_path / "split", tmp_path / "whole", from_=tmp_path / "layouts.json"
    ).files
    np.testing.assert_equal(load_file(whole)["w"], WEIGHTS)


def test_a_layout_keeps_its_own_mesh_and_shape(source, tmp_path):
    layout, half = (shardplan.Layout("[a,b]", shape, "b=2,a=2") for shape in [(6, 4), (6, 2)])
    halves = [{"size": np.int64(2), "layout": half}] * 2

    def second_shard(target, entry):
        to = {"mesh": "a=2,b=2", "layouts": {"w": entry}}
        return load_file(shardplan.reshard(source, tmp_path / target, to=to).files[1])["w"]

    np.testing.assert_equal(second_shard("bare", layout), WEIGHTS[3:, :2])
    np.testing.assert_equal(
        second_shard("full", {"layout": layout, "shape": np.array([6, 4])}), WEIGHTS[3:, :2]
    )
    np.testing.assert_equal(second_shard("parts", {"dim": 1, "parts": halves}), WEIGHTS[3:, ::2])
    for entry, fault in [
        (half, "is for the shape"),
        ({"layout": layout, "shape": [6, 2]}, "its shape is"),
        ({"layout": layout, "mesh": "a=2,b=2"}, "its mesh is"),
        ({"dim": 1, "parts": [halves[0], {"size": 2, "layout": "[a,b]"}]}, "its mesh is"),
        ({"dim": 1, "parts": [{"size": 4, "layout": half}]}, "has the size 4"),
    ]:
        with pytest.raises(shardplan.Error, match=fault):
            second_shard("refused", entry)


def test_an_exception_in_progress_leaves_no_checkpoint(source, tmp_path):
    with pytest.raises(ZeroDivisionError):
        shardplan.reshard(source, tmp_path / "split", to=LAYOUTS, progress=lambda *_: 1 / 0)
    assert list(tmp_path.rglob("*.safetensors")) == [source]
