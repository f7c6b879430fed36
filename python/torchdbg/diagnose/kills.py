"""Processes that were killed, or left without a word: their memory, and what kept it."""

import ast
import collections
import signal
from collections.abc import Iterator

from torchdbg.diagnose import places, sources
from torchdbg.diagnose.endings import sending, signal_name, unexplained_deaths
from torchdbg.diagnose.evidence import Evidence, Growth, Holder, Member
from torchdbg.diagnose.findings import Bars, Exhibit, Finding, Frames, Location
from torchdbg.gdb.debugger import FATAL_SIGNALS
from torchdbg.process.records import Entry

_MOST_BARS = 8


def amount(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def diagnose(evidence: Evidence) -> Iterator[Finding]:
    for member in unexplained_deaths(evidence):
        if (member.code or 0) > 0:
            yield _exit(member, evidence)
        elif signal_name(-(member.code or 0)) in FATAL_SIGNALS and not sending(member, evidence):
            yield _unseen_crash(member, evidence)
        else:
            yield _kill(member, evidence)


def _facts(member: Member, evidence: Evidence) -> dict[str, object]:
    return {
        "process": evidence.name_of(member.pid),
        "pid": member.pid,
        "index": member.record.index,
    }


def _exit(member: Member, evidence: Evidence) -> Finding:
    exits = (each for each in evidence.entries["exit"] if each["pid"] == member.pid)
    record = member.record
    entry: Entry = next(exits, {"stack": [], "doing": record.doing, "index": record.index})
    stack = places.python_stack(entry["stack"])
    where, doing = places.located(stack, "exits"), entry["doing"]
    return Finding(
        "exit",
        f"{evidence.name_of(member.pid)} exited with status {member.code}{places.at(where)}"
        + f", {doing}" * bool(doing)
        + ", and raised no exception",
        where,
        "Raise an exception in place of sys.exit() or os._exit(), so that the others are told. "
        "If native code called exit(), `attach -b exit` stops there.",
        (Frames("Its stack", stack),) * bool(where),
        _facts(member, evidence) | {"status": member.code, "index": entry["index"]},
        time=member.seen,
    )


def _unseen_crash(member: Member, evidence: Evidence) -> Finding:
    name, doing = signal_name(-(member.code or 0)), member.record.doing
    return Finding(
        "crash",
        f"{evidence.name_of(member.pid)} crashed with {name}"
        + f", {doing}" * bool(doing)
        + ". There is no stack: a thread overflowed its own, or a library took the signal",
        (),
        "With a C++ breakpoint set, `attach` has gdb there to see the crash. So has a core file.",
        facts=_facts(member, evidence) | {"signal": name},
        standing=evidence.standing,
        time=member.seen,
    )


def _kill(member: Member, evidence: Evidence) -> Finding:
    number, growth = -(member.code or 0), member.growth
    sizes, grown = growth.sizes, growth.bytes
    by_oom = number == signal.SIGKILL and any(member.oom_kills.values())
    sent = sending(member, evidence)
    sender = places.located(places.python_stack(sent["stack"]), "sent the signal") if sent else ()

    summary = f"{evidence.name_of(member.pid)} was killed by {signal_name(number)}"
    summary += f" at {member.record.doing}" * bool(member.record.doing)
    where: tuple[Location, ...] = ()
    exhibits: list[Exhibit] = []
    if growth.is_notable and number == signal.SIGKILL:
        blame, where = behind(growth)
        summary += f", after it grew by {amount(grown)} to {amount(sizes[-1][1])}{blame}"
        exhibits.append(_chart(sizes))
        exhibits += [Frames("Its stack when it last grew", each) for each in growth.stacks[-1:]]
    elif sizes and number == signal.SIGKILL:
        summary += f". It had not grown, and held {amount(sizes[-1][1])}"

    if sent:
        summary += f". The signal came from {evidence.name(sent['pid'], sent['label'])}"
        summary += places.at(sender) * (not where)
    if number == signal.SIGKILL:
        moved = ", ".join(f"{name} +{count}" for name, count in member.oom_kills.items() if count)
        unmoved = "did not move" if member.oom_kills else "cannot be read"
        summary += f". The kernel's OOM counter {f'moved ({moved})' if by_oom else unmoved}"
    return Finding(
        "killed",
        summary,
        where or sender,
        _advice(growth if where else None, by_oom, bool(sent)),
        tuple(exhibits),
        _facts(member, evidence)
        | {
            "signal": signal_name(number),
            "memory_bytes": sizes[-1][1] if sizes else None,
            "growth_bytes": grown,
            "oom_counter_moved": by_oom if member.oom_kills else None,
        },
        standing=evidence.standing,
        time=member.seen,
    )


def behind(growth: Growth) -> tuple[str, tuple[Location, ...]]:
    """The rest of a sentence about its growth, and the lines that it names."""
    for holder in growth.holders:
        if lines := _lines_of(holder):
            kept = f"{holder.items} more item{'s' * (holder.items != 1)}" * bool(holder.items)
            size = "with their graphs" if holder.has_graph else holder.size and amount(holder.size)
            how = ", ".join(filter(None, (kept, size or "")))
            how = f" ({how if holder.items or not holder.has_graph else 'every graph'})" * bool(how)
            return f": {lines[0]} keeps adding to `{holder.name}`{how}", lines
    seen = collections.Counter(
        e for stack in growth.stacks for e in places.located(stack, "grew it")
    )
    lines = tuple(each for each, _ in seen.most_common(1))
    return f", mostly{places.at(lines)}" * bool(lines), lines


def _lines_of(holder: Holder) -> tuple[Location, ...]:
    name = holder.name.replace("[...]", "").rpartition(".")[2]
    if holder.is_function_cache:
        return tuple(
            Location(file, node.decorator_list[0].lineno, "remembers every result")
            for file in holder.files
            for node in ast.walk(sources.parsed(file))
            if isinstance(node, ast.FunctionDef) and node.name == name and node.decorator_list
        )
    return tuple(
        Location(file, line, "keeps it")
        for file in holder.files
        for line in sources.filling_lines(file, name)
    )[:3]


def _chart(sizes: list[tuple[float, int]]) -> Bars:
    last = len(sizes) - 1
    chosen = (sizes[at] for at in sorted({n * last // (_MOST_BARS - 1) for n in range(_MOST_BARS)}))
    bars = tuple((f"{time - sizes[0][0]:.1f} s", round(size / 2**20)) for time, size in chosen)
    return Bars("Its memory", "MiB", bars)


def _advice(growth: Growth | None, by_oom: bool, was_sent: bool) -> str:
    if growth and any(each.has_graph for each in growth.holders[:1]):
        return "Keep `.item()` or `.detach()` of the tensor, so that its graph can be freed."
    if growth and growth.holders:
        return "Keep less there, or bound it. Every worker fills a copy of its own."
    if growth:
        return "Allocate less there, or give the job more memory. No growing variable was found."
    if by_oom:
        return "Others took the memory. Use fewer workers, or give the job more memory."
    if was_sent:
        return "The job sent this signal itself, so start at the line that sent it."
    return "The signal came from outside the job's Python. See the scheduler's log, or earlyoom's."
