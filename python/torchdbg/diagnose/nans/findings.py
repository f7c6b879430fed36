"""Findings from the harm that each process saw, with origins followed across processes."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from torchdbg.agent.nans.entries import COMPUTED, OUTSIDE, SINKS
from torchdbg.agent.recorder.record import NOBODY
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Exhibit, Finding, Location, Standing, Table
from torchdbg.diagnose.nans import wording
from torchdbg.diagnose.nans.advice import advice
from torchdbg.diagnose.nans.kernels import kernels_of
from torchdbg.diagnose.nans.origins import Json, Operand, Story
from torchdbg.errors import TorchdbgError
from torchdbg.operators.sites import Site, Sites

_TRAINING = ("loss", "gradient", "parameter")


@dataclass
class Case:
    """All the harm that one culprit did."""

    story: Story
    sinks: list[str]
    # The process that made it, which may be a worker of the one that was harmed.
    pid: int
    has_optimizer: bool

    @property
    def harms_training(self) -> bool:
        return self.sinks[-1] in _TRAINING

    @property
    def harmed_step(self) -> int | None:
        """None for a script that does not train."""
        story = self.story
        if self.has_optimizer or story.steps:
            return story.steps
        is_training = story.rounds or self.harms_training or story.culprit.is_training
        return story.rounds if is_training else None

    @property
    def made_step(self) -> int | None:
        """None too for what was given and not made, or was made in a worker."""
        origin, harmed = self.story.culprit, self.harmed_step
        if harmed is None or origin.cause != COMPUTED or self.pid != self.story.pid:
            return None
        if self.has_optimizer or self.story.steps:
            return origin.steps
        # What comes between two rounds and harms the second, such as its batch, belongs to that.
        return min(origin.rounds + (origin.is_after_backward and not origin.node), harmed)

    @property
    def phase(self) -> str:
        origin = self.story.culprit
        if origin.node:
            return "backward"
        if origin.cause == OUTSIDE or (origin.record and origin.record.doing):
            return "data"
        return "update" if self.sinks == ["parameter"] and not origin.is_training else "forward"


def cases_in(entries: list[Json]) -> list[Case]:
    """The likeliest cause comes first."""
    stories = [Story.from_json(each) for each in entries if "origins" in each]
    excused = {each["pid"] for each in entries if each["kind"] in ("scaler", "skipped")}
    sent = {each.fingerprint: each for each in stories if each.kind == "sent"}
    groups: dict[tuple[int, float], list[Story]] = {}
    for each in stories:
        if each.kind == "harm" or (each.kind == "suspicion" and each.pid not in excused):
            groups.setdefault((each.pid, each.culprit.time), []).append(each)
    cases = [_case(group, sent) for group in groups.values()]
    cases.sort(key=lambda each: (not each.harms_training, each.story.culprit.time))
    distinct: dict[object, Case] = {}
    for case in cases:
        if not _is_from_another_rank(case, cases):
            origin = case.story.culprit
            place = origin.line and wording.location(origin.line)
            distinct.setdefault((origin.name, origin.node, place), case)
    return list(distinct.values())


def _case(group: list[Story], sent: dict[int | None, Story]) -> Case:
    first_harm = next((each for each in group if each.sink in _TRAINING), group[0])
    story = dataclasses.replace(first_harm, origins=max((e.origins for e in group), key=len))
    sinks = sorted({each.sink for each in group if each.sink}, key=SINKS.index)
    # That the loss was also printed is no news.
    sinks = [each for each in sinks if each in _TRAINING] or sinks
    case = Case(story, sinks, story.pid, any(e.has_optimizer for e in group))
    first = story.origins[0]
    if first.fingerprint is not None and (source := sent.get(first.fingerprint)):
        added = len(source.origins) - 1
        position = story.position + added if story.position else source.position
        origins = source.origins + story.origins[1:]
        case.story = dataclasses.replace(story, origins=origins, position=position)
        case.pid = story.pid if story.position else source.pid
    return case


def _is_from_another_rank(case: Case, cases: list[Case]) -> bool:
    """Summing the gradients gives one rank's NaN to all."""
    origin = case.story.culprit
    is_unexplained = origin.cause == OUTSIDE and case.pid == case.story.pid
    return (
        is_unexplained
        and bool(origin.record and origin.record.is_rank)
        and origin.base_name not in ("lift_fresh", "set")
        and any(e.story.pid != case.pid and e.story.culprit.time < origin.time for e in cases)
    )


