"""MindSpore's own loader slices as our strategy files say, and we read its files as it does."""

import mindspore as ms
import numpy as np
import pytest
import shardplan
from even_layouts import SHAPE, every_layout, iota, plan_of, shard_of, spec_of
from mindspore.train.node_strategy_pb2 import ParallelStrategyMap
from safetensors.numpy import load_file, save_file

PLAIN = ["[-,-]", "[dp,-]", "[-,tp]", "[tp,dp]", "[dp.tp,-]", "[tp/2,tp%2]", "[-,dp.tp/2]", "[tp]"]


def export(command, plan, file):
    plan.save(file.with_suffix(".plan"))
    command("export", file.with_suffix(".plan"), "--to", "mindspore", "-o", file)
    return str(file)


def assert_sliced_alike(strategy, plan, names, folder):
    """MindSpore shards an unsharded checkpoint by the strategy file."""
    layouts = plan.layouts
    (folder / "whole/rank_0").mkdir(parents=True)
    whole = [{"name": name, "data": ms.Tensor(iota(layouts[name].shape))} for name in names]
    ms.save_checkpoint(whole, str(folder / "whole/rank_0/w.ckpt"))
    ms.parallel.transform_checkpoints(str(folder / "whole"), str(folder / "shards"), "w", None, strategy)
    for rank in plan.mesh.ranks:
        shards = ms.load_checkpoint(str(folder / f"shards/rank_{rank}/w{rank}.ckpt"))
        for name in names:
            ours = shard_of(layouts[name], rank)
            np.testing.assert_array_equal(
                shards[name].asnumpy(), ours, f"{layouts[name]}, rank {rank}", strict=True
            )


def merged(strategy, name, layout):
    shards = [ms.Parameter(ms.Tensor(shard_of(layout, rank)), name) for rank in layout.mesh.ranks]
    return ms.parallel.merge_sliced_parameter(shards, ms.parallel.build_searched_strategy(strategy)).asnumpy()


def write_with_mindspore(file, entries):
    """Takes (device matrix, tensor map, other fields) by name."""
    strategy = ParallelStrategyMap(current_stage=1)
    strategy.parallel_strategy_item.add(node_name="Default/MatMul-op0").parallel_strategys.stage = 0
    for name, (matrix, tensor_map, others) in entries.items():
        stacked = isinstance(tensor_map[0], list)
        fields = {
            "field": 0,
            "opt_weight_shard_step": 0,
            "opt_weight_shard_size": 0,
            "param_split_shape": [{}],
        }
        fields |= {"dev_matrix": [{"dim": matrix}], "indices_offset": [{}], **others}
        fields["tensor_map"] = [{"dim": axes} for axes in (tensor_map if stacked else [tensor_map])]
        strategy.parallel_layout_item.add(param_name=name, parallel_layouts=fields)
    file.write_bytes(strategy.SerializeToString())
    return str(file)


def shared(step, size):
    return {"opt_weight_shard_step": step, "opt_weight_shard_size": size}


@pytest.mark.parametrize(
    ("file", "mesh", "layouts"),
    [
        ("s.ckpt", "dp=2,tp=4", [*every_layout(["dp", "tp/2", "tp%2"]), "[tp.dp]", "[]"]),
        ("s.ckpt", "x=2,y=3", every_layout(["x", "y"]) + every_layout(["rank/2", "rank%2"])),
        (
            "s.json",
            "dp=2,tp=4",
            [*PLAIN, "[tp.dp,-]", "[tp%2.tp/2,-]", "[dp.tp%2,-]", "[tp/2.tp%2]", "[tp.dp]"],
        ),
        ("s.json", "x=1", ["[x,-]"]),
    ],
)
def test_its_slices_are_ours(command, tmp_path, file, mesh, layouts):
    plan, names = plan_of(mesh, layouts)
    assert_sliced_alike(export(command, plan, tmp_path / file), plan, names, tmp_path)


@pytest.mark.parametrize("file", ["s.ckpt", "s.json"])
def test_it_merges_our_shards(command, tmp_path, file):
    plan, names = plan_of("dp=2,tp=4", PLAIN)
    strategy = export(command, plan, tmp_path / file)
    for name in names:
        np.testing.assert_array_equal(
            merged(strategy, name, plan.layouts[name]), iota(plan.layouts[name].shape)
        )


