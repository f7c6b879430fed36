"""`torchdbg tune`."""

import ast
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from torchdbg import machine
from torchdbg.cli import output, reports
from torchdbg.cli.destination import stdout_spared
from torchdbg.cli.run import run_job
from torchdbg.diagnose.sources import enclosing
from torchdbg.errors import UsageError
from torchdbg.process.launch import Script
from torchdbg.supervise.job import Job
from torchdbg.supervise.tuning import Tuning, Wishes

_LARGEST = 1024


@dataclass(frozen=True)
class Options:
    loader: str | None
    workers: str | None
    prefetch: str | None
    repeats: int
    seconds: float
    reports: tuple[Path, ...]
    as_json: bool
    python: str | None


def tune_script(script: Script, options: Options) -> int:
    machine.require_supported()
    script.check()
    reports.check_names(options.reports)
    wishes = Wishes(
        _statement(options.loader, script) if options.loader is not None else None,
        _numbers("--workers", options.workers, 0),
        _numbers("--prefetch", options.prefetch, 1),
        options.repeats,
        options.seconds,
    )
    job = Job(script, options.python, lambda text: output.progress(f"torchdbg: {text}"))
    with contextlib.closing(job):
        tuning = Tuning(job, wishes)
        with stdout_spared(options.as_json):
            run_job(job)
    report = tuning.report()
    reports.deliver(report, sys.stdout, options.as_json, options.reports)
    return report.status


def _numbers(option: str, text: str | None, least: int) -> list[int]:
    words = [each.strip() for each in text.split(",")] if text is not None else []
    if not all(e.isdecimal() and len(e) < 9 and least <= int(e) <= _LARGEST for e in words):
        raise UsageError(f"{option} takes numbers from {least} to {_LARGEST}, as in 2,4,8")
    return sorted(set(map(int, words)))


def _statement(text: str, script: Script) -> tuple[str, int, int]:
    """A slip here would let the script train."""
    name, _, number = text.rpartition(":")
    folders = [Path.cwd(), *([script.path.parent] if script.path else [])]
    file = next((e / name for e in folders if (e / name).is_file()), None) if name else script.path
    if file is None or not number.isdecimal():
        raise UsageError(f"--loader {text}: give a line of the script, or FILE:LINE")
    file = file.resolve()
    for node in enclosing(str(file), int(number))[-1:]:
        body = getattr(node, "body", None)
        last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or node.lineno
        calls = (e for e in ast.walk(node) if isinstance(e, ast.Call | ast.For | ast.comprehension))
        if int(number) <= last and any(getattr(e, "lineno", last) <= last for e in calls):
            return str(file), node.lineno, last
    raise UsageError(f"--loader {text}: that line neither makes a loader nor loops over one")
