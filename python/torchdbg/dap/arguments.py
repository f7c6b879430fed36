"""A request's arguments, checked as they are read."""

from typing import Any, TypeVar

from torchdbg.errors import UsageError

_T = TypeVar("_T")
_KINDS = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    list: "a list",
    dict: "an object",
}


class Arguments:
    def __init__(self, given: object, name: str = "the arguments") -> None:
        if given is not None and not isinstance(given, dict):
            raise UsageError(f"{name} must be an object")
        self.all: dict[str, Any] = given or {}

    def get(self, name: str, kind: type[_T]) -> _T | None:
        value = self.all.get(name)
        if value is None:
            return None
        if type(value) is not kind:
            raise UsageError(f'"{name}" must be {_KINDS[kind]}')
        if isinstance(value, str):
            check_text(name, value)
        return value

    def need(self, name: str, kind: type[_T]) -> _T:
        value = self.get(name, kind)
        if value is None:
            raise UsageError(f'"{name}" is missing; it must be {_KINDS[kind]}')
        return value

    def count(self, name: str) -> int:
        """0 if it is left out."""
        value = self.get(name, int) or 0
        if not 0 <= value < 1 << 62:
            raise UsageError(f'"{name}" is out of range')
        return value

    def strings(self, name: str) -> list[str]:
        values = self.get(name, list) or []
        if not all(isinstance(each, str) for each in values):
            raise UsageError(f'"{name}" must be a list of strings')
        return [check_text(name, each) for each in values]

    def numbers(self, name: str) -> tuple[int, ...]:
        """One, or a list of them."""
        value = self.all.get(name)
        values = value if isinstance(value, list) else [] if value is None else [value]
        if not all(type(each) is int and each >= 0 for each in values):
            raise UsageError(f'"{name}" must be a number from 0 up, or a list of such numbers')
        return tuple(values)

    def objects(self, name: str) -> list["Arguments"]:
        return [Arguments(each, f'each of "{name}"') for each in self.get(name, list) or []]


def check_text(name: str, text: str) -> str:
    """JSON can hold what no path, variable or expression can."""
    try:
        if b"\0" not in text.encode(errors="surrogateescape"):
            return text
    except UnicodeError:
        pass
    raise UsageError(f'"{name}" holds a null or a broken character')
