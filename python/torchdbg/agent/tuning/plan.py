"""Which settings are worth trying. Each is chosen from what those before it gave."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# num_workers and prefetch_factor, which is 0 without workers.
Setting = tuple[int, int]

_RUNGS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_PREFETCH_FACTORS = (1, 2, 4)
_USUAL_PREFETCH = 2
# A rung has gained if its batches take less than this share of the best time before it.
_GAIN = 0.9


class Outcome(NamedTuple):
    seconds: float
    memory: int


class Bounds(NamedTuple):
    step: float
    workers: int
    memory: int


def setting(workers: int, prefetch: int | None) -> Setting:
    return workers, (prefetch or _USUAL_PREFETCH) if workers else 0


def explore(
    attempt: Callable[[Setting], Outcome | None],
    own: Setting,
    bounds: Bounds,
    workers: Sequence[int],
    prefetch: Sequence[int],
) -> list[Setting]:
    """Try each once, and return those that worked. `workers` and `prefetch` are the user's."""
    seen: dict[Setting, Outcome | None] = {}

    def outcome(wanted: Setting) -> Outcome | None:
        if wanted not in seen:
            seen[wanted] = attempt(wanted)
        return seen[wanted]

    if workers:
        for count in sorted({0, *workers}):
            for factor in prefetch or [own[1]]:
                outcome(setting(count, factor))
    else:
        climbed = _climb(lambda count: outcome(setting(count, own[1])), bounds)
        if count := _promising(climbed, bounds.step):
            for factor in prefetch or _PREFETCH_FACTORS:
                outcome(setting(count, factor))
    outcome(own)
    return sorted(each for each, result in seen.items() if result)


def _climb(outcome: Callable[[int], Outcome | None], bounds: Bounds) -> dict[int, Outcome]:
    """Up to one past the first that keeps up, or two past the last that gains."""
    found: dict[int, Outcome] = {}
    flat = ample = 0
    for count in _RUNGS:
        if count > bounds.workers or _would_not_fit(found, count, bounds.memory):
            break
        result = outcome(count)
        if result is None:
            if count:
                break
            continue  # Some datasets work only in a worker.
        best = min((each.seconds for known, each in found.items() if known), default=float("inf"))
        found[count] = result
        flat = 0 if result.seconds < _GAIN * best else flat + 1
        ample += bool(count) and result.seconds < _GAIN * bounds.step
        if flat == 2 or ample == 2:
            break
    return found


def _would_not_fit(found: dict[int, Outcome], count: int, limit: int) -> bool:
    if len(found) < 2:
        return False
    (fewest, least), (most, largest) = min(found.items()), max(found.items())
    each = (largest.memory - least.memory) / (most - fewest)
    return largest.memory + each * (count - most) > limit


def _promising(found: dict[int, Outcome], step: float) -> int:
    """The fewest workers that keep up, or else that come near the best. 0 if none worked."""
    times = {count: each.seconds for count, each in found.items() if count}
    enough = max(step, min(times.values(), default=0) / _GAIN)
    return min((count for count, seconds in times.items() if seconds <= enough), default=0)
