"""Leaving a script to another debugger: letting it in, and giving it the lines of C++ files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchdbg import machine
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.overlay.model import Overlay
from torchdbg.process import ptrace
from torchdbg.process.channel import Message
from torchdbg.process.memory import Modules
from torchdbg.session import detours
from torchdbg.session.breakpoints import NativeLine
from torchdbg.session.locations import Location
from torchdbg.session.resolver import NATIVE_SUFFIXES
from torchdbg.symbols.names import short_name

if TYPE_CHECKING:
    from torchdbg.session.process import Process
    from torchdbg.session.session import Session

_MEANING = "under --wait, -b only gives the other debugger the lines of one of torch's C++ files"


def check_location(location: Location) -> None:
    if location.condition:
        raise UsageError(f"{_MEANING}. Drop the condition, and set it in that debugger.")
    if location.function:
        raise UsageError(
            f"{_MEANING}, so it takes FILE.cpp:LINE. That debugger can stop at a C++ function by "
            "itself, and `torchdbg where OP` shows an operator's functions and files."
        )
    if not (location.file or "").endswith(NATIVE_SUFFIXES):
        raise UsageError(
            f"{_MEANING}, so it takes FILE.cpp:LINE. To stop in Python, drop --wait, "
            "or put breakpoint() in the script."
        )


class Handover:
    """Our own gdb is never there, so the agent loads each overlay and writes its jumps."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._overlays: list[Overlay] = []
        self._probe: list[Message] | None = None
        session.context.at_milestone.append(self._install)

    def add_lines(self, location: Location) -> NativeLine:
        target = self._session.resolver.resolve(location, self._session.main.pid)
        if not isinstance(target, NativeLine):
            raise UsageError(
                f"{_MEANING}, and {location.file} is your own. Build it with `-O0 -g`, "
                "which gives any debugger its lines, or drop --wait."
            )
        self._overlays += [each for each in target.overlays if each not in self._overlays]
        self._install(self._session.main)  # A sitecustomize may have imported torch.
        return target

    def debugger_is_in(self) -> bool:
        """Whether one has attached, and has let the process go on without leaving it. Poll this.

        A debugger sets its breakpoints while it holds the process, and the agent cannot answer.
        """
        main = self._session.main
        is_traced = bool(ptrace.tracer_of(main.pid))
        if self._probe:
            self._probe = None
            return is_traced
        if is_traced and self._probe is None and main.agent:
            self._probe = []
            main.agent.request("admit", self._probe.append, pid=-1)
        return False

    def _install(self, process: Process) -> None:
        """Torch is still being imported, so no thread is in the code that gets patched."""
        if not (process.is_main and process.agent and process.agent.has_torch):
            return
        for overlay in self._overlays:
            try:
                if Modules(process.pid).of(overlay.library) is None:
                    _patch_in(process, overlay)
            except TorchdbgError as error:
                process.note(f"{overlay.source.name} will have no lines: {error}")


def _patch_in(process: Process, overlay: Overlay) -> None:
    host = Modules(process.pid).of(overlay.host)
    if host is None:
        raise TorchdbgError(f"the script has imported a torch other than that of {overlay.host}")
    _ask(process, "load", path=str(overlay.library))
    library = Modules(process.pid).of(overlay.library)
    if library is None:
        raise TorchdbgError("its overlay is not where it was loaded from")
    host_bias, bias, binary = host.bias, library.bias, host.binary
    redirects = {host_bias + each.entry: each for each in overlay.redirects}
    originals = {
        address: binary.read(each.entry, max(min(each.size, detours.SIZE), machine.JUMP_SIZE))
        for address, each in redirects.items()
    }
    changes = [
        (address, originals[address].hex(), machine.jump(bias + each.target).hex())
        for address, each in redirects.items()
    ]
    second, left = [], []
    for address, present in _ask(process, "patch", changes=changes):
        target = bias + redirects[address].target
        if detour := detours.around_traps(originals[address], bytes.fromhex(present), target):
            second.append((address, present, detour.hex()))
        else:
            left.append(address)
    left += [address for address, _ in _ask(process, "patch", changes=second)]
    functions = filter(None, (binary.index.at(each - host_bias) for each in left))
    for name in sorted({short_name(each.name) for each in functions}):
        process.note(
            f"{name} stays optimised, and its lines will not be hit: the debugger has a "
            "breakpoint on the function itself. Put that on its first line, and start again."
        )


def _ask(process: Process, kind: str, **fields: Any) -> Any:
    """Unlike `PythonStops.ask`, this never turns to gdb on Ctrl-C."""
    agent, replies = process.agent, list[Message]()
    if agent:
        agent.request(kind, replies.append, **fields)
        process.context.loop.run_until(lambda: replies or process.agent is not agent)
    if not replies or "error" in replies[0]:
        raise TorchdbgError(replies[0]["error"] if replies else f"pid {process.pid} has ended")
    return replies[0]["value"]
