"""The DTensor export, applied by four processes under gloo."""

import copy
import datetime
import functools
import io
import itertools
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import dtensor_cases
import pytest
import shardplan
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from shardplan import dtensor, pytorch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.tensor import DTensor, Replicate, distribute_tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

WORLD = 4
SLOW = '{"flops32": 1e6, "memory_bandwidth": 1e8, "matrix_tile": 1}'


def join(store, rank):
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=WORLD, timeout=timeout)


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """Calls a function on every rank, and gives the results."""
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{name}.modeling_{name}" for name in ("llama", "gpt2")]
    context.set_forkserver_preload(["shardplan.dtensor", "shardplan.pytorch", *models])
    store = tmp_path_factory.mktemp("gloo") / "store"
    ranks = [ProcessPoolExecutor(1, context, join, (store, rank)) for rank in range(WORLD)]
    yield lambda *call: [future.result() for future in [rank.submit(*call) for rank in ranks]]
    for rank in ranks:
        rank.shutdown()


def export_of(mesh, layouts):
    """Has one parameter for each (shape, layout), named by its place in the list."""
    names = [f"p{index}" for index in range(len(layouts))]
    spec = {
        "inputs": {},
        "parameters": {
            name: {"shape": shape, "dtype": "float32"} for name, (shape, _) in zip(names, layouts)
        },
        "nodes": [{"op": "Neg", "inputs": [name], "outputs": [f"{name}.neg"]} for name in names],
        "outputs": [f"{name}.neg" for name in names],
    }
    pins = {name + suffix: text for name, (_, text) in zip(names, layouts) for suffix in ("", ".neg")}
    return shardplan.plan(spec, mesh=mesh, pins=pins, search="propagate").export("dtensor")


def expressible(mesh, shape, text):
    try:
        shardplan.Layout(text, shape, mesh)
    except shardplan.Error:
        return False
    try:
        export_of(mesh, [(shape, text)])
    except shardplan.Error as error:
        assert "dtensor cannot express 'p0'" in str(error)
        return False
    return True


