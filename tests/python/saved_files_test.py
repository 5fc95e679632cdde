"""Files as people save them, through the package. tests/cli has more cases."""

import json

import numpy as np
import pytest
import shardplan
from specs import one_op

SPEC = json.dumps(one_op("Neg", [8, 1000])).replace('"x"', '"größe"')


def test_a_spec_and_a_cluster_as_windows_saves_them(tmp_path):
    spec, cluster = tmp_path / "mein Modell.json", tmp_path / "größe.json"
    saved = "// ours\n" + SPEC.replace("[8, 1000]", "[8.0,\n1e3]")
    spec.write_text(saved, encoding="utf-8-sig", newline="\r\n")
    cluster.write_text('{"memory_bytes": "80 GB"}', encoding="utf-8-sig")
    plan = shardplan.plan(spec, mesh=" a = 2 ", cluster=cluster, pins={"größe": " [ - , a ] "})
    assert plan.summary["memory_limit"] == 80 * 10**9
    assert plan.layouts["größe"] == shardplan.Layout("[-,a]", (8, 1000), "a=2")
    x = np.asfortranarray(np.arange(8000).reshape(8, 1000), dtype=">f4")
    np.testing.assert_equal(plan.run({"größe": x})["y"], -x)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (SPEC.encode("utf-16"), "UTF-16"),
        (SPEC.encode("latin-1"), "ill-formed UTF-8"),
        (SPEC.replace("{", '{"nodes": [], ', 1).encode(), '"nodes" appears twice'),
        (SPEC.replace("dtype", "dtpye").encode(), "did you mean 'dtype'"),
    ],
    ids=["utf-16", "latin-1", "repeated", "unknown"],
)
def test_faults_are_named(tmp_path, saved, cause):
    (tmp_path / "spec.json").write_bytes(saved)
    with pytest.raises(shardplan.Error, match=cause):
        shardplan.plan(tmp_path / "spec.json", devices=2)
