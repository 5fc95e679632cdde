"""Calls that PyTorch's ONNX exporter gets wrong by itself, against PyTorch. Many share one trace."""

import math

import numpy as np
import pytest
import shardplan
import torch
from shardplan import pytorch
from torch import nn
from torch.nn import functional

INF, NAN = math.inf, math.nan
attend = functional.scaled_dot_product_attention
cross_entropy = functional.binary_cross_entropy_with_logits


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


# Causal, with two tokens of padding on the left of the first sequence.
SEEN = torch.ones(4, 4).tril().bool() & (torch.arange(4) >= torch.tensor([2, 0]).view(2, 1, 1, 1))
BIAS = randn(2, 1, 4, 4).masked_fill(~SEEN, -INF)
HEADS = randn(2, 4, 4, 2)
BINS = torch.tensor([0, 0, 2, 2, 2])
WIDE = torch.tensor([[-200, -110, -18, 0], [100, 99, 0, 0], [-110, -111, 200, 1e-8]])
TINY = torch.tensor([1e-10, -3e-8, 1e-5, 0.003, 0, -0.9, 4])
TIES = torch.tensor([[0.0, 0, 0, 0], [1, 2, 2, 1], [3, 0, -1, -1], [2, 2, 2, 2]])
SIDES = torch.tensor([0.0, -0.0, 1, -1, 3, -3])
LARGE = torch.tensor([1_700_000_001, -1_700_000_001, 2**62 + 1, -6, 0])


def mean_into(x, **options):
    return x[:4].scatter_reduce(0, BINS, x, "mean", **options)


