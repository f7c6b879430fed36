"""`torchdbg run`."""

import contextlib
import math
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from torchdbg import machine
from torchdbg.cli import output, reports
from torchdbg.cli.destination import stdout_spared
from torchdbg.errors import UsageError
from torchdbg.process.launch import Script
from torchdbg.process.terminal import Terminal
from torchdbg.supervise import faults, loaders
from torchdbg.supervise.job import Job
from torchdbg.supervise.nans import NanWatch

# A batch scheduler warns a job with these, and the script may have a handler that saves.
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


@dataclass(frozen=True)
class Options:
    hang: float | None
    data: bool
    data_trace: bool
    serial: bool
    seed: int | None
    nan: bool
    reports: tuple[Path, ...]
    as_json: bool
    python: str | None


def run_script(script: Script, options: Options) -> int:
    machine.require_supported()
    if options.hang is not None and math.isnan(options.hang):
        raise UsageError("--hang takes a number of seconds")
    script.check()
    reports.check_names(options.reports)
    job = Job(script, options.python, lambda text: output.progress(f"torchdbg: {text}"))
    with contextlib.closing(job):
        _equip(job, options)
        with stdout_spared(options.as_json):
            run_job(job)
        report = job.report()
    reports.deliver(report, sys.stderr, options.as_json, options.reports)
    return report.status


def _equip(job: Job, options: Options) -> None:
    """Give the job what the options ask for."""
    loaders.equip(job, options.data, options.data_trace, options.serial, options.seed)
    faults.watch_for_faults(job, options.hang)
    if options.nan:
        NanWatch(job)


def run_job(job: Job) -> None:
    with contextlib.closing(Terminal(script_gets_piped_input=True)) as terminal:
        signal.signal(signal.SIGWINCH, lambda *_: terminal.copy_size())
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, lambda number, _: job.pass_on(number))
        with terminal.lent():
            job.run(terminal.streams)
