"""Stopping at the operator that makes a NaN or inf, while its arguments are still there."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from torchdbg.diagnose.nans import wording
from torchdbg.diagnose.nans.origins import Story, entries_in
from torchdbg.errors import TorchdbgError
from torchdbg.operators.calls import Activity
from torchdbg.operators.orders import ANY_NAN
from torchdbg.session.events import Catch, Raised

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_GPU_LIBRARIES = ("libtorch_cuda.so", "libtorch_hip.so", "libtorch_xpu.so")


class NanStops:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._has_begun = False

    @property
    def are_wanted(self) -> bool:
        return Catch.NAN in self._process.settings.catches and self._process.is_chosen

    def first_wanted(self) -> int:
        """As the watcher's orders have it."""
        process = self._process
        if not self.are_wanted:
            return 0
        if process.is_main and not self._has_begun:
            self._has_begun = True
            self._tell_limits()
        if number := process.settings.nan_at:
            return number if process.is_main else 0
        return ANY_NAN

    def _tell_limits(self) -> None:
        process, context = self._process, self._process.context
        if any(map(context.torch().library_path, _GPU_LIBRARIES)):
            process.note("only tensors on the CPU are checked for NaN and inf")
        with contextlib.suppress(TorchdbgError):  # The watcher tells of its own failure.
            if context.probed["argument_alias"] < 0:
                process.note("this torch can be checked for NaN only by `torchdbg run --nan`")


def nan_at(activity: Activity) -> Raised | None:
    for entry in entries_in(activity.nan_text):
        story = Story.from_json(entry)
        return Raised(Catch.NAN, wording.kind_of(story.culprit), wording.stop_text(story))
    return None
