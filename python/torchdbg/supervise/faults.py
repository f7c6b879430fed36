"""What every `run` watches for."""

from torchdbg.diagnose import exceptions, kills, main_guard
from torchdbg.diagnose.evidence import Diagnoser
from torchdbg.diagnose.findings import Finding
from torchdbg.supervise.crashes import CrashWatch
from torchdbg.supervise.hangs import HangWatch
from torchdbg.supervise.job import Job
from torchdbg.supervise.memory import MemoryWatch

_PARTS = ("crashes", "errors", "endings", "forks", "collectives", "liaison")


def watch_for_faults(job: Job, hang_seconds: float | None) -> None:
    for part in _PARTS:
        job.records.add_part(f"recorder.{part}")
    crashes, memory = CrashWatch(job), MemoryWatch(job)
    failures: list[Diagnoser] = [
        main_guard.diagnose,
        crashes.diagnose,
        kills.diagnose,
        exceptions.diagnose,
    ]

    def so_far() -> list[Finding]:
        return [finding for each in failures for finding in each(job.evidence)]

    hangs = HangWatch(job, hang_seconds, so_far)
    job.watches += [crashes, memory, hangs]
    job.diagnosers += [*failures, hangs.diagnose]
    job.on_interrupt.append(hangs.on_interrupt)
