"""Plans of PyTorch modules, against PyTorch's own results."""

import collections
import functools
import inspect
import pickle

import numpy as np
import onnx
import pytest
import shardplan
import torch
from shardplan import pytorch
from torch import nn

Pair = collections.namedtuple("Pair", ["low", "high"])


class Tricky(nn.Module):
    """Has all that an exporter would fold, merge, rename or train by mistake."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(12, 8)
        self.norms = nn.ModuleList(nn.LayerNorm(8) for _ in range(2))
        self.frozen = nn.Linear(8, 8, bias=False).requires_grad_(False)
        self.drop = nn.Dropout(0.5)
        self.head = nn.Linear(8, 12, bias=False)
        self.head.weight = self.embed.weight
        self.unused = nn.Parameter(torch.ones(3), requires_grad=False)
        self.register_buffer("table", torch.linspace(1, 2, 8), persistent=False)
        self.register_buffer("shift", torch.linspace(0, 1, 8))
        self.plain = torch.linspace(2, 3, 8)

    def forward(self, ids):
        x = self.norms[0](self.embed(ids)) * self.table + self.shift
        return self.head(self.norms[1](self.drop(self.frozen(x) * self.plain)))


class Apply(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


IDS = torch.arange(12).reshape(4, 3)


def assert_close(array, tensor, tolerance=1e-5):
    np.testing.assert_allclose(array.astype(np.float32), tensor.detach().float(), tolerance, tolerance)


def test_a_module_runs_with_its_own_weights_and_is_left_as_it_was():
    module = Tricky()
    module.norms[0].eval()
    modes, weight = [part.training for part in module.modules()], module.embed.weight
    plan = shardplan.plan(module, IDS, mesh="x=4", pins={"embed.weight": "[x,-]", "ids": "[x,-]"})
    assert [part.training for part in module.modules()] == modes
    assert module.embed.weight is weight and module.head.weight is weight
    assert_close(plan.run(verify=True)["output"], module.eval()(IDS))
    with torch.no_grad():
        weight.mul_(2)
    assert_close(plan.run({"ids": IDS.flip(0).numpy()})["output"], module(IDS.flip(0)))
    module.load_state_dict({"frozen.weight": torch.eye(8)}, strict=False, assign=True)
    assert_close(plan.run()["output"], module(IDS))
    assert "the module in evaluation mode" in plan.summary["assumptions"]
    with pytest.raises(shardplan.Error, match="has no value.* saved without its weights"):
        pickle.loads(pickle.dumps(plan)).run({"ids": IDS.numpy()}, seed=1)


def test_a_training_step_changes_what_pytorch_would():
    module = Tricky().eval()
    plan = shardplan.plan(
        module, IDS, devices=2, train=True, loss="cross-entropy", optimizer="sgd", learning_rate=0.5
    )
    run = plan.run({"target": IDS.numpy()}, verify=True)
    loss = nn.functional.cross_entropy(module(IDS).flatten(0, 1), IDS.flatten())
    loss.backward()
    trained = {name: each for name, each in module.named_parameters() if each.grad is not None}
    assert run.losses[0] == pytest.approx(loss.item(), rel=1e-5)
    assert {name.removesuffix(":grad") for name in plan.layouts if name.endswith(":grad")} == set(trained)
    for name, each in trained.items():
        assert_close(run[name], each - 0.5 * each.grad)


class Stops(nn.Module):
    """Has a parameter for each way to stop a gradient."""

    def __init__(self):
        super().__init__()
        names = ["detach", "data", "no_grad", "view", "rounded", "written", "teacher", "frozen [*]"]
        self.own = nn.ParameterDict({name: torch.randn(5, 5) for name in names})
        self.own["frozen [*]"].requires_grad_(False)
        self.embed = nn.Embedding(12, 5, padding_idx=-9)
        self.temperature = nn.Parameter(torch.tensor(0.7))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids):
        own, x = self.own, self.embed(ids)
        self.calls += 1
        with torch.no_grad():
            squared, turned = own["no_grad"] ** 2, own["view"].T
            taught = (x @ own["teacher"]).tanh()
        scaled = own["rounded"] * 3
        table = (own["written"] * 2).detach().clamp_(-1, 1)
        table[1] += own["written"][2]
        terms = [
            own["detach"].detach() @ own["detach"],
            own["data"].data.sin() * own["data"],
            squared * own["no_grad"],
            turned * own["view"],
            scaled + (scaled.round() - scaled).detach(),
            table * own["frozen [*]"],
        ]
        return (x @ sum(terms) / 10 + taught) * self.temperature * self.calls * self.temperature.item()


def test_gradients_stop_where_pytorchs_do(tmp_path):
    torch.manual_seed(0)
    module = Stops()
    with torch.no_grad():
        pytorch.save(module, IDS, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx")
    plan = shardplan.plan(tmp_path / "m.onnx", devices=3, search="random", train=True, loss="mse")
    assert "no lasting change to buffers such as 'calls'" in plan.summary["assumptions"]
    run = plan.run({"ids": IDS.numpy(), "target": np.ones((4, 3, 5), np.float32)}, verify=True)
    (module(IDS) - 1).square().mean().backward()
    wanted = {f"{name}:grad": each.grad for name, each in module.named_parameters() if each.grad is not None}
    assert {name for name in run if name.endswith(":grad")} == set(wanted)
    for name, gradient in wanted.items():
        assert_close(run[name], gradient)


class Attending(nn.Module):
    """Takes views that suit only the strides of its own results, with a learned bias and complex numbers."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(12, 8)
        self.bias = nn.Parameter(torch.randn(1, 2, 3, 3))
        self.angles = nn.Parameter(torch.randn(3, 2))

    def forward(self, ids):
        x = self.embed(ids).view(4, 3, 2, 4).transpose(1, 2)
        turns = torch.polar(torch.ones(3, 2), self.angles)
        turns = turns * turns.detach()[..., 1].unsqueeze(-1)
        turned = torch.view_as_real(torch.view_as_complex(x.reshape(4, 2, 3, 2, 2)) * turns[None]).flatten(3)
        attend = functools.partial(nn.functional.scaled_dot_product_attention, x, turned, x)
        merged = attend(self.bias).transpose(1, 2).contiguous().view(4, 3, 8)
        stopped = attend(self.bias.detach()).transpose(1, 2).view(4, 3, 8)
        return merged + stopped * attend(self.bias * 2).view(4, 3, 8)


