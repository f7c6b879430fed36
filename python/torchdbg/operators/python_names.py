"""torch's functions that are written in Python: where they are, and which operators they call."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Where the functions that are operators live, and what the dispatcher puts before their names.
PREFIXES = {
    **dict.fromkeys(("torch", "torch.Tensor", "torch.nn.functional"), ""),
    **dict.fromkeys(("_VF", "torch._VF", "torch._C._nn"), ""),
    **{f"torch.{name}": f"{name}_" for name in ("linalg", "special", "fft")},
    "torch.sparse": "_sparse_",
}
_SHORT_FORMS = {"F": "torch.nn.functional", "nn": "torch.nn", "Tensor": "torch.Tensor"}
_MOST_IMPORTS = 4


@dataclass(frozen=True)
class Definition:
    file: Path
    # With its class, if it is a method.
    name: str
    node: ast.FunctionDef

    def called(self) -> set[str]:
        """The names that would be operators, of what it calls."""
        found = set()
        first = next((each.arg for each in self.node.args.args), None)
        for node in ast.walk(self.node):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                owner, name = ast.unparse(node.func.value), node.func.attr
                if owner in PREFIXES:
                    found.add(PREFIXES[owner] + name)
                elif name == self.node.name and owner in (first, "super()"):
                    found.add(name)
        return found


def in_full(dotted: str) -> str | None:
    """None if it is no name of torch's."""
    head, _, rest = dotted.partition(".")
    full = f"{_SHORT_FORMS.get(head, head)}.{rest}"
    return full if re.fullmatch(r"torch(\.\w+)+", full) else None


def definition(package: Path, full_name: str) -> Definition | None:
    """Found by reading, following the imports by which a package gathers its names."""
    parts = full_name.split(".")[1:]
    for length in range(len(parts) - 1, -1, -1):
        if file := _module_file(package.joinpath(*parts[:length])):
            return _search(package, file, parts[length:], _MOST_IMPORTS)
    return None


def _module_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def _search(package: Path, file: Path, names: list[str], depth: int) -> Definition | None:
    try:
        body = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError):
        return None
    if node := _defined(body, names):
        return Definition(file, ".".join(names), node)
    for source, name in _imports(package, file, body, names[0]) if depth else ():
        if found := _search(package, source, [name, *names[1:]], depth - 1):
            return found
    return None


def _imports(
    package: Path, file: Path, body: list[ast.stmt], name: str
) -> Iterator[tuple[Path, str]]:
    """The files of torch's that may give a module this name, each with its name there."""
    for statement in reversed(body):
        if not isinstance(statement, ast.ImportFrom) or not statement.module:
            continue
        module = statement.module.split(".")
        if statement.level > 1 or (statement.level == 0 and module.pop(0) != "torch"):
            continue
        source = _module_file((file.parent if statement.level else package).joinpath(*module))
        for alias in statement.names:
            if source and (alias.asname or alias.name) == name:
                yield source, alias.name
            elif source and alias.name == "*" and name.encode() in source.read_bytes():
                yield source, name


def _defined(body: list[ast.stmt], names: list[str]) -> ast.FunctionDef | None:
    # Earlier ones of the name are its @overload stubs.
    node = next((each for each in reversed(body) if getattr(each, "name", None) == names[0]), None)
    if len(names) > 1:
        return _defined(node.body, names[1:]) if isinstance(node, ast.ClassDef) else None
    return node if isinstance(node, ast.FunctionDef) else None
