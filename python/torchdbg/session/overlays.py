"""Putting overlays into a running process."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.debugger import Halt, NativeFrame, Thread
from torchdbg.overlay.model import Overlay, Redirect
from torchdbg.session.loading import load_library

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class Overlays:
    """Loading needs a safe point: a Python stop, or else the entry of one of the file's functions.

    The second can never come too late, since none of the file's code can start before it.
    """

    def __init__(self, process: Process, on_change: Callable[[], None]) -> None:
        self._process = process
        self._on_change = on_change
        self.installed: list[Overlay] = []
        self.failed: dict[Overlay, str] = {}
        # Earlier compiles of a file that was reloaded. Only calls that had begun still run them.
        self.replaced: list[Overlay] = []
        self._entry_traps: dict[Overlay, list[int]] = {}
        # Functions that could not be patched because a thread was inside their first bytes.
        self._unpatched: dict[Overlay, list[Redirect]] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._entry_traps or self._unpatched)

    def load_through_agent(self, wanted: list[Overlay]) -> None:
        """Call while the agent is parked, and before `install`."""
        for overlay in wanted:
            if overlay not in self.installed and overlay not in self.failed:
                try:
                    self._process.python_stops.ask("load", path=str(overlay.library))
                except TorchdbgError as error:
                    self._fail(overlay, str(error))

    def install(self, wanted: list[Overlay]) -> None:
        """Patch those that are loaded, and lie in wait for the rest. Needs the process held."""
        native = self._process.native
        modules = native.unwinder.modules
        for overlay in [each for each in self._entry_traps if each not in wanted]:
            native.remove_traps(self._entry_traps.pop(overlay))
        for overlay in list(self._unpatched):
            self._patch(overlay, self._unpatched.pop(overlay))
        for overlay in wanted:
            host = modules.of(overlay.host)
            if host is None or overlay in self.failed or overlay in self.installed:
                continue
            if overlay in self._entry_traps:
                continue
            if modules.of(overlay.library):
                self._finish(overlay)
            else:
                entries = [host.bias + each.entry for each in overlay.redirects]
                trap = functools.partial(self._on_entry, overlay)
                self._entry_traps[overlay] = native.add_traps(entries, trap)

    def load_if_at_entry(self, thread: Thread) -> None:
        """Call on resuming. gdb would step over a trap at the very place where the thread is."""
        unwinder = self._process.native.unwinder
        for overlay in self._entry_traps:
            host, top = unwinder.modules.of(overlay.host), unwinder.walk(thread, 1)[0][0]
            if host and top.pc - host.bias in {each.entry for each in overlay.redirects}:
                self.load_here(overlay, thread, top)
                return

    def _on_entry(self, overlay: Overlay, halt: Halt) -> bool:
        return self.load_here(overlay, halt.thread, halt.top)

    def load_here(self, overlay: Overlay, thread: Thread, top: NativeFrame) -> bool:
        """Send the thread to load the overlay, if it safely can."""
        process, path = self._process, str(overlay.library)
        on_loaded = functools.partial(self._on_loaded, overlay)
        return load_library(process.native, process.read, thread, top, path, on_loaded)

    def _on_loaded(self, overlay: Overlay, complaint: str | None) -> None:
        if overlay in self.installed or overlay in self.failed:
            return  # Another thread was quicker.
        self._process.native.remove_traps(self._entry_traps.pop(overlay, []))
        if complaint:
            self._fail(overlay, complaint)
        else:
            self._finish(overlay)
        self._on_change()

    def _finish(self, overlay: Overlay) -> None:
        unwinder = self._process.native.unwinder
        module = unwinder.modules.of(overlay.library)
        if module is None:
            self._fail(overlay, "it is not where it was loaded from")
            return
        unwinder.prepare(module)
        self._patch(overlay, list(overlay.redirects))
        same = (overlay.source, overlay.variant)
        for earlier in [each for each in self.installed if (each.source, each.variant) == same]:
            self.installed.remove(earlier)
            self._unpatched.pop(earlier, None)
            self.replaced.append(earlier)
            self._process.native.debugger.request("forget_source")
        self.replaced = [each for each in self.replaced if each is not overlay]
        self.installed.append(overlay)

    def is_replaced(self, pc: int) -> bool:
        module = self._process.native.unwinder.modules.at(pc) if self.replaced else None
        return module is not None and any(each.library == module.path for each in self.replaced)

    def _fail(self, overlay: Overlay, reason: str) -> None:
        self.failed[overlay] = reason
        self._process.note(
            f"breakpoints in {overlay.source.name} will not be hit: "
            f"its overlay could not be loaded ({reason})"
        )

    def _patch(self, overlay: Overlay, redirects: list[Redirect]) -> None:
        native = self._process.native
        modules = native.unwinder.modules
        host, library = modules.of(overlay.host), modules.of(overlay.library)
        assert host and library
        threads = native.debugger.threads()
        frames = [frame for thread in threads for frame in native.unwinder.walk(thread)[0]]
        live = {frame.pc - host.bias for frame in frames if host.start <= frame.pc < host.end}

        def in_the_way(redirect: Redirect) -> bool:
            size = redirect.size if redirect.loops_at_entry else machine.JUMP_SIZE
            return any(redirect.entry < pc < redirect.entry + size for pc in live)

        host_bias, bias = host.bias, library.bias
        native.debugger.write(
            (host_bias + each.entry, machine.jump(bias + each.target))
            for each in redirects
            if not in_the_way(each)
        )
        if left := [each for each in redirects if in_the_way(each)]:
            self._unpatched[overlay] = left
        running = [
            each for each in redirects if any(0 < pc - each.entry < each.size for pc in live)
        ]
        if running and overlay not in self.installed:
            self._process.note(
                f"calls in {overlay.source.name} that have already begun stay optimised, "
                "so their lines are hit only from the next call on"
            )
