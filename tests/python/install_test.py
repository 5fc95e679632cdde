"""pip installs a wheel and a git URL into fresh environments, and both work away from the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*line, cwd="/", **variables):
    done = subprocess.run(line, cwd=cwd, env=OUTSIDE | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, source):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(ROOT / "tools/reuse-build", *pip, "install", "--no-compile", source)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT / "tools/wheel", folder)
    return install(folder / "my env", *folder.glob("*manylinux*.whl"))


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    return install(tmp_path_factory.mktemp("git") / "env", f"git+{ROOT.as_uri()}@{commit}")


USE = """
import importlib.metadata, ml_dtypes, numpy as np, shardplan
assert importlib.metadata.version("shardplan") == shardplan.__version__
spec = {
    "inputs": {"x": {"shape": [512, 512], "dtype": "bfloat16"}},
    "nodes": [{"op": "MatMul", "inputs": ["x", "x"], "outputs": ["y"]}],
    "outputs": ["y"],
}
plan = shardplan.plan(spec, mesh="a=2", pins={"x": "[a,-]"})
assert (plan.run({"x": np.ones((512, 512), ml_dtypes.bfloat16)})["y"] == 512).all()
plan.save("plan")
print(shardplan.__file__)
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_package_and_the_command_work(request, tmp_path, way):
    env = request.getfixturevalue(way)
    package = Path(run(env / "bin/python", "-c", USE, cwd=tmp_path).strip()).parent
    assert package.is_relative_to(env)
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    assert (env / "bin/shardplan-hf").exists()
    command = env / "bin/shardplan"
    assert command.read_bytes().startswith(b"\x7fELF")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    for launcher, processes in (([], 1), (mpirun, 2)):
        report = json.loads(run(*launcher, command, "run", "plan", "--verify", "--json", cwd=tmp_path))
        assert (report["verified"], report["processes"]) == (True, processes)


def test_the_wheel_needs_only_the_libraries_of_any_linux(wheel):
    for binary in (wheel / "bin/shardplan", *wheel.glob("lib/*/*/shardplan/_core*.so")):
        found = re.findall(r"(\S+?)\.so\S* => (.*)", run("ldd", binary))
        outside = {name for name, place in found if not place.startswith(str(wheel))}
        assert {"libc"} <= outside <= {"libc", "libgcc_s", "libm", "libpthread", "libstdc++", "libz"}


FRAMEWORKS = """
import jax.numpy, numpy as np, onnx, onnxruntime, torch
x = np.ones((512, 512), np.float32)
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    g (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }''')
onnx.checker.check_model(model)
session = onnxruntime.InferenceSession(model.SerializeToString())
for y in (x @ x, torch.tensor(x) @ torch.tensor(x), jax.numpy.dot(x, x), session.run(None, {"x": x})[0]):
    assert (y == 512).all()
"""
TOGETHER = """
threads = torch.get_num_threads()
assert (shardplan.plan(model, devices=2).run({"x": torch.tensor(x)})["y"] == 512).all()
assert torch.get_num_threads() == threads
"""


@pytest.mark.parametrize("parts", [(USE, FRAMEWORKS), (FRAMEWORKS, USE)], ids=["before", "after"])
def test_the_wheel_shares_a_process_with_the_frameworks(wheel, tmp_path, parts):
    (site,) = wheel.glob("lib/*/site-packages")
    script = f"import sys; sys.path.append({str(site)!r})" + "".join(parts) + TOGETHER + FRAMEWORKS
    assert run(sys.executable, "-c", script, cwd=tmp_path).startswith(str(site))
