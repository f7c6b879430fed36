"""The core parser, on files that are made up and then damaged."""

import contextlib
import os
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torchdbg.errors import TorchdbgError
from torchdbg.process.core_file import Core
from torchdbg.process.core_notes import HEADER, SEGMENT
from torchdbg.process.memory import Modules

HEAP, MAPPED = 0x10000, 0x12000
CONTENTS = bytes(range(256)) * 32


def note(kind, body):
    return struct.pack("<III8s", 5, len(body), kind, b"CORE") + body + bytes(-len(body) % 4)


def made_up(mapped):
    """Two adjacent segments, and after them a page of a file."""
    notes = note(1, struct.pack("<12xH18xI300x", 11, 77))
    notes += note(6, struct.pack("<6Q", 6, 4096, 25, HEAP + 512, 0, 0))
    notes += note(0x46494C45, struct.pack("<5Q", 1, 4096, MAPPED, MAPPED + 4096, 1) + bytes(mapped))
    start = HEADER.size + 3 * SEGMENT.size
    header = HEADER.pack(b"\x7fELF\2\1", 4, 62, 1, 0, HEADER.size, 0, 0, 64, 56, 3, 0, 0, 0)
    table = SEGMENT.pack(4, 0, start, 0, 0, len(notes), 0, 0)
    for half in (0, 4096):
        table += SEGMENT.pack(1, 6, start + len(notes) + half, HEAP + half, 0, 4096, 4096, 0)
    return header + table + notes + CONTENTS


@pytest.fixture
def mapped(tmp_path):
    (tmp_path / "mapped").write_bytes(CONTENTS[::-1])
    return tmp_path / "mapped"


with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@with_fixtures
@given(start=st.integers(0, 12287), size=st.integers(1, 12288))
def test_reads_cross_segments_and_reach_mapped_files(mapped, start, size):
    mapped.with_name("core").write_bytes(made_up(mapped))
    memory = CONTENTS + CONTENTS[::-1][4096:]
    with contextlib.closing(Core(mapped.with_name("core"))) as core:
        assert (core.pid, core.signal) == (77, "SIGSEGV")
        if start + size <= len(memory):
            assert core.read(HEAP + start, size) == memory[start : start + size]
        else:
            with pytest.raises(TorchdbgError, match="does not hold"):
                core.read(HEAP + start, size)


def test_a_mapped_file_that_is_newer_than_the_core_is_not_believed(mapped):
    path = mapped.with_name("core")
    path.write_bytes(made_up(mapped))
    os.utime(path, (0, 0))
    with contextlib.closing(Core(path)) as core, pytest.raises(TorchdbgError, match="has changed"):
        core.read(MAPPED, 1)


@settings(with_fixtures, max_examples=400)
@given(changes=st.dictionaries(st.integers(0, 760), st.integers(0, 255)), cut=st.integers(0, 9000))
def test_damage_gives_only_our_errors(mapped, changes, cut):
    data = bytearray(made_up(mapped))
    for position, byte in changes.items():
        data[position] = byte
    mapped.with_name("core").write_bytes(data[: len(data) - cut])
    with (
        contextlib.suppress(TorchdbgError),
        contextlib.closing(Core(mapped.with_name("core"))) as core,
    ):
        assert core.ending
        assert all(list(core.problems()))
        assert len(core.start) == 2
        assert Modules(core.pid).at(0) in (None, *Modules(core.pid).all)
        assert len(core.read(HEAP, 12288)) == 12288