def iota(shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


def part_of(whole, layout):
    for dim, ranges in enumerate(layout.ranges(dist.get_rank())):
        indices = [index for begin, end in ranges for index in range(begin, end)]
        whole = whole.index_select(dim, torch.tensor(indices, dtype=torch.long))
    return whole


def check_layouts(export, mesh, layouts):
    specs = dtensor.placements(export).stored
    if dist.get_rank() not in shardplan.Mesh(mesh).ranks:
        return
    for index, (shape, text) in enumerate(layouts):
        spec, whole = specs[f"p{index}"], iota(shape)
        expected = part_of(whole, shardplan.Layout(text, shape, mesh))
        theirs = distribute_tensor(whole, spec.mesh, spec.placements, src_data_rank=None)
        assert torch.equal(theirs.to_local(), expected), (shape, text)
        assert torch.equal(spec.distribute(whole).to_local(), expected), (shape, text)
        assert torch.equal(theirs.full_tensor(), whole), (shape, text)


SPLITS = {
    "x=2,y=2": [
        "x",
        "y",
        "x.y",
        "y.x",
        "3.y",
        "x.3.y",
        "3.x.y",
        "3.y.x",
        "y.2.x",
        "x:5.y",
        "y:5.x",
        "x:8",
        "2.y:3",
    ],
    "x=4": ["x", "x/2", "x%2", "x%2.x/2", "x/2:5.x%2", "3.x", "2.x/2", "x:4"],
    "x=2,one=1,y=2@0,2,3,1": ["x", "x.y", "y.x", "3.y"],
    "x=2@3,1": ["x", "3.x"],
}


@pytest.mark.parametrize("mesh", SPLITS)
def test_each_rank_holds_our_ranges(everywhere, mesh):
    tried = [
        ([size], f"[{split}]") for split in SPLITS[mesh] for size in (1, 2, 3, 5, 7, 9, 10, 12, 15, 21, 24)
    ]
    tried += [
        ([size, 12], f"[{a},{b}]") for a, b in itertools.permutations(SPLITS[mesh], 2) for size in (3, 6)
    ]
    layouts = [layout for layout in tried if expressible(mesh, *layout)]
    assert len(layouts) > len(SPLITS[mesh]) * 5
    everywhere(check_layouts, export_of(mesh, layouts), mesh, layouts)


def check_checkpoint_layouts(export, folder):
    specs = dtensor.placements(export).stored
    wholes = {name: iota(spec.shape) for name, spec in specs.items()}
    dcp.save({name: spec.distribute(wholes[name]) for name, spec in specs.items()}, checkpoint_id=folder)
    plain = {name: torch.zeros(spec.shape) for name, spec in specs.items()}
    sharded = {name: spec.distribute(torch.zeros(spec.shape)) for name, spec in specs.items()}
    for state in (plain, sharded):
        dcp.load(state, checkpoint_id=folder)
        assert_close(tree_map(whole_of, state), wholes, rtol=0, atol=0)
    with pytest.raises(dcp.CheckpointException, match="safetensors file cannot hold"):
        dcp.save(sharded, storage_writer=dcp.HuggingFaceStorageWriter(folder / "hf", save_distributed=True))


def test_checkpoints_hold_every_layout(everywhere, tmp_path):
    tried = [([size], f"[{split}]") for split in SPLITS["x=2,y=2"] for size in (1, 3, 10, 15, 24)]
    layouts = [layout for layout in tried if expressible("x=2,y=2", *layout)]
    layouts += [([12, 8], "[3.y,2.x]"), ([1, 12], "[x,3.y]")]
    everywhere(check_checkpoint_layouts, export_of("x=2,y=2", layouts), tmp_path)


def check_moves(export, layouts):
    specs = dtensor.placements(export).stored
    whole = iota(layouts[0][0])
    for source, target in itertools.permutations(range(len(layouts)), 2):
        moved = specs[f"p{target}"].distribute(specs[f"p{source}"].distribute(whole))
        shape, text = layouts[target]
        if "+" in text:
            assert any(placement.is_partial() for placement in moved.placements)
            assert torch.equal(moved.full_tensor(), whole)
        else:
            assert torch.equal(moved.to_local(), part_of(whole, shardplan.Layout(text, shape, "x=2,y=2"))), (
                source,
                text,
            )


def test_moves_between_layouts_with_parts_and_pending_sums(everywhere):
    texts = ["[3.x,-]", "[3.y,x]", "[x.3.y,-]", "[y.x,-]", "[x.y,-]", "[x,2.y]", "[-,x]+y", "[3.y,-]+prod(x)"]
    layouts = [([12, 8], text) for text in texts]
    everywhere(check_moves, export_of("x=2,y=2", layouts), layouts)


def whole_of(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check_functions(export, functions):
    spec = dtensor.placements(export).stored["p0"]
    for function in functions:
        found = []
        for place in (torch.clone, spec.distribute):
            torch.manual_seed(0)
            x = torch.randn(spec.shape, requires_grad=True)
            y = place(x * 1)
            with dtensor.sharded_ops():
                made = whole_of(function(y))
            (made * torch.randn(made.shape)).sum().backward()
            found.append({function.__name__: (made, whole_of(y), x.grad)})
        assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", ["[x:3.y,-]", "[x,2.y]", "[-,y]+x"])
def test_writes_views_and_random_numbers_are_as_on_one_device(everywhere, layout):
    everywhere(check_functions, export_of("x=2,y=2", [([6, 8], layout)]), dtensor_cases.FUNCTIONS)


def check_autocast(export):
    found = []
    for place in (torch.clone, dtensor.placements(export).stored["p0"].distribute):
        torch.manual_seed(0)
        y = place(torch.randn(6, 8))
        with dtensor.sharded_ops(), torch.autocast("cpu", torch.bfloat16):
            found.append(whole_of(dtensor_cases.attention_with_dropout(y)))
    assert found[0].dtype == torch.bfloat16
    assert_close(*found)


def test_attention_with_dropout_follows_autocast(everywhere):
    everywhere(check_autocast, export_of("x=2,y=2", [([6, 8], "[x,y]")]))


def check_refused_writes(export):
    y = dtensor.placements(export).stored["p0"].distribute(iota([6, 8]))
    outside = y[:, :4]
    with dtensor.sharded_ops():
        with pytest.raises(shardplan.Error, match="`resize_` cannot"):
            y.resize_(4)
        with pytest.raises(shardplan.Error, match="another shape or dtype"):
            y.data = y.data.double()
        with pytest.raises(shardplan.Error, match="made outside the model"):
            outside.zero_()
        with pytest.raises(shardplan.Error, match="`as_strided` cannot"):
            y[1].as_strided((2, 8), (8, 1))
    assert torch.equal(y.full_tensor(), iota([6, 8]))


def test_writes_that_cannot_be_followed_are_refused(everywhere):
    everywhere(check_refused_writes, export_of("x=4", [([6, 8], "[x,-]")]))


def llama():
    config = transformers.LlamaConfig(
        vocab_size=62,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config), {"input_ids": torch.randint(62, (4, 8))}


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=61,
        n_positions=8,
        n_embd=32,
        n_layer=1,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    return transformers.GPT2LMHeadModel(config), {"input_ids": torch.randint(61, (4, 8))}


def mlp():
    layers = [
        torch.nn.Linear(12, 32),
        torch.nn.ReLU(inplace=True),
        torch.nn.LayerNorm(32),
        torch.nn.Linear(32, 7),
    ]
    return torch.nn.Sequential(*layers), {"input": torch.randn(6, 12)}


def convnet():
    layers = [torch.nn.Conv2d(4, 8, 3, padding=1), torch.nn.GELU(), torch.nn.Conv2d(8, 8, 3, groups=2)]
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(32, 5)), {
        "input": torch.randn(4, 4, 4, 4)
    }


class Tempered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(7, 6, padding_idx=2)
        self.mix = torch.nn.Linear(6, 5)
        self.temperature = torch.nn.Parameter(torch.ones(()))

    def forward(self, ids):
        x = self.mix(self.embed(ids))
        return x * x.detach().tanh() * self.temperature


def tempered():
    return Tempered(), {"ids": torch.arange(15).view(5, 3) % 7}


def encoder():
    return torch.nn.TransformerEncoderLayer(16, 4, 32, batch_first=True), {"src": torch.randn(4, 6, 16)}


def built(make):
    """With biases and scales that are not all alike."""
    torch.manual_seed(0)
    model, inputs = make()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval(), inputs


@functools.cache
def graph_of(make):
    return pytorch.to_onnx(*built(make))


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """On devices so slow that even a small model is worth splitting."""
    cluster = tmp_path_factory.mktemp("cluster") / "slow.json"
    cluster.write_text(SLOW)
    return lambda make, **flags: shardplan.plan(graph_of(make), for_="dtensor", cluster=cluster, **flags)


class Products(TorchDispatchMode):
    """Counts the multiplications in this rank's matrix products and attention."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if func.overloadpacket.__name__ in ("mm", "addmm", "bmm"):
            self.count += args[-2].numel() * args[-1].size(-1)
        elif "scaled_dot_product" in func.overloadpacket.__name__:
            self.count += 2 * args[0].numel() * args[1].size(-2)
        return func(*args, **(kwargs or {}))


def result_of(model, inputs):
    with Products() as products:
        result = model(**inputs)
    return getattr(result, "logits", result), products.count


def check_model(make, export, trains):
    """Gives this rank's share of the products in the forward pass, and its local shapes."""
    whole, inputs = built(make)
    model = copy.deepcopy(whole)
    specs = dtensor.apply(model, export)
    (expected, work), (got, own_work) = result_of(whole, inputs), result_of(model, inputs)
    assert_close(got.full_tensor(), expected, rtol=1e-4, atol=1e-4)
    if not trains:
        assert [got.placements] == [spec.placements for spec in specs.outputs.values()]
    else:
        target = torch.randn(expected.shape)
        for one, result in ((whole, expected), (model, got.full_tensor())):
            torch.nn.functional.mse_loss(result, target).backward()
            torch.optim.SGD(one.parameters(), lr=0.1, momentum=0.9).step()
        for (name, ours), theirs in zip(model.named_parameters(), whole.parameters(), strict=True):
            assert ours.grad.placements == ours.placements, name
            assert_close(ours.grad.full_tensor(), theirs.grad, rtol=1e-3, atol=1e-5)
            assert_close(ours.full_tensor(), theirs.detach(), rtol=1e-4, atol=1e-5)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for name in parameters.keys() & specs.stored.keys():
        assert parameters[name].placements == specs.stored[name].placements
    return own_work / work, {name: parameter.to_local().shape for name, parameter in parameters.items()}


def run(everywhere, make, plan, trains):
    """Requires the plan's local shapes, and gives the busiest rank's share of the products."""
    results = everywhere(check_model, make, plan.export("dtensor"), trains)
    for rank, (_, shapes) in enumerate(results):
        for name in shapes.keys() & plan.layouts.keys():
            assert shapes[name] == plan.layouts[name].local_shape(rank)
    return max(share for share, _ in results)


def megatron(columns, rows):
    return {f"*{name}": "[tp,-]" for name in columns} | {f"*{name}": "[-,tp]" for name in rows}


def test_llama_with_more_devices_than_key_heads(everywhere, planned):
    pins = megatron(["[qpe]_proj.weight", "lm_head.weight"], ["[on]_proj.weight"])
    pins |= {"*[kv]_proj.weight": "[tp/2,-]", "*embed_tokens.weight": "[tp,-]"}
    plan = planned(llama, mesh="tp=4", pins=pins)
    # The vocabulary of 62 is not split alike on the finer mesh that the key heads need.
    assert [mesh["shape"] for mesh in plan.export("dtensor")["meshes"]] == [[4], [2, 2]]
    assert run(everywhere, llama, plan, False) < 0.35


def fsdp_tp(make, **flags):
    flags |= {"train": True, "loss": "cross-entropy", "recipe": "fsdp-tp"}
    return shardplan.plan(graph_of(make), mesh="dp=2,tp=2", for_="dtensor", **flags)


def test_llama_as_fsdp_and_tp(everywhere):
    plan = fsdp_tp(llama)
    query = "model.layers.0.self_attn.q_proj.weight"
    assert str(plan.layouts[query]) == "[tp.dp,-]"
    assert str(plan.layouts[query + ":use"]) == "[tp,-]"
    assert run(everywhere, llama, plan, True) == pytest.approx(0.25, abs=0.01)


class Weights(TorchFunctionMode):
    """Notes the memory of the weights that local products take."""

    def __init__(self):
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.linear:
            self.seen.append(StorageWeakRef(args[1].untyped_storage()))
        return func(*args, **(kwargs or {}))


def weights_held_after_forward(export):
    model, inputs = built(mlp)
    dtensor.apply(model, export)
    with Weights() as weights:
        result = model(**inputs)
    assert result.requires_grad
    return [not storage.expired() for storage in weights.seen]


def test_a_gathered_weight_is_freed_unless_the_plan_keeps_it(everywhere, planned):
    export = planned(mlp, mesh="dp=4", train=True, loss="mse", recipe="fsdp").export("dtensor")
    assert everywhere(weights_held_after_forward, export) == [[False, False]] * WORLD
    export["modules"][1]["keeps_compute"] = True
    assert everywhere(weights_held_after_forward, export) == [[False, True]] * WORLD


@functools.cache
def fused_heads():
    pins = {"*c_attn.weight": "[dp,3.tp]", "*c_attn.weight:use": "[-,3.tp]", "*c_attn.bias": "[3.tp]"}
    return fsdp_tp(gpt2, pins=pins)


def test_gpt2_keeps_its_fused_heads_split(everywhere):
    assert run(everywhere, gpt2, fused_heads(), True) == pytest.approx(0.25, abs=0.01)


def on_meta(make, export):
    with torch.device("meta"):
        model, _ = make()
    dtensor.apply(model.eval(), export)
    return model


def check_checkpoints(export, folder):
    whole, inputs = built(gpt2)
    trained = torch.optim.AdamW(whole.parameters())
    whole(**inputs).logits.square().mean().backward()
    trained.step()
    expected = get_state_dict(whole, trained)

    def named(states):
        return dict(zip(("model_state_dict", "optim_state_dict"), states))

    def require_expected(states):
        weights, moments = tree_map(whole_of, states)
        assert_close((weights, moments["state"]), (expected[0], expected[1]["state"]), rtol=0, atol=0)

    dcp.save(named(expected), checkpoint_id=folder / "whole")
    for broadcasts in (True, False):
        model = on_meta(gpt2, export).to_empty(device="cpu")
        optimizer = torch.optim.AdamW(model.parameters())
        if broadcasts:
            state = named(copy.deepcopy(expected) if dist.get_rank() == 0 else ({}, {}))
        else:
            dcp.load(state := named(get_state_dict(model, optimizer)), checkpoint_id=folder / "whole")
        options = StateDictOptions(full_state_dict=broadcasts, broadcast_from_rank0=broadcasts)
        set_model_state_dict(model, state["model_state_dict"], options=options)
        set_optimizer_state_dict(model, optimizer, state["optim_state_dict"], options=options)
        require_expected(get_state_dict(model, optimizer))

    require_expected(get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True)))
    dcp.save(named(get_state_dict(model, optimizer)), checkpoint_id=folder / "sharded")
    blank = tree_map(lambda one: torch.zeros_like(one) if torch.is_tensor(one) else one, expected)
    dcp.load(named(blank), checkpoint_id=folder / "sharded")
    require_expected(blank)


