"""The agent: parks a thread at each Python stop, and does there what the debugger asks.

A listener thread applies new breakpoints at any time. Everything that touches the script's
objects runs on the parked thread.
"""

import _thread
import contextlib
import itertools
import json
import os
import sys
from queue import SimpleQueue
from types import FrameType, ModuleType, TracebackType
from typing import Any

from . import dynamo, evaluation, exceptions, patching, runtime
from .link import Link, Message
from .recorder.core import Recorder
from .recorder.loaders import sample_of
from .rules import Rules, frames_of
from .texts import error_text, message_of
from .timeouts import Timeouts
from .tracing import make_tracer

_NO_STATE: Message = {
    "serial": 0,
    "step_serial": 0,
    "breakpoints": [],
    "catches": [],
    "step": None,
    "skip_libraries": True,
    "may_stop": False,
}
_LONGEST_CHAIN, _LONGEST_QUOTE = 8, 100_000
_HELPERS = {"resource_tracker": "resource tracker", "forkserver": "fork server"}


class Agent:
    def __init__(self, recorder: Recorder) -> None:
        self._channel = recorder.options["channel"]
        self._link: Link | None = None
        self._rules = Rules()
        self._describer = evaluation.Describer()
        self._runtime = recorder.runtime
        self._runtime.on_mail = self._on_mail
        self._imports = recorder.imports
        self._imports.after_torch_loads(lambda: self._stop("torch", None))
        self._tracer = make_tracer(
            self._rules, self._on_position, self._on_raise, self._runtime, self._imports
        )
        self._uncaught = recorder.uncaught
        self._timeouts: Timeouts | None = None
        self._helper = _helper_name()
        self.may_stop = False
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._serial = 0
        # By the thread that waits for one.
        self._answers: dict[int, SimpleQueue[bool]] = {}
        self._said: set[str] = set()
        self._requests: SimpleQueue[Message] = SimpleQueue()
        self._applying = _thread.RLock()
        # One thread is parked at a time. It may stop again inside an evaluation.
        self._parking = _thread.RLock()
        # Threads that are running our code, whose events are not the script's.
        self._busy: set[int] = set()
        self._evaluating: int | None = None

    def connect(self) -> None:
        try:
            link = self._link = Link(self._channel)
        except OSError:
            return  # The debugger has gone, and the script runs on without it.
        facts = {"torch": self._imports.torch_is_loaded, "helper": self._helper}
        link.send({"type": "hello", **facts, **self._runtime.facts()})
        link.listen(self._on_listening, self._on_message)
        self._stop("start", None)

    def _reconnect(self) -> None:
        """The script has closed our descriptor, as a daemon does."""
        if self._link:
            self._link.close()
        self._link, self._serial = None, 0
        self.connect()

    def after_fork(self) -> None:
        if self._link is None:
            return
        self._link.close()
        self._link, self._helper = None, ""
        self._reset()
        self._apply(_NO_STATE)
        self.connect()

    def on_role(self) -> None:
        self._stop("role", None)

    def has_held(self, since: float | None = None, pid: int | None = None) -> bool:
        """Whether the debugger holds this process or any, or has held any since that time."""
        thread, link = _thread.get_ident(), self._link
        # A finalizer can bring the listener here, which would wait for itself.
        if thread in self._busy or sys.is_finalizing() or not (link and link.is_intact):
            return False
        answer = self._answers[thread] = SimpleQueue()
        try:
            link.send({"type": "question", "id": thread, "since": since, "pid": pid})
            return self.may_stop and answer.get()
        finally:
            self._answers.pop(thread, None)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._send({"type": "note", "text": text})

    def take_over_pdb(self) -> None:
        """breakpoint() calls pdb.set_trace() unless PYTHONBREAKPOINT says otherwise."""
        hook = sys.breakpointhook

        def stop_here(*_arguments: object, header: str | None = None, **_options: object) -> None:
            if _thread.get_ident() not in self._busy:  # As it is in a watch, or in a repr for us.
                self._stop("call", sys._getframe(1), detail=header and str(header))

        def patch(pdb: ModuleType) -> None:
            vars(pdb)["set_trace"] = stop_here

        self._imports.after_import("pdb", patch)
        if hook is sys.__breakpointhook__ and not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = stop_here  # Spares the import of pdb.

    # On the listener thread.

    def _on_listening(self) -> None:
        self._busy.add(_thread.get_ident())
        self._send({"type": "listening", "tid": _thread.get_native_id()})

    def _on_message(self, message: Message) -> None:
        if message["type"] == "state":
            self._apply(message)
        elif message["type"] == "interrupt":
            with self._applying:
                if (thread := self._evaluating) is not None:
                    runtime.interrupt_thread(thread)
        elif message["type"] == "answer":
            self._answers.get(message["id"], SimpleQueue()).put(message["yes"])
        else:
            if message["type"] == "gone":
                self._link = None
                self._apply(_NO_STATE)
                for answer in list(self._answers.values()):
                    answer.put(False)
            self._requests.put(message)

    # On any thread.

    def _send(self, message: Message) -> None:
        if link := self._link:
            link.send(message)

    def _apply(self, state: Message) -> None:
        # The same state comes by socket and by mailbox, and the first to arrive counts.
        with self._applying:
            if state is _NO_STATE or state["serial"] > self._serial:
                self._rules.update(state)
                self._tracer.refresh()
                if "uncaught" in self._rules.catches:
                    self._uncaught.listen(self._on_uncaught)
                self.may_stop = state["may_stop"]
                if self.may_stop and self._timeouts is None:
                    self._timeouts = Timeouts(self, self._imports)
                self._serial = state["serial"]
                self._send({"type": "applied", "serial": self._serial})

    def _on_mail(self, mail: bytes) -> None:
        with _Marked(self._busy, True):
            self._apply(json.loads(mail))

    def _on_position(self, frame: FrameType, new_line: bool) -> None:
        thread = _thread.get_ident()
        if thread in self._busy:
            return
        with _Marked(self._busy, True):
            serial = self._serial
            numbers, errors = self._rules.hits(frame) if new_line else ([], [])
            step = self._rules.step if self._rules.step_ends_at(frame, thread, new_line) else None
            if not (numbers or step):
                return
            # What is described is kept only until a stop ends, and that could be another thread's.
            with self._parking:
                returned = step and step.returned and self._describer.describe(step.returned[0])
                logged = {
                    each["number"]: [
                        self._describer.attempt(text, frame) for text in each["logged"]
                    ]
                    for each in self._rules.lines_of(frame.f_code).get(frame.f_lineno, ())
                    if each["number"] in numbers and each["logged"] is not None
                }
                self._stop(
                    "step" if step else "breakpoint",
                    frame,
                    serial=serial,
                    breakpoints=numbers,
                    errors=errors,
                    logged=logged,
                    returned=returned or None,
                )

    def _on_raise(
        self, frame: FrameType, error: BaseException, traceback: TracebackType | None
    ) -> None:
        if issubclass(type(error), RecursionError):
            return  # Our own calls would raise another.
        if _thread.get_ident() not in self._busy and self._evaluating != _thread.get_ident():
            with _Marked(self._busy, True):
                passed = exceptions.entries(traceback)
                if self._rules.stops_at_raise(error, passed):
                    self._stop("exception", frame, raised=exceptions.facts("raised", error, passed))

    def _on_uncaught(self, error: BaseException, fate: str) -> None:
        passed = exceptions.scripts_own(error.__traceback__)
        if passed and "uncaught" in self._rules.catches and _thread.get_ident() not in self._busy:
            with _Marked(self._busy, True):
                raised = exceptions.facts("uncaught", error, passed)
                self._stop(
                    "exception",
                    None,
                    [each.tb_frame for each in passed],
                    raised=raised,
                    fate=fate,
                    chain=_chain(error),
                    doing=sample_of(error)[0],
                )

    # On the parked thread.

    def _stop(
        self,
        reason: str,
        frame: FrameType | None,
        ended: list[FrameType] | None = None,
        **facts: object,
    ) -> None:
        """`ended` are the frames of a traceback, which then stand for the thread's stack."""
        if os.getpid() != self._pid:
            return  # A fork that has not made its own connection yet.
        if self._link and not self._link.is_intact:
            self._reconnect()
        with _Marked(self._busy, True), self._parking, dynamo.Paused():
            if self._link is None:
                return
            thread = _thread.get_ident()
            message: Message = {
                "type": "stop",
                "reason": reason,
                "thread": thread,
                "tid": _thread.get_native_id(),
                **facts,
            }
            if frame is not None:
                depth = frames_of(thread).index(frame) + 1
                message["frame"] = exceptions.frame_facts(frame, frame.f_lineno, depth)
            self._send(message)
            self._serve(ended)

    def _serve(self, ended: list[FrameType] | None) -> None:
        raised: BaseException | None = None
        taken: list[Message] = []
        while self._link is not None:
            try:
                # In one C call, since a signal handler that raised as get() returned would lose it.
                if not taken:
                    taken.extend(itertools.islice(iter(self._requests.get, None), 1))
            except BaseException as error:  # noqa: BLE001
                # From one of the script's signal handlers. It belongs to the script.
                raised = error
                continue
            request = taken.pop()
            if request["type"] in ("resume", "gone"):
                break
            try:
                reply = {"value": self._answer(request, ended)}
            except BaseException as error:  # noqa: BLE001 - even SystemExit is only an answer
                reply = {"error": error_text(error)}
            self._send({"type": "reply", "id": request["id"], **reply})
        self._describer.kept.clear()
        if raised is not None:
            raise raised

    def _answer(self, request: Message, ended: list[FrameType] | None) -> Any:
        if request["type"] == "load":
            return runtime.load_library(request["path"])
        if request["type"] == "patch":
            return patching.patch(request["changes"])
        if request["type"] == "watch":
            return runtime.start_watcher(request["path"], request["text"])
        if request["type"] == "admit":
            return runtime.admit_tracer(request["pid"])
        if request["type"] == "take_pdb":
            return self.take_over_pdb()
        if request["type"] == "members":
            return self._describer.members(request["key"], request["start"], request["stop"])
        thread, depth = request["thread"], request["depth"]
        frames = ended if ended and thread == _thread.get_ident() else frames_of(thread)
        frame = frames[depth - 1] if depth else None
        if request["type"] == "complete":
            return evaluation.completions(frame, request["path"])
        if request["type"] in ("locals", "globals"):
            is_local = request["type"] == "locals"
            names = (evaluation.local_variables if is_local else evaluation.global_variables)(frame)
            return [(name, self._describer.describe(value, 1)) for name, value in names.items()]
        if request["type"] == "execute":
            code = evaluation.compile_text(request["text"], "exec")
            return self._run(request["may_stop"], evaluation.execute, code, frame)
        code = evaluation.compile_text(request["text"], "eval")
        value = self._run(request["may_stop"], eval, code, evaluation.scope(frame))
        return self._describer.describe(value)

    def _run(self, may_stop: bool, function: Any, *arguments: object) -> Any:
        """Run the user's code. If it `may_stop`, breakpoints work in it again."""

        def traced() -> Any:
            self._tracer.reenter()
            return function(*arguments)

        outer, self._evaluating = self._evaluating, _thread.get_ident()
        try:
            with _Marked(self._busy, not may_stop):
                return sys.call_tracing(traced, ())
        finally:
            self._evaluating = outer
            # The lock makes an interrupt that is on its way strike here, and not in the script.
            with self._applying:
                streams = sys.stdout, sys.stderr
            for stream in streams:
                with contextlib.suppress(Exception):
                    stream.flush()


