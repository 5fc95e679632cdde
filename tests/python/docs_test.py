"""The README and docs/: their blocks run, their links lead somewhere, and they have every flag.

Each page has a folder of its own, in which its blocks run in order. A block's language says how:

    sh, python      each command, or the code, must succeed
    console, pycon  and print what is shown, where ... stands for anything
    text            is not checked

A comment on the line before a block changes that:

    <!-- exit status N -->     its commands must end so
    <!-- saved as FILE -->     it is written to a file, which a later block must read
    <!-- excerpt of PATH -->   each paragraph must be in that file, which is compiled or run elsewhere
    <!-- not run: REASON -->   only the paths in it are checked
"""

import doctest
import itertools
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from shardplan import huggingface

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKDOWN = MarkdownIt().enable("table")
MARK = re.compile(r"<!-- (not run:|excerpt of|saved as|exit status) (.+) -->\n")


@dataclass
class Block:
    language: str
    text: str
    line: int
    mark: str | None
    argument: str | None


def blocks_of(text):
    for before, token in itertools.pairwise(MARKDOWN.parse(text)):
        if token.type in ("fence", "code_block"):
            mark = MARK.fullmatch(before.content)
            yield Block(token.info, token.content, token.map[0] + 1, *mark.groups() if mark else (None, None))


def shell(line, status):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", line],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        timeout=300,
    )
    assert done.returncode == status, f"{line}\n{done.stdout}"
    return re.sub(r" +$", "", done.stdout, flags=re.MULTILINE)


def run_commands(text, status):
    for line in text.replace("\\\n", "").splitlines():
        if line.startswith("shardplan-hf "):  # In this process, since its imports take seconds.
            assert huggingface.main(shlex.split(line, comments=True)[1:]) == status
        else:
            shell(line, status)


def run_session(text, status):
    before, *commands = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)
    assert not before
    for command in commands:
        line, _, shown = command.partition("\n")
        printed = shell(line, status)
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), f"{line}\n{printed}"


def run_prompts(text, names):
    test = doctest.DocTestParser().get_doctest(text, names, "block", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test, clear_globs=False)
    assert failed == 0 < attempted
    names.update(test.globs)


def require_excerpt(text, file):
    whole = "".join(file.read_text().split())
    for paragraph in text.split("\n\n"):
        assert "".join(paragraph.split()) in whole, f"{file} lacks:\n{paragraph}"


def check(block, names, later_text):
    status = int(block.argument) if block.mark == "exit status" else 0
    match block.mark, block.language:
        case "not run:", _:
            for script in re.findall(r"(?<![\w/])(?:tools|examples|tests)/[\w./-]+", block.text):
                assert (ROOT / script).exists()
        case "excerpt of", _:
            require_excerpt(block.text, ROOT / block.argument)
        case "saved as", _:
            assert block.argument in later_text, "no later block reads the file"
            Path(block.argument).write_text(block.text)
        case _, "sh":
            run_commands(block.text, status)
        case _, "console":
            run_session(block.text, status)
        case _, "python":
            exec(block.text, names)  # noqa: S102
        case _, "pycon":
            run_prompts(block.text, names)
        case _:
            assert block.language == "text", "give it a language that runs, or a mark"


def check_page(text):
    blocks, names = list(blocks_of(text)), {"__name__": "page"}
    for index, block in enumerate(blocks):
        try:
            check(block, names, "".join(later.text for later in blocks[index + 1 :]))
        except Exception as error:
            raise AssertionError(f"the block at line {block.line}: {error}") from error


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """An empty folder in which paths and commands are as in a built checkout."""
    for name in ("build", "docs", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{ROOT / 'build'}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_blocks(checkout, page):
    check_page(page.read_text())


@pytest.mark.parametrize(
    "block",
    [
        "```\ntrue\n```",
        "    true",
        "```json\n{}\n```",
        "```sh\nshardplan plan absent.json\ntrue\n```",
        "```console\n$ echo one\ntwo\n```",
        "```python\nassert False\n```",
        "```pycon\n>>> 1\n2\n```",
        "<!-- exit status 1 -->\n```sh\ntrue\n```",
        "<!-- excerpt of examples/library/plan.cc -->\n```cpp\nint main();\n```",
        "<!-- saved as unread.json -->\n```json\n{}\n```",
        "<!-- not run: it is slow -->\n```sh\ntools/absent\n```",
    ],
)
def test_a_wrong_or_unchecked_block_fails(checkout, block):
    with pytest.raises(AssertionError, match="the block at line"):
        check_page(f"# Title\n\n{block}\n")


def anchors_of(page):
    tokens = MARKDOWN.parse(page.read_text())
    titles = [token.content for before, token in itertools.pairwise(tokens) if before.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links_of(page):
    spans = [span for token in MARKDOWN.parse(page.read_text()) for span in token.children or ()]
    links = [span.attrs.get("href") or span.attrs.get("src") for span in spans]
    return [link.partition("#")[::2] for link in links if link and "://" not in link]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {ROOT / path for path, _ in links_of(PAGES[0])}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text)) - {"-h", "--help"}


def documented_flags():
    """By command: those in the first column of the tables of flags, under the headings that name it."""
    flags = {}
    for section in (ROOT / "docs/command-line.md").read_text().split("\n## ")[1:]:
        title, _, body = section.partition("\n")
        rows = "".join(re.findall(r"^\| flag \|.*\n((?:\|.*\n)+)", body, re.MULTILINE))
        cells = " ".join(re.findall(r"^\| (.*?) \|", rows, re.MULTILINE))
        for name in re.findall(r"`(.+?)`", title):
            flags.setdefault(name, set()).update(flags_in(cells))
    return flags


def test_the_command_line_page_has_every_command_and_flag(command, capsys):
    names = re.findall(r"^  (\w+) ", command("--help").stdout.partition("Subcommands:")[2], re.MULTILINE)
    helps = {name: command(name, "--help").stdout for name in names}
    with pytest.raises(SystemExit):
        huggingface.main(["--help"])
    helps["shardplan-hf"] = capsys.readouterr().out
    option = re.compile(r"^  (-.*?)(?:  |Excludes|$)", re.MULTILINE)
    assert documented_flags() == {
        name: flags_in(" ".join(option.findall(text))) for name, text in helps.items()
    }


def test_the_command_line_page_has_every_key_of_a_run(command, examples):
    flags = ["--train", "--loss", "mse", "--explain", "y", "--json"]
    printed = json.loads(command("run", examples / "mlp.json", *flags).stdout)
    page = (ROOT / "docs/command-line.md").read_text()
    assert [key for key in [*printed, *printed["measured"]] if f"`{key}`" not in page] == []
