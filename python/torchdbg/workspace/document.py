"""Edits of a JSONC text that follow its style, and leave every other character as it is."""

import json
import re
from typing import Any

from torchdbg.workspace import jsonc
from torchdbg.workspace.jsonc import BLANKS, BREAKS, Node

# Keys and indices, from the top.
Route = tuple[str | int, ...]

_NEWLINE = re.compile(r"\r\n|\n|\r")
_REST_OF_LINE = re.compile(rf"(?:[{BLANKS}]+|{jsonc.COMMENT})*")
_USUAL_INDENT = " " * 4


class Document:
    def __init__(self, text: str) -> None:
        """A text with no value gets an empty object."""
        ends = _NEWLINE.findall(text)
        self._newline = max(ends, key=ends.count) if len(set(ends)) > 1 else [*ends, "\n"][0]
        if jsonc.parse(text) is None:
            is_open = text.lstrip("\ufeff")[-1:] not in BREAKS
            text += f"{self._newline * is_open}{{}}{self._newline}"
        self._take(text)
        self._unit = self._indent_in(self.root) or _USUAL_INDENT

    def _take(self, text: str) -> None:
        root = jsonc.parse(text)
        assert root is not None
        self.text, self.root = text, root

    def at(self, route: Route) -> Node:
        node = self.root
        for step in route:
            found = node.get(step) if isinstance(step, str) else node.items[step].node
            assert found is not None
            node = found
        return node

    def source(self, route: Route) -> str:
        node = self.at(route)
        return self.text[node.start : node.end]

    def replace(self, route: Route, value: Any) -> None:
        node = self.at(route)
        self._splice((node.start, node.end, self._spell(value, self._margin(node.start))))

    def add_key(self, route: Route, key: str, value: Any) -> None:
        lead = f"{json.dumps(key, ensure_ascii=False)}: "
        self._insert(route, len(self.at(route).items), lead, value)

    def insert(self, route: Route, index: int, value: Any) -> None:
        self._insert(route, index, "", value)

    def remove_key(self, route: Route, key: str) -> None:
        while found := [each for each in self.at(route).items if each.key == key]:
            items, item = self.at(route).items, found[-1]
            start, end = item.start, item.node.end
            # The comma that goes is its own, or for the last item the one before.
            comma = items[-2].comma if item.comma is None and len(items) > 1 else item.comma
            if comma == end:
                comma, end = None, end + 1
            rest = re.compile(rf"[ \t]*(?:{_NEWLINE.pattern})").match(self.text, end)
            if rest and self._begins_line(start):
                start, end = self._line_start(start), rest.end()
            self._splice((start, end, ""), *([] if comma is None else [(comma, comma + 1, "")]))

    def _insert(self, route: Route, index: int, lead: str, value: Any) -> None:
        container = self.at(route)
        items, closing = container.items, container.end - 1
        before = items[index - 1] if index else None
        lacks_comma = before is not None and before.comma is None
        # After the last item, a comma is a matter of style.
        comma = "," * (bool(items) and not lacks_comma)
        if index == len(items):
            place = len(self.text[:closing].rstrip(BLANKS + BREAKS))
        else:
            place = 1 + (before.comma if before and before.comma else container.start)
        is_one_line = not any(each in self.source(route) for each in BREAKS)

        if items and is_one_line:
            text = f" {lead}{json.dumps(value, ensure_ascii=False)}{comma}"
        else:
            # A comment stays on the line that it is about.
            rest = _REST_OF_LINE.match(self.text, place)
            place = rest.end() if rest else place
            margin = self._margin(container.start)
            indent = self._indent_in(container)
            indent = margin + self._unit if indent is None else indent
            text = f"{self._newline}{indent}{lead}{self._spell(value, indent)}{comma}"
            text += (self._newline + margin) * (place == closing and not items)
        edits = [(before.node.end, before.node.end, ",")] if before and lacks_comma else []
        self._splice(*edits, (place, place, text))

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
            text = text[:start] + new + text[end:]
        self._take(text)

    def _spell(self, value: Any, margin: str) -> str:
        text = json.dumps(value, indent=self._unit, ensure_ascii=False)
        return text.replace("\n", self._newline + margin)

    def _line_start(self, position: int) -> int:
        return 1 + max(self.text.rfind(each, 0, position) for each in "\r\n")

    def _margin(self, position: int) -> str:
        line = self.text[self._line_start(position) : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _begins_line(self, position: int) -> bool:
        return self._line_start(position) + len(self._margin(position)) == position

    def _indent_in(self, container: Node) -> str | None:
        starts = (each.start for each in reversed(container.items))
        return next((self._margin(each) for each in starts if self._begins_line(each)), None)