def test_attention_with_a_learned_bias_and_complex_rotations_trains():
    torch.manual_seed(0)
    module = Attending()
    plan = shardplan.plan(module, IDS, devices=2, recipe="ddp", train=True, loss="mse")
    run = plan.run({"target": np.ones((4, 3, 8), np.float32)})
    (module(IDS) - 1).square().mean().backward()
    for name, each in module.named_parameters():
        assert_close(run[f"{name}:grad"], each.grad)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, gradient: -gradient)


def hooked(x):
    x.register_hook(torch.neg)
    return x


def rounded_in_secret(x):
    x.detach().round_()
    return x


@pytest.mark.parametrize(
    ("after", "options", "cause"),
    [
        (Reversed.apply, {}, "autograd.Function Reversed"),
        (hooked, {}, "hook"),
        (rounded_in_secret, {}, "in place"),
        (torch.sin, {"scale_grad_by_freq": True}, "scale_grad_by_freq"),
    ],
)
def test_a_gradient_that_would_differ_is_refused(after, options, cause):
    module = nn.Sequential(nn.Embedding(12, 2, **options), Apply(after))
    graph = pytorch.to_onnx(module, IDS)
    with pytest.raises(shardplan.Error, match=f"cannot be trained: .*{cause}"):
        shardplan.plan(graph, devices=2, train=True, loss="mse")
    values = {"input": IDS.numpy(), "0.weight": module[0].weight.detach().numpy()}
    assert_close(shardplan.plan(graph, devices=2).run(values)["output"], module(IDS))


def test_parameters_on_the_meta_device_keep_their_names_and_shapes():
    with torch.device("meta"):
        module = Tricky()
        graph = pytorch.to_onnx(module, torch.zeros(4, 3, dtype=torch.int64))
    weights = [each for each in onnx.load_from_string(graph).graph.initializer if not each.doc_string]
    shapes = {name: list(each.shape) for name, each in module.named_parameters()}
    assert {each.name: list(each.dims) for each in weights} == shapes
    assert module.embed.weight.is_meta
    plan = shardplan.plan(graph, devices=2)
    assert set(shapes) <= set(plan.layouts)
    with pytest.raises(shardplan.Error, match="saved without its weights"):
        plan.run({"ids": IDS.numpy()})


