"""The setting to advise, and why more workers would not do better."""

import enum
from dataclasses import dataclass

from torchdbg.diagnose.tuning.model import Measurements, Setting

ALONE = Setting(0, 0)
# A difference below this is not worth a worker, nor a change.
_SLACK = 1.05
# A stall's own ups and downs are no reason for more workers.
_SLACK_WITH_STALL = 1.25


class Limit(enum.Enum):
    # Not a limit: with workers, the loader keeps up.
    NONE = "keeps-up"
    STEP = "step-dominates"
    UNSHARDED = "unsharded-stream"
    SLOW_SAMPLE = "slow-sample"
    START_UP = "worker-start-up"
    TRANSFER = "transfer-cost"
    CORES = "cores-exhausted"
    # The trials differ too much among themselves.
    NOISE = "too-noisy"
    # The most workers that were tried were also the best.
    UNTRIED = "still-rising"
    SHARED = "levels-off"


@dataclass(frozen=True)
class Verdict:
    setting: Setting
    limit: Limit
    keeps_up: bool
    # It is to go with persistent_workers=True, which the script lacks.
    needs_persistence: bool
    # Settings that did better in the middle, but not in every trial.
    within_noise: tuple[Setting, ...]
    # It keeps up in the middle, but not in every trial.
    is_marginal: bool


def judge(measured: Measurements) -> Verdict:
    """There must be a trial with at most one worker, if the stream is unsharded; or else any."""
    usable = sorted(e for e in measured.trials if e.workers < 2 or not measured.is_unsharded)
    choice, noisy = _choose(measured, usable, measured.is_persistent)
    stays = measured.is_persistent
    if not stays and not _keeps_up(measured, choice, stays):
        other, other_noisy = _choose(measured, usable, True)
        if _SLACK * measured.pace(other, True).high < measured.pace(choice).low:
            choice, noisy, stays = other, other_noisy, True
    keeps_up = _keeps_up(measured, choice, stays)
    is_marginal = keeps_up and measured.pace(choice, stays).high > _SLACK * measured.step
    limit = _limit(measured, choice, keeps_up, stays, noisy)
    return Verdict(choice, limit, keeps_up, stays != measured.is_persistent, noisy, is_marginal)


def _keeps_up(measured: Measurements, setting: Setting, stays: bool) -> bool:
    return measured.pace(setting, stays).middle <= _SLACK * measured.step


def _choose(
    measured: Measurements, usable: list[Setting], stays: bool
) -> tuple[Setting, tuple[Setting, ...]]:
    paces = {each: measured.pace(each, stays) for each in usable}
    good = [each for each in usable if _keeps_up(measured, each, stays)]
    if good:
        return _smallest(measured, good), ()
    best = min(usable, key=lambda each: paces[each].middle)
    slack = _SLACK_WITH_STALL if _is_stalled(measured, best, stays) else _SLACK
    # A setting is worse only if each of its trials was.
    good = [
        each
        for each, pace in paces.items()
        if pace.middle <= slack * paces[best].middle or pace.low <= paces[best].high
    ]
    choice = _smallest(measured, good)
    return choice, tuple(e for e in usable if slack * paces[e].middle < paces[choice].middle)


def _smallest(measured: Measurements, good: list[Setting]) -> Setting:
    """A deeper queue rides out hiccups, so the usual one is given up only to save memory."""
    least = min(good)
    usual = Setting(least.workers, measured.own.prefetch or 2)
    if usual in good and measured.figure(usual, "memory") <= _SLACK * measured.figure(
        least, "memory"
    ):
        return usual
    return least


def _is_stalled(measured: Measurements, setting: Setting, stays: bool) -> bool:
    """One sample accounts for most of the waiting."""
    if measured.slow_sample is None:
        return False
    waiting = measured.pace(setting, stays).middle - measured.step
    return measured.slow_sample.seconds >= waiting * measured.figure(setting, "batches") / 2


def _limit(
    measured: Measurements, choice: Setting, keeps_up: bool, stays: bool, noisy: tuple[Setting, ...]
) -> Limit:
    if measured.is_unsharded and not (keeps_up and measured.own.workers < 2):
        return Limit.UNSHARDED
    if keeps_up:
        return Limit.NONE if choice.workers else Limit.STEP
    if _is_stalled(measured, choice, stays):
        return Limit.SLOW_SAMPLE
    pace = measured.pace(choice, stays).middle
    if any(measured.pace(each, stays).middle < pace / _SLACK_WITH_STALL for each in noisy):
        return Limit.NOISE
    parallel = [each for each in measured.trials if each.workers]
    if not parallel:
        return Limit.UNTRIED
    # What holds back the best of the workers, even where none at all are advised.
    best = choice if choice.workers else min(parallel, key=lambda e: measured.pace(e, stays).middle)
    pace, most = measured.pace(best, stays).middle, max(parallel)
    receiving, per_batch = measured.figure(best, "receiving"), measured.figure(best, "per_batch")
    floor = max(map(measured.cpu_floor, measured.trials[best]))
    steady = max(measured.step + receiving, per_batch, floor)
    if pace - steady >= (pace - measured.step) / 2:
        return Limit.START_UP
    alone = measured.figure(ALONE, "per_batch") if ALONE in measured.trials else float("inf")
    is_costly = not choice.workers and measured.figure(best, "cpu") >= 2 * alone
    if is_costly or receiving >= (steady - measured.step) / 2:
        return Limit.TRANSFER
    is_starved = measured.figure(most, "starved") >= measured.figure(most, "per_batch") / 4
    if is_starved or floor >= steady / _SLACK_WITH_STALL:
        return Limit.CORES
    return Limit.UNTRIED if choice.workers == most.workers else Limit.SHARED