def test_checkpoints_of_fused_heads_and_their_optimizer_state(everywhere, tmp_path):
    everywhere(check_checkpoints, fused_heads().export("dtensor"), tmp_path)


def test_pytorchs_own_attention(everywhere, planned):
    run(everywhere, encoder, planned(encoder, mesh="x=4", train=True, loss="mse"), True)


@pytest.mark.parametrize("make", [llama, gpt2, mlp])
@pytest.mark.parametrize("trains", [False, True])
def test_the_planners_own_choice(everywhere, planned, make, trains):
    plan = planned(make, devices=4, **({"train": True, "loss": "mse"} if trains else {}))
    assert run(everywhere, make, plan, trains) < 0.35


@pytest.mark.parametrize(
    ("make", "mesh"), [(gpt2, "x=4"), (mlp, "x=2,y=2"), (convnet, "x=2,y=2"), (tempered, "x=2,y=2")]
)
def test_any_plan(everywhere, planned, make, mesh):
    run(everywhere, make, planned(make, mesh=mesh, search="random", train=True, loss="mse"), True)


def check_training(make, export):
    """Each rank builds and seeds its own model, and trains a deep copy of it."""
    torch.manual_seed(0)
    whole, inputs = make()
    torch.manual_seed(dist.get_rank())
    original, _ = make()
    dtensor.apply(original, export)
    model = copy.deepcopy(original)
    with torch.no_grad():
        for parameter in original.parameters():
            parameter.zero_()
    found = []
    for one, seed in ((whole, 0), (model, dist.get_rank())):
        given = copy.deepcopy(inputs)
        torch.manual_seed(seed)
        result = whole_of(one(**given))
        (result * iota(result.shape).cos()).sum().backward()
        with torch.inference_mode():
            evaluated = whole_of(one.eval()(**copy.deepcopy(inputs)))
        state = {name: whole_of(tensor) for name, tensor in one.state_dict().items()}
        gradients = {name: whole_of(parameter.grad) for name, parameter in one.named_parameters()}
        found.append((result, evaluated, given, state, gradients))
    assert_close(*found, rtol=1e-3, atol=1e-4)
    assert not any(isinstance(buffer, DTensor) for buffer in model.buffers())


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (dtensor_cases.images, {"recipe": "fsdp"}),
        (dtensor_cases.images, {"pins": {"0.weight": "[dp,-,-,-]", "4.weight": "[-,dp,-,-]"}}),
        (dtensor_cases.sequences, {"recipe": "fsdp"}),
        (dtensor_cases.handmade, {"train": False, "loss": None, "pins": {"x": "[dp,-]"}}),
        (dtensor_cases.stateful, {"train": False, "loss": None, "pins": {"x": "[dp,-]", "scale": "[dp]"}}),
    ],
)
def test_training_leaves_the_state_that_one_device_would(everywhere, planned, make, flags):
    plan = planned(make, **({"mesh": "dp=4", "train": True, "loss": "mse"} | flags))
    everywhere(check_training, make, plan.export("dtensor"))


