"""Graphs made from configs, against transformers' own results on the same weights."""

import json

import numpy as np
import onnx
import pytest
import shardplan
import torch
import transformers as hf
from shardplan import _repeats, huggingface

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 48,
    "vocab_size": 64,
}
LLAMA = TINY | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}


def with_weights(auto_class, config):
    """No two weights are alike, so a layer that took another's would show."""
    torch.manual_seed(0)
    model = auto_class.from_config(hf.AutoConfig.for_model(**config), attn_implementation="eager")
    model.eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) / 10)
    return model


def assert_gives(graph, model, inputs, wanted, **options):
    weights = {name: each.numpy() for name, each in model.named_parameters()}
    stored = onnx.load_from_string(graph).graph.initializer
    assert {each.name for each in stored if not each.doc_string} == set(weights)
    inputs = {name: tensor.numpy() for name, tensor in inputs.items()}
    run = shardplan.plan(graph, inputs=inputs, mesh="x=2", search="propagate", **options).run(
        inputs | weights
    )
    assert list(run) == list(wanted)
    for name, tensor in wanted.items():
        np.testing.assert_allclose(run[name], tensor, 1e-4, 1e-5)


def assert_decodes(graph, model, cache, tokens, **options):
    def named(prefix):
        return {
            f"{prefix}.{index}.{half}": tensor
            for index, layer in enumerate(cache.layers)
            for half, tensor in (("key", layer.keys), ("value", layer.values))
        }

    ids = torch.randint(64, (2, tokens))
    inputs = {"input_ids": ids} | named("past_key_values")
    logits = model(ids, cache=cache).logits
    assert_gives(graph, model, inputs, {"logits": logits} | named("present"), **options)


@pytest.fixture
def copies(monkeypatch):
    """Has an entry for each layer that was copied and not traced."""
    made, copy = [], _repeats._copy
    monkeypatch.setattr(_repeats, "_copy", lambda *args, **kwargs: made.append(copy(*args, **kwargs)))
    return made


def test_decoding_gives_the_logits_and_the_new_cache(copies):
    graph, model = huggingface.to_onnx(LLAMA, "decoding"), with_weights(hf.AutoModelForCausalLM, LLAMA)
    assert len(copies) == 2
    cache = model(torch.randint(64, (2, 10))).cache
    assert_decodes(graph, model, cache, 1, pins={"past_key_values.*": "[-,x,-,-]"})
    assert_decodes(graph, model, cache, 3, pins={"input_ids": "[x,-]"})


def test_a_cache_too_large_for_one_device_is_split():
    config = LLAMA | {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 4}
    graph = huggingface.to_onnx(config, "decoding", dtype="bfloat16", dims={"sequence": 1, "batch": 2})
    layouts = shardplan.plan(graph, devices=8, dims={"past": 1 << 17}, memory="512MiB").layouts
    for index in range(3):
        assert (
            str(layouts[f"present.{index}.key"])
            == str(layouts[f"past_key_values.{index}.key"])
            != "[-,-,-,-]"
        )


def test_layers_with_and_without_a_window_keep_their_own_caches(copies):
    config = TINY | {"model_type": "gemma2", "head_dim": 8, "sliding_window": 4}
    graph = huggingface.to_onnx(config, "decoding", dims={"batch": 2, "sequence": 1, "past": 9})
    assert len(copies) == 1
    model = with_weights(hf.AutoModelForCausalLM, config)
    cache = model(torch.randint(64, (2, 9))).cache
    assert [layer.keys.shape[2] for layer in cache.layers] == [3, 9, 3]
    assert_decodes(graph, model, cache, 1)


def test_copied_layers_train_as_in_pytorch_with_padding_and_dynamic_rotary_scaling(copies):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    config = LLAMA | {"pad_token_id": 1, "max_position_embeddings": 4, "rope_parameters": rope}
    model = with_weights(hf.AutoModelForCausalLM, config).requires_grad_()
    ids = torch.randint(4, (2, 9))
    plan = shardplan.plan(model, ids, mesh="x=2", recipe="ddp", train=True, loss="cross-entropy")
    assert len(copies) == 2
    run = plan.run({"target": ids.numpy()})
    torch.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), ids.flatten()).backward()
    for name, each in model.named_parameters():
        np.testing.assert_allclose(run[f"{name}:grad"], each.grad, 1e-3, 1e-5, err_msg=name)


