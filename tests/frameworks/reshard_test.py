"""The safetensors library writes what `shardplan reshard` reads, and reads what it writes."""

import json
import os
import pty
import signal
import subprocess
import termios
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import shardplan
import torch
from conftest import BUILD
from safetensors.numpy import load_file, save_file

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64
float8_e4m3fn float8_e5m2 float8_e8m0fnu"""


def write_list(folder, ranks, layouts):
    file = folder / f"{ranks}.json"
    file.write_text(json.dumps({"mesh": f"tp={ranks}", "layouts": layouts}))
    return file


def save(folder, tensors):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_every_dtype_keeps_its_bits_from_1_to_8_to_12_to_1(command, tmp_path):
    whole = {}
    for name in DTYPES.split():
        dtype = getattr(torch, name)
        whole[name] = torch.randint(256, (5, 72 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    source = tmp_path / "model.safetensors"
    safetensors.torch.save_file(whole, source)
    for ranks in (8, 12):
        target = tmp_path / str(ranks)
        command("reshard", source, target, "--to", write_list(tmp_path, ranks, {"*": "[-,3.tp]"}))
        for rank in range(ranks):
            shards = safetensors.torch.load_file(target / f"rank_{rank}.safetensors")
            for name, tensor in whole.items():
                expected = tensor.view(torch.uint8).reshape(5, 3, ranks, -1)[:, :, rank].reshape(5, -1)
                assert shards[name].dtype == tensor.dtype
                assert torch.equal(shards[name].view(torch.uint8), expected), name
        source = target
    command("reshard", source, tmp_path / "1")
    back = safetensors.torch.load_file(tmp_path / "1/model.safetensors")
    assert safetensors.torch.save(back) == safetensors.torch.save(whole)


@pytest.mark.parametrize("file", ["mlp.plan", "strategy.ckpt", "strategy.json"])
def test_plans_and_strategy_files_are_sides(command, examples, tmp_path, file):
    pins = ["--pin", "up=[-,tp]", "--pin", "down=[tp,dp]"]
    command("plan", examples / "mlp.json", "--mesh", "dp=2,tp=4", *pins, "-o", tmp_path / "mlp.plan")
    if file != "mlp.plan":
        command("export", tmp_path / "mlp.plan", "--to", "mindspore", "-o", tmp_path / file)
    values = np.arange(256 * 1024, dtype=np.float32)
    whole = {"up": values.reshape(256, 1024), "down": values.reshape(1024, 256)}
    command("reshard", save(tmp_path / "whole", whole), tmp_path / "ours", "--to", tmp_path / file)
    for rank in range(8):
        shards = load_file(tmp_path / f"ours/rank_{rank}.safetensors")
        np.testing.assert_array_equal(shards["up"], np.hsplit(whole["up"], 4)[rank % 4])
        rows = np.vsplit(whole["down"], 4)[rank % 4]
        np.testing.assert_array_equal(shards["down"], np.hsplit(rows, 2)[rank // 4])
        save(tmp_path / f"rank_{rank}", shards)
    back = tmp_path.with_name(tmp_path.name + "-back")
    report = json.loads(command("reshard", tmp_path, back, "--from", tmp_path / file, "--json").stdout)
    assert (report["source_ranks"], report["target_ranks"], report["tensors"]) == (8, 1, 2)
    np.testing.assert_equal(load_file(report["files"][0]), whole)


def test_a_plan_finds_its_tensors_under_other_names(command, examples, tmp_path):
    plan = tmp_path / "mlp.plan"
    command(
        "plan",
        examples / "mlp.json",
        "--mesh",
        "tp=2",
        "--pin",
        "up=[tp,-]",
        "--pin",
        "down=[tp,-]",
        "-o",
        plan,
    )
    up, down = torch.rand(256, 1024), torch.rand(1024, 256)

    def second_shards(source, *flags):
        target = tmp_path / f"{source}{len(os.listdir(tmp_path))}"
        command("reshard", *flags, tmp_path / source, target, "--to", plan)
        return safetensors.torch.load_file(target / "rank_1.safetensors")

    def refusal(source, tensors):
        safetensors.torch.save_file(tensors, tmp_path / source)
        return command("reshard", tmp_path / source, tmp_path / "none", "--to", plan, status=2).stderr

    tied = torch.nn.ParameterDict({"up": up, "down": down})
    tied["head"] = tied["up"]
    safetensors.torch.save_model(tied, tmp_path / "tied")
    assert torch.equal(second_shards("tied")["head"], up[128:])

    assert "--alias head=up to split both" in refusal("both", {"up": up, "down": down, "head": up.clone()})
    shards = second_shards("both", "--alias", "head=up")
    assert torch.equal(shards["head"], up[128:])
    assert torch.equal(shards["up"], up[128:])
    assert torch.equal(second_shards("both", "--alias", "head=head")["head"], up)
    safetensors.torch.save_file({"up": up * 0, "down": down, "mask": up * 0}, tmp_path / "zeros")
    assert second_shards("zeros")["mask"].shape == up.shape

    message = refusal("renamed", {"head": up, "down": down, "up2": down + 1})
    assert "--alias head=up " in message
    assert "up2" not in message
    with pytest.raises(shardplan.Error, match="aliases={'head': 'up'}"):
        shardplan.reshard(tmp_path / "renamed", tmp_path / "none", to=plan)
    done = shardplan.reshard(tmp_path / "renamed", tmp_path / "aliased", to=plan, aliases={"head": "up"})
    assert torch.equal(safetensors.torch.load_file(done.files[1])["head"], up[128:])

    message = refusal("experts", {"up.0": up[:128].clone(), "up.1": up[128:].clone(), "down": down})
    assert "save_original_format=False" in message
    assert "--alias" not in message


def test_a_plan_with_weights_inside_need_not_fit_in_memory(command, tmp_path):
    weights = np.arange(4096 * 6144, dtype=np.uint32).view(np.float32).reshape(4096, 6144)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2,4096] x) => (float[2,6144] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    plan = tmp_path / "model.plan"
    command("plan", tmp_path / "model.onnx", "--mesh", "tp=2", "--pin", "w=[-,tp]", "-o", plan)
    source = save(tmp_path / "whole", {"w": weights})

    command("reshard", source, tmp_path / "halves", "--to", plan, limits=[f"--data={weights.nbytes}"])
    assert load_file(tmp_path / "halves/rank_1.safetensors")["w"].tobytes() == weights[:, 3072:].tobytes()

    with plan.open("r+b") as file:
        file.seek(weights.nbytes // 2)
        file.write(b"oops")
        file.flush()
        assert "damaged" in command("reshard", source, tmp_path / "none", "--to", plan, status=2).stderr
        file.truncate()
        assert "damaged" in command("reshard", source, tmp_path / "none", "--to", plan, status=2).stderr


@pytest.mark.parametrize("file", ["mlp.plan", "strategy.ckpt"])
def test_optimizer_state_goes_where_a_training_plan_keeps_it(command, examples, tmp_path, file):
    plan, pins = tmp_path / "mlp.plan", ["--pin", "up=[-,-]", "--pin", "up:state=[dp,-]"]
    command("plan", examples / "mlp.json", "--mesh", "dp=2", "--train", "--loss", "mse", *pins, "-o", plan)
    if file != "mlp.plan":
        command("export", plan, "--to", "mindspore", "-o", tmp_path / file)
    up = np.arange(256 * 1024, dtype=np.float32).reshape(256, 1024)
    whole = {"up": up, "up.exp_avg": up + 1, "up:v": up + 2, "down": up.T.copy()}
    command("reshard", save(tmp_path / "whole", whole), tmp_path / "shards", "--to", tmp_path / file)
    shards = load_file(tmp_path / "shards/rank_1.safetensors")
    np.testing.assert_array_equal(shards["up"], up)
    np.testing.assert_array_equal(shards["up.exp_avg"], up[128:] + 1)
    np.testing.assert_array_equal(shards["up:v"], up[128:] + 2)


def test_a_killed_run_leaves_no_shards_and_can_be_rerun(command, tmp_path):
    source, target = save(tmp_path / "whole", {"w": np.arange(100_000)}), tmp_path / "shards"
    arguments = ["reshard", source, target, "--to", write_list(tmp_path, 2, {"w": "[tp]"})]

    command(*arguments, status=-25, limits=["--fsize=1000", "--core=0"])  # SIGXFSZ
    assert list(target.iterdir())
    assert not list(target.rglob("*.safetensors"))
    command(*arguments)
    assert sorted(os.listdir(target)) == ["rank_0.safetensors", "rank_1.safetensors"]


def catches(pid, number):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (number - 1) & 1


def test_a_terminated_run_stops_as_an_interrupted_one_does(tmp_path):
    source, target = save(tmp_path / "whole", {"w": np.arange(10)}), tmp_path / "copy"
    screen, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)  # So the run cannot get past its progress bar.
    with subprocess.Popen([BUILD / "shardplan", "reshard", source, target], stderr=terminal) as run:
        while run.poll() is None and not catches(run.pid, signal.SIGINT):
            time.sleep(0.01)
        run.terminate()
        termios.tcflow(terminal, termios.TCOON)
    os.close(terminal)
    os.close(screen)
    assert run.returncode == 1
    assert not list(target.rglob("*"))


def test_only_a_terminal_gets_a_progress_bar(command, tmp_path):
    source = save(tmp_path / "whole", {"w": np.arange(10)})
    assert command("reshard", source, tmp_path / "quiet").stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([BUILD / "shardplan", "reshard", source, tmp_path / "shown"], stderr=terminal, check=True)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        assert any(b"#] 100%" in shown.read(4096) for _ in range(10))
