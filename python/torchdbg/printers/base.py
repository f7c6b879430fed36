"""What gdb expects of a printer that has both a line and children."""

from collections.abc import Callable, Iterator

import gdb

Children = Iterator[tuple[str, gdb.Value]]


class Words:
    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        return self._text


class Tree:
    """gdb does not say what it wants a printer for, but its first question tells.

    For text, as in `print`, it begins with the hint, and then writes out all the children.
    For a variable object it begins with the line. But an older gdb first asks whether there is a
    `children`, and if so shows `{...}` in place of the line. It asks twice, before and after its
    first call for the children, and is told no both times.
    """

    hint: str | None = None

    def __init__(self) -> None:
        self.is_text = False
        self._is_fresh = True
        self._hides_line = False
        self._denies_next = False

    def line(self) -> str:
        raise NotImplementedError

    def items(self) -> Children:
        raise NotImplementedError

    def display_hint(self) -> str | None:
        self.is_text |= self._is_fresh
        self._is_fresh = False
        return self.hint

    def to_string(self) -> str:
        self._is_fresh = False
        return self.line()

    @property
    def children(self) -> Callable[[], Children]:
        if self._is_fresh or self._denies_next:
            self._hides_line, self._is_fresh, self._denies_next = self._is_fresh, False, False
            raise AttributeError("children")
        return self._children

    def _children(self) -> Children:
        self._denies_next, self._hides_line = self._hides_line, False
        return self.items()
