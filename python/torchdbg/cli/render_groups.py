"""A survey for the terminal: the processes, and then each distinct stack once."""

import collections
import functools
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from torchdbg.cli.output import style
from torchdbg.cli.render_stack import Line, stack_lines
from torchdbg.process.core_file import Dumped
from torchdbg.render.places import place
from torchdbg.render.text import one_line
from torchdbg.stack.frames import Stack
from torchdbg.stack.grouping import Group, Member, is_in, telling
from torchdbg.stack.survey import SeenProcess, Variable, own_frames
from torchdbg.symbols.operators import operator_of
from torchdbg.values.model import Tensor

_LONGEST_COMMAND = 100
_MOST_NAMES = 8
_MOST_VARIANTS = 3


def survey_lines(
    processes: Sequence[SeenProcess], groups: Sequence[Group], everything: bool
) -> Iterator[Line]:
    yield from _process_lines(processes)
    for each in groups:
        if everything or not each.is_idle:
            yield ("",)
            yield (style(_title(each), bold=True),)
            operator = functools.partial(_operator, each.stack)
            yield from stack_lines(
                each.stack, everything, operator, _tensor_lines(each, everything)
            )
    if not everything and (idle := [each for each in groups if each.is_idle]):
        yield ("",)
        yield style("Idle threads", bold=True), style("  (--all shows their stacks)", dim=True)
        yield from _idle_lines(idle)


def _operator(stack: Stack, function: str) -> str | None:
    library = next((each.library for each in stack.frames if each.function == function), None)
    return operator_of(library.parent.parent / "include", function) if library else None


def _process_lines(processes: Sequence[SeenProcess]) -> Iterator[Line]:
    depths: dict[int, int] = {}
    heads = []
    for each in processes:
        depths[each.pid] = depths.get(each.parent, -1) + 1
        heads.append("  " * depths[each.pid] + f"pid {each.pid}")
    # What many have in common is said once.
    troubled: dict[str, list[SeenProcess]] = {}
    for head, each in zip(heads, processes, strict=True):
        role = each.role
        ending = each.pid.core.ending if isinstance(each.pid, Dumped) else ""
        is_evident = role.label and depths[each.pid]
        facts = role.label, "" if is_evident else _command(each.command), role.doing, ending
        yield head.ljust(max(map(len, heads)) + 2), one_line(", ".join(filter(None, facts)))
        for problem in each.problems:
            troubled.setdefault(problem.replace(f"pid {each.pid} ", "it "), []).append(each)
    for problem, whose in troubled.items():
        yield (style(f"{_names(whose)}: {problem}", fg="yellow"),)


def _command(words: Sequence[str]) -> str:
    if helper := re.search(r"^from multiprocessing\.(\w+) import", "\n".join(words), re.MULTILINE):
        return f"multiprocessing.{helper[1]}"
    text = shlex.join([PurePath(words[0]).name, *words[1:]]) if words else ""
    return text if len(text) <= _LONGEST_COMMAND else text[:_LONGEST_COMMAND] + "..."


def _names(processes: Iterable[SeenProcess]) -> str:
    """Such as "workers 0-3, 5; pid 412"."""
    numbered: dict[str, list[int]] = {}
    for each in {id(each): each for each in processes}.values():
        kind, _, number = (each.role.label or f"pid {each.pid}").rpartition(" ")
        numbered.setdefault(kind, []).append(int(number))
    parts = [
        f"{kind}{'s' * (len(numbers) > 1)} {_ranges(numbers)}" for kind, numbers in numbered.items()
    ]
    more = f"; {len(parts) - _MOST_NAMES} more" * (len(parts) > _MOST_NAMES)
    return "; ".join(parts[:_MOST_NAMES]) + more


def _ranges(numbers: Iterable[int]) -> str:
    parts = []
    for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        found = [str(number) for _, number in run]
        parts += [f"{found[0]}-{found[-1]}"] if len(found) > 2 else found
    return ", ".join(parts)


