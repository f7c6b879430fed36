"""A job under `torchdbg tune`: it is ended as soon as its loader has been measured."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from torchdbg.debugbuild import resources
from torchdbg.diagnose import exceptions
from torchdbg.diagnose.findings import Report
from torchdbg.diagnose.tuning import loaders
from torchdbg.supervise.job import Job

# Workers that wait for a disk or a server can be many more than the cores.
_FEWEST_TO_TRY = 16


@dataclass(frozen=True)
class Wishes:
    # A file and the first and last line of a statement, which makes the loader or loops over it.
    loader: tuple[str, int, int] | None
    workers: Sequence[int]
    prefetch: Sequence[int]
    repeats: int
    seconds: float


class Tuning:
    def __init__(self, job: Job, wishes: Wishes) -> None:
        self._job = job
        self._wishes = wishes
        self._rounds_told = 0
        cores = resources.cores()
        limits = {
            "most_workers": max(2 * cores, _FEWEST_TO_TRY),
            "memory": int(0.8 * resources.free_memory()),
        }
        job.records.add_part("recorder.errors")
        job.records.add_part("tuning.observer", tuning=asdict(wishes) | limits)
        job.watches.append(self)
        job.diagnosers += [exceptions.diagnose, functools.partial(loaders.diagnose, cores=cores)]
        # A script's handler might save its half-trained model.
        job.ends_on_signal = True

    def tick(self) -> None:
        job, entries = self._job, self._job.evidence.entries
        for each in entries["round"][self._rounds_told :]:
            place = loaders.place_of(entries["tuning"][each["loader"]]["made"])
            job.tell(
                f"trying the loader at {place}, round {each['number']} of {self._wishes.repeats}"
            )
        self._rounds_told = len(entries["round"])
        if entries["tuned"] and job.evidence.status is None:
            job.end(0)

    def report(self) -> Report:
        report = self._job.report()
        has_advice = any("advised" in each.facts for each in report.findings)
        report.notes += self._notes(report, has_advice)
        report.status = report.status or int(not has_advice)
        return report

    def _notes(self, report: Report, has_advice: bool) -> Iterator[str]:
        evidence, entries = self._job.evidence, self._job.evidence.entries
        tuned = {loaders.place_of(each["made"]) for each in entries["tuning"]}
        made = dict.fromkeys(loaders.place_of(each["stack"]) for each in entries["loader made"])
        others = ", ".join(str(each) for each in made if each not in tuned)
        ending = entries["tuned"][0] if entries["tuned"] else None
        rest = "the figures are from the trials so far" if has_advice else "there is no advice"
        if ending and ending["failure"]:
            yield f"the trials were cut short by {ending['failure']}, so {rest}."
        elif evidence.passed_on:
            yield f"it was interrupted, so {rest}."
        elif report.status:
            yield f"the script ended with status {report.status}, so {rest}. `run` explains more."
        elif tuned and not has_advice:
            yield "no setting that could be advised has worked."
        elif not tuned:
            fate = "was ended, as it trained on" if ending else "ran to its end"
            if self._wishes.loader:
                yield f"the script {fate} with no loop over a loader at the --loader line."
            elif made:
                yield f"the script {fate} without taking two batches from a DataLoader."
            else:
                yield f"the script {fate} without a DataLoader, so there is nothing to tune."
        if others and not report.status:
            yield f"not measured: the loaders at {others}. --loader FILE:LINE chooses one."
