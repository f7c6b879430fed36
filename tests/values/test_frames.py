import itertools
import struct

import pytest

import environments
from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython.lines import line_at
from values.target import Target

STACKS = "generators coroutines through_c warmed_up handling foreign_names far_lines deep"


@pytest.mark.parametrize("stack", STACKS.split())
def test_frames_are_the_interpreters_own(python_target, stack):
    thread = python_target.park(stack)
    expected = python_target.eval(f"real_frames({thread.ident})")
    assert [[frame.function, frame.file, frame.line] for frame in thread.frames] == expected

    low, high = python_target.eval(f"stack_bounds({thread.ident})")
    addresses = [frame.stack_address for frame in thread.frames]
    assert addresses == sorted(addresses)
    assert low <= addresses[0] and addresses[-1] < high


def test_stack_address_is_in_the_evaluator_call_that_runs_the_frame(python_target):
    frames = [f for f in python_target.park("measured").frames if f.function == "measured"]
    pointers = python_target.eval("stack_pointers")
    # Every level asked for its stack pointer in the same way, from its own evaluator call.
    (distance,) = {f.stack_address - sp for f, sp in zip(frames, pointers, strict=True)}
    assert 0 < distance < 4096
    assert all(a.stack_address < b.stack_address for a, b in itertools.pairwise(frames))


def test_a_deep_stack_takes_few_reads(python_target):
    ident, reads = python_target.park("deep").ident, []

    def read(address, size):
        reads.append(address)
        return python_target.read(address, size)

    assert len(python_target.interpreter(read).frames(ident)) > 10_000 > len(reads)


def test_a_thread_without_python_has_no_frames(python_target):
    assert python_target.interpreter().frames(12345) == []


def test_every_position_has_the_interpreters_line(python_target):
    tables = python_target.eval("line_tables()")
    assert len(tables) > 50
    has_columns = python_target.layout.code_has_columns
    for table, first, lines in tables:
        data = bytes.fromhex(table)
        for position in range(0, len(lines), 1 + len(lines) // 40):
            assert line_at(data, first, position, has_columns=has_columns) == lines[position]


def damaged(target, place, word):
    def read(address, size):
        data = bytearray(target.read(address, size))
        if address <= place < address + size:
            struct.pack_into("Q", data, place - address, word)
        return bytes(data)

    return target.interpreter(read)


def test_older_frames_survive_a_stop_in_the_evaluators_prologue():
    with Target(environments.python(environments.OLD_TORCH), "stacks") as target:
        thread = target.park("through_c")
        record = thread.frames[0].stack_address
        interpreter = damaged(target, record + target.layout.cframe_frame, 8)
        marker, *older = interpreter.frames(thread.ident)
    assert marker.function == "<unreadable frames>"
    assert older == [frame for frame in thread.frames if frame.stack_address != record] != []


@pytest.mark.parametrize("damage", ["cycle", "wild pointer"])
def test_a_broken_chain_is_marked_and_keeps_its_good_frames(python_target, damage):
    thread = python_target.park("handling")
    link = thread.frames[1].address + python_target.layout.frame_previous
    interpreter = damaged(python_target, link, thread.frames[0].address if damage == "cycle" else 8)
    frames = interpreter.frames(thread.ident)
    assert [frame.function for frame in frames] == ["pause", "handling", "<unreadable frames>"]
    with pytest.raises(TorchdbgError, match="cannot be read"):
        interpreter.locals(frames[-1])
