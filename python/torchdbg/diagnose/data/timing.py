"""Slow samples, and a loop that mostly waits for its data."""

import collections
import itertools
import statistics
from collections.abc import Iterator

from torchdbg.agent.data.tally import BUCKETS, bucket_start
from torchdbg.diagnose.data.seen import Loader, Seen, also, counted, grouped
from torchdbg.diagnose.data.trails import Step, Trail, places
from torchdbg.diagnose.findings import Bars, Exhibit, Finding, Table
from torchdbg.process.records import Entry

_TIMES_THE_MEDIAN = 20
# A loop that works less on a batch only looks at the data, and of course waits for it.
_LEAST_WORK = 0.002
_LEAST_WAIT = 2.0
# A busy machine can keep any thread waiting for less.
_LONG_WAIT = 0.25


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.0009995 else f"{seconds * 1e6:.3g} µs"


def _buckets(loader: Loader) -> list[int]:
    return [sum(each.buckets[at] for each in loader.tallies) for at in range(BUCKETS)]


def _median(loader: Loader) -> float:
    totals = list(itertools.accumulate(_buckets(loader)))
    return bucket_start(next(at for at, n in enumerate(totals) if 2 * n >= totals[-1]) + 0.5)


def _waiting_share(loader: Loader) -> float:
    waiting = loader.total("waiting")
    return float(waiting / (waiting + loader.total("working") or 1))


def findings(seen: Seen) -> Iterator[Finding]:
    for loader in seen.loaders.values():
        median = _median(loader)
        entries = sorted(seen.entries("slow", loader), key=lambda each: -each["seconds"])
        entries = [e for e in entries if e["seconds"] >= _TIMES_THE_MEDIAN * median * e["count"]]
        entries = [
            e for e in entries if e["computing"] >= e["seconds"] / 2 or e["seconds"] >= _LONG_WAIT
        ]
        # What has to warm up does so in worker 0 too, or makes it wait.
        cold = {each["worker"] for each in seen.entries("slow", loader) if each["warms_up"]}
        excuses = ("import",) if len(cold) == 1 and all(cold) else ("import", "first")
        slow = [each for each in entries if each["warms_up"] not in excuses]
        for group in grouped(
            slow, lambda each: getattr(_slowest(Trail(each["trail"])), "name", "")
        ):
            yield _slow_sample(seen, group, median)
        if entries and not slow:
            seen.evidence.notes.append(
                f"{Trail(entries[0]['trail']).name(entries[0])} of {loader.name} took "
                f"{duration(entries[0]['seconds'])}. That is taken for warming up, since it was "
                "a process's first, or imported a module."
            )
        if _is_starved(loader, sum(each["seconds"] for each in entries)):
            yield _starved(seen, loader)


def _slowest(trail: Trail) -> Step | None:
    return max(trail.steps, key=lambda each: each.seconds, default=None)


def _slow_sample(seen: Seen, group: list[Entry], median: float) -> Finding:
    entry = group[0]
    trail, loader = Trail(entry["trail"]), seen.loader(entry)
    summary = (
        f"{trail.name(entry)} took {duration(entry['seconds'])} to load, "
        f"and the median sample {duration(median)}."
    )
    step, locations = _slowest(trail), []
    waits = entry["computing"] < entry["seconds"] / 2
    if step:
        share = step.seconds / (sum(each.facts["seconds"] for each in trail.roots) or 1)
        line = step.facts["first_line"] if step.facts["is_own"] else None
        locations = places(step, loader, "is slow", line)
        given = step.given
        summary += f" {share:.0%} of that was spent {'waiting' if waits else 'computing'} "
        summary += f"in {step.name} ({locations[0]}){f', given {given}' * bool(given)}."
    who = step.name if step else loader.name
    advice = f"See what {who} waits for" if waits else f"Make {who} cheaper on such input"
    advice += ", or prepare that sample beforehand: its whole batch waits for it."
    indices = [each["trail"]["index"] for each in group]
    return seen.finding(
        entry,
        "slow-sample",
        summary + also(indices, len(group)),
        locations,
        advice,
        trail.table(f"The steps of sample {trail.index}", timed=True),
        index=trail.index,
        indices=list(dict.fromkeys(indices)),
        transform=step and step.name,
        seconds=entry["seconds"],
        median_seconds=median,
        waiting_share=_waiting_share(loader),
    )


