"""torchdbg beside plain gdb, on the same process, in turns.

attach  From starting the debugger to its first backtrace of a process that has torch loaded.
        Memory is the peak resident size of the debugger's processes, added up.
next    The time of one `next` in RNN.cpp, through the same overlay.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import psutil

TORCHDBG = str(Path(sys.executable).with_name("torchdbg"))
TARGET = """
import ctypes, sys, torch
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Admits both under Yama.
torch.backends.mkldnn.enabled = False
model, data = torch.nn.LSTM(16, 32), torch.rand(32, 1, 16)
print("ready", flush=True)
for _ in sys.stdin:
    model(data)
"""
# These steps stay inside the LSTM cell.
FIRST_LINE, LAST_LINE = 746, 753
CELLS = 10

Result = TypeVar("Result")


class Program:
    def __init__(self, *command: str) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"DEBUGINFOD_URLS": ""},
        )

    def send(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def expect(self, pattern: str) -> None:
        assert self.process.stdout
        seen = []
        for line in self.process.stdout:
            seen.append(line)
            if re.search(pattern, line):
                return
        raise SystemExit(f"expected {pattern!r}, but got:\n{''.join(seen)}")

    def peak_mebibytes(self) -> float:
        top = psutil.Process(self.process.pid)
        total = 0
        for process in (top, *top.children(recursive=True)):
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += int(status.partition("VmHWM:")[2].split()[0])
        return total / 1024


@contextmanager
def running(*command: str) -> Iterator[Program]:
    program = Program(*command)
    try:
        yield program
    finally:
        program.process.communicate()


def ours(pid: int) -> list[str]:
    return [TORCHDBG, "attach", "--pid", str(pid)]


def plain(pid: int) -> list[str]:
    return ["gdb", "-nx", "-q", "-ex", "set confirm off", "-p", str(pid)]


def attach(command: list[str], oldest_frame: str) -> tuple[float, float]:
    started = time.perf_counter()
    with running(*command) as debugger:
        debugger.send("bt")
        debugger.expect(oldest_frame)
        return time.perf_counter() - started, debugger.peak_mebibytes()


def step(command: list[str], target: Program) -> float:
    times = []
    with running(*command) as debugger:
        debugger.send(f"break native/RNN.cpp:{FIRST_LINE}")
        debugger.expect("Breakpoint 1 at")
        target.send("")
        for _ in range(CELLS):
            debugger.send("continue")
            debugger.expect(rf"(^|\s){FIRST_LINE}\s+auto")
            for line in range(FIRST_LINE + 1, LAST_LINE + 1):
                started = time.perf_counter()
                debugger.send("next")
                debugger.expect(rf"(^|\s){line}\s")
                times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def report(what: str, unit: str, goal: float, rounds: list[tuple[float, float]]) -> None:
    ratios = [mine / theirs for mine, theirs in rounds]
    mine, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(
        f"| {what} | {rounded(mine)} {unit} | {rounded(theirs)} {unit} | "
        f"{statistics.median(ratios):#.3g} ({min(ratios):#.3g} to {max(ratios):#.3g}) | {goal} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch 2.6.0")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with running(options.python, "-c", TARGET) as target:
        target.expect("ready")
        pid = target.process.pid

        def both_attach() -> tuple[tuple[float, float], tuple[float, float]]:
            return attach(ours(pid), r"^#\d+ +py +<module>"), attach(plain(pid), r"^#.* _start ")

        def both_step() -> tuple[float, float]:
            # We go first, which puts the overlay in for gdb too.
            return step(ours(pid), target), step(plain(pid), target)

        attaches = measure(both_attach, options.rounds)
        steps = measure(both_step, options.rounds)

    print("| Measure | torchdbg | plain gdb | Ratio (range) | Goal |\n|---|---|---|---|---|")
    report("Attach to first backtrace", "s", 0.25, [(a[0], b[0]) for a, b in attaches])
    report("Peak memory until then", "MiB", 0.4, [(a[1], b[1]) for a, b in attaches])
    report("One `next` in C++", "ms", 2, steps)


def growth_table(
    title: str, names: tuple[str, str], rounds: list[dict[int, tuple[float, float]]]
) -> None:
    """Each round has two figures for 4, 16 and 40 workers."""
    print(f"\n| {title} | 4 workers | 16 | 40 | Each one from 4 to 16 | From 16 to 40 |")
    print("|---|---|---|---|---|---|")
    for which, name in enumerate(names):
        figures = [[each[size][which] for size in (4, 16, 40)] for each in rounds]
        slopes = [[(b - a) / 12, (c - b) / 24] for a, b, c in figures]
        columns = [*zip(*figures, strict=True), *zip(*slopes, strict=True)]
        cells = (
            f"{rounded(statistics.median(e))} ({rounded(min(e))} to {rounded(max(e))})"
            for e in columns
        )
        print(f"| {name} | {' | '.join(cells)} |")


def measure(once: Callable[[], Result], rounds: int) -> list[Result]:
    once()  # Warms our cache and the kernel's.
    return [once() for _ in range(rounds)]


if __name__ == "__main__":
    main()
