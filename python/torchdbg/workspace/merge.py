"""Bringing our configurations up to date, around what the user has made of them.

A value is ours to change only while it is still what we gave last time.
"""

from dataclasses import dataclass, field
from typing import Any

from torchdbg.workspace import jsonc
from torchdbg.workspace.document import Document, Route
from torchdbg.workspace.launch_file import LIST, index_of

Configuration = dict[str, Any]

_ABSENT = object()


@dataclass
class Outcome:
    """By the names of configurations."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    # Our keys that the user has changed or removed.
    kept: dict[str, list[str]] = field(default_factory=dict)


def merge(
    document: Document, ours: list[Configuration], earlier: list[Configuration], reset: bool
) -> Outcome:
    if not document.root.items:
        document.add_key((), "version", "0.2.0")
    if document.root.get(LIST) is None:
        document.add_key((), LIST, [])
    outcome = Outcome()
    for position, new in enumerate(ours):
        name, before = new["name"], document.text
        index = index_of(document, name)
        if index is None:
            # F5 takes the first, so ours keep their order.
            later = (index_of(document, each["name"]) for each in ours[position:])
            end = len(document.at((LIST,)).items)
            document.insert((LIST,), min((i for i in later if i is not None), default=end), new)
            outcome.added.append(name)
            continue
        route, old = (LIST, index), next((each for each in earlier if each["name"] == name), None)
        if reset and document.at(route).value != new:
            document.replace(route, new)
        elif old and not reset:
            _update(document, route, old, new)
        if document.text != before:
            outcome.updated.append(name)
        present = document.at(route).value
        if kept := [key for key, value in new.items() if present.get(key, _ABSENT) != value]:
            outcome.kept[name] = kept
    return outcome


def _update(document: Document, route: Route, old: Any, new: Any) -> None:
    present = document.at(route).value
    if all(isinstance(each, dict) for each in (old, new, present)):
        for key in old | new:
            _update_key(document, route, key, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif all(isinstance(each, list) for each in (old, new, present)) and len(old) == len(new):
        for was, wanted in zip(old, new, strict=True):
            if was in present and wanted not in present:
                _update(document, (*route, present.index(was)), was, wanted)
    elif _is_untouched(document, route, old):
        document.replace(route, new)


def _update_key(document: Document, route: Route, key: str, old: Any, new: Any) -> None:
    present = document.at(route).value.get(key, _ABSENT)
    if new in (old, present):
        return
    if present is _ABSENT:
        if old is _ABSENT:
            document.add_key(route, key, new)
    elif new is not _ABSENT:
        _update(document, (*route, key), old, new)
    elif _is_untouched(document, (*route, key), old):
        document.remove_key(route, key)


def _is_untouched(document: Document, route: Route, old: Any) -> bool:
    return document.at(route).value == old and not jsonc.has_comment(document.source(route))
