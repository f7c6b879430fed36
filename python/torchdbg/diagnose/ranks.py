"""Where each rank stands, as plain data that can go from one machine to another."""

import contextlib
import socket
from dataclasses import dataclass, field
from typing import Any

from torchdbg.agent.exceptions import ENDS_PROCESS
from torchdbg.agent.recorder.collectives import KEPT, MOST_SITES, History, history_name
from torchdbg.diagnose import places
from torchdbg.diagnose.endings import last_errors, sending
from torchdbg.diagnose.evidence import Evidence, Member
from torchdbg.diagnose.exceptions import is_echo
from torchdbg.diagnose.scene import Process, Scene
from torchdbg.diagnose.stalls import may_go_on
from torchdbg.diagnose.waiting import owner_of, waits_for
from torchdbg.process.waits import Kind
from torchdbg.stack.frames import Stack

# It waits for other ranks; it has left; it waits for something else; it may still come; or it died.
WAITS, LEFT, BLOCKED, MOVES, DIED = "waits", "left", "blocked", "moves", "died"

# A rank that waits with its newest frame in one of these waits for the others.
_HIDDEN_COLLECTIVES = {
    "/torch/autograd/": "the gradients' all_reduce",
    "/torch/nn/parallel/distributed.py": "DistributedDataParallel",
    "/torch/distributed/utils.py": "DistributedDataParallel",
}


@dataclass(frozen=True)
class Collective:
    operation: str
    group: str
    members: list[int]
    # Its place among the group's, from 1. It is 0 for send and recv.
    number: int
    dtype: str
    size: int
    # The user's newest frames, each as [file, line, function].
    stack: list[Any]


@dataclass
class Rank:
    rank: int
    host: str
    state: str = MOVES
    # What it waits in or for.
    waits_in: str = ""
    stack: Stack = field(default_factory=lambda: Stack(()))
    # The last few hundred, oldest first.
    calls: list[Collective] = field(default_factory=list)
    # How often each "file:line" has led to one.
    uses: dict[str, int] = field(default_factory=dict)


def ranks_of(evidence: Evidence, scene: Scene | None) -> list[Rank]:
    """After a restart, the latest process of each number counts."""
    members = (each for each in evidence.members.values() if each.record.is_rank)
    latest = {each.record.rank: each for each in members}
    living = {each.pid: each for each in scene.processes} if scene else {}
    ranks = []
    for number, member in sorted(latest.items()):
        ranks.append(rank := Rank(number, socket.gethostname()))
        _read_history(rank, member.pid, evidence)
        if member.has_ended:
            _as_it_ended(rank, member, evidence)
        elif scene and member.pid in living:
            _as_it_waits(rank, living[member.pid], scene)
    return ranks


def _read_history(rank: Rank, pid: int, evidence: Evidence) -> None:
    sites = {each["site"]: each for each in evidence.entries["site"] if each["pid"] == pid}
    with contextlib.suppress(OSError, ValueError):
        history = History.from_buffer_copy((evidence.folder / history_name(pid)).read_bytes())
        for position in range(max(history.count - KEPT, 0), history.count):
            call = history.calls[position % KEPT]
            if site := sites.get(call.site):
                facts = {
                    key: site[key] for key in ("operation", "group", "members", "dtype", "stack")
                }
                rank.calls.append(Collective(number=call.number, size=call.size, **facts))
        for number, site in sites.items():
            for place in {f"{file}:{line}" for file, line, _ in site["stack"]}:
                rank.uses[place] = rank.uses.get(place, 0) + history.uses[number % MOST_SITES]


def _collective_in(stack: Stack, rank: Rank) -> str:
    pythons = [each for each in stack.frames if each.is_python and not each.fold]
    for path, name in _HIDDEN_COLLECTIVES.items():
        if pythons and places.is_inside(pythons[0], path):
            return name
    own = [
        e.function for e in pythons if places.is_inside(e, "/torch/distributed/distributed_c10d")
    ]
    named = [each for each in own if each.isidentifier() and each != "wrapper" and each[0] != "_"]
    return named[-1] if named else rank.calls[-1].operation if rank.calls else "a collective"


def _as_it_ended(rank: Rank, member: Member, evidence: Evidence) -> None:
    errors = [
        e for e in last_errors(evidence) if e["pid"] == member.pid and e["fate"] == ENDS_PROCESS
    ]
    if errors and is_echo(errors[0]):
        rank.state, rank.stack = WAITS, places.python_stack(errors[0]["stack"])
        rank.waits_in = _collective_in(rank.stack, rank)
    elif errors or (member.code and not sending(member, evidence)):
        rank.state = DIED
    elif not member.code:
        rank.state = LEFT


def _as_it_waits(rank: Rank, process: Process, scene: Scene) -> None:
    for thread in process.threads:
        if not thread.is_main:
            continue
        owner = owner_of(thread)
        is_transferring = any(
            each.is_busy and not each.stack.first_python() for each in process.threads
        )
        # With async_op the script itself calls wait(), which is native.
        is_native = owner is thread.stack.first_python() and thread.wait.kind is Kind.FUTEX
        is_native &= not (thread.wants or thread.after or thread.library.startswith("libgomp"))
        is_torchs = places.is_inside(owner, "/torch/distributed/", *_HIDDEN_COLLECTIVES)
        rank.stack = thread.stack
        if thread.is_busy or is_transferring:
            rank.waits_in = "is working"
        elif thread.wait.kind is not Kind.STOPPED and (
            is_torchs or (is_native and rank.calls and not thread.has_woken)
        ):
            rank.state, rank.waits_in = WAITS, _collective_in(thread.stack, rank)
        else:
            rank.state = MOVES if may_go_on(thread) else BLOCKED
            rank.waits_in = waits_for(thread, scene)
