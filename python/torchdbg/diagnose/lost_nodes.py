"""Machines of a job that did not answer."""

from collections.abc import Sequence

from torchdbg.diagnose import places
from torchdbg.diagnose.findings import Finding, Frames, Standing
from torchdbg.diagnose.ranks import Rank
from torchdbg.diagnose.statements import Node


def lost_nodes(
    lost: Sequence[Node], trouble: str | None, waiting: Sequence[Rank], is_cause: bool
) -> Finding:
    """`trouble` is why the store could not be reached, in which case none of them could."""
    names = [
        each.title
        + f" with rank{'s' * (len(each.ranks) > 1)} {', '.join(map(str, each.ranks))}"
        * bool(each.ranks)
        for each in lost
    ]
    summary = f"No answer came from {'; '.join(names[:8])}" + f" and {len(lost) - 8} more" * bool(
        lost[8:]
    )
    summary += f", as {trouble}" * bool(trouble)
    where = places.located(waiting[0].stack, f"rank {waiting[0].rank}") if waiting else ()
    if waiting:
        summary += f". Rank {waiting[0].rank} is in {waiting[0].waits_in}{places.at(where)}"
    was_known = any(each.host for each in lost)
    return Finding(
        "lost-node",
        summary,
        where,
        "See that machine's own log: it may have been stopped, preempted or cut off."
        if was_known
        else "Start torchrun under `torchdbg run` on every node, so that all can be asked.",
        tuple(Frames(f"Stack of rank {each.rank}", each.stack) for each in waiting[:1]),
        {"nodes": [{"node": e.number, "host": e.host, "ranks": e.ranks} for e in lost]},
        standing=Standing.CAUSE if is_cause and was_known else Standing.WARNING,
    )
