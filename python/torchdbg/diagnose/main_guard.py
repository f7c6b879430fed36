"""A script that starts processes as it is imported, under spawn or forkserver."""

from collections.abc import Iterator

from torchdbg.diagnose import places
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding, Frames, Location, Standing


def diagnose(evidence: Evidence) -> Iterator[Finding]:
    for entry in evidence.entries["unguarded"][:1]:
        stack = places.python_stack(entry["stack"])
        frames = places.users_frames(stack) or [e for e in stack.frames if e.function == "<module>"]
        is_start = "bootstrapping phase" in entry["error"]
        # The oldest is the script's own line, and the newest may be in a function that it calls.
        notes = ("runs again in every child", "starts a process" if is_start else "fails")
        ends = dict.fromkeys((each.file or "", each.line or 0) for each in frames[-1:] + frames[:1])
        where = tuple(Location(*place, note) for place, note in zip(ends, notes, strict=False))
        error = entry["error"].partition("\n")[0]
        yield Finding(
            "main-guard",
            f'There is no `if __name__ == "__main__":` guard{places.at(where)}. A spawned child '
            "imports the script, runs this line again, and "
            + ("tries to start children of its own" if is_start else f"fails with {error}"),
            where,
            'Move the script\'s work under `if __name__ == "__main__":`. '
            "Classes and functions that the children need stay above it.",
            (Frames("Stack of the child", stack),),
            {"pid": entry["pid"]},
            standing=Standing.CAUSE,
            time=entry["time"],
        )
