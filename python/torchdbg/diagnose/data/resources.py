"""Descriptors or shared memory that run out, and the line that keeps them."""

import ast
from collections.abc import Iterator
from typing import Any

from torchdbg.agent.data.holders import DESCRIPTORS
from torchdbg.diagnose.data.seen import Seen, counted, grouped, headline
from torchdbg.diagnose.findings import Finding, Location, Table
from torchdbg.diagnose.sources import filling_lines, parsed
from torchdbg.process.records import Entry

_NOUNS = {
    "tensor": "shared tensor",
    "iterator": "unfinished loader iterator",
    "file": "open file",
    "graph": "autograd graph",
}
_COLLECTING = ("list", "tuple", "sorted", "cycle")
_ADVICE = {
    "tensor": "Keep a copy, with .clone() or .tolist(): a worker's tensor is in shared memory.",
    "iterator": "Make one iterator and use it up, or drop each when it is done with.",
    "file": "Close each file once it has been read, with a `with` block.",
    "graph": "Keep .item() or .detach(): a graph keeps the batch that it was computed from.",
}
# What a worker, its queues and their pipes take, at the least.
_PER_ITERATOR = 6


def findings(seen: Seen) -> Iterator[Finding]:
    for group in grouped(seen.entries("lack"), lambda each: each["what"]):
        failures = [each for each in group if "message" in each]
        failure = next(filter(seen.was_fatal, failures), failures[0] if failures else None)
        # A worker that lacks memory does not know who has it, and the main process may.
        held = [(_holder(each), each) for each in reversed(group)]
        holder, entry = next((each for each in held if each[0]), (None, failure))
        # torch guesses at shared memory for every bus error.
        if entry and (holder or "Bus error" not in entry["message"]):
            yield _finding(seen, entry, holder, failure)


def _holder(entry: Entry) -> dict[str, Any] | None:
    """The variable that accounts for a good part of what is in use."""

    def share(holder: dict[str, Any]) -> float:
        if entry["what"] == DESCRIPTORS:
            each = _PER_ITERATOR if holder["kind"] == "iterator" else 1
            return float(holder["count"] * each / entry["limit"])
        if holder["kind"] == "tensor":
            # Each is also a mapping, and a process has only so many.
            return float(max(holder["bytes"] / (entry["memory"][0] or 1), holder["count"] / 65_000))
        return 0.2 if holder["kind"] != "file" and holder["count"] > 2 else 0

    def rank(holder: dict[str, Any]) -> tuple[bool, float]:
        return holder["kind"] != "graph", share(holder)

    several = [each for each in entry["holders"] if each["count"] > 1 and share(each) >= 0.2]
    return max(several, key=rank, default=None)


def _lines(holder: dict[str, Any]) -> list[int]:
    file, name = holder["file"], holder["name"]
    assigning = (
        node.lineno
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node).rpartition(".")[2] == name
    )
    return sorted(set(filling_lines(file, name))) or sorted(assigning)[-1:]


def _finding(
    seen: Seen, entry: Entry, holder: dict[str, Any] | None, failure: Entry | None
) -> Finding:
    what, (used, size) = entry["what"], entry["memory"]
    process = seen.evidence.name(entry["pid"], entry["label"])
    state = "ran out" if failure else "is running out"
    if what == DESCRIPTORS:
        summary = f"{process.capitalize()} {state} of descriptors (its limit is {entry['limit']:,})"
        advice = "Raise the limit with `ulimit -n`, or use fewer workers."
    else:
        summary = f"Shared memory {state} ({_mib(used)} of {_mib(size)} in /dev/shm are in use)"
        advice = (
            "Enlarge /dev/shm (Docker's --shm-size), or have fewer or smaller batches in flight."
        )
    locations = []
    holds_batches = (
        what != DESCRIPTORS or entry["open"].get("shared memory", 0) > entry["limit"] / 2
    )
    own = [each for each in (failure or {}).get("frames", ()) if each["is_own"]]
    own = own or (failure or {}).get("asking", [])
    if holder:
        locations = [Location(holder["file"], n, "keeps them") for n in _lines(holder)[:4]]
        summary += f": `{holder['name']}`{''.join(f' ({each})' for each in locations[:1])} keeps "
        summary += counted(holder["count"], _NOUNS[holder["kind"]])
        if holder["kind"] == "tensor":
            summary += " from the loader's batches, "
            summary += (
                "each holding one descriptor" if what == DESCRIPTORS else _mib(holder["bytes"])
            )
        advice = _ADVICE[holder["kind"]]
    elif own and holds_batches and _collects(own[-1]["file"], own[-1]["line"]):
        locations = [Location(own[-1]["file"], own[-1]["line"], "keeps them")]
        summary += f": {locations[0]} collects the loader's batches, and so keeps them all"
        advice = _ADVICE["tensor"]
    else:
        summary += f": {headline(entry)}. No variable of the script's was found to keep them"
    locations += [Location(each["file"], each["line"], "fails") for each in own[-1:]]
    rows = tuple((kind, f"{count:,}") for kind, count in entry["open"].items())
    return seen.finding(
        failure or entry,
        "descriptors" if what == DESCRIPTORS else "shared-memory",
        summary + ".",
        locations,
        advice,
        [Table(f"The descriptors of {process}", ("", ""), rows)],
        variable=holder and holder["name"],
        kept=holder and holder["count"],
    )


def _collects(file: str, line: int) -> bool:
    """What an unfinished expression has gathered has no name yet."""
    for node in ast.walk(parsed(file)):
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_COLLECTING)
        if is_call or isinstance(node, ast.ListComp | ast.DictComp):
            assert isinstance(node, ast.expr)
            if node.lineno <= line <= (node.end_lineno or 0):
                return True
    return False


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
