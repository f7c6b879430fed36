"""Times the script's first steps, and then takes the process over. It never gets it back."""

import atexit
import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ..recorder.core import Recorder
from ..recorder.places import Place, stack_from
from ..recorder.record import NOBODY
from ..texts import error_text
from .sweep import Sweep
from .trials import length_of, shut_down

_ENOUGH_STEPS, _FEWEST_STEPS, _ENOUGH_SECONDS = 20, 4, 5.0
# For how long a loop that does not train is let run, in a script that has an optimizer.
_PATIENCE = 30.0
# Backward passes with no batch between them. An attack or L-BFGS makes many of each batch.
_MOST_BACKWARD, _MOST_BACKWARD_IN_A_LOOP = 20, 1000
# Of training, while the loader that the user has named does not turn up.
_MOST_EPOCHS = 2
_MOST_LOADERS = 3


def start(recorder: Recorder) -> None:
    observer = Observer(recorder)
    recorder.after_fork.append(observer.forget)
    after_import = recorder.imports.after_import
    after_import("torch.utils.data.dataloader", observer.follow_loaders)
    after_import("torch.autograd", observer.follow_backward)
    after_import("torch.optim.optimizer", observer.follow_optimizers)


class Loop:
    """A loader, and what the script has done between its batches."""

    def __init__(self, loader: Any, made: list[Place]) -> None:
        self.loader = loader
        self.made = made
        self.used: list[Place] = []
        # Seconds on the clock and of CPU, without any loader's.
        self.steps: list[tuple[float, float]] = []
        # For the batch after each step.
        self.waits: list[float] = []
        self.longest_wait = 0.0
        self.trains = False
        self.epochs = 0
        self.has_failed = False
        # The script's own clocks and its count of backward passes, as it got the last batch.
        self.since: tuple[float, float, int] | None = None

    @property
    def has_enough(self) -> bool:
        seconds = sum(step for step, _ in self.steps[1:]) + sum(self.waits[1:])
        count = len(self.steps)
        return count >= _ENOUGH_STEPS or (count >= _FEWEST_STEPS and seconds >= _ENOUGH_SECONDS)


class _Tie:
    """Kept on an iterator. It goes with it, as when the script breaks out of its loop."""

    def __init__(self, loop: Loop, on_leaving: Callable[[Loop], None]) -> None:
        self.loop = loop
        self.batches = 0
        self._on_leaving = on_leaving

    def __del__(self) -> None:
        # A look at the first batch is no loop.
        if self.batches > 2 and not sys.is_finalizing():
            self._on_leaving(self.loop)


