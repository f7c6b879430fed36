"""A script under `torchdbg run`. No process is stopped until something has gone wrong."""

import contextlib
import os
import select
import signal
import traceback
from collections.abc import Callable, Iterator
from typing import Protocol

from torchdbg import cancel
from torchdbg.diagnose.evidence import Diagnoser, Evidence
from torchdbg.diagnose.findings import Finding, Report, in_order
from torchdbg.errors import Cancelled
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Launch, Script, Streams
from torchdbg.process.records import Records
from torchdbg.supervise.family import Family

_TICK = 0.1
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Scripts often take a second Ctrl-C to mean "do not save".
_MOST_PRESSES = 3


class Watch(Protocol):
    def tick(self) -> None:
        """Called about ten times a second, and once more when the script has ended."""


class Job:
    """Add parts to `records`, and `watches` and `diagnosers`, and then call `run`."""

    def __init__(self, script: Script, python: str | None, tell: Callable[[str], None]) -> None:
        self.interpreter = Interpreter.choose(python)
        # For what cannot wait for the report.
        self.tell = tell
        self.records = Records()
        self.evidence = Evidence(script, python, self.records.folder)
        self.watches: list[Watch] = []
        self.diagnosers: list[Diagnoser] = []
        self.family = Family(self.records, self.evidence)
        # Called before a signal that may end the job is passed on.
        self.on_interrupt: list[Callable[[], None]] = []
        # Whether such a signal kills the job, which then never sees it.
        self.ends_on_signal = False
        self._launch: Launch | None = None
        self._signals: list[int] = []
        self._ends_all = False

    def run(self, streams: Streams) -> None:
        evidence = self.evidence
        launch = self._launch = Launch(self.interpreter, evidence.script, streams, self.records)
        evidence.pid = launch.pid
        self.family.root = launch.guardian
        while evidence.status is None:
            if select.select([launch], [], [], _TICK)[0]:
                evidence.status = launch.collect()
                self._ends_all |= (launch.code or 0) < 0
            self._pass_on_signals(launch)
            for entry in self.records.new_entries():
                evidence.entries[entry["kind"]].append(entry)
            self.family.update(launch.code)
            for watch in self.watches:
                with self._sparing_the_job():
                    watch.tick()

    @contextlib.contextmanager
    def _sparing_the_job(self) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            cancel.request()  # It cut a look short, and is still the script's.
        except Exception as error:  # noqa: BLE001 - a fault of ours must not end the user's job
            (last,) = traceback.extract_tb(error.__traceback__, -1)
            note = (
                f"this report may be partial, since torchdbg itself failed ({type(error).__name__} "
                f"at {os.path.basename(last.filename)}:{last.lineno})"
            )
            self.evidence.notes += [note] * (note not in self.evidence.notes)

    def pass_on(self, number: int) -> None:
        """A signal for the script. This may be called from a handler."""
        self._signals.append(number)

    def _pass_on_signals(self, launch: Launch) -> None:
        self._signals += [signal.SIGINT] * cancel.take()
        while self._signals and self.evidence.status is None:
            number = self._signals.pop(0)
            if number not in _ENDING:
                os.kill(launch.pid, number)
                continue
            self._ends_all = True
            self.evidence.passed_on.append(number)
            presses = self.evidence.passed_on.count(signal.SIGINT)
            if presses == _MOST_PRESSES or self.ends_on_signal:
                self.end(128 + number)
                return
            if presses == _MOST_PRESSES - 1 and number == signal.SIGINT:
                self.tell("the script has not ended. One more Ctrl-C kills it, with its children.")
            if len(self.evidence.passed_on) == 1:
                self.evidence.interrupted = set(self.family.living)
                for action in self.on_interrupt:
                    with self._sparing_the_job():
                        action()
            launch.signal_group(number)

    def end(self, status: int) -> None:
        """Stop watching. The tree is killed once the report is made."""
        self.evidence.status, self._ends_all = status, True

    def report(self) -> Report:
        evidence = self.evidence
        found: list[Finding] = []
        for diagnoser in self.diagnosers:
            cancel.take()
            with self._sparing_the_job():
                found.extend(diagnoser(evidence))
        findings = in_order(found)
        status = evidence.status or 0
        return Report(evidence.script.words, status, findings, evidence.exhibits, evidence.notes)

    def close(self) -> None:
        if self._launch:
            self._launch.close(self._ends_all)
            self._launch.wait()
        self.records.close()
