"""Starting a check once torch is in, and following what its operators do not show."""

import contextlib
import functools
import itertools
import linecache
import os
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..exceptions import scripts_own
from ..recorder.core import Recorder
from ..recorder.places import callers
from ..recorder.record import NOBODY
from ..texts import FAULTS, message_of
from . import entries
from .fallback import PythonCheck
from .native import NativeCheck

_MOST_VISITED = 20_000
_PLAIN = frozenset([int, float, str, bool])
# An error with these words, in its message or its line, complains of a tensor's values.
_COMPLAINT = re.compile(
    r"(?<![a-z])(is_?)?(nans?|infs?|infinity|(non-?|in)?finite)(?![a-z])"
    r"|between 0 and 1|invalid values",
    re.IGNORECASE,
)


def start(recorder: Recorder) -> None:
    recorder.imports.after_import("torch", functools.partial(_begin, recorder))


def _begin(recorder: Recorder, torch: ModuleType) -> None:
    hooks = _Hooks(recorder, torch, _choose(recorder, torch))
    recorder.imports.after_import("torch._inductor.compile_fx", hooks.on_compiler)
    recorder.imports.after_import(
        "torch._dynamo.callback", lambda found: found.on_compile_start(hooks.on_compiler)
    )
    recorder.uncaught.listen(hooks.on_error)
    recorder.on_role.append(hooks.on_role)
    hooks.count_steps()
    hooks.follow_saves()


def _choose(recorder: Recorder, torch: ModuleType) -> NativeCheck | PythonCheck:
    file, native = os.path.join(recorder.folder, entries.FILE), recorder.options["nan"]
    if native:
        try:
            # The offsets are those of one torch, and the script may have found another.
            if os.path.realpath(torch.__path__[0]) != native["torch"]:
                raise RuntimeError(f"the script has its own torch, in {torch.__path__[0]}")
            return NativeCheck(native["library"], native["setup"], file, recorder.record)
        except (OSError, RuntimeError) as error:
            recorder.log("nan fallback", reason=str(error))
    return PythonCheck(torch, file, recorder.record)


class _Hooks:
    def __init__(self, recorder: Recorder, torch: Any, check: NativeCheck | PythonCheck) -> None:
        self._recorder = recorder
        self._torch = torch
        self._check = check
        self._is_sending = False

    def _reached(self, sink: int, value: object) -> None:
        with contextlib.suppress(*FAULTS), self._torch._C.DisableTorchFunction():
            for each in itertools.islice(self._parts(value, 6), _MOST_VISITED):
                if issubclass(type(each), self._torch.Tensor):
                    self._check.reached(sink, each)

    def _parts(self, value: Any, depth: int) -> Iterator[Any]:
        """None of the script's code runs for this."""
        yield value
        kind = type(value)
        if not depth or issubclass(kind, self._torch.Tensor | ModuleType | type):
            return
        inside: Any = ()
        for container in dict, list, tuple:
            if issubclass(kind, container):
                inside = dict.values(value) if container is dict else container.__iter__(value)
        with contextlib.suppress(AttributeError):
            inside = inside or object.__getattribute__(value, "__dict__").values()
        for each in [e for e in itertools.islice(inside, _MOST_VISITED) if type(e) not in _PLAIN]:
            yield from self._parts(each, depth - 1)

    def count_steps(self) -> None:
        """Where optimizers take turns, as a GAN's do, a step is one turn of them all."""
        told, rounds = self._check.told, 0
        last: set[int] = set()
        present: set[int] = set()

        def before(*_: object) -> None:
            told.has_optimizer = told.is_stepping = True

        def after(optimizer: object, *_: object) -> None:
            nonlocal last, present, rounds
            # A subclass's step calls its base's, and both have the hooks.
            caller = sys._getframe(1)
            if any(each.f_code is caller.f_code for each in callers(caller.f_back)):
                return
            if id(optimizer) in present:
                last, present, rounds = present, set(), rounds + 1
            present.add(id(optimizer))
            told.is_stepping = False
            told.steps = rounds + (len(present) >= len(last))

        module = sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(before)
        module.register_optimizer_step_post_hook(after)

    def follow_saves(self) -> None:
        serialization = self._torch.serialization
        original = serialization._save

        @functools.wraps(original)
        def _save(saved: object, *arguments: object, **options: object) -> object:
            self._reached(entries.SAVED, saved)
            return original(saved, *arguments, **options)

        serialization._save = _save

    def on_compiler(self, *_: object) -> None:
        if not self._check.told.is_compiled:
            self._check.told.is_compiled = True
            self._recorder.log("nan compiler")

    def on_error(self, error: BaseException, _fate: str) -> None:
        passed = scripts_own(error.__traceback__)[::-1]
        lines = [linecache.getline(e.tb_frame.f_code.co_filename, e.tb_lineno) for e in passed[:1]]
        if _COMPLAINT.search(" ".join([message_of(error), *lines])):
            # The innermost frame that has a tensor has the one that is complained of.
            for each in passed:
                values = list(each.tb_frame.f_locals.values())
                if tensors := [v for v in values if issubclass(type(v), self._torch.Tensor)]:
                    self._reached(entries.ERROR, tensors)
                    break

    def on_role(self) -> None:
        """A worker tells what it sends, since only the process that trains sees the harm."""
        if self._recorder.record.worker == NOBODY or self._is_sending:
            return
        self._is_sending = True
        fetchers = self._torch.utils.data._utils.fetch
        for kind in fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher:
            kind.fetch = self._sending(kind.fetch)

    def _sending(self, original: Any) -> Any:
        @functools.wraps(original)
        def fetch(*arguments: object) -> object:
            batch = original(*arguments)
            self._reached(entries.SENT, batch)
            return batch

        return fetch