TEXT = TINY | {"num_hidden_layers": 1, "head_dim": 8, "pad_token_id": 0}
EXPERTS = TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4}
LATENT = TINY | {
    **dict.fromkeys(["n_routed_experts", "num_key_value_heads", "qk_rope_head_dim", "qk_nope_head_dim"], 4),
    **dict.fromkeys(["moe_intermediate_size", "kv_lora_rank", "q_lora_rank", "v_head_dim"], 8),
    **dict.fromkeys(["num_hidden_layers", "n_group", "topk_group"], 1),
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 0,
}
T5 = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
IMAGE = {"image_size": 16, "patch_size": 4}
# The families that docs/models.md lists, but for those that other tests have or that differ only in a name.
FAMILIES = {
    **dict.fromkeys(["bloom", "gemma3_text", "gpt2", "gpt_neox", "phi", "phi3", "qwen3"], TEXT),
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "gpt_oss": EXPERTS,
    "llama4_text": EXPERTS | {"intermediate_size_mlp": 48, "attention_chunk_size": 4},
    "opt": TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "swin": IMAGE | {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 2},
    "t5": T5,
    "vit": TEXT | IMAGE,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_as_in_pytorch(family):
    config = FAMILIES[family] | {"model_type": family}
    torch.manual_seed(0)
    ids, auto_class = torch.randint(64, (2, 6)), hf.AutoModelForCausalLM
    inputs, dims = {"input_ids": ids}, {"batch": 2, "sequence": 6}
    if "image_size" in config:
        auto_class = hf.AutoModelForImageClassification
        inputs, dims = {"pixel_values": torch.randn(2, 3, 16, 16)}, {"batch": 2}
    elif family == "t5":
        auto_class, inputs["decoder_input_ids"], dims["decoder_sequence"] = (
            hf.AutoModelForSeq2SeqLM,
            ids[:, :5],
            5,
        )
    model = with_weights(auto_class, config).requires_grad_()
    logits = model(**inputs).logits
    loss = (logits - 1).square().mean()
    loss.backward()

    graph = huggingface.to_onnx(config, dims=dims)
    plan = shardplan.plan(graph, mesh="x=2", recipe="ddp", train=True, loss="mse")
    values = model.state_dict() | inputs | {"target": torch.ones_like(logits)}
    run = plan.run({name: each.numpy() for name, each in values.items() if name in plan.layouts})
    assert run.losses[0] == pytest.approx(loss.item(), rel=1e-5)
    for name, each in model.named_parameters():
        if each.grad is not None:
            np.testing.assert_allclose(run[f"{name}:grad"], each.grad, 1e-3, 1e-5, err_msg=name)


def test_an_open_length_stays_within_a_table_of_positions():
    config = TEXT | {"model_type": "gpt2", "n_positions": 16}
    graph = huggingface.to_onnx(config, "decoding", dims={"batch": 2, "sequence": 2})
    model = with_weights(hf.AutoModelForCausalLM, config)
    assert_decodes(graph, model, model(torch.randint(64, (2, 14))).cache, 2)
    with pytest.raises(shardplan.Failure, match="the model has only 16 positions"):
        shardplan.plan(graph, dims={"past": 15})


def test_a_module_of_experts_is_planned_as_it_is(copies):
    model = with_weights(hf.AutoModelForCausalLM, TINY | {"model_type": "mixtral", "num_local_experts": 4})
    ids, experts = torch.randint(64, (2, 6)), model.config._experts_implementation
    plan = shardplan.plan(model, ids, devices=2, search="data-parallel")
    assert len(copies) == 2 and model.config._experts_implementation == experts
    assert "Experts(" in plan.text()
    np.testing.assert_allclose(plan.run()["logits"], model(ids).logits, 1e-4, 1e-5)


def test_a_layer_that_uses_its_index_is_not_copied(copies):
    class Scaled(torch.nn.Module):
        __module__ = "transformers.scaled"

        def __init__(self, index):
            super().__init__()
            self.layer_idx = index

        def forward(self, x):
            return x * 2 if self.layer_idx == 1 else x + 1

    class Stack(torch.nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x)
            return x

    run = shardplan.plan(Stack(map(Scaled, range(3))), torch.ones(2), devices=1).run()
    assert run["output"].tolist() == [5, 5] and not copies


def test_the_command_writes_a_graph_for_training(command, tmp_path):
    config = {"model_type": "bert", "torch_dtype": "float32"} | TINY
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")
    path = tmp_path / "bert.onnx"
    assert huggingface.main([str(tmp_path), "-o", str(path)]) == 0
    model, ids = with_weights(hf.AutoModelForMaskedLM, config), torch.randint(64, (4, 9))
    assert_gives(path.read_bytes(), model, {"input_ids": ids}, {"logits": model(ids).logits})
    flags = "--train --loss cross-entropy --devices 2 --recipe ddp --dim batch=2 --dim sequence=8"
    assert (
        "bert.encoder.layer.2.output.dense.weight" in command("plan", path, "--unfold", *flags.split()).stdout
    )


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ("{", [], "is not JSON"),
        ("[]", [], "no model_type"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Mine"}}, [], "never run"),
        (LLAMA | {"hidden_size": "wide"}, [], "hidden_size"),
        (LLAMA, ["--dim", "past=4"], "no dimension 'past'; there are batch, sequence"),
        (LLAMA, ["--dim", "batch=0"], "at least 1"),
        (
            {"model_type": "gpt2"},
            ["--dim", "sequence=2048"],
            "is 2048, but the model has only 1024 positions",
        ),
        (
            {"model_type": "opt"},
            ["--for=decoding", "--dim=past=2048", "--dim=sequence=1"],
            "sequence is 2049",
        ),
        ({"model_type": "roberta"}, ["--dim", "sequence=511"], "only 510 positions"),
        ({"model_type": "bart"}, ["--dim", "decoder_sequence=1025"], "only 1024 positions"),
        ({"model_type": "vit", "num_hidden_layers": 1}, ["--for", "decoding"], "decoder-only"),
    ],
)
def test_the_command_names_what_is_wrong(config, flags, cause, tmp_path, capsys):
    (tmp_path / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    assert huggingface.main([str(tmp_path / "config.json"), "-o", str(tmp_path / "m.onnx"), *flags]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()
