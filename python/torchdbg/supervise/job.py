"""A script under `torchdbg run`. No process is stopped until something has gone wrong."""

import select
import signal
from collections.abc import Callable
from typing import Protocol

from torchdbg import cancel
from torchdbg.diagnose.evidence import Diagnoser, Evidence
from torchdbg.diagnose.findings import Report
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Launch, Script, Streams
from torchdbg.process.records import Records

_TICK = 0.1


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
        self._launch: Launch | None = None

    def run(self, streams: Streams) -> None:
        evidence = self.evidence
        launch = self._launch = Launch(self.interpreter, evidence.script, streams, self.records)
        evidence.pid = launch.pid
        while evidence.status is None:
            if select.select([launch], [], [], _TICK)[0]:
                evidence.status = launch.collect()
            elif cancel.take():
                launch.signal_group(signal.SIGINT)
            for entry in self.records.new_entries():
                evidence.entries[entry["kind"]].append(entry)
            for watch in self.watches:
                watch.tick()

    def report(self) -> Report:
        evidence = self.evidence
        findings = [finding for each in self.diagnosers for finding in each(evidence)]
        findings.sort(key=lambda each: (each.standing, each.time))
        status = evidence.status or 0
        return Report(evidence.script.words, status, findings, evidence.exhibits, evidence.notes)

    def close(self) -> None:
        if self._launch:
            self._launch.close()
            self._launch.wait()
        self.records.close()
