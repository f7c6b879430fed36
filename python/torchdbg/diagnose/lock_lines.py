"""Which locks a line holds or waits for, as its source says. A Python lock does not know."""

import ast
from collections.abc import Iterator

from torchdbg.diagnose import sources


def _calls(scope: ast.AST, *methods: str) -> Iterator[tuple[ast.Call, str, str]]:
    for node in sources.own_nodes(scope):
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in methods:
                yield node, ast.unparse(owner), method


def _blocks(file: str, line: int) -> Iterator[ast.With]:
    inside = sources.own_nodes(sources.function_around(file, line))
    blocks = (each for each in inside if isinstance(each, ast.With))
    return (each for each in blocks if each.lineno <= line <= (each.end_lineno or 0))


def _is_in_head(block: ast.With, line: int) -> bool:
    return line == block.lineno or line < block.body[0].lineno


def blocks_at(file: str, line: int) -> list[tuple[str, int]]:
    """What the `with` statements around this line have entered, each with its own line."""
    return [
        (ast.unparse(item.context_expr), block.lineno)
        for block in _blocks(file, line)
        if not _is_in_head(block, line)
        for item in block.items
    ]


def held_at(file: str, line: int) -> list[tuple[str, int]]:
    """Expressions that may be locks, each with the line that took it."""
    taken: dict[str, int] = {}
    calls = _calls(sources.function_around(file, line), "acquire", "release")
    for call, owner, method in sorted(calls, key=lambda each: each[0].lineno):
        if (call.end_lineno or 0) < line:
            taken.pop(owner, None)
            # One with arguments may have given up.
            if method == "acquire" and not (call.args or call.keywords):
                taken[owner] = call.lineno
    return [*blocks_at(file, line), *taken.items()]


def wanted_at(file: str, line: int) -> list[str]:
    """In the order in which the line takes them."""
    blocks = (each for each in _blocks(file, line) if _is_in_head(each, line))
    calls = _calls(sources.function_around(file, line), "acquire", "__enter__")
    return [
        *(ast.unparse(item.context_expr) for each in blocks for item in each.items),
        *(owner for call, owner, _ in calls if call.lineno <= line <= (call.end_lineno or 0)),
    ]