class _Marked:
    """Puts this thread in a set, or takes it out, for a while. It runs no code but ours."""

    def __init__(self, threads: set[int], member: bool) -> None:
        self._threads = threads
        self._member = member

    def __enter__(self) -> None:
        self._member = self._swap()

    def __exit__(self, *_error: object) -> None:
        self._swap()

    def _swap(self) -> bool:
        thread = _thread.get_ident()
        was_member = thread in self._threads
        (self._threads.add if self._member else self._threads.discard)(thread)
        return was_member


def _helper_name() -> str:
    """multiprocessing starts its own servers with -c."""
    words = [each for each in sys.orig_argv if each.startswith("from multiprocessing.")]
    return _HELPERS.get(words[0].split()[1].partition(".")[2], "") if words else ""


def _chain(error: BaseException) -> str:
    errors: list[BaseException | None] = [error]
    while (last := errors[-1]) is not None and len(errors) < _LONGEST_CHAIN:
        errors.append(last.__cause__ or last.__context__)
    return "\n".join(
        f"{type(each).__name__}: {message_of(each)[:_LONGEST_QUOTE]}"
        for each in errors
        if each is not None
    )


def start(recorder: Recorder) -> None:
    agent = Agent(recorder)
    recorder.after_fork.append(agent.after_fork)
    recorder.on_role.append(agent.on_role)
    agent.connect()
