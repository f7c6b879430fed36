"""From the journal of `tune` to a finding for each loader that was measured."""

import dataclasses
from collections.abc import Iterator
from statistics import median

from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding, Location, Standing
from torchdbg.diagnose.sources import is_users
from torchdbg.diagnose.tuning import wording
from torchdbg.diagnose.tuning.model import Measurements, Setting, SlowSample, Trial
from torchdbg.diagnose.tuning.verdict import judge
from torchdbg.process.records import Entry

_FEW_STEPS = 3
_LONGEST_ERROR = 300


def place_of(stack: list[tuple[str, int, str]], note: str = "") -> Location:
    """The user's newest line, or else the newest outside torch."""
    file, line, _ = max(stack, key=lambda each: (is_users(each[0]), "/torch/" not in each[0]))
    return Location(file, line, note)


def diagnose(evidence: Evidence, cores: int) -> Iterator[Finding]:
    for entry in evidence.entries["tuning"]:
        place = place_of(entry["made"], "makes the loader")
        used = (e for e in evidence.entries["loader used"] if place_of(e["stack"]) == _bare(place))
        ranks = len({each["pid"] for each in used}) or 1
        measured = _measurements(evidence, entry, cores / ranks)
        evidence.notes += _notes(entry, measured, place, ranks)
        if any(each.workers < 2 or not measured.is_unsharded for each in measured.trials):
            yield _finding(entry, measured, place)


def _bare(place: Location) -> Location:
    return dataclasses.replace(place, note="")


def _measurements(evidence: Evidence, entry: Entry, cores: float) -> Measurements:
    def about_it(kind: str) -> list[Entry]:
        return [each for each in evidence.entries[kind] if each["loader"] == entry["loader"]]

    failures = {Setting(*each["setting"]): each["error"] for each in about_it("trial failed")}
    trials: dict[Setting, list[Trial]] = {}
    for each in about_it("trial"):
        # What fails now and then is not to be advised.
        if (setting := Setting(*each["setting"])) not in failures:
            trial = Trial(*(each[field.name] for field in dataclasses.fields(Trial)))
            trials.setdefault(setting, []).append(trial)
    slow = [SlowSample(e["sample"], e["seconds"], e["typical"]) for e in about_it("slow sample")]
    step, step_cpu = map(median, zip(*entry["steps"], strict=True))
    return Measurements(
        Setting(*entry["own"]),
        step,
        step_cpu,
        cores,
        trials,
        entry["length"],
        entry["is_persistent"],
        bool(about_it("unsharded")),
        slow[0] if slow else None,
        failures,
    )


def _notes(entry: Entry, measured: Measurements, place: Location, ranks: int) -> Iterator[str]:
    for setting, error in measured.failures.items():
        # A worker's error comes with its whole traceback.
        said = error.strip().rpartition("\n")[2][:_LONGEST_ERROR]
        yield f"the loader at {place} failed with {setting}: {said}"
    if (count := len(entry["steps"])) < _FEW_STEPS:
        yield f"the step's time is from {count} step{'s' * (count > 1)} only, and may be too long."
    if not entry["trains"]:
        yield (
            f"the loop at {place_of(entry['used'])} has no backward pass. "
            "If a later loop is the one to tune, name its line with --loader."
        )
    is_whole = any(trial.is_whole for each in measured.trials.values() for trial in each)
    if (slow := measured.slow_sample) and not is_whole:
        yield (
            f"index {slow.index} takes {wording.duration(slow.seconds)}. No trial finished an "
            "epoch: if such samples are rarer than in the trials, more --seconds will show it."
        )
    if any(len(each) < 2 for each in measured.trials.values()):
        yield "some settings had only one trial, so their noise is not known."
    if ranks > 1:
        yield (
            f"{ranks} processes use this loader. {entry['label'] or 'One'} was measured while the "
            "others stood still, and is allowed its share of the cores. Memory is for it alone, "
            "and a disk or server that they share may give each less."
        )


def _finding(entry: Entry, measured: Measurements, place: Location) -> Finding:
    verdict = judge(measured)
    loop = place_of(entry["used"], _loop_note(entry, measured))
    return Finding(
        verdict.limit.value,
        wording.summary(measured, verdict, place, entry["dataset"]),
        (loop,) if _bare(loop) == _bare(place) else (place, loop),
        wording.advice(measured, verdict),
        tuple(wording.exhibits(measured, verdict)),
        {
            "advised": {
                **_named(verdict.setting),
                "persistent_workers": bool(verdict.setting.workers)
                and (measured.is_persistent or verdict.needs_persistence),
            },
            "current": {**_named(measured.own), "persistent_workers": measured.is_persistent},
            "keeps_up": verdict.keeps_up,
            "within_noise": list(map(_named, verdict.within_noise)),
            "step_seconds": measured.step,
            "batch_size": entry["batch_size"],
            "batches_per_epoch": measured.epoch,
            "cores": measured.cores,
            "index": measured.slow_sample.index if measured.slow_sample else None,
            "settings": [_figures(measured, each) for each in sorted(measured.trials)],
            "failures": [{**_named(k), "error": v} for k, v in measured.failures.items()],
        },
        standing=Standing.WARNING,
        time=entry["time"],
    )


def _loop_note(entry: Entry, measured: Measurements) -> str:
    waits = entry["waits"]
    waited = f", and waited {wording.duration(sum(waits) / len(waits))} for data" if waits else ""
    return f"a step took {wording.duration(measured.step)}{waited}"


def _named(setting: Setting) -> dict[str, int | None]:
    return {"num_workers": setting.workers, "prefetch_factor": setting.prefetch or None}


def _figures(measured: Measurements, setting: Setting) -> dict[str, object]:
    return {
        **_named(setting),
        "trials": len(measured.trials[setting]),
        "batches_per_second": measured.throughput(setting)._asdict(),
        "seconds_per_step": measured.pace(setting)._asdict(),
        "first_batch_seconds": measured.figure(setting, "first"),
        "memory_bytes": int(measured.figure(setting, "memory")),
    }