def _title(group: Group) -> str:
    whose = _names(process for process, _ in group.members)
    process, thread = group.members[0]
    core = process.pid.core if isinstance(process.pid, Dumped) else None
    took_signal = core and core.signal and any(t.tid == core.notes.tid for _, t in group.members)
    if all(each.tid == owner.pid for owner, each in group.members):
        which = "main thread"
    elif len(group.members) == 1:
        which = f"thread {thread.tid or '?'} {thread.name}".strip()
    else:
        which = f"{len(group.members)} threads {_thread_names(group.members)}".strip()
    doing = process.role.doing if len(group.members) == 1 and thread.tid == process.pid else ""
    facts = whose, which, doing, core.signal if core and took_signal else ""
    return one_line(", ".join(filter(None, facts)))


def _thread_names(members: Sequence[Member]) -> str:
    names = list(dict.fromkeys(thread.name for _, thread in members if thread.name))
    return ", ".join(names[:_MOST_VARIANTS]) + ", ..." * (len(names) > _MOST_VARIANTS)


def _tensor_lines(group: Group, everything: bool) -> dict[int, list[Line]]:
    """By the index of their frame in the group's stack."""
    shown = telling(group.stack)
    found: dict[tuple[int, str], dict[str, list[Member]]] = {}
    variables: dict[str, Variable] = {}
    for member in group.members:
        places = dict(zip(telling(member[1].stack), shown, strict=True))
        for each in member[1].tensors:
            variants = found.setdefault((places[each.frame], each.name), {})
            variants.setdefault(each.summary, []).append(member)
            variables[each.summary] = each
    lines: dict[int, list[Line]] = {}
    for (index, name), variants in found.items():
        ranked = _oddest_first({text: variables[text] for text in variants})
        kept = (
            ranked if everything or len(ranked) <= _MOST_VARIANTS + 1 else ranked[:_MOST_VARIANTS]
        )
        below = lines.setdefault(index, [])
        for text in kept:
            is_common = len(variants[text]) == len(group.members)
            whose = "" if is_common else f"  ({_members(variants[text], group)})"
            below.append((f"           {one_line(name)} = {text}", style(whose, dim=True)))
        if more := len(ranked) - len(kept):
            below.append((style(f"           {one_line(name)} has {more} more values", dim=True),))
    return lines


def _members(some: Sequence[Member], group: Group) -> str:
    if len({process.pid for process, _ in group.members}) == len(group.members):
        return _names(process for process, _ in some)
    return f"thread{'s' * (len(some) > 1)} {_ranges(thread.tid for _, thread in some)}"


def _oddest_first(variants: dict[str, Variable]) -> list[str]:
    """Those with NaN or inf, and then those with a rare shape."""

    def form(text: str) -> object:
        value = variants[text].value
        return (value.dtype, value.shape) if isinstance(value, Tensor) else None

    counts = collections.Counter(map(form, variants))
    is_bad = re.compile(r"(nan|inf) [1-9]|value (nan|-?inf)").search
    return sorted(variants, key=lambda text: (not is_bad(text), counts[form(text)]))


def _idle_lines(groups: Sequence[Group]) -> Iterator[Line]:
    # A pool's threads sleep at several places, which are all the same to us.
    merged: dict[str, list[Member]] = {}
    for each in groups:
        merged.setdefault(_purpose(each.stack), []).extend(each.members)
    for where, members in merged.items():
        whose = _names(process for process, _ in members)
        yield f"{len(members):>4}  {one_line(where)}", style(f"  ({whose})", dim=True)


def _purpose(stack: Stack) -> str:
    """A thread's outermost frame of its own says what it is for."""
    frames = stack.frames[: own_frames(stack.frames)]
    frame = max(
        reversed(frames),
        key=lambda e: (not e.fold, e.is_python, e.file != "<string>", not is_in(e)),
        default=None,
    )
    if frame is None:
        return "with no frames"
    has_name = frame.library is None or not frame.function.startswith(frame.library.name)
    return f"{frame.function}  {place(frame)}" if has_name else place(frame)
