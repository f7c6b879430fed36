"""A verdict in words, and the measurements as a table and a chart."""

from collections.abc import Iterator

from torchdbg.diagnose.findings import Bars, Exhibit, Location, Table
from torchdbg.diagnose.tuning.model import Measurements, Setting
from torchdbg.diagnose.tuning.verdict import ALONE, Limit, Verdict

_MIB = 1 << 20


def duration(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(seconds * 1000)} ms"


def _figure(number: float) -> str:
    return f"{float(f'{number:.3g}'):.10g}"


def summary(measured: Measurements, verdict: Verdict, place: Location, dataset: str) -> str:
    loader, step = f"the loader at {place}", duration(measured.step)
    cause = _cause(measured, verdict, dataset)
    if verdict.limit is Limit.NONE:
        return f"{_spelt(verdict)} is the least with which {loader} keeps up with the {step} step"
    if verdict.limit is Limit.NOISE:
        return f"the trials of {loader} differ too much to tell its settings apart"
    if verdict.limit is Limit.UNTRIED:
        return f"{loader} does not keep up with the {step} step at any setting that was tried"
    if not verdict.setting.workers or verdict.limit is Limit.SLOW_SAMPLE:
        return f"workers will not help {loader}: {cause}"
    count = verdict.setting.workers
    return f"more than {count} worker{'s' * (count > 1)} will not help {loader}: {cause}"


def _spelt(verdict: Verdict) -> str:
    return f"{verdict.setting}" + ", persistent_workers=True" * verdict.needs_persistence


def _cause(measured: Measurements, verdict: Verdict, dataset: str) -> str:
    parallel = [each for each in sorted(measured.trials) if each.workers]
    tried = verdict.setting if verdict.setting.workers or not parallel else parallel[0]
    match verdict.limit:
        case Limit.STEP:
            load = duration(measured.pace(ALONE).middle - measured.step)
            return f"the step takes {duration(measured.step)}, and loading a batch only {load}"
        case Limit.UNSHARDED:
            return f"{dataset} is not sharded, so every worker yields all of its records"
        case Limit.SLOW_SAMPLE:
            assert measured.slow_sample is not None
            index, seconds, typical = measured.slow_sample
            return (
                f"index {index} alone takes {duration(seconds)}, "
                f"where a usual sample takes {duration(typical)}"
            )
        case Limit.START_UP:
            count = measured.epoch or 0
            return (
                f"an epoch has only {count} batch{'es' * (count > 1)}, "
                f"and the first takes {duration(measured.figure(tried, 'first'))} to come"
            )
        case Limit.TRANSFER:
            cost = duration(measured.figure(tried, "receiving"))
            return f"handing batches over is the limit, and takes the main process {cost} each"
        case Limit.CORES:
            cost = duration(measured.figure(tried, "cpu"))
            return (
                f"the cores are used up (it has {measured.cores:g}; a batch takes {cost} of CPU, "
                f"and a step {duration(measured.step_cpu)})"
            )
    return "throughput levels off with cores to spare"


_REMEDIES = {
    Limit.STEP: "To go faster, look at the step itself.",
    Limit.UNSHARDED: "For more workers, give each its own share in __iter__, by "
    "torch.utils.data.get_worker_info(). Then tune again.",
    Limit.SLOW_SAMPLE: "Batches come in order, so all wait for that one: make it cheaper, or leave "
    "it out. `torchdbg run --data` names the slow transform.",
    Limit.START_UP: "To go faster, make the epochs longer, or keep the data in memory.",
    Limit.TRANSFER: "To go faster, send fewer and larger tensors, with a smaller dtype, and no "
    "Python objects.",
    Limit.CORES: "To go faster, make a sample cheaper, by caching or preparing it beforehand, or "
    "give the job more cores.",
    Limit.NOISE: "To be sure, tune again on a quieter machine, or with more --seconds.",
    Limit.UNTRIED: "More workers may do better: name them with --workers.",
    Limit.SHARED: "The workers wait for something that they share, such as a disk, a server or a "
    "lock, or a stream has too few shards.",
}


