"""A process's Python stops, which its agent reports."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchdbg import cancel
from torchdbg.agent.exceptions import ENDS_PROCESS, PASSED
from torchdbg.agent.plumbing import plumbing_kind
from torchdbg.errors import TorchdbgError
from torchdbg.process.channel import Message
from torchdbg.process.idleness import Idleness
from torchdbg.session.agent import Agent
from torchdbg.session.events import Catch, Logged, Raised, Reason, Returned, State, Stopped
from torchdbg.stack.frames import Frame

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_HIDDEN_WORK = 10.0


class StoppedMeanwhile(TorchdbgError):
    def __init__(self) -> None:
        super().__init__("the process stopped on the way; `continue` lets it finish")


@dataclass
class Parked:
    stop: Stopped
    thread: int
    is_hidden: bool = False
    is_working: bool = False
    # Whether its present work passes every breakpoint.
    is_quiet: bool = False


class PythonStops:
    def __init__(self, process: Process) -> None:
        self._process = process
        # They nest, since an evaluation can reach a breakpoint.
        self.parked: list[Parked] = []
        self._main_thread = 0

    @property
    def _agent(self) -> Agent:
        assert self._process.agent is not None
        return self._process.agent

    @property
    def idle(self) -> Parked | None:
        """The innermost stop, unless its thread is busy with a request."""
        return self.parked[-1] if self.parked and not self.parked[-1].is_working else None

    @property
    def stop(self) -> Stopped | None:
        idle = self.idle
        return idle.stop if idle and not idle.is_hidden else None

    @property
    def can_answer(self) -> bool:
        return self.idle is not None and self._process.native_stops.stop is None

    def is_working_quietly(self, tid: int) -> bool:
        return any(p.is_working and p.is_quiet and p.stop.tid == tid for p in self.parked[-1:])

    def resume(self) -> None:
        self.parked.pop()
        self._agent.send("resume")

    def interrupt(self, ident: int | None) -> None:
        if self.parked and self.idle is None:
            self._agent.send("interrupt")
        else:
            self._agent.step("pause", ident or self._main_thread, 0)

    def ask(
        self,
        kind: str,
        late: Callable[[Message], None] | None = None,
        may_stop: bool = False,
        **fields: Any,
    ) -> Any:
        """Have the parked thread do something. If it stops on the way, `late` gets the reply."""
        process = self._process
        if not self.can_answer:
            raise TorchdbgError("that needs a Python stop")
        parked, replies, waiting = self.parked[-1], [], True

        def on_reply(reply: Message) -> None:
            parked.is_working = False
            replies.append(reply)
            if not waiting:
                self._agent.update(step=None)
                if late:
                    late(reply)
                process.announce()

        parked.is_working, parked.is_quiet = True, not may_stop
        self._agent.request(kind, on_reply, may_stop=may_stop, **fields)

        def is_over() -> bool:
            return bool(replies) or process.state is not State.RUNNING

        try:
            if parked.is_hidden:  # A Ctrl-C is hardly meant for our own work in some child.
                process.context.loop.run_until(is_over, _HIDDEN_WORK)
            if may_stop:
                self._await_evaluation(is_over, parked.stop.tid)
            else:
                process.context.wait(is_over, process)
        finally:
            waiting = False
        if process.state is State.GONE:
            raise TorchdbgError(f"pid {process.pid} has ended")
        if not replies:
            raise StoppedMeanwhile
        if "error" in replies[0]:
            raise TorchdbgError(replies[0]["error"])
        return replies[0]["value"]

    def _await_evaluation(self, is_over: Callable[[], bool], tid: int) -> None:
        """`next(iter(loader))` can reach a breakpoint in a worker, and wait for that for ever."""
        process, context, start = self._process, self._process.context, time.monotonic()
        idleness = Idleness(process.pid, tid)

        def has_new_stop() -> bool:
            return any(each.stop.when > start for each in process.stopped_descendants)

        while not (is_over() or (has_new_stop() and idleness.poll())):
            if cancel.take():
                process.interrupt()
            else:
                context.loop.run_once(idleness.INTERVAL if has_new_stop() else None)

    def on_message(self, message: Message) -> None:
        if message["type"] != "stop":
            self._agent.take(message)
        elif message["reason"] in ("start", "torch", "role"):
            self._on_milestone(message)
        else:
            self._on_stop(message)

    def _on_milestone(self, message: Message) -> None:
        """The process has started, loaded torch or taken a role: a time to place breakpoints."""
        process, agent, settings = self._process, self._agent, self._process.settings
        stop = Stopped(process.pid, Reason.START, message["tid"], None)
        parked = Parked(stop, message["thread"], is_hidden=True)
        self.parked.append(parked)
        starting = message["reason"] == "start"
        first = starting and not self._main_thread
        if starting:
            self._main_thread = message["thread"]
            if settings.uses_gdb:
                agent.request("take_pdb", lambda _: None)
        elif message["reason"] == "torch":
            agent.has_torch = True
        process.context.in_turn(lambda: self._equip(parked, first))

    def _equip(self, parked: Parked, first: bool) -> None:
        process, settings = self._process, self._process.settings
        if parked not in self.parked:
            return  # It has ended meanwhile, or was let go.
        process.context.has_had_chosen |= process.is_chosen
        try:
            if settings.may_stop and process.is_main and not first:
                _ = process.native  # gdb has left if another Python was run in this one's place.
            if settings.stops or process.context.keeps_counting:
                process.placement.update()
            for action in process.context.at_milestone:
                action(process)
        except TorchdbgError as error:
            process.note(str(error))
        process.context.holds.note(process.pid)
        if first and process.is_main:
            parked.is_hidden = False
            process.announce()
        elif parked in self.parked:
            self.parked.remove(parked)
            self._agent.send("resume")

    def _on_stop(self, message: Message) -> None:
        process, agent = self._process, self._agent
        for error in message.get("errors", ()):
            process.note(error)
        process.inspector.forget()
        hits, logging = process.breakpoints.count_hits(message.get("breakpoints", []))
        for each in logging:
            values = map(process.inspector.decode, message["logged"][str(each.number)])
            process.context.emit(Logged(process.pid, each.number, tuple(values)))
        raised = _raised(message) if "raised" in message else None
        # The step may have been called off while this message was on its way.
        is_current = agent.step_mode and message.get("serial", 0) >= agent.step_serial
        stepped = message["reason"] == "step" and is_current
        if hits:
            reason = Reason.BREAKPOINT
        elif stepped:
            reason = Reason.INTERRUPT if agent.step_mode == "pause" else Reason.STEP
        elif message["reason"] == "call" and process.settings.stops and process.is_chosen:
            reason = Reason.CALL
        elif raised and self._stops_at(raised):
            reason = Reason.EXCEPTION
        else:
            agent.send("resume")
            return

        process.native_stops.abandon_step()
        frame = raised.frames[0] if raised and raised.frames else _frame(message["frame"])
        calls = process.placement.watcher.activity(message["thread"]).calls
        detail = message.get("detail")
        facts: dict[str, Any] = {
            "calls": calls,
            "raised": raised,
            "doing": message.get("doing") or process.doing,
        }
        stop = Stopped(process.pid, reason, message["tid"], frame, hits, detail, **facts)
        parked = Parked(stop, message["thread"])
        self.parked.append(parked)
        returned, process.carried_result = process.carried_result, None
        if stepped:
            described = message["returned"]
            returned = process.inspector.if_still_true(returned)
            returned = Returned(process.inspector.decode(described)) if described else returned
            parked.stop = dataclasses.replace(stop, returned=returned)
        process.arrive(parked.stop)

    def _stops_at(self, raised: Raised) -> bool:
        process = self._process
        if raised.catch not in process.settings.catches:
            return False
        if raised.catch is Catch.UNCAUGHT:
            return process.context.echoes.is_new(raised)
        return process.is_chosen


def _frame(facts: Message) -> Frame:
    return Frame(is_python=True, **facts)


def _raised(message: Message) -> Raised:
    facts, fate = message["raised"], message.get("fate")
    frames = tuple(
        _frame(each | {"fold": plumbing_kind(each["file"], each["function"])})
        for each in reversed(facts["frames"])
    )
    return Raised(
        Catch(facts["catch"]),
        facts["type"],
        facts["message"],
        facts["traceback"],
        frames,
        message.get("chain", ""),
        ends_process=fate == ENDS_PROCESS,
        is_passed=fate == PASSED,
    )
