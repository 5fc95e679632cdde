"""Sharded training of a small transformer against PyTorch's autograd and optimizers, in float64."""

import json

import numpy as np
import pytest
import torch
from torch import nn

BATCH, SEQUENCE, WIDTH, HEADS, VOCABULARY = 4, 10, 24, 3, 37


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.before_mlp = nn.LayerNorm(WIDTH)
        self.gate = nn.Linear(WIDTH, 2 * WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        parts = self.qkv(self.before_attention(x)).split(WIDTH, dim=-1)
        q, k, v = (part.reshape(BATCH, SEQUENCE, HEADS, -1).transpose(1, 2) for part in parts)
        position = torch.arange(SEQUENCE)
        scores = (q @ k.transpose(2, 3) * 0.25).masked_fill(position[:, None] < position, -torch.inf)
        x = x + self.mix((scores.softmax(-1) @ v).transpose(1, 2).reshape(BATCH, SEQUENCE, WIDTH))
        normal = self.before_mlp(x)
        return x + self.down(nn.functional.silu(self.gate(normal)) * self.up(normal))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, ids):
        return self.blocks(self.embedding(ids)) @ self.embedding.weight.T


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("flags", "make_optimizer", "microbatches"),
    [
        ("--devices=1", torch.optim.AdamW, 1),
        ("--mesh=dp=2,tp=3 --recipe=fsdp-tp --recompute=selective", torch.optim.AdamW, 1),
        ("--devices=6 --search=random", torch.optim.AdamW, 1),
        (
            "--devices=4 --recipe=ddp --optimizer=sgd --learning-rate=0.125 --accumulate=3",
            lambda parameters: torch.optim.SGD(parameters, lr=0.125),
            3,
        ),
    ],
)
def test_three_steps(command, tmp_path, flags, make_optimizer, microbatches):
    torch.manual_seed(0)
    model = Transformer().double()
    # The exporter merges parameters that are equal, as fresh norms are.
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    ids, target = torch.randint(VOCABULARY, (2, microbatches, BATCH, SEQUENCE))
    target[:, 1, 3:] = -100
    graph = tmp_path / "m.onnx"
    torch.onnx.export(
        model, ids[0], graph, input_names=["ids"], do_constant_folding=False, opset_version=13, dynamo=False
    )
    line = ["run", graph, "--train", "--loss=cross-entropy", "--steps=3", "--json", *flags.split()]
    for name, value in {"ids": ids, "target": target}.items():
        np.save(tmp_path / f"{name}.npy", value.squeeze(0).numpy())
        line.append(f"--input={name}={tmp_path / name}.npy")
    report = json.loads(command(*line, f"--output-dir={tmp_path}/out").stdout)
    results = {name: np.load(path) for name, path in report["files"].items()}

    optimizer, losses = make_optimizer(model.parameters()), []
    for _ in range(3):
        optimizer.zero_grad()
        logits = torch.cat([model(microbatch) for microbatch in ids])
        loss = nn.functional.cross_entropy(logits.reshape(-1, VOCABULARY), target.flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(report["losses"], losses, rtol=1e-9)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(results[f"{name}:grad"], parameter.grad, atol=1e-9, rtol=0, err_msg=name)
        np.testing.assert_allclose(results[name], parameter.detach(), atol=1e-9, rtol=0, err_msg=name)
