"""A forked child that waits for a thread which only its parent has."""

import dataclasses
from collections.abc import Iterator

from torchdbg.diagnose import lock_lines, places, sources
from torchdbg.diagnose.findings import Finding, Frames, Location
from torchdbg.diagnose.scene import MUTEX, Scene, Thread
from torchdbg.diagnose.waiting import hang, place_of, stuck, waits_for
from torchdbg.process.records import Entry
from torchdbg.process.waits import Kind

_SPAWN = 'Start the children with "spawn" or "forkserver" (a loader: multiprocessing_context)'
_HELD = "held it at the fork"
_LIKELY, _SURE = 1, 2


def diagnose(scene: Scene) -> Iterator[Finding]:
    """Of children that are stuck alike, the first stands for all."""
    told = set()
    for thread in scene.threads:
        wait, fork = thread.wait, thread.process.fork
        if fork is None or thread.has_woken or wait.kind is not Kind.FUTEX or wait.is_timed:
            continue
        found = _openmp(thread, fork, scene) or _lock(thread, fork, scene)
        found = found or _lost_thread(thread, fork, scene)
        if found and (found.kind, found.locations) not in told:
            told.add((found.kind, found.locations))
            yield found


def _fork_place(fork: Entry) -> tuple[Location, ...]:
    return places.located(places.python_stack(fork["stack"]), "forks")


def _openmp(thread: Thread, fork: Entry, scene: Scene) -> Finding | None:
    # OpenMP's threads have no Python frames. If the child has any of its own, it is not this.
    has_pool = any(e.library == thread.library and e is not thread for e in thread.process.threads)
    if not (thread.is_main and thread.library.startswith("libgomp")) or has_pool:
        return None
    earlier = places.python_stack(fork["openmp"] or [])
    used = [
        Location(e.file or "", e.line or 0, "the parent uses OpenMP")
        for e in places.users_frames(earlier)
    ]
    used = [each for each in used if str(each) not in map(str, place_of(thread))] or used
    kernels = (
        each for each in thread.stack.frames if "_kernel" in each.function and not each.is_python
    )
    kernel = next((f" under {each.function.partition('::{')[0]}" for each in kernels), "")
    forked = _fork_place(fork)
    return hang(
        "openmp-after-fork",
        f"{stuck(thread)}: it waits in libgomp{kernel} for OpenMP threads that it does not have. "
        f"Its parent had used OpenMP{places.at(used)} before the fork{places.at(forked)}",
        (*place_of(thread), *forked, *used),
        f"{_SPAWN}, or call torch.set_num_threads(1) first thing in the child.",
        [thread],
        scene,
        [Frames("The parent, when OpenMP made its threads", earlier)] * bool(earlier.frames),
    )


def _suspects(thread: Thread, fork: Entry) -> Iterator[tuple[int, Entry, tuple[Location, ...]]]:
    """The parent's threads that may have held the lock: how surely, which, and where."""
    frames = (each for each in thread.stack.frames if each.is_python)
    wanted = {
        _stem(text) for e in frames for text in lock_lines.wanted_at(e.file or "", e.line or 0)
    }
    for other in fork["threads"]:
        stack = places.python_stack(other["stack"])
        is_owner = thread.reason == MUTEX and other["tid"] == thread.after
        if is_owner or places.users_frames(stack):
            yield _SURE * is_owner, other, places.located(stack, _HELD)
        named = {
            (at, _stem(name))
            for at, name, key in other["locks"]
            if thread.wants and key == thread.wants.key
        }
        for depth, (file, line, _) in enumerate(other["stack"]):
            led = places.located(places.python_stack(other["stack"][depth:]), _HELD)
            for text, taken in lock_lines.held_at(file, line):
                where = (Location(file, taken, _HELD),) if sources.is_users(file) else led
                if (depth, _stem(text)) in named:
                    yield _SURE, other, where
                elif _stem(text) in wanted and places.users_frames(stack):
                    yield _LIKELY, other, where


def _stem(expression: str) -> str:
    return expression.partition("[")[0].partition("(")[0].removesuffix("._lock")


def _lock(thread: Thread, fork: Entry, scene: Scene) -> Finding | None:
    if not thread.wait.is_private or (thread.reason == MUTEX and thread.after not in fork["tids"]):
        return None
    lock = (
        f"`{thread.wants.name}`"
        if thread.wants
        else "a native mutex"
        if thread.reason == MUTEX
        else "a lock"
    )
    forked, blocker = _fork_place(fork), scene.blocker(thread)
    certainty, other, taken = max(_suspects(thread, fork), key=lambda e: e[0], default=(0, {}, ()))
    # Alone, and at a futex that no other process can touch, it will never wake.
    is_doomed = _is_alone(thread) and not blocker
    exhibits = _others(fork, other)[:1]
    if certainty == _SURE:
        holder = f"thread {other['name']} of its parent held{places.at(taken)}"
    elif blocker and blocker[0] is thread and blocker[1] and blocker[1].depth <= len(fork["stack"]):
        taken, exhibits = (dataclasses.replace(blocker[1].place, note=_HELD),), []
        holder = f"its parent itself held{places.at(taken)}"
    elif thread.reason == MUTEX:
        holder, taken, exhibits = f"thread {thread.after} of its parent held", (), []
    elif is_doomed and other and (certainty or not _awaits_notice(thread)):
        holder = f"thread {other['name']} of its parent probably held{places.at(taken)}"
        exhibits = _others(fork, other)
    elif is_doomed and thread.wants:
        holder, exhibits = "no thread of its own holds, so it was probably held", _others(fork)
    else:
        return None
    return hang(
        "lock-held-at-fork",
        f"{stuck(thread)}: it waits for {lock}, which {holder} during the fork{places.at(forked)}. "
        "Nothing will release the child's copy",
        (*place_of(thread), *taken, *forked),
        f"{_SPAWN}. Or fork before the lock can be taken, or give the child a new one with "
        "os.register_at_fork.",
        [thread],
        scene,
        exhibits,
    )


def _is_alone(thread: Thread) -> bool:
    """A queue's feeder only sends."""
    others = (each for each in thread.process.threads if each is not thread)
    return all(each.name == "QueueFeederThread" for each in others)


def _awaits_notice(thread: Thread) -> bool:
    return places.is_inside(thread.stack.first_python(), "/threading.py")


def _others(fork: Entry, first: Entry | None = None) -> list[Frames]:
    threads = sorted(fork["threads"], key=lambda each: each is not first)
    return [
        Frames(f"Thread {e['name']} of the parent, at the fork", places.python_stack(e["stack"]))
        for e in threads
        if e["name"] != "QueueFeederThread"
    ][:4]


def _lost_thread(thread: Thread, fork: Entry, scene: Scene) -> Finding | None:
    """Only a thread of the same process can notify it, and there is none."""
    if not (_awaits_notice(thread) and _is_alone(thread) and _others(fork)):
        return None
    forked = _fork_place(fork)
    names = ", ".join(e["name"] for e in fork["threads"] if e["name"] != "QueueFeederThread")
    return hang(
        "thread-lost-at-fork",
        f"{stuck(thread)}: it {waits_for(thread, scene)}, and has no other thread to provide that. "
        f"Its parent's threads ({names}) did not survive the fork{places.at(forked)}",
        (*place_of(thread), *forked),
        "Start the thread or the pool in the child, on first use or in worker_init_fn.",
        [thread],
        scene,
        _others(fork),
    )