def advice(measured: Measurements, verdict: Verdict) -> str:
    return " ".join(_sentences(measured, verdict))


def _sentences(measured: Measurements, verdict: Verdict) -> Iterator[str]:
    chosen, own = verdict.setting, measured.own
    if chosen == own and not verdict.needs_persistence:
        yield f"Keep {chosen}."
    else:
        # Without workers, DataLoader refuses these.
        rest = ", with no prefetch_factor or persistent_workers," * (not chosen.workers)
        yield f"Use {_spelt(verdict)}{rest}" + f" in place of {own}" * (chosen != own) + "."
        if own in measured.trials and not (measured.is_unsharded and own.workers > 1):
            yield _comparison(measured, verdict)
    if verdict.within_noise:
        others = "; ".join(map(str, verdict.within_noise))
        yield f"The gain of {others} is within noise."
    if verdict.is_marginal:
        yield "Its margin is within noise: it fell behind in some trials."
    if verdict.limit in _REMEDIES:
        yield _REMEDIES[verdict.limit]


def _comparison(measured: Measurements, verdict: Verdict) -> str:
    now = measured.pace(measured.own)
    then = measured.pace(verdict.setting, measured.is_persistent or verdict.needs_persistence)
    more = measured.figure(verdict.setting, "memory") - measured.figure(measured.own, "memory")
    memory = f"{abs(more) / _MIB:.0f} MiB {'more' if more > 0 else 'less'} memory"
    times = f"about {duration(then.middle)}, against {duration(now.middle)} now"
    is_noise = then.low <= now.high and now.low <= then.high
    return f"A step should take {times}{', which is within noise' * is_noise}, with {memory}."


def exhibits(measured: Measurements, verdict: Verdict) -> Iterator[Exhibit]:
    settings = sorted({*measured.trials, *measured.failures})
    columns = ("workers", "prefetch", "batches/s (range)", "first batch", "memory", "a step", "")
    rows = tuple(_row(measured, verdict, each) for each in settings)
    yield Table("Trials", columns, rows)
    rates = [(_label(e), measured.throughput(e).middle) for e in sorted(measured.trials)]
    # Far above the loader, it would squash the other bars.
    if measured.step and 1 / measured.step <= 4 * max(rate for _, rate in rates):
        rates.append(("the step needs", 1 / measured.step))
    yield Bars("Throughput", "batches/s", tuple((k, float(_figure(v))) for k, v in rates))
    sizes = (
        (_label(e), round(measured.figure(e, "memory") / _MIB)) for e in sorted(measured.trials)
    )
    yield Bars("Memory of the process and its workers", "MiB", tuple(sizes))


def _label(setting: Setting) -> str:
    workers, prefetch = setting
    return f"{workers} worker{'s' * (workers != 1)}" + f", prefetch {prefetch}" * bool(workers)


def _row(measured: Measurements, verdict: Verdict, setting: Setting) -> tuple[str, ...]:
    head = str(setting.workers), str(setting.prefetch or "-")
    marks = ["advised"] * (setting == verdict.setting) + ["now"] * (setting == measured.own)
    if setting not in measured.trials:
        return *head, "-", "-", "-", "-", ", ".join([*marks, "failed"])
    rate, advised = measured.throughput(setting), measured.throughput(verdict.setting)
    if measured.is_unsharded and setting.workers > 1:
        marks.append("repeats records")
    elif setting != verdict.setting and rate.low <= advised.high and advised.low <= rate.high:
        marks.append("within noise of the advised")
    return (
        *head,
        f"{_figure(rate.middle)} ({_figure(rate.low)} to {_figure(rate.high)})",
        duration(measured.figure(setting, "first")),
        f"{measured.figure(setting, 'memory') / _MIB:.0f} MiB",
        duration(measured.pace(setting).middle),
        ", ".join(marks),
    )
