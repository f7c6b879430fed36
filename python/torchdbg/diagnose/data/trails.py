"""A sample's steps as a tree, and the search for the one that spoilt it."""

import ast
import base64
import collections
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchdbg.agent.data.wording import step_row
from torchdbg.diagnose.data.seen import Loader
from torchdbg.diagnose.findings import Location, Picture, Table
from torchdbg.diagnose.sources import parsed

Field = dict[str, Any]
# A part of a value, and one of its properties: its type, dtype or rank, or a dimension's number.
Feature = tuple[tuple[Any, ...], str | int]
_PATH = re.compile(r"""^(['"])[^\n]*/[^\n]*\.\w{1,8}\1$""")


def _brief(text: str) -> str:
    return text if len(text) <= 90 else text[:80] + "..."


@dataclass(eq=False)
class Step:
    facts: dict[str, Any]
    parent: "Step | None"
    # The same for the same call in another sample's trail.
    identity: tuple[object, ...]
    children: list["Step"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.facts["name"])

    def text(self, side: str) -> str:
        return str(self.facts[side][0]["text"]) if self.facts[side] else "?"

    @property
    def given(self) -> str:
        """For a sentence. A dataset is only given an index, which has been named."""
        return "" if self.facts["is_dataset"] else _brief(self.text("input"))

    @property
    def made(self) -> str:
        return _brief(self.text("output"))

    @property
    def seconds(self) -> float:
        """Without its own steps'."""
        return float(self.facts["seconds"] - sum(each.facts["seconds"] for each in self.children))

    def lineage(self) -> Iterator["Step"]:
        yield self
        yield from self.parent.lineage() if self.parent else ()


class Trail:
    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts = facts
        self.index = facts["index"]
        self.sample: list[Field] = facts["sample"] or []
        self.steps: list[Step] = []
        calls: collections.Counter[object] = collections.Counter()
        for each in facts["steps"]:
            above = self.steps[-1].lineage() if self.steps else ()
            parent = next((s for s in above if s.facts["depth"] < each["depth"]), None)
            called = each["name"], each["file"], each["first_line"]
            calls[called] += 1
            self.steps.append(Step(each, parent, (*called, calls[called])))
            if parent:
                parent.children.append(self.steps[-1])
        self.roots = [each for each in self.steps if each.parent is None]
        self.by_identity = {each.identity: each for each in self.steps}

    def name(self, entry: dict[str, Any]) -> str:
        """Such as "index 3 (index 11 of Photos, '/data/11.jpg')"."""
        if entry["is_stream"]:
            whose = "the" if entry["worker"] is None else f"worker {entry['worker']}'s"
            name = f"item {self.index} of {whose} stream"
        else:
            name = f"{'indices' if entry.get('many') else 'index'} {self.index}"
        inner = self.inner_index
        more = [f"index {inner[1]} of {inner[0]}"] if inner else []
        more += [self.path] if self.path else []
        return name + f" ({', '.join(more)})" * bool(more)

    @property
    def inner_index(self) -> tuple[str, int] | None:
        """In the dataset behind a Subset or a ConcatDataset."""
        gets = [s for s in self.steps if s.facts["is_dataset"] and s.name.endswith("__getitem__")]
        # Of a pair of inner samples, only one that raised is known to be at fault.
        is_chain = len({each.facts["depth"] for each in gets}) == len(gets)
        if (
            gets
            and (is_chain or gets[-1].text("output") in ("?", "raised"))
            and gets[-1].text("input").isdecimal()
        ):
            number = int(gets[-1].text("input"))
            return (gets[-1].name.partition(".")[0], number) if number != self.index else None
        return None

    @property
    def path(self) -> str:
        """The first file's name that a step was given, quoted."""
        given = (each for step in self.steps for each in step.facts["input"])
        return next((e["text"] for e in given if e["type"] == "str" and _PATH.match(e["text"])), "")

    def table(self, title: str, usual: Sequence["Trail"] = (), timed: bool = False) -> list[Table]:
        rows = []
        for step in self.steps:
            peers = [each.by_identity.get(step.identity) for each in usual]
            outputs = list(dict.fromkeys(each.text("output") for each in peers if each))
            others = outputs[0] + " and others" * (len(outputs) > 1) if outputs else ""
            time = [f"{step.facts['seconds'] * 1e3:,.2f} ms"]
            rows.append((*step_row(step.facts), *[others] * bool(usual), *time * timed))
        columns = ("step", "at", "in", "out", *["out, for others"] * bool(usual), *["time"] * timed)
        title += ", as far as they were followed" * self.facts["is_cut"]
        return [Table(title, columns, tuple(rows))] if rows else []


