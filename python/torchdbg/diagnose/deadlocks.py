"""Threads that wait for each other in a ring, and a thread that waits while it holds the GIL."""

import dataclasses
from collections.abc import Iterator

from torchdbg.diagnose import places
from torchdbg.diagnose.findings import Finding
from torchdbg.diagnose.scene import GIL, Scene, Thread
from torchdbg.diagnose.waiting import hang, place_of, waits_for


def diagnose(scene: Scene) -> Iterator[Finding]:
    told: set[Thread] = set()
    for thread in scene.threads:
        if thread not in told and (ring := _ring_from(thread, scene)):
            told.update(ring)
            yield _gil(ring, scene) if any(e.reason == GIL for e in ring) else _cycle(ring, scene)
    for thread in scene.threads:
        holder = (scene.blocker(thread) or (None,))[0] if thread.reason == GIL else None
        if holder and holder not in told and not holder.has_woken:
            told.add(holder)
            yield _gil([thread, holder], scene)


def chain_from(thread: Thread, scene: Scene) -> list[Thread]:
    """This thread, the one that it waits for, and so on."""
    chain = [thread]
    while (blocker := scene.blocker(chain[-1])) and blocker[0] not in chain:
        chain.append(blocker[0])
    return chain


def _ring_from(thread: Thread, scene: Scene) -> list[Thread] | None:
    chain = chain_from(thread, scene)
    closing = scene.blocker(chain[-1])
    # Threads that still move can look like a ring, since we read them one at a time.
    is_still = all(each.reason == GIL or not each.has_woken for each in chain)
    return chain if closing and closing[0] is thread and is_still else None


def _cycle(ring: list[Thread], scene: Scene) -> Finding:
    links = [f"{e.title}{places.at(place_of(e))} {waits_for(e, scene)}" for e in ring]
    holds = (blocker[1] for each in ring if (blocker := scene.blocker(each)))
    taken = [dataclasses.replace(e.place, note=f"takes `{e.name}`") for e in holds if e]
    if len(ring) == 1:
        advice = "It takes a lock that it already holds. Take it once, or use an RLock."
    elif len(taken) == len(ring) or not taken:
        advice = "Take the locks in one order everywhere, and hold none while waiting for a thread."
    else:
        advice = "Release the lock before waiting for the one that needs it."
    where = [place for each in ring for place in place_of(each)]
    return hang("deadlock", f"Deadlock: {'; '.join(links)}", (*where, *taken), advice, ring, scene)


def _gil(threads: list[Thread], scene: Scene) -> Finding:
    wanting = next(each for each in threads if each.reason == GIL)
    holder = chain_from(wanting, scene)[1:2] or [wanting]
    waiters = [e for e in holder[0].process.threads if e.reason == GIL]
    function = places.working_function(holder[0].stack)
    where = place_of(holder[0], "holds the GIL")
    return hang(
        "gil",
        f"{holder[0].title} holds the GIL{places.at(where)}"
        + (f", in {function.function}," if function else "")
        + f" and {waits_for(holder[0], scene)}. No other Python can run: "
        + ", ".join(f"{each.title}{places.at(place_of(each))}" for each in waiters[:3])
        + f" and {len(waiters) - 3} more" * (len(waiters) > 3)
        + f" want{'s' * (len(waiters) == 1)} it",
        (*where, *(place for each in waiters[:3] for place in place_of(each, "wants the GIL"))),
        "Release the GIL around the call that waits: py::gil_scoped_release, "
        "Py_BEGIN_ALLOW_THREADS, or ctypes.CDLL in place of PyDLL.",
        [holder[0], wanting],
        scene,
    )