SMOOTH = {
    "bool_mask": (lambda x: attend(x, x.sin(), x.cos(), SEEN), HEADS),
    "float_mask": (lambda x: attend(x, x.sin(), x.cos(), BIAS, scale=0.3), HEADS),
    "learned_mask": (lambda x: attend(HEADS, HEADS, HEADS, x + BIAS), randn(4, 4)),
    "grouped_heads": (lambda x: attend(x, x[:, :2], x[:, 2:], SEEN, enable_gqa=True), HEADS),
    "one_query": (lambda x: attend(x[:, :, :1], x, x, SEEN[:, :, :1]), randn(2, 1, 4, 8)),
    "scatter_mean": (mean_into, randn(5)),
    "scatter_mean_of_updates": (lambda x: mean_into(x, include_self=False), randn(5)),
    "divisor": (lambda x: functional.avg_pool2d(x, 2, divisor_override=1), HEADS),
    "divisor_ceil": (lambda x: functional.avg_pool2d(x, (3, 2), 2, 1, True, False, 5), randn(2, 6, 5)),
    "divisor_3d": (lambda x: functional.avg_pool3d(x, 2, divisor_override=3), HEADS),
    "no_divisor": (lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False), HEADS),
    "logsigmoid": (functional.logsigmoid, WIDE),
    "cross_entropy": (lambda x: cross_entropy(x, torch.full_like(x, 0.25), reduction="none"), WIDE),
    "logaddexp": (lambda x: torch.logaddexp(x, x[:, :1]), WIDE),
    "logaddexp2": (lambda x: torch.logaddexp2(x, x[:, :1]), WIDE),
    "logcumsumexp": (lambda x: x.flatten().logcumsumexp(-1), WIDE),
    "remainder": (lambda x: x % 0.1 + SIDES % x[2], randn(6)),
    "angle": (lambda x: torch.view_as_complex(x).angle(), torch.tensor([[-1.0, 0], [0, 2], [1, -3]])),
    "log1p": (torch.log1p, TINY),
    "expm1": (torch.expm1, TINY),
    "atan2": (lambda x: torch.atan2(x[:, None], SIDES), SIDES),
    "atan2_across": (lambda x: torch.atan2(SIDES[:, None], x), SIDES),
}
KINKS = {
    "clamp_below": (lambda x: x.clamp(min=0), TIES),
    "clamp_above": (lambda x: x.clamp(max=2), TIES),
    "clamp_double": (lambda x: x.double().clamp(max=2.0).float(), TIES),
    "clamp_both": (lambda x: x.clamp(0, 2.0), TIES),
    "clamp_min": (lambda x: x.clamp_min(0), TIES),
    "clamp_max": (lambda x: x.clamp_max(2), TIES),
    "clip_in_place": (lambda x: (x * 2).clip_(min=0), TIES),
    "clamp_tensor": (lambda x: x.clamp(min=TIES[1]), TIES),
    "clamp_tensors": (lambda x: x.clamp(TIES[0], TIES[1]), TIES),
    "clamp_min_tensor": (lambda x: x.clamp_min(x[0, 0]), TIES),
    "clamp_max_tensor": (lambda x: x.clamp_max(x[1, 1]), TIES),
    "max": (lambda x: x.max(1)[0], TIES),
    "min": (lambda x: x.min(-1, keepdim=True).values, TIES),
    "pool_whole": (lambda x: functional.adaptive_max_pool2d(x.view(2, 2, 4), 1), TIES),
    "pool_1d": (lambda x: functional.adaptive_max_pool1d(x, 1), TIES),
    "pool_3d": (lambda x: functional.adaptive_max_pool3d(x.view(2, 2, 2, 2), 1), TIES),
    "pool_windows": (lambda x: functional.adaptive_max_pool2d(x[None, None], 2), TIES),
    "std": (lambda x: x.std(1), TIES),
    "std_of_all": (lambda x: x.std(), TIES * 0),
    "std_mean": (lambda x: sum(torch.std_mean(x, [-1], correction=0, keepdim=True)), TIES),
    "norm": (lambda x: x.norm(p=3, dim=1), TIES),
    "norm_below_one": (lambda x: torch.linalg.vector_norm(x, 0.5, 1, True), TIES),
    "norm_of_scalar": (lambda x: x.norm(dim=0) + x.norm(p=3, dim=0), torch.tensor(-2.0)),
    "norm_of_all": (lambda x: torch.linalg.vector_norm(x, keepdim=True), TIES),
}
EDGES = {
    "floor": (lambda x: torch.div(x, 3, rounding_mode="floor"), LARGE),
    "trunc": (lambda x: torch.div(x, torch.tensor(-7), rounding_mode="trunc"), LARGE),
    "float_floor": (lambda x: x[:, None] // x, torch.tensor([1, 0.1, -0.1, 0, -7, INF])),
    "bfloat_floor": (lambda x: torch.div(x, 3, rounding_mode="floor"), torch.tensor([416, -500]).bfloat16()),
    "integer_remainder": (lambda x: x % -7 + x // 5 + 20 // (x - 1), LARGE),
    "large_remainder": (lambda x: x % 7, torch.tensor([1e10, -1e10])),
    "integer_clamp": (lambda x: x.clamp(min=-1), LARGE),
    "integer_mean": (mean_into, torch.tensor([-3, -4, 5, 1, 1])),
    "nan_query": (lambda x: attend(x, HEADS, HEADS, SEEN), HEADS.index_fill(2, torch.tensor(3), NAN)),
    "infinite_sums": (lambda x: torch.logaddexp(x[:, None], x), torch.tensor([-INF, INF, 0, NAN])),
    "infinite_sides": (lambda x: torch.atan2(x[:, None], x), torch.tensor([-INF, INF, 0, -1, NAN])),
    "log1p_ends": (torch.log1p, torch.tensor([-1, INF, -2, 1e30])),
    "expm1_ends": (torch.expm1, torch.tensor([-INF, INF, -200, 200])),
    "max_of_nan": (lambda x: x.max(1)[0], torch.tensor([[1, NAN, 2], [-INF, -INF, -INF]])),
    "half_cross_entropy": (SMOOTH["cross_entropy"][0], WIDE.half()),
    "half_mask": (lambda x: attend(x, x, x.abs(), SEEN), HEADS.half()),
    "bfloat_log1p": (torch.log1p, TINY.bfloat16()),
    "bfloat_expm1": (torch.expm1, TINY.bfloat16()),
    "double_atan2": (lambda x: torch.atan2(x[:, None], x), SIDES.double()),
}
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-14}


class Calls(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.own = nn.ParameterDict(
            {name: nn.Parameter(x.clone(), x.is_floating_point()) for name, (_, x) in cases.items()}
        )

    def forward(self, x):
        return {name: call(self.own[name]) for name, (call, _) in self.cases.items()}


class Joined(Calls):
    def forward(self, x):
        return torch.cat([each.flatten() for each in super().forward(x).values()]) * x


def assert_all_close(run, wanted, atol):
    wrong = []
    for name, tensor in wanted.items():
        expected = (tensor.double() if tensor.is_floating_point() else tensor).detach().numpy()
        got = run[name].astype(expected.dtype)
        if tensor.dtype in TOLERANCES:
            is_close = np.allclose(got, expected, TOLERANCES[tensor.dtype], atol, equal_nan=True)
        else:
            is_close = np.array_equal(got, expected)
        if got.shape != expected.shape or not is_close:
            wrong.append(f"{name}: {got.tolist()} for {expected.tolist()}")
    assert not wrong, "\n".join(wrong)


def test_values_are_pytorchs():
    module, x = Calls(SMOOTH | KINKS | EDGES), torch.ones(1)
    run = shardplan.plan(module, x, devices=2, search="random").run()
    assert_all_close(run, module(x), 1e-30)


def test_gradients_are_pytorchs():
    module, x = Joined(SMOOTH | KINKS), torch.ones(1)
    output = module(x)
    # The slope of the loss is 1 to 2 at every element, however large.
    target = output.detach() - (torch.linspace(0.5, 1, len(output)) * len(output))
    functional.mse_loss(output, target).backward()
    plan = shardplan.plan(module, x, devices=2, search="random", train=True, loss="mse", optimizer="sgd")
    wanted = {f"{name}:grad": each.grad for name, each in module.named_parameters()}
    assert_all_close(plan.run({"target": target.numpy()}), wanted, 1e-5)


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 16)

    def forward(self, x, is_token):
        q, k, v = self.qkv(x).unflatten(-1, (8, 2)).transpose(1, 2).split([4, 2, 2], 1)
        position = torch.arange(x.shape[1])
        seen = (position[:, None] >= position) & is_token[:, None, None]
        masks = seen, torch.where(seen, 0, -INF)
        return sum(attend(q, k, v, mask, enable_gqa=True) for mask in masks)


def test_masked_attention_stores_no_scores_and_no_mask():
    inputs = torch.ones(2, 5, 8), torch.ones(2, 5, dtype=torch.bool)
    graph = pytorch.to_onnx(Padded(), inputs, named_dims={"x": {1: "length"}, "is_token": {1: "length"}})
    for options in ({}, {"train": True, "loss": "mse"}):
        plan = shardplan.plan(graph, devices=1, dims={"length": 4096}, **options)
        assert plan.summary["peak_bytes"] < 4096 * 4096


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x.logcumsumexp(0), "`logcumsumexp` needs a fixed size along dimension 0"),
        (lambda x: functional.adaptive_max_pool2d(x, 3), r"`adaptive_max_pool2d` cannot cut \[4, 4\]"),
    ],
)
def test_what_has_no_translation_is_named(call, cause):
    module = nn.Module()
    module.forward = call
    with pytest.raises(pytorch.TraceError, match=cause):
        pytorch.to_onnx(module, torch.ones(2, 4, 4), named_dims={"x": {0: "batch"}})
