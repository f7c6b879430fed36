import math
import os

import numpy as np
import pytest

from torchdbg import cancel
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.values.arrays import Summary, save, summarise, to_numpy
from torchdbg.values.memory import ReadError
from torchdbg.values.model import Tensor


class Source:
    """A numpy view, as a tensor in a memory that holds its base and nothing else."""

    def __init__(self, base, view=lambda base: base):
        self.array = array = view(base)
        self.sizes = []
        self._start, self._data = base.ctypes.data, base.tobytes()
        strides = tuple(step // array.itemsize for step in array.strides)
        self.tensor = Tensor(
            array.dtype.name, array.itemsize, array.shape, strides, 0, "numpy", array.ctypes.data
        )

    def read(self, address, size):
        self.sizes.append(size)
        offset = address - self._start
        assert 0 <= offset <= len(self._data) - size
        return self._data[offset : offset + size]


def summary(values, dtype, **options):
    source = Source(np.array(values, dtype))
    return summarise(source.read, source.tensor, **options)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[:, 7],
        lambda a: a[::-1, ::-3],
        lambda a: a[::500, ::100],
        lambda a: a[:, :40],
        lambda a: a.reshape(2, -1),
        lambda a: a.reshape(-1)[::5],
        lambda a: np.broadcast_to(a[:, :1], (2000, 900)),
    ],
)
def test_large_views_are_read_in_pieces_without_much_waste(view, tmp_path):
    source = Source(np.arange(3_000_000, dtype=np.int64).reshape(2000, 1500), view)
    expected = source.array
    assert np.array_equal(to_numpy(source.read, source.tensor), expected)
    assert sum(source.sizes) <= 16 * expected.nbytes
    assert max(source.sizes) <= 16 << 20

    assert summarise(source.read, source.tensor) == Summary(
        expected.min(), expected.max(), expected.mean(), False, 0, 0, expected.size, expected.size
    )
    assert save(source.read, source.tensor, tmp_path / "out.npy") == "int64"
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)


def test_summary_skips_and_counts_what_is_not_finite():
    values = [1, math.nan, -3, math.inf, -math.inf, 5]
    assert summary(values, "float16") == Summary(-3, 5, 1, False, 1, 2, 6, 6)
    assert summary([math.nan], "float32") == Summary(None, None, None, False, 1, 0, 1, 1)
    assert summary([], "float32") == Summary(None, None, None, False, 0, 0, 0, 0)


def test_summary_of_complex_numbers_is_of_magnitudes():
    values = [3 + 4j, -1j, complex(math.inf, math.nan), complex(0, math.inf)]
    assert summary(values, "complex64") == Summary(1, 5, 3, True, 1, 1, 4, 4)


def test_summary_does_not_overflow_or_round():
    result = summary([2**64 - 1, 2**64 - 3], "uint64")
    assert (result.minimum, result.maximum, result.mean) == (2**64 - 3, 2**64 - 1, 2.0**64)
    assert summary([2**63 - 1, 2**63 - 1, -(2**63), -(2**63)], "int64").mean == -0.5
    assert summary([1.5e308] * 4, "float64").mean == 1.5e308
    assert summary([True, False, True, True], "bool").mean == 0.75


def test_summary_says_when_it_is_partial():
    source = Source(np.arange(100.0).reshape(10, 10), np.transpose)
    assert summarise(source.read, source.tensor, 3) == Summary(0, 20, 10, False, 0, 0, 3, 100)
    vast = Source(np.ones(1), lambda a: np.broadcast_to(a, (10**7, 10**7)))
    assert summarise(vast.read, vast.tensor, 10**6).scanned == 10**6


@pytest.mark.parametrize("failure", [ReadError, Cancelled])
def test_a_failed_save_loses_nothing_and_leaves_nothing(tmp_path, failure):
    source, path = Source(np.zeros(3 << 20, np.int8)), tmp_path / "out.npy"
    path.write_text("earlier")

    def read(address, size):
        if failure is Cancelled:
            cancel.request()
        elif source.sizes:
            raise ReadError("gone")
        return source.read(address, size)

    with pytest.raises(failure):
        save(read, source.tensor, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_save_refuses_bad_paths_and_follows_links(tmp_path):
    source = Source(np.array(2.5))
    os.mkfifo(tmp_path / "pipe")
    for name in "missing/out.npy", "pipe", ".":
        with pytest.raises(TorchdbgError, match="cannot write"):
            save(source.read, source.tensor, tmp_path / name)
    (tmp_path / "link").symlink_to("real")
    save(source.read, source.tensor, tmp_path / "link")
    assert np.load(tmp_path / "real").tolist() == 2.5