def check_initialisation(export):
    found = []
    for model in (mlp()[0], on_meta(mlp, export).to_empty(device="cpu")):
        state = model.state_dict()
        torch.manual_seed(0)
        with dtensor.sharded_ops():
            for part in model.modules():
                if hasattr(part, "reset_parameters"):
                    part.reset_parameters()
            state["3.weight"][1:, 2].zero_()
            state["3.bias"].mul_(2)
        found.append(tree_map(whole_of, (state, model.state_dict())))
    assert_close(*found, rtol=0, atol=0)


def check_fused_steps(export):
    for kind in (torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad):
        whole, inputs = built(mlp)
        model = copy.deepcopy(whole)
        dtensor.apply(model, export)
        for one in (whole, model):
            optimizer = kind(one.parameters(), lr=0.1, fused=True)
            for _ in range(2):
                with dtensor.sharded_ops():
                    one(**inputs).square().mean().backward()
                    optimizer.step()
        assert_close(tree_map(whole_of, model.state_dict()), whole.state_dict(), rtol=1e-3, atol=1e-3)


def check_attachments(export):
    def halve(parameter):
        parameter.grad[:3] /= 2

    found = []
    for shards in (False, True):
        model, inputs = built(mlp)
        model[0].weight.no_decay = True
        model[0].weight.register_hook(lambda gradient: gradient * torch.arange(12.0))
        model[3].weight.register_post_accumulate_grad_hook(halve)
        handle = model[3].bias.register_hook(torch.zeros_like)
        model.register_forward_hook(lambda _, __, output: output * torch.arange(7.0))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
        for step in range(3):
            if step == 1:
                if shards:
                    dtensor.apply(model, export)
                handle.remove()
            whole_of(model(**inputs)).square().mean().backward()
            optimizer.step()
        assert model[0].weight.no_decay
        found.append(tree_map(whole_of, (model.state_dict(), optimizer.state_dict()["state"])))
    assert_close(*found, rtol=1e-4, atol=1e-4)


