"""Ranks that have not called the same collectives, side by side, and the line that parted them."""

import ast
import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from torchdbg.diagnose import places, sources
from torchdbg.diagnose.findings import Finding, Frames, Location, Standing, Table
from torchdbg.diagnose.ranks import BLOCKED, DIED, LEFT, MOVES, WAITS, Collective, Rank

# For these, every rank must give as many elements.
_SAME_SIZE = ("all_reduce", "broadcast", "reduce")
_MOST_COLUMNS, _MOST_ROWS = 4, 6


def is_hopeless(ranks: Sequence[Rank]) -> bool:
    """Whether none of them can go on, whatever else the job's threads are doing."""
    if not any(each.state == WAITS for each in ranks):
        return False
    is_settled = all(each.state in (WAITS, LEFT, DIED) for each in ranks)
    doing = {each.waits_in for each in ranks}
    return is_settled and (len(doing) > 1 and doing != {"send", "recv"})


def _alike(ranks: Sequence[Rank]) -> list[list[Rank]]:
    groups: dict[object, list[Rank]] = {}
    for each in ranks:
        last = [(call.number, call.size, call.dtype, call.group) for call in each.calls[-1:]]
        groups.setdefault((each.state, each.waits_in, _place(each), *last), []).append(each)
    return sorted(groups.values(), key=lambda group: group[0].state != WAITS)


