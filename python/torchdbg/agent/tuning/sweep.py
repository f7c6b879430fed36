"""All the trials of one loader, written to the journal as they end."""

from __future__ import annotations

import functools
import gc
import time
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..recorder.core import Recorder
from ..texts import error_text, text_of
from . import plan
from .plan import Outcome, Setting
from .trials import Trials, length_of

if TYPE_CHECKING:
    from .observer import Loop

_SHORTEST_TIMEOUT = 30.0
# A wait is looked into if it is this long, and this many times an ordinary batch's time.
_LONG_WAIT, _OUTLIER = 0.1, 5
# The share of an epoch above which one sample leaves nothing to tune.
_STALLED = 0.6


class Sweep:
    def __init__(self, recorder: Recorder, module: ModuleType, number: int, loop: Loop) -> None:
        self._recorder = recorder
        self._options = recorder.options["tuning"]
        self._number = number
        self._loop = loop
        self._is_stream = isinstance(loop.loader.dataset, module.IterableDataset)
        timeout = max(_SHORTEST_TIMEOUT, 10 * loop.longest_wait)
        self._trials = Trials(module, loop.loader, self._options["seconds"], timeout)
        self._typical = 0.0

    def _log(self, kind: str, **facts: Any) -> None:
        self._recorder.log(kind, loader=self._number, **facts)

    def run(self) -> None:
        loop, loader, options = self._loop, self._loop.loader, self._options
        own, length = plan.setting(loader.num_workers, loader.prefetch_factor), length_of(loader)
        # The first steps allocate and compile.
        warm = min(2, (len(loop.steps) + 1) // 3)
        steps = loop.steps[warm:]
        self._log(
            "tuning",
            made=loop.made,
            used=loop.used,
            dataset=type(loader.dataset).__qualname__,
            own=own,
            is_persistent=loader.persistent_workers,
            length=length,
            batch_size=loader.batch_size or getattr(loader.batch_sampler, "batch_size", None),
            steps=steps,
            waits=loop.waits[warm:],
            trains=loop.trains,
        )
        most = min(options["most_workers"], max(length or options["most_workers"], 2))
        if self._is_stream and self._repeats_itself():
            self._log("unsharded")
            most = 1
        bounds = plan.Bounds(sorted(steps)[len(steps) // 2][0], most, options["memory"])
        self._log("round", number=1)
        workers, prefetch = options["workers"], options["prefetch"]
        attempt = functools.cache(self._attempt)
        alone = attempt((0, 0))
        stall = self._examine_longest_wait()
        # Each trial would sit through that sample again, to show the same.
        if alone and length and stall > _STALLED * alone.seconds * length and not workers:
            workers, prefetch = [2], prefetch or [own[1]]
        settings = plan.explore(attempt, own, bounds, workers, prefetch)
        if not stall:
            self._examine_longest_wait()
        for number in range(2, options["repeats"] + 1):
            self._log("round", number=number, settings=len(settings))
            # Back and forth, so that a drift of the machine's falls on all alike.
            settings = [each for each in reversed(settings) if self._attempt(each)]

    def _attempt(self, setting: Setting) -> Outcome | None:
        try:
            found = self._trials.run(setting)
        except Exception as error:  # noqa: BLE001 - the script's own code runs in there
            self._log("trial failed", setting=setting, error=error_text(error))
            gc.collect()
            return None
        self._typical = max(self._typical, found.pop("typical"))
        self._log("trial", setting=setting, **found)
        return Outcome(found["per_batch"], found["memory"])

    def _repeats_itself(self) -> bool:
        try:
            return self._trials.workers_give_the_same()
        except Exception:  # noqa: BLE001 - the trials will tell
            return False

    def _examine_longest_wait(self) -> float:
        """The time of the sample behind it. To load it again tells a slow one from a hiccup."""
        (seconds, indices), self._trials.longest_wait = self._trials.longest_wait, (0.0, [])
        if self._is_stream or seconds < max(_LONG_WAIT, _OUTLIER * self._typical):
            return 0
        times: list[tuple[float, int, Any]] = []
        with self._trials.dataset_restored():
            for index in indices:
                started = time.perf_counter()
                try:
                    self._loop.loader.dataset[index]
                except Exception:  # noqa: BLE001 - it may take only whole batches
                    return 0
                times.append((time.perf_counter() - started, len(times), index))
        if times and (slowest := max(times))[0] >= seconds / 2:
            index = slowest[2]
            is_number = hasattr(index, "__index__") and not getattr(index, "ndim", 0)
            self._log(
                "slow sample",
                sample=int(index) if is_number else text_of(index)[:80],
                seconds=slowest[0],
                typical=self._typical / len(times),
            )
            return slowest[0]
        return 0
