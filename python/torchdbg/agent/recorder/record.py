"""A process's record: a small mapped file, named for its pid, that outlives it."""

import ctypes

NOBODY = -1
# What a loader is doing in the process. In BATCH the dataset has taken all the indices at once.
IDLE, SAMPLE, BATCH, COLLATING = range(4)


class Record(ctypes.Structure):
    _fields_ = (
        # Not 0 while a thread waits for torchdbg to look at it. csrc/runtime needs this first.
        ("is_held", ctypes.c_int64),
        ("parent", ctypes.c_int64),
        ("worker", ctypes.c_int64),
        # Its own, or that of the rank that it descends from.
        ("rank", ctypes.c_int64),
        ("is_rank", ctypes.c_int64),
        # Goes up with every batch and every collective.
        ("progress", ctypes.c_int64),
        ("phase", ctypes.c_int64),
        ("is_stream", ctypes.c_int64),
        # A dataset's index, or the position in this worker's stream.
        ("sample", ctypes.c_int64),
        # In place of that: the repr of an index that is no int, or of a batch's indices.
        ("key", ctypes.c_char * 240),
    )

    @property
    def label(self) -> str:
        """Such as "worker 2", "rank 1" or "rank 1 worker 2". Other processes have none."""
        rank = f"rank {self.rank}" if self.rank != NOBODY else ""
        if self.worker != NOBODY:
            return f"{rank} worker {self.worker}".lstrip()
        return rank if self.is_rank else ""

    @property
    def index(self) -> int | str | None:
        """Of the sample that is being loaded."""
        if self.phase != SAMPLE:
            return None
        return self.key.decode(errors="replace") if self.key else int(self.sample)

    @property
    def doing(self) -> str:
        """Such as "index 5", or nothing outside a loader."""
        if self.phase == SAMPLE:
            return f"item {self.index} of its stream" if self.is_stream else f"index {self.index}"
        if self.phase == BATCH:
            return f"indices {self.key.decode(errors='replace')}"
        if self.phase == COLLATING:
            indices = f" of indices {self.key.decode(errors='replace')}" if self.key else ""
            return f"collating the batch{indices}"
        return ""