def _title(group: Sequence[Rank], hosts: bool = False) -> str:
    numbers = [each.rank for each in group]
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda e: e[1] - e[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    host = f" ({group[0].host})" if hosts and len({each.host for each in group}) == 1 else ""
    return f"rank{'s' * (len(group) > 1)} {text}{host}"


def _place(rank: Rank) -> tuple[Location, ...]:
    return places.located(rank.stack) or (_call_place(rank.calls[-1]) if rank.calls else ())


def _call_place(call: Collective) -> tuple[Location, ...]:
    return places.located(places.python_stack(call.stack))


def _standing(rank: Rank) -> str:
    where = places.at(_place(rank))
    last = f" after its {rank.calls[-1].operation}{where}" if rank.calls else ""
    if rank.state == WAITS:
        return f"in {rank.waits_in}{where}"
    if rank.stack.frames:
        return f"not in a collective, but {rank.waits_in}{where}"
    return {LEFT: "finished", DIED: "dead"}.get(rank.state, "last seen") + (
        last or " before any collective"
    )


def _signature(call: Collective) -> tuple[object, ...]:
    return (call.operation, *((call.dtype, call.size) if call.operation in _SAME_SIZE else ()))


def _parting(ranks: Sequence[Rank]) -> dict[int, Collective]:
    """The first collective on record about which they disagree, by rank."""
    rounds: dict[object, dict[int, Collective]] = {}
    for rank in ranks:
        for call in rank.calls:
            if call.number:
                rounds.setdefault((call.group, *call.members, call.number), {})[rank.rank] = call
    return next((e for e in rounds.values() if len(set(map(_signature, e.values()))) > 1), {})


def _guards(file: str, line: int) -> Iterator[Location]:
    """What can make a rank pass this line by, the likeliest first."""
    function = sources.function_around(file, line)
    blocks = [e for e in sources.enclosing(file, line) if e.lineno > getattr(function, "lineno", 0)]
    loops = [each for each in blocks if isinstance(each, ast.For | ast.While)]
    for block in reversed(blocks):
        if (
            isinstance(block, ast.If)
            and block.lineno < line
            and "__name__" not in ast.unparse(block.test)
        ):
            yield Location(file, block.lineno, "decides whether it is called")
        elif isinstance(block, ast.Try) and block.handlers and line < block.handlers[0].lineno:
            yield Location(file, block.handlers[0].lineno, "an exception skips it")
    for node in sources.own_nodes(loops[0] if loops else function):
        if isinstance(node, ast.Continue | ast.Break | ast.Return):
            is_inside = not isinstance(node, ast.Return) and any(
                isinstance(each, ast.For | ast.While) and each not in loops and each not in blocks
                for each in sources.enclosing(file, node.lineno)
            )
            is_earlier = node.lineno < line or (loops and not isinstance(node, ast.Continue))
            if is_earlier and not is_inside:
                yield Location(file, node.lineno, "skips it")


def _skip(ranks: Sequence[Rank]) -> Iterator[tuple[str, Location]]:
    """A line that one rank has reached more often than another, and what may lie behind that."""
    for rank in (each for each in ranks if each.state == WAITS):
        is_own = rank.calls and rank.waits_in not in (
            "the gradients' all_reduce",
            "DistributedDataParallel",
        )
        frames = places.users_frames(
            places.python_stack(rank.calls[-1].stack) if is_own else rank.stack
        )
        lines = [(each.file or "", each.line or 0) for each in frames]
        for other in ranks:
            if other is rank or other.state not in (WAITS, LEFT) or not lines:
                continue
            mine, theirs = (each.uses.get("{}:{}".format(*lines[0]), 0) for each in (rank, other))
            if not (mine > theirs if is_own else _place(other) != _place(rank)):
                continue
            place = Location(*lines[0])
            reached = (
                f"reached {place} {theirs} times, not {mine}" if theirs else f"not reached {place}"
            )
            text = f"rank {other.rank} has {reached}"
            for guard in (each for place in lines for each in _guards(*place)):
                yield text, guard
            for file, line in lines:
                for loop in reversed(sources.enclosing(file, line)):
                    if isinstance(loop, ast.For | ast.While):
                        yield text, Location(file, loop.lineno, "runs more often on some ranks")


def _side_by_side(groups: Sequence[Sequence[Rank]]) -> Table:
    def text(call: Collective) -> str:
        tensor = f" {call.dtype}[{call.size}]" if call.dtype else ""
        number = f"#{call.number} " * bool(call.number)
        return f"{number}{call.operation}{tensor}{places.at(_call_place(call))}"

    shown = groups[:_MOST_COLUMNS]
    start = max(min(len(group[0].calls) for group in shown) - _MOST_ROWS // 2, 0)
    columns = [[text(each) for each in group[0].calls[start:][-_MOST_ROWS:]] for group in shown]
    rows = (
        *itertools.zip_longest(*columns, fillvalue=""),
        tuple(f"now {_standing(e[0])}" for e in shown),
    )
    has_hosts = len({each.host for group in groups for each in group}) > 1
    return Table("Their last collectives", tuple(_title(e, has_hosts) for e in shown), rows)


def diagnose(ranks: Sequence[Rank]) -> Finding | None:
    groups, parting = _alike(ranks), _parting(ranks)
    if len(groups) < 2 and not parting:
        return None
    if not parting and not any(each.state == WAITS for each in ranks):
        return None
    shown = groups[:_MOST_COLUMNS]
    summary = "The ranks are not in the same collective: " + "; ".join(
        f"{_title(group)} {'are' if group[1:] else 'is'} {_standing(group[0])}" for group in shown
    )
    where = [
        dataclasses.replace(p, note=_title(group)) for group in shown for p in _place(group[0])
    ]
    advice = "Every rank must call the same collectives, in the same order."
    calls = {_signature(call): (rank, call) for rank, call in sorted(parting.items(), reverse=True)}
    if len(calls) > 1 and len({signature[0] for signature in calls}) == 1:
        gave = [f"rank {rank} gave {call.size} of {call.dtype}" for rank, call in calls.values()][
            ::-1
        ]
        first = next(iter(parting.values()))
        summary = f"The ranks disagree in {first.operation}{places.at(_call_place(first))}: "
        summary += ", ".join(gave)
        where = [
            dataclasses.replace(p, note=f"rank {r}")
            for r, c in parting.items()
            for p in _call_place(c)
        ]
        advice = (
            "Every rank must give a tensor of the same size and dtype. Pad it, or send sizes first."
        )
    elif skip := next(_skip(ranks), None):
        summary += f". So far {skip[0]}: see {skip[1]}"
        where.append(skip[1])
        advice += " Take the decision for all ranks at once, or give all as many batches."
    elif any(each.state in (BLOCKED, MOVES, DIED) for each in ranks):
        advice = "Start with the rank that has not come to the collective."
    stacks = (Frames(f"Stack of {_title(e)}", e[0].stack) for e in shown if e[0].stack.frames)
    standings = [
        {"rank": each.rank, "host": each.host, "state": each.state, "in": each.waits_in or None}
        | next(({"file": p.file, "line": p.line} for p in _place(each)), {})
        for each in ranks
    ]
    return Finding(
        "collective-mismatch",
        summary,
        places.distinct(where),
        advice,
        (_side_by_side(groups), *stacks),
        {"ranks": standings},
        standing=Standing.CAUSE,
    )
