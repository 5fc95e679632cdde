import json
from collections import Counter

import numpy as np
import pytest
import shardplan
from differential import Case, check
from random_graphs import DTYPES
from random_ops import DRAWS

pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty slice")  # In ONNX's reference.
SEEDS = range(400)


@pytest.fixture(scope="module")
def drawn():
    """Each op's step from a graph that starts with it. Some ops are only in old opsets."""
    steps = []
    for op in DRAWS:
        cases = (Case(seed, Counter()) for seed in range(100))
        steps.append(next(case.draw_step(op) for case in cases if op in case.ops))
    return steps


def test_every_op_is_drawn(drawn, examples):
    """frontend_test holds the schema to the op table."""
    known = json.loads((examples.parent / "docs/spec.schema.json").read_text())["$defs"]
    marks = {"StopGradient", "Trainable"}  # They only steer training, and ONNX Runtime has neither.
    assert set(DRAWS) | marks == {*known["op"]["enum"], *known["sequence_op"]["enum"], "If", "Loop"}
    for op, step in zip(DRAWS, drawn, strict=True):
        assert op in [node.op_type for node in step.nodes]


def test_random_graphs_agree():
    tally, tensors = Counter(), []
    faults = [fault for seed in SEEDS if (fault := check(seed, tally, tensors))]
    assert not faults, "\n".join(faults)
    assert {x.dtype for x in tensors} == set(DTYPES)
    assert {x.rank for x in tensors} >= set(range(6))
    assert {size for x in tensors for size in x.shape} >= {0, 1, 2, 3, 13, 31}
    assert tally["graphs with every op compared with ONNX Runtime"] > 0.8 * len(SEEDS)
    assert tally["plans that communicate"] > 0.7 * len(SEEDS)
    assert tally["training steps"] > 0
    assert sum(count for what, count in tally.items() if "excused" in what) < 0.03 * tally["ops"]


@pytest.mark.parametrize(("sharded", "message"), [(True, "sharded: "), (False, " against ")])
def test_one_wrong_element_is_found(monkeypatch, sharded, message):
    run = shardplan.Plan.run
    spoiled = []

    def spoil(plan, *arguments, **options):
        outputs = run(plan, *arguments, **options)
        if ("w" in plan.mesh.axes) == sharded:
            for value in outputs.values():
                if value.size and np.isfinite(value).all() and np.abs(value.astype(float)).max() < 4:
                    value.flat[-1] = value.flat[-1] == 0 if value.dtype == bool else value.flat[-1] + 2
                    spoiled.append(value)
        return outputs

    monkeypatch.setattr(shardplan.Plan, "run", spoil)
    found = []
    for seed in range(30):
        spoiled.clear()
        fault = check(seed, Counter())
        found += [message in (fault or "")] * bool(spoiled)
    # A few ops have no kernel in ONNX Runtime.
    assert sum(found) >= (len(found) if sharded else 0.9 * len(found)) >= 10