def check_saved_tensors(export):
    model, inputs = built(mlp)
    dtensor.apply(model, export)
    with dtensor.sharded_ops():
        loss = model(**inputs).sum()
        model[3].weight.data.mul_(2)
        loss.backward(retain_graph=True)
        torch.nn.init.zeros_(model[3].weight)
        with pytest.raises(RuntimeError, match="modified (by an )?inplace"):
            loss.backward()


@pytest.mark.parametrize("check", [check_initialisation, check_fused_steps, check_attachments])
def test_parameters_behave_as_on_one_device(everywhere, planned, check):
    pins = {"0.weight": "[2.x,y]", "3.weight": "[x,y]", "3.bias": "[x]"}
    everywhere(check, planned(mlp, mesh="x=2,y=2", train=True, loss="mse", pins=pins).export("dtensor"))


def test_a_write_to_a_weight_that_backward_needs_is_refused(everywhere, planned):
    everywhere(check_saved_tensors, planned(mlp, mesh="x=4", pins={"3.weight*": "[-,x]"}).export("dtensor"))


def sparse_buffers(export):
    model, _ = mlp()
    links = torch.ones(4, 4).tril(dist.get_rank())
    model.register_buffer("coo", links.to_sparse())
    model.register_buffer("csr", links.to_sparse_csr())
    dtensor.apply(model, export)
    return [buffer.to_dense().tolist() for buffer in model.buffers()]


