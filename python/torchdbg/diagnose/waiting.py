"""Words for what a thread waits for, and the parts that all findings about hangs share."""

from collections.abc import Iterable, Sequence

from torchdbg.agent.plumbing import is_users
from torchdbg.diagnose import places
from torchdbg.diagnose.findings import Exhibit, Finding, Frames, Location, Standing, Table
from torchdbg.diagnose.scene import JOIN, Scene, Thread
from torchdbg.process.waits import Kind
from torchdbg.stack.frames import Frame

_IDLE_WORKER = "a batch to load"
# The newest frame of torch's tells what it waits for.
_TORCH_WAITS = {
    "/torch/utils/data/dataloader.py": "its loader's workers",
    "/torch/utils/data/_utils/worker.py": _IDLE_WORKER,
    "/torch/utils/data/_utils/pin_memory.py": "its loader's workers",
    "/torch/multiprocessing/spawn.py": "its children",
    "/torch/distributed/elastic/": "its ranks",
    "/torch/distributed/": "the other ranks",
}
_PYTHON_WAITS = {
    "Queue.get": "an item from a queue",
    "Queue.put": "room in a queue",
    "Queue.join": "a queue to be finished",
    "Event.wait": "an event",
    "Barrier.wait": "the others at a barrier",
    "Semaphore.acquire": "a semaphore",
    "Future.result": "a future's result",
    "ApplyResult.get": "a pool's result",
    "BaseProcess.join": "a child to end",
    "_shutdown": "its other threads to end",
}
_MOST_ROWS = 64


def owner_of(thread: Thread) -> Frame | None:
    """The newest Python frame that is not the standard library's."""
    for frame in thread.stack.frames:
        is_own = is_users(frame.file or "") or places.is_inside(frame, "-packages/", "/torch/")
        if frame.is_python and is_own:
            return frame
    return None


def torch_wait(thread: Thread) -> str | None:
    """What it waits for, if that is other processes of the job, through torch."""
    owner = owner_of(thread)
    return next((text for at, text in _TORCH_WAITS.items() if places.is_inside(owner, at)), None)


def waits_for(thread: Thread, scene: Scene) -> str:
    """Such as "waits for `lock`, which thread T holds"."""
    blocker = scene.blocker(thread)
    if thread.wants:
        holder = (
            f", which {blocker[0].title} took at {blocker[1].place}"
            if blocker and blocker[1]
            else ""
        )
        return f"waits for `{thread.wants.name}`{holder}"
    if blocker and thread.reason == JOIN:
        return f"waits for {blocker[0].title} to end"
    if blocker:
        return f"waits for {thread.reason}, which {blocker[0].title} holds"
    if thread.wait.kind in (Kind.STOPPED, Kind.DISK):
        return str(thread.wait.kind.value)
    names = [each.function for each in thread.stack.frames if places.is_inside(each, "/")]
    known = torch_wait(thread) or next(filter(None, map(_PYTHON_WAITS.get, names[:4])), None)
    if known:
        return f"waits for {known}"
    if thread.file.startswith("tcp:"):
        return f"waits on its connection to {thread.file.removeprefix('tcp:')}"
    return f"waits on {thread.file}" if thread.file else thread.wait.kind.value


def place_of(thread: Thread, note: str = "waits here") -> tuple[Location, ...]:
    return places.located(thread.stack, note)


def stuck(thread: Thread) -> str:
    """Such as "worker 0 is stuck at train.py:24, index 0"."""
    doing = thread.process.doing if thread.is_main else ""
    return f"{thread.title} is stuck{places.at(place_of(thread))}" + f", {doing}" * bool(doing)


def overview(scene: Scene) -> Table:
    rows = [
        (each.title, waits_for(each, scene), "".join(map(str, place_of(each))))
        for each in scene.threads
        if places.users_frames(each.stack) or (each.is_main and (owner_of(each) or each.after))
    ]
    more = [("", f"and {len(rows) - _MOST_ROWS} more", "")] * (len(rows) > _MOST_ROWS)
    return Table("Who waits for whom", (), (*rows[:_MOST_ROWS], *more))


def hang(
    kind: str,
    summary: str,
    locations: Iterable[Location],
    advice: str,
    threads: Sequence[Thread],
    scene: Scene,
    exhibits: Iterable[Exhibit] = (),
) -> Finding:
    """The first of `threads` is the one that the summary starts with."""
    stacks = (Frames(f"Stack of {each.title}", each.stack) for each in threads if each.stack.frames)
    process = threads[0].process
    return Finding(
        kind,
        summary,
        places.distinct(locations),
        advice,
        (overview(scene), *stacks, *exhibits),
        {
            "process": process.name,
            "pid": process.pid,
            "index": process.index,
            "threads": [each.tid for each in threads],
        },
        standing=Standing.CAUSE,
    )
