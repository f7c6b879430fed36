"""Driving `torchdbg run`, and reading its report."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import harness

PROGRAMS = harness.ROOT / "tests" / "runs" / "programs"


@dataclass
class Outcome:
    status: int
    text: str
    report: dict
    script: Path

    @property
    def kinds(self):
        return [each["kind"] for each in self.report["findings"]]

    @property
    def first(self):
        assert self.report["findings"], self.text
        return self.report["findings"][0]

    def line(self, mark):
        """The number of the script's line that ends with this comment."""
        lines = self.script.read_text().split("\n")
        (number,) = [at for at, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]
        return number

    def names(self, *marks):
        """Whether the first finding has these lines, and the first of them first."""
        named = [e["line"] for e in self.first["locations"] if e["file"] == str(self.script)]
        wanted = list(map(self.line, marks))
        in_summary = f"{self.script.name}:{wanted[0]}" in self.first["summary"]
        return in_summary and named[:1] == wanted[:1] and set(wanted) <= set(named)

    def frames(self):
        stack = next(each for each in self.first["exhibits"] if each["type"] == "stack")
        return [(each["language"], each["function"]) for each in stack["frames"]]

    def __repr__(self):
        return f"status {self.status}\n{self.text}"


def words(program, *arguments, python=sys.executable, hang=None, launcher=(), report="report.json"):
    options = ["--hang", hang] if hang else []
    script = PROGRAMS / program
    return ["run", "--python", python, "--report", report, *options, *launcher, script, *arguments]


def outcome(transcript, program, report="report.json"):
    document = json.loads(Path(report).read_text())
    return Outcome(transcript.status, transcript.text, document, PROGRAMS / program)


def run(program, *arguments, **options):
    return outcome(harness.run(*words(program, *arguments, **options)), program)
