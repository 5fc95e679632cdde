"""Makes the package importable from the build, which must have SHARDPLAN_PYTHON=ON, as in tools/test-python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"

sys.path.insert(0, str(BUILD / "python"))
# For the processes that tests start.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def command():
    """Runs the built `shardplan`, requires the exit status, and gives the process with its output as text."""

    def run(*arguments, status=0, limits=(), **options):
        line = [BUILD / "shardplan", *map(str, arguments)]
        if limits:
            line = ["prlimit", *limits, *line]
        done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def data():
    """The folder of outside models. Tests that need it are skipped without it."""
    if not os.environ.get("SHARDPLAN_DATA"):
        pytest.skip("SHARDPLAN_DATA is not set")
    return Path(os.environ["SHARDPLAN_DATA"]).resolve()
