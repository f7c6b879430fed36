"""Deciding that a job hangs, on this machine and the others, and saying why."""

import dataclasses
import time
from collections.abc import Callable, Iterator

from torchdbg.diagnose import collectives, deadlocks, forks, places, stalls
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding, Standing
from torchdbg.diagnose.lost_nodes import lost_nodes
from torchdbg.diagnose.ranks import BLOCKED, DIED, LEFT, WAITS, Rank, ranks_of
from torchdbg.diagnose.scene import Scene
from torchdbg.diagnose.statements import Node, Statement
from torchdbg.supervise import scenes
from torchdbg.supervise.activity import Activity
from torchdbg.supervise.job import Job
from torchdbg.supervise.nodes import HANG, Nodes

HANG_STATUS = 124

# How long a job must have been quiet for Ctrl-C, or another machine's failure, to ask why.
_SHORT_QUIET = 2.0
_UNASKED_QUIET = 4.0
_MOST_STACKS = 8


def _known_hangs(scene: Scene) -> list[Finding]:
    at_forks = list(forks.diagnose(scene))
    # A child that waits for a lock which it has inherited as its own also looks like a ring.
    told = {tid for each in at_forks for tid in _threads_of(each)}
    lines = {each.locations[:1] for each in at_forks}
    others = (each for each in deadlocks.diagnose(scene) if each.locations[:1] not in lines)
    return [*at_forks, *(each for each in others if told.isdisjoint(_threads_of(each)))]


def _threads_of(finding: Finding) -> list[int]:
    tids = finding.facts.get("threads")
    return tids if isinstance(tids, list) else []


