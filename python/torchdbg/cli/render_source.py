"""Source lines, highlighted on a terminal."""

import functools
import os
import sys
import tokenize
from collections.abc import Collection, Iterator

from torchdbg.cli.output import Styled, safe, style, uses_colour
from torchdbg.errors import TorchdbgError

# Lexing starts this far back, which is enough to be out of most comments and strings.
_RUN_UP = 200


def source_lines(
    file: str, first: int, last: int, current: int | None = None, marked: Collection[int] = ()
) -> Iterator[tuple[str, ...]]:
    try:
        lines = _read(file, os.stat(file).st_mtime_ns)
    except (OSError, ValueError, SyntaxError) as error:
        raise TorchdbgError(f"cannot show {file}: {getattr(error, 'strerror', error)}") from error
    if first > len(lines):
        raise TorchdbgError(f"{file} has only {len(lines)} lines")
    texts: list[str] = lines[first - 1 : last]
    if uses_colour(sys.stdout):
        start = max(first - 1 - _RUN_UP, 0)
        texts = _highlight(file, lines[start:last])[first - 1 - start :]
    for number, text in enumerate(texts, first):
        marker = style(">", fg="green", bold=True) if number == current else " "
        dot = style("*", fg="red") if number in marked else " "
        yield dot, marker, style(f"{number:>5}", dim=True), "  ", text


@functools.lru_cache(maxsize=32)
def _read(file: str, _modified: int) -> list[str]:
    is_python = file.endswith(".py")
    with tokenize.open(file) if is_python else open(file, encoding="utf-8", errors="replace") as f:
        # Not splitlines(), which also splits at form feeds, unlike the compilers.
        return [safe(line.rstrip("\n")) for line in f]


def _highlight(file: str, lines: list[str]) -> list[str]:
    from pygments import format as to_text
    from pygments.formatters.terminal import TerminalFormatter
    from pygments.lexers.c_cpp import CppLexer
    from pygments.lexers.python import PythonLexer

    is_native = file.endswith((".cpp", ".cc", ".c", ".h", ".hpp", ".cu"))
    lexer = (CppLexer if is_native else PythonLexer)(stripnl=False)
    text = to_text(lexer.get_tokens("\n".join(lines) + "\n"), TerminalFormatter(bg="dark"))
    return [Styled(line) for line in text.split("\n")[: len(lines)]]
