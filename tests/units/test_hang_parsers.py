"""What reads the kernel's lines, the script's source and other machines' messages."""

import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg.diagnose import lock_lines, sources
from torchdbg.diagnose.findings import Bars, Finding, Frames, Location, Quote, Standing, Table
from torchdbg.diagnose.ranks import Collective, Rank
from torchdbg.diagnose.statements import Statement, decode, encode
from torchdbg.process.waits import Kind, parse_wait
from torchdbg.stack.frames import Frame, Stack

words, texts, numbers = st.integers(0, 2**64 - 1), st.text(max_size=8), st.integers(0, 2**40)


def tuples(inside):
    return st.lists(inside, max_size=3).map(tuple)


libraries = st.none() | st.just(Path("/lib/libc10.so"))
frames = st.builds(Frame, texts, st.booleans(), texts, numbers, libraries, st.none() | texts)
stacks = st.builds(Stack, tuples(frames), tuples(texts))
calls = st.builds(Collective, texts, texts, st.lists(numbers), numbers, texts, numbers, st.just([]))
ranks = st.builds(Rank, numbers, texts, texts, texts, stacks, st.lists(calls, max_size=2))
exhibits = st.one_of(
    st.builds(Frames, texts, stacks),
    st.builds(Table, texts, tuples(texts), tuples(tuples(texts))),
    st.builds(Bars, texts, texts, tuples(st.tuples(texts, numbers))),
    st.builds(Quote, texts, texts),
)
locations = tuples(st.builds(Location, texts, numbers, texts))
findings = st.builds(
    Finding, texts, texts, locations, texts, tuples(exhibits), standing=st.sampled_from(Standing)
)
anything = st.recursive(
    st.none() | st.integers() | texts,
    lambda inside: (
        st.lists(inside, max_size=3)
        | st.dictionaries(st.sampled_from(["ranks", "findings", "calls", "stack", "_"]), inside)
    ),
    max_leaves=8,
)


@given(st.builds(Statement, st.booleans(), st.booleans(), st.lists(ranks), st.lists(findings)))
def test_a_statement_arrives_as_it_was_sent(statement):
    arrived = decode(json.loads(json.dumps(encode(statement))))
    assert all(abs(each.time) < 1 for each in arrived.findings)
    arrived.findings = [dataclasses.replace(each, time=0.0) for each in arrived.findings]
    assert arrived == statement


@given(anything)
def test_what_is_no_statement_is_none(body):
    assert decode(body) is None
    assert decode({"format": 1, "clock": 0, "body": body}) is None


def line(number, *arguments):
    padded = (*arguments, 0, 0, 0, 0, 0, 0)[:6]
    return f"{number} {' '.join(map(hex, padded))} 0x7ffc0000 0x7f001234\n"


@given(st.integers(-1, 500), st.lists(words, min_size=6, max_size=6))
def test_any_system_call_is_some_wait(number, arguments):
    wait = parse_wait(line(number, *arguments), None)
    assert wait.pc == 0x7F001234
    assert wait.kind not in (Kind.RUNNING, Kind.STOPPED, Kind.DISK)
    assert wait.subject is None or wait.subject in arguments[:2]


@pytest.mark.parametrize(
    ("text", "kind", "is_timed"),
    [
        (line(202, 0x5000000, 0x189, 0, 0), Kind.FUTEX, False),
        (line(202, 0x5000000, 0x89, 0, 0x7FFC0010), Kind.FUTEX, True),
        (line(219, 0x5000000, 0x89, 0, 0x7FFC0010), Kind.FUTEX, True),
        (line(219, 1, 1, 0x7FFC0010), Kind.SLEEP, True),
        (line(7, 0x7FFC0010, 1, 0xFFFFFFFF), Kind.FILE, False),
        (line(232, 3, 0x7FFC0010, 1, 5000), Kind.FILE, True),
    ],
)
def test_timeouts_are_told_from_waits_without_end(text, kind, is_timed):
    wait = parse_wait(text, None)
    assert (wait.kind, wait.is_timed) == (kind, is_timed)


def test_the_locks_of_a_line(tmp_path):
    file = tmp_path / "locks.py"
    file.write_text(
        "def work():\n"
        "    early.acquire()\n"
        "    early.release()\n"
        "    kept.acquire()\n"
        "    with a, self.b:\n"
        "        def later():\n"
        "            pass\n"
        "        locks[1].acquire()\n"
    )
    assert lock_lines.held_at(str(file), 5) == [("kept", 4)]
    assert lock_lines.wanted_at(str(file), 5) == ["a", "self.b"]
    assert lock_lines.held_at(str(file), 7) == []
    assert lock_lines.held_at(str(file), 8) == [("a", 5), ("self.b", 5), ("kept", 4)]
    assert lock_lines.wanted_at(str(file), 8) == ["locks[1]"]


def test_the_lines_that_fill_a_variable(tmp_path):
    file = tmp_path / "kept.py"
    lines = ["kept = []", "kept.append(x)", "self.kept[k] = x", "kept += [x]", "other.append(kept)"]
    file.write_text(
        "\n".join([*lines, "kept = cat([kept, x])", "kept.setdefault(k, []).append(x)"])
    )
    assert set(sources.filling_lines(str(file), "kept")) == {2, 3, 4, 6, 7}
