"""Where in a Python file a breakpoint can go."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from torchdbg.errors import TorchdbgError


class PythonSource:
    def __init__(self, path: Path) -> None:
        try:
            text = path.read_bytes()
        except OSError as error:
            raise TorchdbgError(f"cannot read {path}: {error.strerror}") from error
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._tree = ast.parse(text)
                code = compile(self._tree, path, "exec", dont_inherit=True)
            self.lines = set(_lines(code))
        except (SyntaxError, ValueError):
            # The target's Python may be newer than ours, so any line may be right.
            self._tree = ast.Module([], [])
            self.lines = set(range(1, text.count(b"\n") + 2))

    def statement_end(self, line: int) -> int:
        """The last line from which the statement that starts on this one comes back to it."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.stmt) and node.lineno == line:
                head = getattr(node, "test", None) or getattr(node, "iter", None)
                return (head if head and hasattr(node, "body") else node).end_lineno or line
        return line

    def function_start(self, name: str) -> int | None:
        """The first line that runs in `function` or `Class.method`."""
        scope: list[ast.stmt] = self._tree.body
        node = None
        for part in name.split("."):
            # The last one counts. Those before it are commonly its @overload stubs.
            node = next((each for each in scope[::-1] if getattr(each, "name", None) == part), None)
            scope = getattr(node, "body", [])
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            return None
        inside = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
        return min(self.lines.intersection(inside), default=None)


def _lines(code: CodeType) -> Iterator[int]:
    yield from (line for _, _, line in code.co_lines() if line)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines(constant)
