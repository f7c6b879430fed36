"""A trace as an indented tree, with what repeats shown once."""

import json
import linecache
from collections.abc import Iterator, Sequence
from typing import Any

from torchdbg.cli.output import style
from torchdbg.cli.render_operators import site_text
from torchdbg.cli.render_stack import Line
from torchdbg.operators import trace
from torchdbg.render.places import place_text

Block = tuple[Line, ...]

_MOST_TENSORS = 4
_PERIODS_TRIED = 64


def trace_lines(lines: list[trace.Line], main_pid: int, depth: int | None) -> Iterator[Line]:
    threads: dict[tuple[int, int], list[trace.Line]] = {}
    for line in lines:
        threads.setdefault((line.pid, line.tid), []).append(line)
    for (pid, tid), own in sorted(
        threads.items(), key=lambda each: each[0] != (main_pid, main_pid)
    ):
        if (pid, tid) != (main_pid, main_pid):
            whose = f"process {pid}" if pid == tid else f"thread {tid} of process {pid}"
            yield (style(f"In {whose}:", bold=True),)
        yield from _without_repeats([_line(each, depth) for each in own])


def _line(line: trace.Line, depth: int | None) -> Block:
    place = line.place
    head = place_text(place) if place else "no Python line"
    head = ("backward" + f" of {head}" * bool(place)) if line.is_backward else head
    source = linecache.getline(place.file, place.line).strip() if place else ""
    return (style(head, fg="green"), f"  {source}" * bool(source)), *_calls(line.calls, depth)


def _calls(calls: list[trace.Traced], depth: int | None) -> Iterator[Line]:
    deeper = None if depth is None else depth - 1
    blocks = [(_call(each), *_below(each, deeper)) for each in calls] if depth != 0 else []
    return _indented(_without_repeats(blocks))


def _below(call: trace.Traced, depth: int | None) -> Iterator[Line]:
    yield from _calls(call.calls, depth)
    for site in call.cpu_kernels:
        yield "  ", style(f"{site.function}  {site_text(site, whole_path=False)}", fg="cyan")


def _call(call: trace.Traced) -> Line:
    given = [(name, value) for name, value in call.arguments.items() if value is not None]
    arguments = ", ".join(f"{name}=" * (not name.isdecimal()) + _value(v) for name, v in given)
    results = ", ".join(map(_value, call.results or ()))
    ending = " (did not return)" if call.results is None else f" -> {results}" * bool(results)
    kernel = call.kernel and f"  {call.kernel.function}  {site_text(call.kernel, whole_path=False)}"
    return style(call.operator, bold=True), f"({arguments}){ending}", style(kernel or "", dim=True)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        marks = [value.get("layout"), value["device"] != "cpu" and value["device"]]
        shape = "[?]" if value["shape"] is None else value["shape"]
        return " ".join([f"{value['dtype']}{shape}", *filter(None, marks)])
    if isinstance(value, list):
        is_long = len(value) > _MOST_TENSORS and isinstance(value[0], dict)
        more = [f"... {len(value) - _MOST_TENSORS} more"] * is_long
        return f"[{', '.join([*map(_value, value[:_MOST_TENSORS] if is_long else value), *more])}]"
    is_name = isinstance(value, str) and value.startswith(("torch.", "..."))
    return json.dumps(value) if isinstance(value, str) and not is_name else str(value)


def _indented(lines: Iterator[Line]) -> Iterator[Line]:
    return (("  ", *line) for line in lines)


def _without_repeats(blocks: Sequence[Block]) -> Iterator[Line]:
    numbers: dict[Block, int] = {}
    keys = [numbers.setdefault(each, len(numbers)) for each in blocks]
    following, seen = [0] * len(keys), dict[int, int]()
    for index in reversed(range(len(keys))):
        following[index], seen[keys[index]] = seen.get(keys[index], len(keys)), index
    start = 0
    while start < len(blocks):
        period, count = _longest_run(keys, following, start)
        if count > 1:
            yield (style(f"{count} times:", fg="yellow"),)
            yield from _indented(_without_repeats(blocks[start : start + period]))
        else:
            yield from blocks[start]
        start += period * count


def _longest_run(keys: list[int], following: list[int], start: int) -> tuple[int, int]:
    """The length of the stretch whose repeats cover most from here, and how often it comes."""
    best, again = (1, 1), following[start]
    for _ in range(_PERIODS_TRIED):
        period, count = again - start, 1
        if again + period > len(keys):
            break
        first = keys[start:again]
        while keys[start + count * period : start + (count + 1) * period] == first:
            count += 1
        if count > 1 and period * count > best[0] * best[1]:
            best = period, count
        again = following[again]
    return best
