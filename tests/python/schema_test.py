"""docs/spec.schema.json accepts the specs that the reader does, and refuses those of the wrong form."""

import json
import re
from pathlib import Path

import pytest
import shardplan
from jsonschema import Draft202012Validator

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "docs/spec.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)

NODE = {"op": "Neg", "inputs": ["x"], "outputs": ["y"]}
SPEC = {"mesh": "a=2", "inputs": {"x": {"shape": [4, "n"]}}, "nodes": [NODE], "outputs": ["y"]}
MATRIX = {"device_matrix": [2], "tensor_map": [0, -1]}


def changed(whole, **changes):
    """A value of ... removes its key."""
    return {key: value for key, value in (whole | changes).items() if value is not ...}


def spec(**changes):
    return changed(SPEC, **changes)


def node(**changes):
    return spec(nodes=[changed(NODE, **changes)])


def parameter(**tensor):
    return spec(parameters={"w": tensor})


def constant(**literal):
    return spec(constants={"c": literal})


GOOD = [
    spec(),
    spec(mesh=...),
    spec(**{"$schema": "spec.schema.json"}),
    spec(nodes=[], outputs=["x"]),
    spec(layouts={"x": "[a,-]", "y*": MATRIX}),
    spec(
        nodes=[
            {"op": "SequenceConstruct", "inputs": ["x", "x"], "outputs": ["both"]},
            {"op": "ConcatFromSequence", "inputs": ["both"], "outputs": ["y"], "attrs": {"axis": 0}},
        ]
    ),
    *(parameter(shape=shape) for shape in ([], [0], [8.0, 1e3])),
    *(parameter(shape=[1], dtype=dtype) for dtype in SCHEMA["$defs"]["dtype"]["enum"]),
    constant(value=[[1, 2.5], ["-inf", "nan"]]),
    constant(value=[]),
    constant(value=True, dtype="bool"),
    node(name="negate", attrs={}),
    node(strategy=[[2, 1]], out_strategy=["[a,-]"]),
    node(strategy=[MATRIX]),
    node(op="Clip", inputs=["x", "", None]),
    node(op="Elu", attrs={"alpha": 0.5}),
    node(op="Gelu", attrs={"approximate": "tanh"}),
    node(op="ReduceSum", attrs={"axes": [0], "keepdims": False}),
    node(op="Reshape", attrs={"shape": ["n", -1]}),
    node(op="Resize", attrs={"scales": [1, 1.5]}),
    node(op="Constant", inputs=..., attrs={"value": {"dtype": "int8", "value": [1]}}),
]

BAD = [
    *(spec(**{key: ...}) for key in ("inputs", "nodes", "outputs")),
    *(
        spec(**{key: 1})
        for key in ("mesh", "inputs", "parameters", "constants", "nodes", "outputs", "layouts")
    ),
    spec(layout={}),
    spec(outputs=[]),
    spec(outputs=[1]),
    spec(nodes=["Neg"]),
    spec(parameters={"": {"shape": []}}),
    spec(layouts={"x": ["a", None]}),
    spec(layouts={"x": changed(MATRIX, tensor_map=...)}),
    spec(layouts={"x": changed(MATRIX, tensor_map=[-2, 0])}),
    spec(layouts={"x": changed(MATRIX, device_matrix=[0])}),
    spec(layouts={"x": changed(MATRIX, shape=[4, 6])}),
    parameter(),
    parameter(shape=[1], type="float32"),
    parameter(shape=[1], dtype="float"),
    *(parameter(shape=shape) for shape in (4, [-1], [1.5], ["8"], [""], [None], [True], [[1]])),
    constant(dtype="int8"),
    constant(value=1, shape=[]),
    *(constant(value=value) for value in ("one", None, [{}])),
    *(node(op=op) for op in (..., 1, "neg", "BatchMatMul", "If", "Loop")),
    *(node(outputs=outputs) for outputs in (..., [], "y", [1])),
    node(inputs="x"),
    node(name=1),
    node(attributes={}),
    node(attrs=[]),
    *(node(op="Reshape", attrs={"shape": shape}) for shape in (None, [[24]], [None], {"shape": [24]})),
    *(node(strategy=strategy) for strategy in ("[a,-]", [2, 1], [[0, 1]], [[1.5, 1]], [None])),
    node(out_strategy=[2, 1]),
]


def test_the_schema_is_one():
    Draft202012Validator.check_schema(SCHEMA)


def test_it_accepts_the_examples(examples):
    files = list(examples.glob("*.json"))
    assert files
    for file in files:
        VALIDATOR.validate(json.loads(file.read_text()))


@pytest.mark.parametrize("good", GOOD)
def test_both_accept(good):
    VALIDATOR.validate(good)
    assert good["outputs"][0] in shardplan.plan(good, dims={"n": 6}).layouts


@pytest.mark.parametrize("bad", BAD)
def test_both_refuse(bad):
    assert not VALIDATOR.is_valid(bad)
    with pytest.raises(shardplan.Error):
        shardplan.plan(bad, dims={"n": 6})


@pytest.mark.parametrize(
    ("misspelt", "allowed"),
    [
        (spec(other=1), SCHEMA["properties"]),
        (node(other=1), SCHEMA["$defs"]["node"]["properties"]),
        (parameter(shape=[], other=1), SCHEMA["$defs"]["tensors"]["additionalProperties"]["properties"]),
        (constant(value=1, other=1), SCHEMA["$defs"]["literal"]["properties"]),
        (parameter(shape=[], dtype="other"), SCHEMA["$defs"]["dtype"]["enum"]),
    ],
)
def test_the_reader_knows_no_other_keys_or_dtypes(misspelt, allowed):
    with pytest.raises(shardplan.Error) as error:
        shardplan.plan(misspelt, dims={"n": 6})
    assert set(re.search(r"\(known: (.*)\)", str(error.value))[1].split(", ")) == set(allowed)


def test_its_ops_are_those_of_the_manual():
    """frontend_test holds them to the reader's table."""
    section = (ROOT / "docs/ops.md").read_text().partition("## The ops")[2].partition("### Limits")[0]
    cells = re.findall(r"(?<=\| )[A-Z]\w+(?:, [A-Z]\w+)*(?= \|)", section)
    listed = [*SCHEMA["$defs"]["op"]["enum"], *SCHEMA["$defs"]["sequence_op"]["enum"], "If", "Loop"]
    assert sorted(", ".join(cells).split(", ")) == sorted(listed)
