"""The bases and data members of the classes that a file defines, read from its text.

Assembly does not show a class's layout. This does not see through macros or aliases.
"""

from dataclasses import dataclass, field

from torchdbg.overlay import macro_lines

_CLASS_KEYS = ("struct", "class", "union")
_TAKE_NO_ROOM = frozenset(
    ["enum", "friend", "operator", "static", "template", "typedef", "using", *_CLASS_KEYS]
)
_ACCESS = ("public", "protected", "private")


@dataclass
class _Scope:
    # None unless it is a class's body.
    members: list[str] | None = None
    statement: list[str] = field(default_factory=list)


def changed_classes(before: bytes, after: bytes) -> list[str]:
    old, new = _layouts(before), _layouts(after)
    # Several functions may each have a class of one name.
    return [name for name in old if name in new and any(e not in new[name] for e in old[name])]


def _layouts(text: bytes) -> dict[str, list[list[str]]]:
    found: dict[str, list[list[str]]] = {}
    scopes = [_Scope()]
    for token in macro_lines.tokens(text.decode(errors="replace")):
        scope = scopes[-1]
        if token == "{":
            scopes.append(_Scope())
            if head := _class_head(scope.statement):
                scopes[-1].members = head[1:]
                found.setdefault(head[0], []).append(scopes[-1].members)
        elif token == "}" and len(scopes) > 1:
            scopes.pop()
            # After a member's braces its statement goes on. After a function's it is over.
            if scopes[-1].members is None or not _member(scopes[-1].statement):
                scopes[-1].statement = []
        elif token == ";" or (token == ":" and scope.statement in ([each] for each in _ACCESS)):
            if token == ";" and scope.members is not None and (member := _member(scope.statement)):
                scope.members.append(member)
            scope.statement = []
        else:
            scope.statement.append(token)
    return found


def _outside_angles(statement: list[str]) -> list[str]:
    words, depth = [], 0
    for token in statement:
        depth += token == "<"
        if depth == 0:
            words.append(token)
        depth -= token == ">" and depth > 0
    return words


def _class_head(statement: list[str]) -> list[str]:
    """The name and then the bases, if this begins a class."""
    words = [each for each in _outside_angles(statement) if each not in ("final", "template")]
    if len(words) < 2 or words[0] not in _CLASS_KEYS or any(e.endswith("(") for e in words):
        return []
    colon = words.index(":") if ":" in words else len(words)
    return [words[colon - 1], *words[colon:]]


def _member(statement: list[str]) -> str:
    """Its declaration without its default value, if this declares one."""
    declaration = statement[: statement.index("=")] if "=" in statement else statement
    words = _outside_angles(declaration)
    is_other = _TAKE_NO_ROOM.intersection(words) or any(each.endswith("(") for each in words)
    return "" if is_other else " ".join(declaration)
