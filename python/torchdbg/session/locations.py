"""Breakpoint locations, as users write them."""

import re
from dataclasses import dataclass

from torchdbg.errors import UsageError

_FORMS = "FILE.cpp:LINE, FILE.py:LINE or a function's name, then optionally `if CONDITION`"
_CONDITION = r"(?:(?:^|\s+)if(?=[\s(]|$)\s*(?P<condition>.*))?"
_LINE = re.compile(rf"(?:(?P<file>.+?):)?(?P<line>[0-9]+){_CONDITION}", re.DOTALL)
_FUNCTION = re.compile(rf"(?P<name>.*?){_CONDITION}", re.DOTALL)


@dataclass(frozen=True)
class Location:
    """With no file and no function, it is in the current file; with no line either, right here."""

    file: str | None = None
    line: int | None = None
    function: str | None = None
    condition: str | None = None


def parse_location(text: str) -> Location:
    text = text.strip()
    match = _LINE.fullmatch(text) or _FUNCTION.fullmatch(text)
    assert match is not None
    parts = match.groupdict()
    if parts["condition"] == "":
        raise UsageError("`if` needs a condition after it")
    if "line" in parts:
        if len(parts["line"]) > 9 or int(parts["line"]) == 0:
            raise UsageError(f"there is no line {parts['line']}: lines count from 1")
        file = parts["file"] and _unquoted(parts["file"])
        return Location(file, int(parts["line"]), condition=parts["condition"])
    name = _unquoted(parts["name"])
    if re.search(r"(?<!:):(?!:)|/|\.(py|cpp|cc|h)$", re.sub(r"operator/", "", name)):
        raise UsageError(f"{name} is not a location. Give {_FORMS}.")
    return Location(function=name or None, condition=parts["condition"])


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" else text
