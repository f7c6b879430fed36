"""A loader's measurements, and the time of a step that follows from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple


class Setting(NamedTuple):
    workers: int
    # 0 without workers.
    prefetch: int

    def __str__(self) -> str:
        prefetch = f", prefetch_factor={self.prefetch}" * bool(self.workers)
        return f"num_workers={self.workers}{prefetch}"


@dataclass(frozen=True)
class Trial:
    """Times are in seconds."""

    # From making the iterator to the first batch, and to shut the workers down.
    first: float
    closing: float
    # The next four are for each further batch.
    per_batch: float
    # The CPU time of the thread that takes it, and of all the processes.
    receiving: float
    cpu: float
    # How long a worker was ready to run and had no core.
    starved: float
    batches: int
    # It ran to the epoch's end.
    is_whole: bool
    memory: int


class SlowSample(NamedTuple):
    index: int | str  # type: ignore[assignment]
    seconds: float
    typical: float


class Spread(NamedTuple):
    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(ordered[0], median(ordered), ordered[-1])


@dataclass(frozen=True)
class Measurements:
    own: Setting
    # The script's step, without the wait for its batch: on the clock, and in CPU time.
    step: float
    step_cpu: float
    # Those that this process has, where several ranks share the machine.
    cores: float
    trials: Mapping[Setting, Sequence[Trial]]
    # The batches in an epoch, as the loader tells them.
    length: int | None = None
    is_persistent: bool = False
    # Two workers were seen to give the same batches.
    repeats_itself: bool = False
    slow_sample: SlowSample | None = None
    failures: Mapping[Setting, str] = field(default_factory=dict)

    def _whole_epoch(self, setting: Setting) -> int | None:
        return next((each.batches for each in self.trials[setting] if each.is_whole), None)

    @property
    def epoch(self) -> int | None:
        single = (self._whole_epoch(each) for each in sorted(self.trials) if each.workers < 2)
        return next(filter(None, single), self.length)

    @property
    def is_unsharded(self) -> bool:
        """Shards add at most one part of a batch each, and copies multiply the epoch."""
        epoch = self.epoch or 0
        several = (each for each in self.trials if each.workers > 1 and epoch > 1)
        return self.repeats_itself or any(
            (self._whole_epoch(each) or 0) == each.workers * epoch for each in several
        )

    def figure(self, setting: Setting, name: str) -> float:
        return float(median(getattr(each, name) for each in self.trials[setting]))

    def cpu_floor(self, trial: Trial) -> float:
        """The step and the workers share the cores, which a trial has to itself."""
        return (self.step_cpu + trial.cpu) / self.cores

    def throughput(self, setting: Setting) -> Spread:
        """Batches a second, with nothing else to do."""
        return Spread.of(
            1 / max(self._over_epoch(setting, each, each.per_batch, self.is_persistent), 1e-9)
            for each in self.trials[setting]
        )

    def pace(self, setting: Setting, is_persistent: bool | None = None) -> Spread:
        """The seconds that a step would take, with its wait for the batch."""
        stays = self.is_persistent if is_persistent is None else is_persistent
        paces = []
        for each in self.trials[setting]:
            steady = self.step + each.per_batch
            if setting.workers:
                steady = max(self.step + each.receiving, each.per_batch, self.cpu_floor(each))
            last_step = self.step / self.epoch if self.epoch else 0
            paces.append(self._over_epoch(setting, each, steady, stays) + last_step)
        return Spread.of(paces)

    def _over_epoch(self, setting: Setting, trial: Trial, steady: float, stays: bool) -> float:
        """The mean of the first batch's time and the others'."""
        if not self.epoch:
            return steady
        start = trial.first + trial.closing
        if stays and setting.workers:
            # They start once, but each epoch still waits for a whole batch to be made.
            alone = Setting(0, 0)
            made = self.figure(alone, "first") if alone in self.trials else 0
            start = min(start, made or trial.per_batch * setting.workers)
        return (start + (self.epoch - 1) * steady) / self.epoch
