"""The library's messages name the command's flags. In Python they name keywords."""

import re

_KEYWORDS = {
    "dim": "dims",
    "for": "for_",
    "from": "from_",
    "input": "inputs",
    "pin": "pins",
    "train": "train=True",
}
_PARTS = re.compile(
    r"""(?<!\w)'[^']*'  # The user's own text.
    | (?<!\S) (?P<sizes> --dim[ ]\S+=SIZE (?:[ ]--dim[ ]\S+=SIZE)* )
    | (?P<advice> \b(?:with|or|try)[ ] ) --(?!dim)(?P<advised>[a-z-]+) [ ] (?P<value>[\w.-]+)
    | (?<![^\s(]) --(?P<flag>[a-z][a-z-]*)""",
    re.VERBOSE,
)


def _keyword(flag: str) -> str:
    return _KEYWORDS.get(flag, flag.replace("-", "_"))


def _reworded(part: re.Match[str]) -> str:
    if part["sizes"]:
        names = re.findall(r"--dim (\S+)=SIZE", part["sizes"])
        return "dims={" + ", ".join(f"{name!r}: SIZE" for name in names) + "}"
    if part["advice"]:
        return f"{part['advice']}{_keyword(part['advised'])}={part['value']!r}"
    return _keyword(part["flag"]) if part["flag"] else part[0]


def name_keywords(error: Exception, made_up_file: str = "") -> None:
    """Also drops the name of a file that stands for a model in memory."""
    error.args = (_PARTS.sub(_reworded, str(error).removeprefix(f"{made_up_file}: ")),)
