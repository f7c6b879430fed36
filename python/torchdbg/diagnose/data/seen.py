"""The loaders of a job, and what all findings about them share."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from torchdbg.agent.data.notebook import TALLY_PREFIX
from torchdbg.agent.data.passes import MOST_OF_A_KIND
from torchdbg.agent.data.tally import Tally
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Exhibit, Finding, Location, Quote, Standing
from torchdbg.process.records import Entry


@dataclass(frozen=True)
class Repeat:
    """The options that make a run go the same way again."""

    seed: int
    is_serial: bool

    @property
    def words(self) -> tuple[str, ...]:
        return ("--seed", str(self.seed), *["--serial"] * self.is_serial)


@dataclass
class Loader:
    facts: Entry
    tallies: list[Tally] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Its dataset's class."""
        return str(self.facts.get("name", "a dataset"))

    @property
    def made_at(self) -> list[Location]:
        places = self.facts.get("made_at", ())[:1]
        return [Location(file, line, "makes the loader") for file, line in places]

    @property
    def title(self) -> str:
        return f"the loader of {self.name}" + "".join(f" ({each})" for each in self.made_at)

    def place(self, function: str, note: str) -> Location | None:
        """Of its dataset's "iter" or "len", or of its "init" or "collate"."""
        found = self.facts.get(function)
        return Location(found[0], found[1], note) if found else None

    def total(self, name: str) -> Any:
        return sum(getattr(each, name) for each in self.tallies)


def grouped(entries: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = collections.defaultdict(list)
    for each in entries:
        groups[key(each)].append(each)
    return list(groups.values())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("tch") else "s") * (count != 1)


def listed(words: Iterable[object]) -> str:
    *some, last = map(str, words)
    return f"{', '.join(some)} and {last}" if some else last


def also(indices: list[Any], entries: int) -> str:
    """A sentence on the samples that have the same fault as the first of these."""
    others = list(dict.fromkeys(indices))[1:]
    more = ["perhaps more"] * (entries >= MOST_OF_A_KIND or len(others) > 8)
    return f" The same goes for {listed([*others[:8], *more])}." if others else ""


def headline(entry: Entry) -> str:
    """An error's type, and its message's first line."""
    first = entry["message"].strip().partition("\n")[0].rstrip(".")
    return f"{entry['type']}: {first[:200]}{'...' * (len(first) > 200)}".removesuffix(": ")


class Seen:
    def __init__(self, evidence: Evidence, repeat: Repeat | None) -> None:
        self.evidence = evidence
        self._repeat = repeat
        self.loaders = {each["loader"]: Loader(each) for each in self.entries("loader")}
        for path in evidence.folder.glob(TALLY_PREFIX + "*"):
            name = path.name.split("-")[1]
            with contextlib.suppress(OSError, ValueError):
                tally = Tally.from_buffer_copy(path.read_bytes())
                self.loaders.setdefault(name, Loader({"loader": name})).tallies.append(tally)

    def entries(self, kind: str, loader: Loader | None = None) -> list[Entry]:
        every = self.evidence.entries.get(f"data.{kind}", [])
        return [e for e in every if loader is None or e["loader"] == loader.facts["loader"]]

    def loader(self, entry: Entry) -> Loader:
        return self.loaders.get(entry["loader"]) or Loader({"loader": entry["loader"]})

    def pipelines(self, loader: Loader) -> list[Any]:
        """The trails of a few samples that went into a batch."""
        return [each["trail"] for each in self.entries("pipeline", loader)]

    def was_fatal(self, entry: Entry) -> bool:
        """Whether this error reached the script, and nothing caught it."""
        if "message" not in entry:
            return False
        signs = [entry["type"], entry["message"].strip().partition("\n")[0][:200]]
        signs += [f"worker process {entry['worker']}."] * (entry["worker"] is not None)
        return any(
            all(sign in text for sign in signs)
            for each in self.entries("uncaught")
            if each["pid"] == entry["owner"] or not entry["owner"]
            for text in each["texts"]
        )

    @property
    def wrong_result(self) -> Standing:
        """It comes first, unless the job failed for another reason."""
        return Standing.WARNING if self.evidence.status else Standing.CAUSE

    def finding(
        self,
        entry: Entry,
        kind: str,
        summary: str,
        locations: Iterable[Location | None],
        advice: str,
        exhibits: Iterable[Exhibit] = (),
        standing: Standing = Standing.WARNING,
        **facts: object,
    ) -> Finding:
        is_fatal, loader = self.was_fatal(entry), self.loader(entry)
        places: dict[tuple[str, int], Location] = {}
        for each in filter(None, [*locations, *loader.made_at]):
            places.setdefault((each.file, each.line), each)
        facts |= {"dataset": loader.name, "worker": entry.get("worker"), "pid": entry["pid"]}
        command = self._repeat and self.evidence.command("run", "--data", *self._repeat.words)
        if self._repeat and type(facts.get("index")) is int:
            words = ["attach", *self._repeat.words, "--sample", str(facts["index"])]
            if entry.get("is_stream") and entry.get("worker") is not None:
                words += ["--worker", str(entry["worker"])]
            facts["stop_command"] = stop = self.evidence.command(*words)
            exhibits = [*exhibits, Quote("To stop in that sample", stop)]
        return Finding(
            kind,
            summary,
            tuple(places.values()),
            advice,
            tuple(exhibits),
            facts | ({"explains": "exception"} if is_fatal else {}),
            command or "",
            Standing.CAUSE if is_fatal else standing,
            0.0 if is_fatal else entry["time"],
        )
