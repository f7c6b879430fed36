"""Exceptions: each told once, where it was raised, and not again where it was passed along."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from torchdbg.agent.exceptions import ENDS_THREAD, PASSED
from torchdbg.diagnose import places
from torchdbg.diagnose.endings import last_errors
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Exhibit, Finding, Frames, Quote, Standing
from torchdbg.errors import TorchdbgError
from torchdbg.process.records import Entry
from torchdbg.stack.folding import native_fold
from torchdbg.stack.frames import Frame, Stack
from torchdbg.symbols.binary import open_binary
from torchdbg.symbols.names import short_name

# Where a process finds out that another has gone.
_BETWEEN_PROCESSES = (
    "/torch/utils/data/dataloader.py",
    "/torch/utils/data/_utils/signal_handling.py",
    "/multiprocessing/",
    "/concurrent/futures/",
    "/torch/distributed/",
    "/subprocess.py",
)
# How it is told. Any other error from there is about that process's own doing.
_ECHO = re.compile(
    r"""^(Connection\w*Error|BrokenPipeError|EOFError|FileNotFoundError|Broken\w+|Dist\w*Error
          |Process(Exited|Raised)Exception|ChildFailedError|SignalException|CalledProcessError):
      | DataLoader\ worker\ \(pid | DataLoader\ timed\ out | Pin\ memory\ thread\ exited
      | received\ 0\ items | [Tt]imed\ out | wait\ timeout
      | NCCL\ (error|comm) | monitoredBarrier | /gloo/""",
    re.VERBOSE,
)
_LONGEST_SUMMARY = 300


def diagnose(evidence: Evidence) -> Iterator[Finding]:
    passed = [each for each in evidence.entries["error"] if each["fate"] == PASSED]
    unguarded = {each["pid"] for each in evidence.entries["unguarded"]}
    groups: dict[object, list[tuple[Entry, Entry]]] = {}
    for last in last_errors(evidence):
        error = _origin(last, passed)
        # Whoever interrupts a job is not surprised that its processes lose each other.
        is_expected = evidence.passed_on and is_echo(error)
        if error["pid"] not in unguarded and not is_expected:
            place = tuple(places.located(places.python_stack(error["stack"])))
            groups.setdefault((error["type"], place), []).append((error, last))
    has_own = any(
        last["pid"] == evidence.pid and last["fate"] != ENDS_THREAD and not is_echo(error)
        for group in groups.values()
        for error, last in group
    )
    for (error, last), *alike in groups.values():
        finding = _finding(error, last, [each for each, _ in alike], evidence)
        if not _is_another_program(last, evidence):
            yield finding
        elif evidence.has_failed:
            # Scripts run commands that they expect to fail.
            yield dataclasses.replace(finding, standing=Standing.WARNING) if has_own else finding


def _is_another_program(error: Entry, evidence: Evidence) -> bool:
    member = evidence.members.get(error["pid"])
    is_ours = error["label"] or error["pid"] == evidence.pid or (member and member.is_copy)
    return not is_ours


def _origin(error: Entry, passed: list[Entry]) -> Entry:
    """The one that a worker sent, if this is its copy."""
    said = "\n".join(each["message"] for each in (error, *error["causes"]))
    for each in reversed(passed):
        # A pool sends the text of the traceback.
        quoted = all(f'File "{file}", line {line},' in said for file, line, _ in each["stack"][:2])
        is_copy = quoted and each["stack"] and each["message"].strip() in said
        if error["sender"] == [each["pid"], each["number"]] or (is_copy and not error["sender"]):
            return each
    return error


def is_echo(error: Entry) -> bool:
    """Whether it may only tell that another process has gone, or has not come."""
    newest = places.python_stack(error["stack"]).first_python()
    # A backward pass under DistributedDataParallel has only gloo's words to show for it.
    is_there = places.is_inside(newest, *_BETWEEN_PROCESSES) or "/gloo/" in error["message"]
    return (
        is_there and not error["sender"] and bool(_ECHO.search("{type}: {message}".format(**error)))
    )


def joined_stack(error: Entry) -> Stack:
    """The C++ frames at the throw, on top of the traceback."""
    pythons = places.python_stack(error["stack"]).frames
    left_out = error["depth"] - len(pythons)
    problems = (f"its {left_out} oldest frames are left out",) * bool(left_out)
    natives = [_native(Path(library), offset) for library, offset in error["throw"]]
    # The stack starts where the fault was found.
    while len(natives) > 1 and natives[0].fold:
        del natives[0]
    return Stack((*natives, *pythons), problems)


def _native(library: Path, offset: int) -> Frame:
    symbol = None
    with contextlib.suppress(TorchdbgError):
        symbol = open_binary(library).index.at(offset)
    name = short_name(symbol.name) if symbol else f"{library.name}+{offset:#x}"
    return Frame(name, False, library=library, fold=native_fold(name, None))


def _finding(error: Entry, last: Entry, alike: list[Entry], evidence: Evidence) -> Finding:
    stack = joined_stack(error)
    pythons = [each for each in stack.frames if each.is_python]
    tensors = ((pythons[depth], name, text) for depth, name, text in error["tensors"])
    tables, origins = places.involved(tensors, stack)
    where = places.located(stack, "raises")
    who = evidence.name(error["pid"], error["label"])
    others = dict.fromkeys(evidence.name(each["pid"], each["label"]) for each in alike)
    others.pop(who, None)
    message = error["message"].strip()
    head = message.partition("\n")[0][:_LONGEST_SUMMARY]

    exhibits: list[Exhibit] = [Quote("Its whole message", message)] * (head != message)
    exhibits += [Frames(f"Stack of {who}", stack), *tables]
    for cause in error["causes"]:
        if cause["stack"]:
            said = cause["message"].strip().partition("\n")[0][:_LONGEST_SUMMARY]
            exhibits.append(Frames(f"Before that, {cause['type']}: {said}", joined_stack(cause)))
    thrower = places.working_function(stack)
    whose = f"a thread of {who}" if last["fate"] == ENDS_THREAD else who
    summary = (
        f"{error['type']}{places.at(where)}"
        + f" in {whose}" * (error["pid"] != evidence.pid or whose != who)
        + f" (and {', '.join(others)})" * bool(others)
        + f", {error['doing']}" * bool(error["doing"])
        + f": {head}" * bool(head)
    )
    return Finding(
        "exception",
        summary,
        (*where, *origins),
        _advice(error),
        tuple(exhibits),
        {
            "process": who,
            "pid": error["pid"],
            "index": error["index"],
            "type": error["type"],
            "message": error["message"],
            "thrown_in": thrower.function if thrower else None,
        },
        evidence.command("attach"),
        evidence.standing,
        error["time"],
        may_be_echo=error is last and is_echo(error),
    )


def _advice(error: Entry) -> str:
    advice = "`attach` stops at this exception, with its frames' variables."
    if error["doing"]:
        advice += " `run --data` shows what each transform made of the sample."
    if error["throw"]:
        advice += " To stop in C++ before the throw, add `-b c10::Error::Error`."
    return advice