def summary(case: Case, evidence: Evidence) -> str:
    origin, step = case.story.culprit, case.made_step
    label = origin.record.label if origin.record else ""
    doing = origin.record.doing if origin.record else ""
    process = evidence.name(case.pid, label) if label or case.pid != evidence.pid else ""
    who = ", ".join(filter(None, (process, doing)))
    when = f" in step {step}" * (step is not None) + f" ({who})" * bool(who)
    later = f" in step {case.harmed_step}" * (case.harmed_step != step)
    consequence = wording.consequence(case.story, case.sinks)
    return f"{wording.beginning(case.story, when)}. {consequence}{later}."


def findings(cases: list[Case], evidence: Evidence, sites: Sites) -> Iterator[Finding]:
    for position, case in enumerate(cases):
        story, origin = case.story, case.story.culprit
        # A NaN that was only printed is not what crashed the script.
        is_cause = case.harms_training or "error" in case.sinks or not evidence.status
        is_cause |= "choice" in case.sinks and origin.cause == COMPUTED
        kernel = None
        exhibits: list[Exhibit] = [wording.values_table(origin)]
        with contextlib.suppress(TorchdbgError):
            if origin.cause == COMPUTED and origin.number:
                kernel, ran = kernels_of(origin, sites)
                exhibits += [_kernel_table(ran)] * bool(ran)
        yield Finding(
            kind="nan",
            summary=summary(case, evidence),
            locations=_locations(story),
            advice=advice(story, case.sinks, bool(evidence.entries["nan compiler"])),
            exhibits=tuple(exhibits),
            facts=_facts(case, evidence, kernel),
            command=_command(case, evidence),
            standing=Standing.CAUSE if is_cause and not position else Standing.WARNING,
            time=origin.time,
        )


def _kernel_table(ran: list[tuple[str, Site]]) -> Table:
    rows = tuple((title, site.function or "", site.place) for title, site in ran)
    return Table("Kernels", (), rows)


def _locations(story: Story) -> tuple[Location, ...]:
    origin, mask, turn = story.culprit, story.mask, story.turn
    kind = wording.kind_of(origin)
    verb = "makes" if origin.cause == COMPUTED else "brings in"
    places = [
        (origin.place, f"{verb} the {kind}"),
        (origin.forward, "the forward call" if origin.place else f"its backward {verb} the {kind}"),
        (mask and mask.line, f"puts in the {mask and wording.kind_of(mask)}"),
        (turn and turn.line, f"{'its backward ' * bool(turn and turn.node)}turns it into NaN"),
        (story.place, f"it reaches {wording.HARMS[story.sink or '']}"),
    ]
    found: dict[tuple[str, int], Location] = {}
    for place, note in places:
        if place:
            found.setdefault((place.file, place.line), wording.location(place, note))
    return tuple(found.values())


def _command(case: Case, evidence: Evidence) -> str:
    origin = case.story.culprit
    if evidence.entries["nan compiler"]:
        return f"TORCHDYNAMO_DISABLE=1 {evidence.command('run', '--nan')}"
    if not origin.number:
        return evidence.command("run", "--nan")
    # Each process counts for itself.
    is_exact = case.pid == evidence.pid and not origin.is_first_stop
    words: tuple[str, ...] = ("--nan-at", str(origin.number)) if is_exact else ("--nan",)
    if case.pid != evidence.pid and (record := origin.record):
        words += ("--rank", str(record.rank)) * (record.rank != NOBODY)
        words += ("--worker", str(record.worker)) * (record.worker != NOBODY)
    return evidence.command("attach", *words, "-x", "continue")


def _facts(case: Case, evidence: Evidence, kernel: Site | None) -> dict[str, object]:
    origin = case.story.culprit
    record, place = origin.record, origin.forward or origin.place
    return {
        "cause": origin.cause,
        "value": wording.kind_of(origin),
        "operator": origin.title or None,
        "node": origin.node,
        "phase": case.phase,
        "step": case.harmed_step if case.made_step is None else case.made_step,
        "module": place and place.module,
        "module_type": place and place.module_type,
        "kernel": kernel and dataclasses.asdict(kernel),
        "element": origin.index,
        "inputs": list(map(_operand, origin.inputs)),
        "result": _operand(origin.subject),
        "reached": case.sinks,
        "process": evidence.name(case.pid, record.label if record else ""),
        "pid": case.pid,
        "index": record.index if record else None,
    }


def _operand(operand: Operand) -> dict[str, object]:
    value = operand.value
    plain = value if value is None else str(value) if value.imag else value.real
    counts = dict(zip(("nan", "inf", "-inf"), operand.counts, strict=True))
    return dataclasses.asdict(operand) | {"value": plain, "counts": counts}
