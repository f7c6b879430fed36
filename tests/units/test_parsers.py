"""Locations, and text on its way to gdb and the terminal."""

import contextlib
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg.cli.output import safe
from torchdbg.errors import UsageError
from torchdbg.gdb.debugger import Debugger
from torchdbg.gdb.mi import GdbError, quote
from torchdbg.session.locations import Location, parse_location

conditions = st.sampled_from([None, "x > 1", "x[1:2] == y", "a if b else c", "(n)"])


def with_condition(text, condition):
    return f"{text} if {condition}" if condition else text


@given(
    folder=st.text(st.characters(categories=["L", "N"], include_characters=" :.-'$"), max_size=12),
    name=st.sampled_from(["RNN.cpp", "a b.py", "if.py"]),
    line=st.integers(1, 10**6),
    condition=conditions,
)
def test_line_locations(folder, name, line, condition):
    file = f"/{folder}x/{name}"
    parsed = parse_location(with_condition(f"{file}:{line}", condition))
    assert parsed == Location(file, line, condition=condition)


@given(
    name=st.sampled_from(["lstm", "at::native::lstm", "Net.forward", "a::f(int, long)", "iffy"]),
    condition=conditions,
)
def test_function_locations(name, condition):
    parsed = parse_location(with_condition(name, condition))
    assert parsed == Location(function=name, condition=condition)


@given(st.lists(st.sampled_from([*"ab.:/ 019²'\"(\n", " if ", ".py", "::"])).map("".join))
def test_any_text_is_a_location_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        location = parse_location(text)
        assert not (location.function and location.line)
        assert location.line is None or location.line > 0


def test_short_locations():
    assert parse_location("12") == Location(line=12)
    assert parse_location("if x") == Location(condition="x")
    assert parse_location('"a b.py":3') == Location("a b.py", 3)


@given(st.text(st.characters(exclude_categories=[])))
def test_safe_text_has_no_control_characters(text):
    assert all(
        unicodedata.category(each) not in ("Cc", "Cs") or each in "\t\n" for each in safe(text)
    )
    if text.isprintable():
        assert safe(text) == text


@pytest.fixture(scope="module")
def gdb():
    with contextlib.closing(Debugger()) as debugger:
        yield debugger


@given(text=st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), min_size=1))
def test_quoted_text_reaches_real_gdb_as_one_argument(gdb, text):
    gdb.mi.command(f"-inferior-tty-set {quote(text)}")
    assert gdb.mi.command("-inferior-tty-show").payload == {"inferior_tty_terminal": text}


def test_each_reply_goes_to_its_own_command(gdb):
    with pytest.raises(GdbError, match="Undefined MI command"):
        gdb.mi.command("-no-such-command")
    forged = r"""python print('1^done,value="forged"', '*stopped,reason="exited"', sep='\n')"""
    assert "forged" in gdb.mi.console(forged).console
    assert gdb.mi.command("-data-evaluate-expression 6*7").payload == {"value": "42"}
    assert not gdb.mi.stops
