"""The table of prompt commands. A command's docstring is its help."""

import difflib
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass

from torchdbg.cli.view import View
from torchdbg.errors import UsageError

Handler = Callable[[View, str], None]


@dataclass(frozen=True)
class Command:
    names: tuple[str, ...]
    usage: str
    help: str
    run: Handler
    # What its argument is, for completion: "expression", "location", or the choices.
    takes: str | tuple[str, ...]
    # Whether an empty line runs it again.
    repeats: bool


COMMANDS: list[Command] = []


def command(
    names: str, usage: str = "", takes: str | tuple[str, ...] = (), repeats: bool = False
) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        text = inspect.getdoc(run) or ""
        COMMANDS.append(Command(tuple(names.split()), usage, text, run, takes, repeats))
        return run

    return register


def split(line: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*(!|\?|[^\s/]*)(.*)", line, re.DOTALL)
    assert match is not None
    return match[1], match[2].strip()


def find(word: str) -> Command:
    """By a name, a short form, or an unmistakable beginning."""
    exact = [each for each in COMMANDS if word in each.names]
    begun = [each for each in COMMANDS if word and each.names[0].startswith(word)]
    if len(exact or begun) == 1:
        return (exact or begun)[0]
    names = [each.names[0] for each in COMMANDS]
    close = [each.names[0] for each in begun] or difflib.get_close_matches(word, names, cutoff=0.7)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"For a value use `p {word}`."
    raise UsageError(f"there is no command {word}. {hint} `help` lists them all.")


def number(text: str, what: str, default: int | None = None) -> int:
    if not text and default is not None:
        return default
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise UsageError(f"{what} must be a number" + f", not {text}" * bool(text))
    return int(text)
