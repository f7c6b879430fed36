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
    # The keys for which we had something new, and the user something else.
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
        present = document.at(route).value
        if reset:
            kept = []
            if present != new:
                document.replace(route, new)
        elif old is None:
            kept = [key for key, value in new.items() if present.get(key, _ABSENT) != value]
        else:
            kept = _update_keys(document, route, old, new)
        if kept:
            outcome.kept[name] = kept
        if document.text != before:
            outcome.updated.append(name)
    return outcome


def _update_keys(document: Document, route: Route, old: Any, new: Any) -> list[str]:
    kept = []
    for key in old | new:
        was, wanted = old.get(key, _ABSENT), new.get(key, _ABSENT)
        present = document.at(route).value.get(key, _ABSENT)
        if wanted in (was, present):
            continue
        if present is _ABSENT and was is _ABSENT:
            document.add_key(route, key, wanted)
        elif wanted is _ABSENT and _is_untouched(document, (*route, key), was):
            document.remove_key(route, key)
        elif _ABSENT in (present, wanted) or not _update(document, (*route, key), was, wanted):
            kept.append(key)
    return kept


def _update(document: Document, route: Route, old: Any, new: Any) -> bool:
    """Return whether all that is new went in."""
    present = document.at(route).value
    if all(isinstance(each, dict) for each in (old, new, present)):
        return not _update_keys(document, route, old, new)
    if all(isinstance(each, list) for each in (old, new, present)) and len(old) == len(new):
        done = [
            was in present and _update(document, (*route, present.index(was)), was, wanted)
            for was, wanted in zip(old, new, strict=True)
            if wanted != was and wanted not in present
        ]
        return all(done)
    if not _is_untouched(document, route, old):
        return False
    document.replace(route, new)
    return True


def _is_untouched(document: Document, route: Route, old: Any) -> bool:
    return document.at(route).value == old and not jsonc.has_comment(document.source(route))