def _is_starved(loader: Loader, outliers: float) -> bool:
    """By what its ordinary samples cost, so that a busy machine is not held against it."""
    spent = loader.total("loading") + loader.total("collating") - outliers
    loading = spent / max(loader.facts.get("workers", 1), 1)
    waiting, working = min(loader.total("waiting"), loading), loader.total("working")
    return bool(
        waiting >= max(working, _LEAST_WAIT) and working >= _LEAST_WORK * loader.total("steps")
    )


def _starved(seen: Seen, loader: Loader) -> Finding:
    steps, share = loader.total("steps"), _waiting_share(loader)
    summary = (
        f"The loop spends {share:.0%} of each step waiting for {loader.title}: "
        f"{duration(loader.total('waiting') / steps)}, against "
        f"{duration(loader.total('working') / steps)} of work."
    )
    calls = collections.defaultdict(list)
    for trail in map(Trail, seen.pipelines(loader)):
        for each in trail.steps:
            calls[each.identity].append(each)
    step, locations = None, []
    if loader.total("collating") > loader.total("loading"):
        locations = list(filter(None, [loader.place("collate", "takes longest")]))
        summary += f" Collating{''.join(f' ({each})' for each in locations)} takes longest."
    elif calls:
        step = max(calls.values(), key=lambda c: statistics.median(s.seconds for s in c))[-1]
        line = step.facts["first_line"] if step.facts["is_own"] else None
        locations = places(step, loader, "takes longest", line)
        summary += f" Of a sample's steps, {step.name} ({locations[0]}) takes longest."
    advice = "Make that step cheaper, or see what other settings would give: "
    advice += seen.evidence.command("tune") if seen.evidence.script.name else "torchdbg tune SCRIPT"
    facts = {"waiting_share": share, "transform": step and step.name}
    return seen.finding(loader.facts, "data-wait", summary, locations, advice, (), **facts)  # type: ignore[arg-type]


def overview(seen: Seen, loader: Loader) -> Iterator[Exhibit]:
    """What is worth seeing of any loader."""
    title = loader.title[0].upper() + loader.title[1:]
    total, steps = loader.total, loader.total("steps")
    amounts = [("epoch", "epochs"), ("batch", "batches"), ("sample", "samples")]
    rows = [("loaded", ", ".join(counted(total(name), noun) for noun, name in amounts))]
    if total("samples"):
        rows.append(("median sample", duration(_median(loader))))
    if total("epochs"):
        rows.append(("first batch", f"after {duration(total('starting') / total('epochs'))}"))
    if steps:
        whole = duration((total("waiting") + total("working")) / steps)
        rows.append(("waiting for data", f"{_waiting_share(loader):.0%} of a step of {whole}"))
    yield Table(title, ("", ""), tuple(rows))
    for facts in seen.pipelines(loader)[-1:]:
        yield from Trail(facts).table(f"Its pipeline, for sample {facts['index']}", timed=True)
    buckets = _buckets(loader)
    if used := [at for at, count in enumerate(buckets) if count]:
        width = next(each for each in (2, 4, 8, 16) if used[-1] - used[0] < 10 * each)
        bars = [
            (f"up to {duration(bucket_start(at + width))}", sum(buckets[at : at + width]))
            for at in range(used[0] // width * width, used[-1] + 1, width)
        ]
        yield Bars("The spread of its samples' times, as counts", "", tuple(bars))
