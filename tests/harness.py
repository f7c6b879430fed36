"""Driving the real `torchdbg` command."""

import os
import re
import select
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "lstm_test.py"
PROGRAMS = ROOT / "tests" / "programs"
TORCHDBG = Path(sys.executable).with_name("torchdbg")
PROMPT = "(torchdbg) "


def line_of(file, text):
    """The number of the one line that holds this text."""
    lines = Path(file).read_text().split("\n")
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return number


def at(file, text):
    return f"{file}:{line_of(file, text)}"


@dataclass
class Transcript:
    status: int
    text: str

    @property
    def pid(self):
        return int(re.search(r"pid (\d+)", self.text)[1])

    def replies(self, command):
        """All that was printed after each use of a command, up to the next prompt."""
        parts = (part.partition("\n") for part in self.text.split(PROMPT)[1:])
        return [reply.rstrip("\n") for typed, _, reply in parts if typed == command]

    def __getitem__(self, command):
        found = self.replies(command)
        assert found, self.text
        return found[0]

    def __repr__(self):
        return f"status {self.status}\n{self.text}"


def run(*arguments, program=(TORCHDBG,), stdin="", **options):
    done = subprocess.run(
        [*map(str, program), *map(str, arguments)],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        **options,
    )
    print(done.stdout)
    assert "torchdbg itself failed" not in done.stdout
    return Transcript(done.returncode, done.stdout)


def batch(python, script, *commands, breaks=(), arguments=(), extra=(), **options):
    """The closing comment keeps the script's last words apart from the last reply."""
    words = [word for each in breaks for word in ("-b", each)]
    words += [word for each in (*commands, "#") for word in ("-x", each)]
    return run(
        "attach", "--python", python, "--batch", *words, *extra, script, *arguments, **options
    )


class Piped:
    """A process that is fed and read a line at a time."""

    def __init__(self, *command, **options):
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **options,
        )
        self.pid = self.process.pid

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def expect(self, pattern):
        """Read up to a line that matches. Return the match and all that was read."""
        seen = ""
        for line in self.process.stdout:
            print(line, end="")
            seen += line
            if match := re.search(pattern, line):
                return match, seen
        raise AssertionError(f"the output ended without {pattern!r}:\n{seen}")

    def ask(self, command):
        """Give a prompt command, and wait until it is done."""
        self.send(f"{command}\n# done")
        self.expect(re.escape(PROMPT + command))
        return self.expect("# done")[1].rpartition(PROMPT)[0].rstrip("\n")

    def finish(self):
        self.process.stdin.close()
        text = self.process.stdout.read()
        print(text)
        self.process.stdout.close()
        return Transcript(self.process.wait(), text)


def session(*arguments, **options):
    return Piped(TORCHDBG, "attach", *arguments, **options)


def wait_until_gone(processes):
    """Return those that are still running after a long wait. A zombie has ended."""
    left = []
    deadline = time.monotonic() + 15
    for process in processes:
        try:
            with open(os.pidfd_open(process.pid)) as handle:
                if not select.select([handle], [], [], max(deadline - time.monotonic(), 0))[0]:
                    left.append(process)
        except ProcessLookupError:
            pass
    return left


def family(pid):
    return psutil.Process(pid).children(recursive=True)