def test_optimizer_state_survives_a_round_trip(command, examples, tmp_path):
    pins = {"up": "[-,-]", "up:state": "[dp,-]"}
    plan = shardplan.plan(
        examples / "mlp.json", mesh="dp=2", train=True, loss="mse", pins=pins, for_="mindspore"
    )
    strategy = export(command, plan, tmp_path / "s.ckpt")
    up = iota((256, 1024))
    optimizer = ms.nn.AdamWeightDecay([ms.Parameter(ms.Tensor(up, ms.float32), "up")])
    moments = [optimizer.moments1[0].name, optimizer.moments2[0].name]
    # The file does not name the last, so MindSpore leaves it whole.
    whole = {name: up + index for index, name in enumerate(["up", *moments, "accu_grads.up"])}
    (tmp_path / "whole/rank_0").mkdir(parents=True)
    save_file(whole, tmp_path / "whole/rank_0/w.safetensors")
    folders = [str(tmp_path / name) for name in ("whole", "shards")]
    ms.parallel.transform_checkpoints(*folders, "w", None, strategy, output_format="safetensors")
    second = load_file(tmp_path / "shards/rank_1/w1.safetensors")
    for name in moments:
        np.testing.assert_array_equal(second[name], whole[name][128:])
    command("reshard", tmp_path / "shards", tmp_path / "back", "--from", strategy)
    np.testing.assert_equal(load_file(tmp_path / "back/model.safetensors"), whole)


def test_the_file_is_byte_for_byte_in_its_schema(command, examples, tmp_path):
    pins = {"x": "[dp,-]", "up": "[-,tp]", "wide": "[dp,tp]", "down": "[tp,-]"}
    plan = shardplan.plan(examples / "mlp.json", mesh="dp=2,tp=4", pins=pins, search="propagate")
    export(command, plan, tmp_path / "s.ckpt")
    content = (tmp_path / "s.ckpt").read_bytes()
    strategy = ParallelStrategyMap.FromString(content)
    strategy.DiscardUnknownFields()
    assert strategy.SerializeToString() == content
    slices = {
        item.node_name: [list(one.dim) for one in item.parallel_strategys.parallel_strategy]
        for item in strategy.parallel_strategy_item
    }
    assert slices["_VirtualDataset"] == [[2, 1]]
    assert slices["wide"] == [[2, 1], [1, 4]]


def test_we_read_its_files_as_it_does(tmp_path):
    entries = {
        "repeated_right": ([2, 2, 2], [2, 1], {}),
        "repeated_left": ([2, 1, 4], [1, 0], {}),
        "stacked": ([2, 2, 2], [[0, 2], [1]], {}),
        "stacked_and_whole": ([4, 2], [[-1], [0, 1]], {}),
        "all_copies": ([4, 2], [0, -1], shared(2, -1)),
        "some_copies": ([4, 2], [-1, 0], shared(2, 2)),
        "minor_copies": ([2, 4], [1, -1], shared(1, 2)),
        "scattered_copies": ([2, 2, 2], [1, -1], shared(1, 4)),
        "nearest_copies": ([2, 2, 2], [-1, 1], shared(1, 2)),
        "stacked_and_copies": ([2, 2, 2], [[0, 2], [-1]], shared(2, 2)),
    }
    strategy = write_with_mindspore(tmp_path / "s.ckpt", entries)
    plan = shardplan.plan(spec_of(dict.fromkeys(entries, SHAPE)), strategy=strategy, search="propagate")
    assert_sliced_alike(strategy, plan, entries, tmp_path)


def test_we_read_fields_and_rows_set_by_hand_as_it_does(tmp_path):
    entries = {
        "fields": ([4, 1], [1, 0], {"field": 3}),
        "by_hand": ([4, 1], [1, 0], {"param_split_shape": [{"dim": [7, 7, 7, 3]}]}),
    }
    strategy = write_with_mindspore(tmp_path / "s.ckpt", entries)
    plan = shardplan.plan(spec_of(dict.fromkeys(entries, SHAPE)), strategy=strategy, search="propagate")
    for name in entries:
        np.testing.assert_array_equal(merged(strategy, name, plan.layouts[name]), iota(SHAPE))
