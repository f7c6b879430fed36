"""A loader's running totals in one process: a mapped file, since a worker ends without notice."""

import ctypes
import math

BUCKETS = 128
_PER_DOUBLING = 4
_SHORTEST = 1e-6


class Tally(ctypes.Structure):
    _fields_ = (
        ("samples", ctypes.c_int64),
        ("loading", ctypes.c_double),
        ("collating", ctypes.c_double),
        ("buckets", ctypes.c_int64 * BUCKETS),
        ("epochs", ctypes.c_int64),
        ("batches", ctypes.c_int64),
        # Seconds until each epoch's first batch, in next() for the others, and between batches.
        ("starting", ctypes.c_double),
        ("waiting", ctypes.c_double),
        ("working", ctypes.c_double),
        # The batches that `waiting` and `working` are of.
        ("steps", ctypes.c_int64),
    )

    def add_samples(self, count: int, seconds: float) -> None:
        self.samples += count
        self.loading += seconds
        bucket = _PER_DOUBLING * math.log2(max(seconds / count / _SHORTEST, 1))
        self.buckets[min(int(bucket), BUCKETS - 1)] += count


def bucket_start(bucket: float) -> float:
    return float(_SHORTEST * 2 ** (bucket / _PER_DOUBLING))