def features(fields: list[Field]) -> dict[Feature, object]:
    found: dict[Feature, object] = {}
    for each in fields:
        key, shape = tuple(each["key"]), each["shape"] or []
        found |= {(key, "type"): each["type"], (key, "dtype"): each["dtype"]}
        found[key, "rank"] = len(shape)
        found.update(((key, at), size) for at, size in enumerate(shape))
    return found


def deviates(step: Step, side: str, usual: Sequence[Trail]) -> bool | None:
    """Whether its input or output differs in something that the others all agree on."""
    peers = [each.by_identity.get(step.identity) for each in usual]
    theirs = [features(each.facts[side]) for each in peers if each and each.facts[side]]
    if not theirs or not step.facts[side]:
        return None
    mine = features(step.facts[side])
    agreed = {k: v for k, v in theirs[0].items() if all(each.get(k) == v for each in theirs)}
    return any(mine.get(key) != value for key, value in agreed.items())


def origin(steps: list[Step], is_odd: Callable[[Step, str], bool | None]) -> Step | None:
    """Going back from the last of these: the step that turned sound input into odd output.

    None if the oddness was made between them, or before them.
    """
    for step in reversed(steps):
        came_odd = is_odd(step, "input")
        if is_odd(step, "output"):
            if not came_odd:
                return origin(step.children, is_odd) or step
        elif came_odd and _is_data(step.facts["output"]):
            return None  # It mended what was odd until then.
    return None


def _is_data(fields: list[Field]) -> bool:
    """A mask or a label that is derived from the data does not take its place."""
    arrays = (each for each in fields if each["type"] in ("Tensor", "ndarray", "Image"))
    return any(each["dtype"] != "bool" and each["shape"] for each in arrays)


def places(step: Step, loader: Loader, note: str, line: int | None = None) -> list[Location]:
    """The user's line first: a library's step is named by where it is made or called."""
    own = Location(step.facts["file"], line or step.facts["line"], note)
    if step.facts["is_own"]:
        return [own]
    made = _made_at(step, loader)
    if len(made) == 1:
        return [Location(*made[0], note), Location(own.file, own.line, step.name)]
    for each in step.lineage():
        if each.parent and each.parent.facts["is_own"]:
            caller = each.parent.facts["file"], each.facts["site"]
            return [Location(*caller, note), Location(own.file, own.line, step.name)]
    return [*(Location(*each, "may make it") for each in made[:3]), own]


def _made_at(step: Step, loader: Loader) -> list[tuple[str, int]]:
    """The lines of the script that make an object of a library transform's class."""
    if not step.name[:1].isupper() or "." in step.name:
        return []
    files = [each.facts["file"] for each in step.lineage() if each.facts["is_own"]]
    files += [file for file, _ in loader.facts.get("made_at", ())]
    found = [
        (file, node.lineno)
        for file in dict.fromkeys(files)
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == step.name
    ]
    return sorted(found)


def body(file: str, first_line: int) -> list[ast.AST]:
    """All that is in the function that starts there."""
    for node in ast.walk(parsed(file)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            starts = [node, *getattr(node, "decorator_list", ())]
            if min(each.lineno for each in starts) == first_line:
                return list(ast.walk(node))
    return []


def key_name(key: Sequence[Any]) -> str:
    if len(key) == 1:
        return f"position {key[0]}" if isinstance(key[0], int) else f"key {key[0]!r}"
    return "key " + "".join(f"[{each!r}]" for each in key) if key else "the sample"


def key_fact(key: Sequence[Any]) -> object:
    return key[0] if len(key) == 1 else list(key) or None


def pictured(encoded: str | None, title: str) -> list[Picture]:
    return [Picture(title, base64.b64decode(encoded))] if encoded else []
