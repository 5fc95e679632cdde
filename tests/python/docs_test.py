import doctest
from pathlib import Path


def test_the_manuals_examples(tmp_path, monkeypatch):
    manual = Path(__file__).resolve().parents[2] / "docs/python.md"
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(manual), module_relative=False)
    assert failed == 0 < attempted