class HangWatch:
    def __init__(
        self, job: Job, seconds: float | None, failures: Callable[[], list[Finding]]
    ) -> None:
        """`failures` gives what this machine has found so far, apart from hangs."""
        self._job = job
        self._seconds = seconds
        self._failures = failures
        self._activity = Activity(job.family, job.evidence.entries["liaison"])
        self._interval = min(max((seconds or 4) / 4, 0.1), 1.0)
        self._nodes = Nodes(job, self._statement)
        self._next_sample = self._next_look = 0.0
        self._has_told = self._is_suspect = False
        # The latest look that showed a hang. A thread that polls can spoil any single one.
        self._scene: Scene | None = None
        # What was seen at the end, here and elsewhere.
        self._hangs: list[Finding] = []
        self._ranks: list[Rank] | None = None
        self._others: list[Node] = []
        self._is_hung = False

    def tick(self) -> None:
        job, now = self._job, time.monotonic()
        if job.evidence.status is not None:
            return
        if end := self._nodes.listen():
            self._conclude(self._seconds or _SHORT_QUIET, end)
        elif now >= self._next_sample:
            started = time.thread_time()
            self._activity.sample()
            # However many threads there are, this takes a small share of a core.
            self._next_sample = now + max(self._interval, 30 * (time.thread_time() - started))
            if self._seconds and not job.evidence.passed_on:
                self._check(self._seconds, now)
            elif not self._has_told and self._activity.quiet_for >= _UNASKED_QUIET:
                self._hint(now)

    def _hint(self, now: float) -> None:
        """Without --hang the job is left to run, but a sure hang is still worth a line."""
        if now >= self._next_look:
            self._next_look = now + self._activity.quiet_for
            if self._is_hopeless(_UNASKED_QUIET):
                self._tell_once("the job looks hung. Ctrl-C ends it, and says why.")

    def _is_hopeless(self, seconds: float) -> bool:
        own = self._statement(seconds)
        if own.is_stalled and any(map(_is_a_cause, self._failures())):
            return True  # As a pool does when it has lost a worker.
        return own.is_hopeless or (collectives.is_hopeless(own.ranks) and self._nodes.is_alone)

    def _check(self, seconds: float, now: float) -> None:
        unguarded = self._job.evidence.entries["unguarded"]
        if len(unguarded) > 1 and unguarded[-1]["time"] - unguarded[0]["time"] > seconds:
            self._job.end(HANG_STATUS)  # A pool replaces its dying children without end.
        elif self._activity.quiet_for < seconds:
            self._is_suspect, self._scene = False, None
        elif now >= self._next_look:
            started = time.thread_time()
            own = self._statement(seconds)
            cost = time.thread_time() - started
            was_suspect, self._is_suspect = self._is_suspect, self._is_hang(own, seconds)
            # A job that woke just as we looked has shown it by the next sample.
            if was_suspect and self._is_suspect:
                self._conclude(seconds, HANG)
            elif not self._is_suspect:
                self._next_look = time.monotonic() + max(seconds / 2, 20 * cost)

    def _is_hang(self, own: Statement, seconds: float) -> bool:
        is_worth_asking = (
            own.is_stalled or own.is_hopeless or any(e.state == WAITS for e in own.ranks)
        )
        others = self._nodes.ask(seconds) if is_worth_asking else []
        said = [own, *(each.statement for each in others if each.statement)]
        ranks = [rank for each in said for rank in each.ranks]
        if any(each.is_hopeless for each in said):
            return True
        if (
            collectives.is_hopeless(ranks)
            and all(each.ranks for each in said)
            and not self._lacks(ranks)
        ):
            return True
        if not all(each.is_stalled for each in said):
            return False
        is_lost = any(each.host and not each.statement for each in others)
        waiting = [each for each in ranks if each.state == WAITS]
        if waiting and self._lacks(ranks) and not is_lost:
            where = places.at(places.located(waiting[0].stack))
            self._tell_once(
                f"rank {waiting[0].rank} has waited {seconds:g} s in {waiting[0].waits_in}{where}. "
                "Other ranks cannot be seen from here and may be working, so it is left to run."
            )
            return False
        return True

    def _lacks(self, ranks: list[Rank]) -> bool:
        """Whether some ranks belong to another launcher, as under srun or mpirun."""
        has_gone = any(each.state in (LEFT, DIED) for each in ranks)
        worlds = self._job.evidence.entries["world"][-1:]
        return not has_gone and any(each["size"] > len(ranks) for each in worlds)

    def _tell_once(self, text: str) -> None:
        if not self._has_told:
            self._has_told = True
            self._job.tell(text)

    def _statement(self, seconds: float) -> Statement:
        if self._activity.quiet_for < seconds:
            self._scene = None
            return Statement(ranks=ranks_of(self._job.evidence, None))
        scene = scenes.look(self._job, self._activity, seconds)
        excuse, hangs = stalls.excuse(scene), _known_hangs(scene)
        if any(each.is_busy for each in scene.threads):
            # The work may be all that the job still wants, unless a main thread is caught too.
            mains = (each for each in scene.threads if each.is_main)
            caught = {each.tid for main in mains for each in deadlocks.chain_from(main, scene)}
            hangs = [each for each in hangs if not caught.isdisjoint(_threads_of(each))]
        if self._seconds and not hangs and (doubt := stalls.doubt(scene)):
            self._tell_once(f"no progress for {seconds:g} s, but that is no hang while {doubt}")
        self._scene = scene if hangs or not excuse else self._scene
        return Statement(not excuse, bool(hangs), ranks_of(self._job.evidence, scene))

    def _conclude(self, seconds: float, end: str) -> None:
        def last() -> Statement:
            self._examine(seconds, is_hung=end == HANG)
            return Statement(ranks=self._ranks or [], findings=[*self._failures(), *self._hangs])

        self._others = self._nodes.conclude(seconds, end, last)
        if end == HANG:
            self._job.end(HANG_STATUS)

    def _examine(self, seconds: float, is_hung: bool) -> None:
        scene = (is_hung and self._scene) or scenes.look(self._job, self._activity, seconds)
        self._is_hung = is_hung

        def explain() -> list[Finding]:
            is_stalled = is_hung and not stalls.excuse(scene) and scene.threads
            return _known_hangs(scene) or ([stalls.diagnose(scene)] if is_stalled else [])

        if is_hung:
            wanted = {tid for each in explain() for tid in _threads_of(each)}
            living = self._job.family.living
            ranks = [pid for pid, each in living.items() if each.record.is_rank][:_MOST_STACKS]
            threads = [each for each in scene.threads if each.tid in wanted or each.tid in ranks]
            scenes.add_native_frames(self._job, threads)
        self._hangs, self._ranks = explain(), ranks_of(self._job.evidence, scene)

    def on_interrupt(self) -> None:
        """Whoever gives up on a quiet job wants to know why it was quiet."""
        if self._is_hopeless(_SHORT_QUIET):
            self._examine(_SHORT_QUIET, is_hung=True)

    def diagnose(self, evidence: Evidence) -> Iterator[Finding]:
        theirs = [
            _from(node, e)
            for node in self._others
            if node.statement
            for e in node.statement.findings
        ]
        lost = [each for each in self._others if each.statement is None]
        found = [*self._hangs, *theirs]
        ranks = self._ranks if self._ranks is not None else ranks_of(evidence, None)
        ranks = [*ranks, *(r for e in self._others if e.statement for r in e.statement.ranks)]
        ranks.sort(key=lambda each: each.rank)
        causes = [e for e in (*self._failures(), *found) if _is_a_cause(e)]
        is_over = self._is_hung or (evidence.status and not evidence.passed_on)
        mismatch = collectives.diagnose(ranks) if is_over and not causes else None
        if lost:
            waits = [each for each in ranks if each.state == WAITS]
            yield lost_nodes(lost, self._nodes.trouble, waits, is_cause=not (causes or mismatch))
        if mismatch:
            yield mismatch
        # Where ranks only wait for each other, or for a lost machine, that has been said.
        is_said = (mismatch or lost or causes) and not any(each.state == BLOCKED for each in ranks)
        yield from (each for each in found if not (is_said and each.kind == "stall" and ranks))


def _is_a_cause(finding: Finding) -> bool:
    is_gloos = finding.kind == "crash" and "gloo" in finding.summary
    is_vague = finding.may_be_echo or finding.kind == "stall" or is_gloos
    return finding.standing < Standing.WARNING and not is_vague


def _from(node: Node, finding: Finding) -> Finding:
    return dataclasses.replace(
        finding,
        summary=f"On {node.title}: {finding.summary}",
        facts={**finding.facts, "node": node.number, "host": node.host},
    )
