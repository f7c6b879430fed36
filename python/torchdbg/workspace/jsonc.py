"""JSON with comments and trailing commas, as VS Code reads it. Each value knows its place."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

BREAKS = "\r\n\u2028\u2029"
BLANKS = " \t\v\f\xa0\u1680\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
COMMENT = rf"//[^{BREAKS}]*|/\*[\s\S]*?\*/"

_SKIPPED = re.compile(rf"(?:[{BLANKS}{BREAKS}]+|{COMMENT})*")
_STRING = re.compile(r'"(?:[^"\\\r\n]|\\.)*"')
_WORD = re.compile(r"(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null)\b")
_DEEPEST = 100


class Malformed(ValueError):
    def __init__(self, text: str, position: int, problem: str) -> None:
        lines = re.split(r"\r\n|\r|\n", text[:position])
        super().__init__(f"line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")


@dataclass
class Item:
    """An array's element, or an object's key with its value."""

    start: int
    key: str | None
    node: Node
    comma: int | None = None


@dataclass
class Node:
    start: int
    end: int
    value: Any
    items: list[Item] = field(default_factory=list)

    def get(self, key: str) -> Node | None:
        """Of several with the key, the last counts."""
        return next((each.node for each in reversed(self.items) if each.key == key), None)


def parse(text: str) -> Node | None:
    """None if there are only comments."""
    parser = _Parser(text)
    if parser.peek() == "":
        return None
    root = parser.node(0)
    if parser.peek():
        parser.expected("the end of the file")
    return root


def has_comment(text: str) -> bool:
    return "/" in _STRING.sub("", text)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def peek(self) -> str:
        """The next character that matters."""
        self._take(_SKIPPED)
        if self._text.startswith("/*", self._at):
            self._fail("this comment has no end")
        return self._text[self._at : self._at + 1]

    def expected(self, what: str) -> NoReturn:
        found = self._text[self._at : self._at + 20].splitlines()
        self._fail(f"expected {what}, but {f'found `{found[0]}`' if found else 'the file ends'}")

    def node(self, depth: int) -> Node:
        first, start = self.peek(), self._at
        if first in ("{", "["):
            return self._container(first == "{", depth)
        token = self._take(_STRING if first == '"' else _WORD)
        if not token and first == '"':
            self._fail("this string has no end")
        if not token:
            self.expected("a value")
        try:
            return Node(start, self._at, json.loads(token, strict=False))
        except json.JSONDecodeError as error:
            self._at = start + error.pos
            self._fail("this is no escape; a backslash is written \\\\")
        except ValueError:
            self._fail("this number is too long")

    def _container(self, has_keys: bool, depth: int) -> Node:
        if depth > _DEEPEST:
            self._fail("it is nested too deeply")
        start, closing = self._at, "}" if has_keys else "]"
        items: list[Item] = []
        self._at += 1
        while self.peek() != closing:
            if items and items[-1].comma is None:
                self.expected(f"a comma or {closing}")
            item = Item(self._at, self._key() if has_keys else None, self.node(depth + 1))
            items.append(item)
            if self.peek() == ",":
                item.comma = self._at
                self._at += 1
        self._at += 1
        if has_keys:
            return Node(start, self._at, {each.key: each.node.value for each in items}, items)
        return Node(start, self._at, [each.node.value for each in items], items)

    def _key(self) -> str:
        if self.peek() != '"':
            self.expected("a name in double quotes, or }")
        key: str = self.node(0).value
        if self.peek() != ":":
            self.expected("a colon")
        self._at += 1
        return key

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _fail(self, problem: str) -> NoReturn:
        raise Malformed(self._text, self._at, problem)