class Observer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._claim = os.path.join(recorder.folder, "tuner")
        self._named: tuple[str, int, int] | None = recorder.options["tuning"]["loader"]
        self._made: dict[int, list[Place]] = {}
        self._iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self._loops: dict[int, Loop] = {}
        self._has_optimizer = False
        self._has_taken_over = False
        self._backward = self._backward_at_batch = 0
        self._in_a_loop = False
        self._loading = 0.0, 0.0
        self._passed_over_since: float | None = None

    def forget(self) -> None:
        self._loops = {}

    @property
    def _is_watching(self) -> bool:
        # A spawned worker runs the script's top level before it knows what it is.
        process = sys.modules.get("multiprocessing.process")
        is_starting = process and hasattr(process.current_process(), "_inheriting")
        return not (self._has_taken_over or is_starting) and self._recorder.record.worker == NOBODY

    # Hooks.

    def follow_loaders(self, module: ModuleType) -> None:
        self._module = module
        loader, iterator = module.DataLoader, module._BaseDataLoaderIter
        self._before(loader, "__init__", self._on_loader)
        self._before(iterator, "__init__", self._on_iterator)
        begin, advance = loader.__iter__, iterator.__next__

        @functools.wraps(begin)
        def __iter__(this: Any) -> Any:
            if self._is_watching and id(this) in self._loops:
                self._note_use(self._loops[id(this)])  # Persistent workers need no new iterator.
            return self._as_loading(begin, this)

        @functools.wraps(advance)
        def __next__(this: Any) -> Any:
            tie = vars(this).get("_torchdbg_tie")
            is_followed = tie and self._is_watching and id(tie.loop.loader) in self._loops
            return self._next(advance, this, tie) if is_followed else advance(this)

        loader.__iter__, iterator.__next__ = __iter__, __next__

    def follow_backward(self, autograd: ModuleType) -> None:
        for name in ("backward", "grad"):
            self._before(autograd, name, self._on_backward)

    def follow_optimizers(self, module: ModuleType) -> None:
        self._before(module.Optimizer, "__init__", self._on_optimizer)

    def _before(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if self._is_watching:
                action(*arguments, **options)
            return original(*arguments, **options)

        setattr(owner, name, wrapper)

    def _on_optimizer(self, *_: Any, **_options: Any) -> None:
        self._has_optimizer = True

    def _on_loader(self, loader: Any, *_: Any, **_options: Any) -> None:
        made = self._made[id(loader)] = stack_from(sys._getframe())
        self._recorder.log("loader made", stack=made)

    def _on_iterator(self, iterator: Any, loader: Any) -> None:
        if id(loader) not in self._loops:
            made = self._made.get(id(loader)) or stack_from(sys._getframe())
            self._loops[id(loader)] = Loop(loader, made)
            self._recorder.log("loader used", stack=made)
            # Registered this late, it comes before those of torch and multiprocessing.
            atexit.unregister(self._on_exit)
            atexit.register(self._on_exit)
        loop = self._loops[id(loader)]
        self._note_use(loop)
        self._iterators.add(iterator)
        iterator._torchdbg_tie = _Tie(loop, self._on_leaving)

    def _note_use(self, loop: Loop) -> None:
        if self._named and not self._is_named(loop):
            loop.steps, loop.waits, loop.since = [], [], None  # This loop may be the one.
        loop.used = stack_from(sys._getframe())

    def _on_backward(self, *_: Any, **_options: Any) -> None:
        self._backward += 1
        most = _MOST_BACKWARD_IN_A_LOOP if self._in_a_loop else _MOST_BACKWARD
        if self._backward - self._backward_at_batch > most and not self._named:
            self._take_over([each for each in self._loops.values() if each.steps])

    def _on_exit(self) -> None:
        timed = [each for each in self._loops.values() if each.steps and not each.has_failed]
        timed = [each for each in timed if not self._named or self._is_named(each)]
        if timed and self._is_watching and not hasattr(sys, "last_value"):
            self._take_over([max(timed, key=lambda each: (each.trains, sum(each.waits)))])

    # Timing.

    def _own_clocks(self) -> tuple[float, float]:
        return time.perf_counter() - self._loading[0], time.process_time() - self._loading[1]

    def _as_loading(self, work: Callable[[Any], Any], subject: Any) -> Any:
        """The script's own clocks stand still meanwhile."""
        before = self._own_clocks()
        try:
            return work(subject)
        finally:
            self._loading = time.perf_counter() - before[0], time.process_time() - before[1]

    def _next(self, advance: Callable[[Any], Any], iterator: Any, tie: _Tie) -> Any:
        loop = tie.loop
        if os.path.exists(self._claim):
            _park()  # Another rank measures, and should have the machine to itself.
        self._end_step(loop)
        # Some loops count their batches, and never ask for the one after the last.
        is_last = tie.batches > 2 and tie.batches + 1 == length_of(loop.loader)
        if loop.has_enough or is_last:
            self._consider(loop)
        started = time.perf_counter()
        try:
            batch = self._as_loading(advance, iterator)
        except StopIteration:
            loop.epochs, tie.batches = loop.epochs + 1, 0
            self._on_leaving(loop)
            raise
        except BaseException:
            loop.has_failed = True
            raise
        waited = time.perf_counter() - started
        loop.longest_wait = max(loop.longest_wait, waited)
        loop.waits += [waited] * (len(loop.steps) - len(loop.waits))
        tie.batches += 1
        self._in_a_loop, self._backward_at_batch = True, self._backward
        loop.since, loop.has_failed = (*self._own_clocks(), self._backward), False
        return batch

    def _end_step(self, loop: Loop) -> None:
        if loop.since is None:
            return
        _finish_on_device()
        (wall, cpu), (wall_then, cpu_then, backward) = self._own_clocks(), loop.since
        if backward != self._backward and not loop.trains:
            loop.trains, loop.steps, loop.waits = True, [], []
        loop.steps.append((max(wall - wall_then, 0), max(cpu - cpu_then, 0)))
        # One that is passed over may be long.
        del loop.steps[:-_ENOUGH_STEPS], loop.waits[: -_ENOUGH_STEPS + 1]
        loop.since = None

    # Choosing.

    def _is_named(self, loop: Loop) -> bool:
        assert self._named is not None
        file, first, last = self._named
        places = (each for each in (*loop.made, *loop.used) if first <= each[1] <= last)
        return any(os.path.realpath(each[0]) == file for each in places)

    def _on_leaving(self, loop: Loop) -> None:
        if self._is_watching and id(loop.loader) in self._loops and not loop.has_failed:
            loop.since, self._in_a_loop = None, False
            self._consider(loop)

    def _consider(self, loop: Loop) -> None:
        if not loop.steps:
            return
        if self._named:
            if self._is_named(loop):
                self._take_over([loop])
            if loop.trains and loop.epochs >= _MOST_EPOCHS:
                self._take_over([])
        elif loop.trains:
            self._take_over([each for each in self._loops.values() if each.trains and each.steps])
        elif not self._has_optimizer:
            self._take_over([loop])
        else:
            # As with a validation before the training.
            self._passed_over_since = self._passed_over_since or time.monotonic()
            if time.monotonic() - self._passed_over_since > _PATIENCE:
                self._take_over([loop])

    def _take_over(self, loops: list[Loop]) -> NoReturn:
        self._has_taken_over = True
        try:
            os.close(os.open(self._claim, os.O_CREAT | os.O_EXCL))
        except OSError:
            _park()
        failure = None
        try:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()  # The script is about to be killed.
            for iterator in list(self._iterators):
                shut_down(iterator)
            for number, loop in enumerate(loops[:_MOST_LOADERS]):
                Sweep(self._recorder, self._module, number, loop).run()
        except BaseException as error:  # noqa: BLE001 - the script must not go on
            failure = error_text(error)
        self._recorder.log("tuned", failure=failure, backward=self._backward)
        _park()


def _finish_on_device() -> None:
    """Or a step would seem to take only as long as queueing its work does."""
    cuda = sys.modules.get("torch.cuda")
    if cuda and cuda.is_initialized():
        cuda.synchronize()


def _park() -> NoReturn:
    """Until torchdbg kills it, so that none of the script's own clean-up saves anything."""
    while True:
        try:
            time.sleep(3600)
        except BaseException:  # noqa: BLE001 - a signal's handler may raise anything
            continue