def test_a_model_beyond_any_memory_is_planned():
    module = nn.Linear(1 << 18, 1 << 18, bias=False, device="meta", dtype=torch.bfloat16)
    plan = shardplan.plan(module, torch.empty(2, 1 << 18, dtype=torch.bfloat16), devices=8)
    assert "bfloat16[262144,262144]" in plan.text()


def test_a_constant_that_the_exporter_adds_is_no_parameter():
    module = nn.EmbeddingBag(12, 5, mode="sum")
    assert_close(shardplan.plan(module, IDS, devices=3).run()["output"], module(IDS))


def test_inputs_and_outputs_are_named_after_their_places():
    def forward(pair, extra, *more, scale=1.0, mul=None):
        total = (pair[0] - pair[1]) * extra["a"] * more[0] * scale + mul
        return {"pair": Pair(total, [total, pair[0]]), "mul": total * 2, "note": None}

    a, b, c, d, e = torch.rand(5, 4)
    args, kwargs = ((a, b), {"a": c}, d), {"scale": 3.0, "mul": e}
    plan = shardplan.plan(Apply(forward), args, example_kwargs=kwargs, devices=2)
    assert {"pair.0", "pair.1", "extra.a", "more.0", "mul"} <= set(plan.layouts)
    total = (a - b) * c * d * 3 + e
    wanted = {"pair.low": total, "pair.high.0": total, "pair.high.1": a, "output.mul": total * 2}
    run = plan.run()
    assert list(run) == list(wanted)
    for name, tensor in wanted.items():
        assert_close(run[name], tensor)


def test_bfloat16_weights_are_lent_and_not_copied():
    module, x = nn.Linear(8, 4).bfloat16(), torch.rand(2, 8).bfloat16()
    lent = pytorch.for_planning(module, {"input": x}, None, runs_examples=True, trainable=False).values()
    assert lent["weight"].ctypes.data == module.weight.data_ptr()
    output = shardplan.plan(module, {"input": x}, devices=2).run()["output"]
    assert output.dtype.name == "bfloat16"
    assert_close(output, module(x), 2e-2)


def test_a_saved_module_runs_at_other_sizes(command, tmp_path):
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4))
    x = torch.rand(6, 2, 5, 5)
    module(x)
    pytorch.save(module, x[:2], tmp_path / "m.onnx", named_dims={"input": {0: "batch"}})
    np.save(tmp_path / "x.npy", x.numpy())
    command("run", "m.onnx", "--devices", 2, "--input", "input=x.npy", "--output-dir", ".", cwd=tmp_path)
    assert_close(np.load(tmp_path / "output.npy"), module.eval()(x))


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x


@pytest.mark.parametrize(
    ("module", "inputs", "cause"),
    [
        (Branching(), torch.ones(2), rf"values in a tensor.*:{inspect.getsourcelines(Branching)[1] + 2}\)"),
        (nn.Linear(3, 3), torch.ones(2, 4), r"cannot export Linear: .*\b4\b"),
        (nn.Linear(3, 3), {"y": torch.ones(3)}, "do not suit Linear.forward"),
        (nn.Linear(3, 3), np.ones(3), "no torch.Tensor"),
        (nn.LazyLinear(3), torch.ones(3), "'weight' has no shape yet"),
        (Apply(lambda x: setattr(x, "data", x * 2)), torch.ones(3), "assigns to a tensor's `data`"),
        (Apply(lambda x: torch.polar(x, x).exp().abs()), torch.ones(3), "no `exp` of complex numbers"),
        (Apply(lambda x: None), torch.ones(3), "result holds no tensor"),
    ],
)
def test_what_cannot_be_exported_is_named(module, inputs, cause):
    with pytest.raises(pytorch.TraceError, match=cause):
        shardplan.plan(module, inputs, devices=2)
    assert module.training


def test_a_dimension_that_steers_the_code_cannot_stay_open():
    module = Apply(lambda x: x + 1 if x.shape[0] > 8 else x * 2)
    with pytest.raises(pytorch.TraceError, match="batch"):
        pytorch.to_onnx(module, torch.ones(4), named_dims={"x": {0: "batch"}})
