"""One pass of one process over a dataset: each sample as it is loaded, and each batch."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

from ..exceptions import scripts_own
from ..texts import FAULTS, text_of
from . import failures, finite, holders
from .clock import Clock
from .digests import digests
from .generators import Generators
from .notebook import Notebook, Tag
from .outlines import OTHER, forms
from .pictures import picture_of
from .roles import is_own
from .steps import Trail
from .wording import trace_text

# A sample that takes less is never called slow.
SLOW = 0.1
# How many samples with one fault are written down.
MOST_OF_A_KIND = 12
# Streams and generators are compared over these first epochs, and streams by their first records.
COMPARED_EPOCHS = 3
COMPARED_RECORDS = 1024
_CAREFUL = 32

# The kinds of dataset that each process has loaded from.
_warm: set[tuple[int, str, type | None]] = set()


def _plain(index: Any) -> Any:
    if type(index) is int:
        return index
    is_number = hasattr(index, "__index__") and not getattr(index, "ndim", 0)
    return int(index) if is_number else text_of(index)[:200]


class Worker(NamedTuple):
    number: int | None = None
    of: int = 0
    seed: int | None = None
    # What the script has read of its WorkerInfo so far.
    asked: Set[str] = frozenset()


class Pass:
    def __init__(self, notebook: Notebook, tag: Tag, fetcher: Any, worker: Worker | None) -> None:
        self._notebook, self._tag, self._pid = notebook, tag, os.getpid()
        self._worker, workers, self._seed, self._asked = worker or Worker()
        self._is_stream = type(fetcher).__name__ == "_IterableDatasetFetcher"
        self._is_batched = fetcher.auto_collation
        self._tally = notebook.tally(tag)
        self._clock = Clock(notebook.collections)
        self._count = self._batches = 0
        self._trails: list[Trail] = []
        self._times: list[tuple[Trail, float, int]] = []
        self._earlier: list[Trail] = []
        self._spoilt: list[tuple[Any, dict[str, Any]]] = []
        self._has_spoilt = False
        # Up to this sample, each step's tensors are read before the next can write to them.
        self._careful = 0 if tag.epoch else _CAREFUL
        self._generators: Generators | None = None
        self._digests: list[Any] = []
        self._is_early = tag.epoch < COMPARED_EPOCHS
        self._compares = self._is_stream and workers > 1 and self._is_early
        if worker is not None and self._is_early:
            with notebook.harmless():
                self._generators = Generators(fetcher.dataset, fetcher.collate_fn)

    def _log(self, kind: str, **facts: Any) -> None:
        self._notebook.log(kind, self._tag, worker=self._worker, is_stream=self._is_stream, **facts)

    def _claim(self, most: int, *subject: object) -> int:
        return self._notebook.claim(most, self._tag.loader, *subject)

    def next_record(self, stream: Any) -> Any:
        try:
            return self.load(self._count, next, stream)
        except StopIteration:
            if self._is_early:
                with self._notebook.harmless():
                    self._tell_stream(has_ended=True)
            raise

    def load(
        self, index: Any, load: Callable[..., Any], *arguments: Any, many: bool = False
    ) -> Any:
        notebook = self._notebook
        is_careful = notebook.prints or self._careful > self._count
        trail = Trail(_plain(index), is_careful, notebook.hooks)
        self._clock.start()
        try:
            sample = notebook.events.follow(trail, load, *arguments)
        except Exception as error:
            if not (self._is_stream and isinstance(error, StopIteration)):
                with notebook.harmless():
                    self._on_error(trail, error, many)
                self._count += 1
            raise
        try:
            seconds = self._clock.stop() - trail.spent
            floats = trail.finish(sample)
            is_split = many and type(sample) is list and len(sample) == len(index) > 0
            self._times.append((trail, seconds, len(index) if is_split else 1))
            if seconds >= SLOW:
                self._on_slow(many)
            if notebook.prints:
                self._print(trail, many)
            if is_split:
                for each, value in zip(index, sample, strict=True):
                    part = trail.part(_plain(each))
                    self._on_sample(part, value, part.finish(value))
            else:
                self._on_sample(trail, sample, floats)
        except FAULTS as error:
            notebook.give_up(error)
        trail.let_go()
        return sample

    def _print(self, trail: Trail, many: bool) -> None:
        what = "item" if self._is_stream else "indices" if many else "index"
        title = f"worker {self._worker}, " * (self._worker is not None) + f"{what} {trail.index}"
        with contextlib.suppress(OSError):
            os.write(2, trace_text(title, trail.told()).encode(errors="backslashreplace"))

    def end_batch(self) -> None:
        """The times are added up together, which is quicker than one by one."""
        for trail, seconds, count in self._times:
            self._is_first(trail)
            self._tally.add_samples(count, seconds)
        self._times, self._trails, self._spoilt = [], [], []

    def _is_first(self, trail: Trail) -> bool:
        """Of this process, from the dataset that it really comes from."""
        owner = None
        for step in trail.steps:
            if not step.is_dataset:
                break
            owner = step.owner
        source = self._pid, self._tag.loader, owner
        return source not in _warm and not _warm.add(source)  # type: ignore[func-returns-value]

    def _on_slow(self, many: bool) -> None:
        trail, seconds, count = self._times[-1]
        *_, is_first = (self._is_first(each[0]) for each in self._times)
        # A stream opens its files, or fills its buffer, anew in each epoch.
        is_first |= self._is_stream and not self._count
        warms_up = "import" if self._clock.has_imported else "first" * is_first
        stands_out = seconds * self._tally.samples >= 3 * count * self._tally.loading
        if stands_out and self._claim(4, warms_up, round(math.log2(seconds))):
            facts = {"seconds": seconds, "computing": self._clock.computing, "count": count}
            self._log("slow", trail=trail.told(), warms_up=warms_up, many=many, **facts)

    def _on_sample(self, trail: Trail, sample: Any, floats: Sequence[Any]) -> None:
        self._trails.append(trail)
        count = self._count = self._count + 1
        if floats and finite.is_spoilt(floats):
            self._on_spoilt(trail, sample)
        if self._compares and count <= COMPARED_RECORDS:
            self._digests.append(list(digests(sample).items()))
        if self._generators and (count < 5 or not count & (count - 1)):
            self._tell_generators(trail)

    def _tell_generators(self, trail: Trail) -> None:
        for each in self._generators.changes(trail) if self._generators else ():
            # Loaders that are made anew for each epoch must not fill the journal.
            if self._claim(24, "generator", self._worker, each["name"], each["number"]):
                self._log("generator", generator=each, seed=self._seed, asked=sorted(self._asked))

    def _on_spoilt(self, trail: Trail, sample: Any) -> None:
        for key, found, value in finite.spoilt_parts(sample):
            subject = "spoilt", tuple(each for each in key if type(each) is str) or key[:1]
            if not self._notebook.is_full(MOST_OF_A_KIND, self._tag.loader, *subject):
                picture = None if self._has_spoilt else picture_of([value])
                facts = {"trail": trail.told(), "key": key, "found": found, "picture": picture}
                self._spoilt.append((subject, facts))
                self._has_spoilt, self._careful = True, sys.maxsize
            return

    def _on_error(self, trail: Trail, error: Exception, many: bool) -> None:
        failures.settle_steps(trail, error)
        if self._notebook.prints:
            self._print(trail, many)
        frames = [each.tb_frame for each in scripts_own(error.__traceback__)]
        if (lacking := holders.lacking(error)) and self._claim(2, "lack", self._worker):
            own = [each for each in frames if is_own(each.f_code.co_filename)]
            self._log("lack", what=lacking, **holders.census(own), **failures.error_facts(error))
        facts = failures.error_facts(error)
        place = [(each["file"], each["line"]) for each in facts["frames"][-1:]]
        if number := self._claim(MOST_OF_A_KIND, "error", facts["type"], place):
            usual = [each.told() for each in failures.varied(self._trails + self._earlier)]
            picture = failures.picture_at(error) if number <= 3 else None
            facts |= {"usual": usual, "picture": picture, "lacking": lacking, "many": many}
            self._log("error", trail=trail.told(), **facts)

    def collate(self, collate: Callable[[Any], Any], samples: Any) -> Any:
        # A collate_fn may sort the list that it is given.
        given = list(samples) if self._is_batched and type(samples) is list else [samples]
        self._clock.start()
        try:
            batch = collate(samples)
        except Exception as error:
            with self._notebook.harmless():
                self._on_collate_error(error, given)
            raise
        try:
            self._tally.collating += self._clock.stop()
            self._on_batch(batch)
        except FAULTS as error:
            self._notebook.give_up(error)
        return batch

    def _on_collate_error(self, error: Exception, samples: list[Any]) -> None:
        facts = failures.error_facts(error)
        if not holders.lacking(error) and self._claim(MOST_OF_A_KIND, "collate", facts["type"]):
            batch = failures.batch_facts(error, samples, self._trails, self._earlier)
            self._log("collate", **facts, **batch)

    def _on_batch(self, batch: Any) -> None:
        # A collate_fn may drop such samples, or fill them in.
        if self._spoilt and _may_be_spoilt(batch):
            for subject, facts in self._spoilt:
                if self._claim(MOST_OF_A_KIND, *subject):
                    self._log("spoilt", **facts)
        self._earlier = (self._trails + self._earlier)[: max(len(self._trails), 8)]
        count = self._batches = self._batches + 1
        if not count & (count - 1) and self._trails:
            if count <= 8 and self._claim(6, "pipeline"):
                self._log("pipeline", trail=self._trails[-1].told())
            self._tell_generators(self._trails[-1])
        if self._digests and (not count & (count - 1) or self._count >= COMPARED_RECORDS):
            self._tell_stream(has_ended=False)

    def _tell_stream(self, has_ended: bool) -> None:
        if self._claim(64, "stream", self._worker):
            facts = {"count": self._count, "digests": self._digests, "asked": sorted(self._asked)}
            self._log("stream", has_ended=has_ended, **facts)
        self._digests = []


def _may_be_spoilt(batch: Any) -> bool:
    """A batch of a class of its own cannot be looked into."""
    return forms[type(batch)] == OTHER or any(finite.spoilt_parts(batch))
