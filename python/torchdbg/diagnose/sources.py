"""The user's own Python, read for what a stack cannot tell."""

import ast
import functools
import tokenize
from collections.abc import Iterator

from torchdbg.agent.plumbing import is_users as is_users

_FILLING = {"append", "appendleft", "extend", "add", "insert", "update", "setdefault", "put"}


@functools.cache
def parsed(file: str) -> ast.Module:
    """Empty if the file cannot be read."""
    try:
        with tokenize.open(file) as source:
            return ast.parse(source.read())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def enclosing(file: str, line: int) -> list[ast.stmt]:
    """The statements that hold this line, outermost first."""
    return [
        node
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]


def _last_name(node: ast.expr) -> str | None:
    """`cache` for self.cache, cache[key] and cache.setdefault(key, [])."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value) | ast.Call(ast.Attribute(value)):
            return _last_name(value)
    return None


def filling_lines(file: str, name: str) -> Iterator[int]:
    """The lines that add to a variable or attribute of this name."""
    for node in ast.walk(parsed(file)):
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _FILLING:
                filled = [owner]
            case ast.Assign(targets, value):
                filled = [each for each in targets if isinstance(each, ast.Subscript)]
                # As in `kept = kept + [x]`.
                used = set(map(ast.unparse, ast.walk(value)))
                filled += [each for each in targets if ast.unparse(each) in used]
            case ast.AugAssign(target):
                filled = [target]
            case _:
                continue
        if any(_last_name(each) == name for each in filled):
            yield node.lineno


def function_around(file: str, line: int) -> ast.AST:
    """Or else the module."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    found = [each for each in enclosing(file, line) if isinstance(each, functions)]
    return found[-1] if found else parsed(file)


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """All that is in it, apart from the bodies of other functions and classes."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            yield from own_nodes(node)


def names_at(file: str, line: int) -> set[str]:
    """The variables that the statement at this line reads. Of a block, only its head counts."""
    statement = enclosing(file, line)[-1:]
    heads = [c for s in statement for c in ast.iter_child_nodes(s) if not isinstance(c, ast.stmt)]
    nodes = (node for each in heads for node in ast.walk(each))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def last_assignment(file: str, line: int, name: str) -> int | None:
    """The nearest line above this one, in its function, that gives the variable a value."""
    stores = (
        node.lineno
        for node in own_nodes(function_around(file, line))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
    )
    return max((each for each in stores if each < line), default=None)