def test_sparse_buffers_get_the_first_ranks_values(everywhere, planned):
    found = everywhere(sparse_buffers, planned(mlp, mesh="x=2,y=2").export("dtensor"))
    assert found == [[torch.ones(4, 4).tril().tolist()] * 2] * WORLD


def check_pickles(export):
    whole, inputs = built(llama)
    model, file = copy.deepcopy(whole), io.BytesIO()
    dtensor.apply(model, export)
    torch.save(model, file)
    files = [None] * WORLD
    dist.all_gather_object(files, file.getvalue())
    loaded = torch.load(io.BytesIO(files[dist.get_rank()]), weights_only=False)
    assert_close(loaded(**inputs).logits.full_tensor(), whole(**inputs).logits, rtol=1e-4, atol=1e-4)
    with pytest.raises(shardplan.Error, match="has the shards of rank"):
        torch.load(io.BytesIO(files[dist.get_rank() - 1]), weights_only=False)


def test_each_rank_loads_the_model_that_it_pickled(everywhere):
    everywhere(check_pickles, fsdp_tp(llama).export("dtensor"))


def check_generation(export):
    whole, inputs = built(llama)
    model = copy.deepcopy(whole)
    dtensor.apply(model, export)
    for samples in (False, True):
        found = []
        for one in (whole, model):
            torch.manual_seed(0)
            found.append(one.generate(**inputs, max_new_tokens=2, do_sample=samples, use_cache=True))
        assert torch.equal(*found)


