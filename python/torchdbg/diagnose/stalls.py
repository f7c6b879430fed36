"""A quiet job with no known kind of hang: whether it may still go on, or else where it waits."""

import contextlib
import dataclasses
import os
import time

from torchdbg.diagnose import places
from torchdbg.diagnose.deadlocks import chain_from
from torchdbg.diagnose.findings import Finding, Standing
from torchdbg.diagnose.scene import GIL, JOIN, Scene, Thread
from torchdbg.diagnose.waiting import hang, owner_of, place_of, stuck, torch_wait, waits_for
from torchdbg.process.waits import Kind


def excuse(scene: Scene) -> str | None:
    """Why it is no hang, if something works, arrives, or has a timer running."""
    for thread in scene.threads:
        if thread.is_busy:
            return f"{thread.title} is working{places.at(place_of(thread))}"
    for thread in scene.threads:
        if may_go_on(thread):
            return f"{thread.title} {waits_for(thread, scene)}{places.at(place_of(thread))}"
    return "it is writing" if scene.has_written else None


def doubt(scene: Scene) -> str | None:
    """An excuse that could also hide a hang: a loop that sleeps, or that spins with the GIL."""
    for thread in scene.threads:
        holder = scene.blocker(thread) if thread.is_main and thread.reason == GIL else None
        if holder and holder[0].is_busy:
            return f"{holder[0].title} works with the GIL{places.at(place_of(holder[0]))}"
    if any(each.is_busy for each in scene.threads):
        return None
    sleepers = (each for each in scene.threads if each.wait.kind is Kind.SLEEP and may_go_on(each))
    return next((f"{each.title} sleeps{places.at(place_of(each))}" for each in sleepers), None)


def may_go_on(thread: Thread) -> bool:
    wait = thread.wait
    if _is_at_our_streams(thread) or (thread.is_main and wait.kind is Kind.RUNNING):
        return True
    if not thread.process.is_python or (thread.is_main and not thread.stack.frames):
        return thread.has_woken or wait.kind is Kind.SLEEP
    # torch and other libraries poll, in their own threads and while they wait for each other.
    owner = owner_of(thread)
    if torch_wait(thread) or places.is_inside(owner, "/torch/utils/file_baton.py"):
        return False
    if not (places.users_frames(thread.stack) or (thread.is_main and owner) or _has_task(thread)):
        is_receiving = thread.has_woken and thread.file.startswith("tcp:")
        return is_receiving or (owner is None and wait.kind is Kind.SLEEP)
    # A connection's timeout is for failure, so only bytes count there.
    has_timer = wait.is_timed and not thread.file.startswith("tcp:")
    return thread.has_woken or has_timer or thread.reason == GIL or wait.kind is Kind.RUNNING


def _has_task(thread: Thread) -> bool:
    """A pool or a timer can be given work that has no frame of the user's."""
    return any(
        frame.function == "Timer.run"
        or (places.is_inside(frame, "/futures/thread.py") and frame.function.endswith("run"))
        for frame in thread.stack.frames
    )


def _is_at_our_streams(thread: Thread) -> bool:
    """It waits for the user, or for another program in the shell's pipeline."""
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            if thread.file == os.readlink(f"/proc/self/fd/{descriptor}"):
                return True
    return thread.file.startswith(("/dev/pts/", "/dev/tty")) and thread.wait.subject in (0, 1, 2)


def _suspicion(thread: Thread, scene: Scene) -> tuple[bool, ...]:
    """The root of a stall is one that waits for nothing else of the job's."""
    is_waited_for = any(thread in chain_from(e, scene)[1:] for e in scene.threads if e.is_main)
    waits_for_others = torch_wait(thread) or thread.reason == JOIN or scene.blocker(thread)
    return (
        thread.wait.kind in (Kind.STOPPED, Kind.DISK) and thread.is_main,
        not waits_for_others and (bool(places.users_frames(thread.stack)) or is_waited_for),
        bool(thread.process.doing),
        is_waited_for,
        bool(places.users_frames(thread.stack)),
        bool(thread.file),
        thread.is_main,
        thread.process.is_main,
    )


def diagnose(scene: Scene) -> Finding:
    threads = [each for each in scene.threads if each.is_main or each.stack.frames]
    root = max(threads, key=lambda each: _suspicion(each, scene))
    main = [each for each in threads if each.is_main and each.process.is_main and each is not root]
    if root.wait.kind is Kind.STOPPED:
        advice = f"Find what stopped it. `kill -CONT {root.process.pid}` would have let it go on."
    elif root.file.startswith("tcp:"):
        advice = "Check the other end, and give the connection a timeout."
    elif root.wants and not scene.blocker(root):
        advice = "No living thread is seen to hold it. Look for a path that skips its release."
    else:
        advice = "Find what should end this wait. If it is only slow, raise --hang."
    found = hang(
        "stall",
        f"No progress for {scene.seconds:g} s: {stuck(root)}, and {waits_for(root, scene)}",
        [place for each in (root, *main) for place in place_of(each)],
        advice,
        [root, *main],
        scene,
    )
    return dataclasses.replace(found, standing=Standing.FAILURE, time=time.monotonic())