def test_llama_generates(everywhere):
    everywhere(check_generation, fsdp_tp(llama).export("dtensor"))


def check_meta(export):
    whole, inputs = built(gpt2)
    model = on_meta(gpt2, export)
    assert all(parameter.is_meta for parameter in model.parameters())
    model.to_empty(device="cpu")
    assert model.lm_head.weight is model.transformer.wte.weight
    options = StateDictOptions(full_state_dict=True)
    set_model_state_dict(model, whole.state_dict(), options=options)

    labels = inputs["input_ids"].where(inputs["input_ids"] % 3 > 0, -100)
    for one in (whole, model):
        one.gradient_checkpointing_enable()
        one.transformer.h[0].training = True
        optimizer = torch.optim.AdamW(one.parameters(), eps=1e-3)
        for _ in range(2):
            optimizer.zero_grad()
            one(**inputs, labels=labels).loss.backward()
            optimizer.step()
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        assert_close(ours.full_tensor(), theirs.detach(), rtol=1e-4, atol=1e-5)
    return model.lm_head.weight.to_local().numel()


def test_tied_weights_from_the_meta_device_train_with_recomputation(everywhere, tmp_path):
    fsdp_tp(gpt2, pins={"*wte.weight": "[dp,tp]"}).export("dtensor", tmp_path / "p.json")
    assert everywhere(check_meta, tmp_path / "p.json") == [31 * 16, 31 * 16, 30 * 16, 30 * 16]


def check_errors(export):
    def refuses(model, message, source=export):
        with pytest.raises(shardplan.Error, match=message):
            dtensor.apply(model, source)

    refuses(
        torch.nn.Sequential(torch.nn.Linear(12, 30)), r"'0.weight' has the shape \[30, 12\], but \[32, 12\]"
    )
    refuses(torch.nn.ModuleDict({"inner": mlp()[0]}), "the plan has no parameter 'inner.0.weight'")
    refuses(mlp()[0], "needs 8 processes, and there are 4", export | {"ranks": [0, 1, 2, 7]})
    refuses(mlp()[0], "not an export for DTensor", {"format": "shardplan-jax"})
    model, inputs = mlp()
    model.extra = torch.nn.Parameter(torch.zeros(3))
    with pytest.warns(UserWarning, match="not in the plan.*extra"):
        dtensor.apply(model, export)
    assert set(model.extra.placements) == {Replicate()}
    refuses(model, "a DTensor already")
    with pytest.raises(shardplan.Error, match="'input' has the shape"):
        model(inputs["input"][None])
    # Each rank drew its own values, and the first one's hold.
    return model[0].weight.full_tensor().tolist()


def test_a_plan_for_another_module_is_refused(everywhere, planned):
    weights = everywhere(check_errors, planned(mlp, devices=4).export("dtensor"))
    assert weights == [weights[0]] * WORLD
