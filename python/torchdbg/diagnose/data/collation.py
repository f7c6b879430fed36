"""A batch that could not be collated: the odd sample, its key, and the step that made it so."""

import collections
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchdbg.diagnose.data import trails
from torchdbg.diagnose.data.seen import Seen, also, grouped, headline, listed
from torchdbg.diagnose.data.trails import Feature, Field, Step, Trail, key_name
from torchdbg.diagnose.findings import Exhibit, Finding, Location, Quote, Standing, Table
from torchdbg.process.records import Entry

# torch's collate takes either of each pair, or fails on them only now and then.
_ALIKE = ({"int", "float", "bool"}, {"list", "tuple"}, {"Tensor", "ndarray"})


@dataclass
class _Form:
    """The samples of one structure, shape and dtype."""

    trails: list[Trail]
    count: float
    indices: list[Any]
    picture: str | None = None

    def __post_init__(self) -> None:
        self.features = trails.features(self.trails[0].sample)

    def at(self, key: tuple[Any, ...]) -> Field | None:
        return next((each for each in self.trails[0].sample if tuple(each["key"]) == key), None)

    def text(self, key: tuple[Any, ...]) -> str:
        found = self.at(key)
        if found and found["has_members"] and found["shape"] is not None:
            return f"a {found['type']} of {found['shape'][0]}"
        return found["text"] if found else "missing"


def findings(seen: Seen) -> Iterator[Finding]:
    entries = seen.entries("collate")
    made = [_finding(seen, each) for each in entries]
    same = ("dataset", "key", "transform")
    for group in grouped(made, lambda each: str([each.facts.get(name) for name in same])):
        group.sort(key=lambda each: each.standing)
        indices = [index for each in group for index in _indices(each)]
        summary = group[0].summary + also(indices, len(entries))
        facts = {**group[0].facts, "indices": list(dict.fromkeys(indices))}
        yield dataclasses.replace(group[0], summary=summary, facts=facts)


def _indices(finding: Finding) -> list[Any]:
    indices = finding.facts.get("indices")
    return indices if isinstance(indices, list) else []


def _oddest(forms: list[_Form], others: list[_Form], within: Any) -> tuple[Feature, Any] | None:
    """The difference that is likeliest to matter, and the value that most samples have."""
    ranked = []
    for feature in dict.fromkeys(each for form in forms for each in form.features):
        key, aspect = feature
        values = {form.features.get(feature) for form in forms}
        if len(values) == 1 or (None in values and aspect != "type"):
            continue
        if within is not None and list(key[: len(within)]) != within:
            continue
        votes: dict[object, float] = collections.defaultdict(float)
        for form in forms + others:
            votes[form.features.get(feature)] += form.count
        usual = max(votes, key=votes.__getitem__)
        is_rule = votes[usual] > sum(votes.values()) / 2
        is_mild = aspect == "dtype" or (aspect == "type" and any(values <= k for k in _ALIKE))
        order = len(key) if within is not None else 0, is_mild and within is not None, not is_rule
        ranked.append(((*order, aspect != "type", is_mild), feature, usual if is_rule else ...))
    return min(ranked, key=lambda each: each[0])[1:] if ranked else None


def _holds(fields: list[Field], wanted: Field) -> bool:
    return any(all(e[name] == wanted[name] for name in ("type", "dtype", "shape")) for e in fields)


def _maker(trail: Trail, wanted: Field | None) -> Step | None:
    """The step that gave a value the form that it ends with."""
    if wanted is None:
        return None
    return trails.origin(trail.roots, lambda step, side: _holds(step.facts[side], wanted))


def _culprit(trail: Trail, wanted: Field | None, usual: list[Trail]) -> Step | None:
    def is_odd(step: Step, side: str) -> bool:
        verdict = trails.deviates(step, side, usual)
        return bool(wanted and _holds(step.facts[side], wanted)) if verdict is None else verdict

    return trails.origin(trail.roots, is_odd) or next(iter(trail.roots), None)


def _finding(seen: Seen, entry: Entry) -> Finding:
    loader = seen.loader(entry)
    forms = [
        _Form(list(map(Trail, each["trails"])), each["count"], each["indices"], each["picture"])
        for each in entry["forms"]
    ]
    share = entry["earlier_count"] / max(len(entry["earlier"]), 1)
    others = [_Form([Trail(each)], share, []) for each in entry["earlier"]]
    others += [_Form([Trail(each)], 1, []) for each in seen.pipelines(loader)]
    own = [each for each in entry["frames"] if each["is_own"]][-1:]
    collate = [Location(each["file"], each["line"], "fails to collate") for each in own]
    failure = "".join(f"{e['function']} ({collate[0]}) raised {headline(entry)}. " for e in own)
    oddest = _oddest(forms, others, entry["key"])
    if not forms or (oddest is None and entry["key"] is None):
        summary = failure or f"{loader.title} could not collate a batch: {headline(entry)}. "
        batch = [index for each in forms for index in each.indices]
        summary += f"Its samples, {listed(batch)}, are alike in form." if batch else ""
        advice = "Check that collate_fn takes samples of the form shown."
        return seen.finding(entry, "collation", summary.strip(), collate, advice, _batch(forms, ()))

    feature, usual_value = oddest or ((tuple(entry["key"]), "type"), ...)
    key = feature[0]
    has_rule = usual_value is not ...
    odd = [f for f in forms if f.features.get(feature) != usual_value] if has_rule else forms
    usual = [f for f in forms + others if f.features.get(feature) == usual_value] * has_rule
    peers = [each for form in usual for each in form.trails]
    trail, wanted = odd[0].trails[0], odd[0].at(key)
    maker = _maker(trail, wanted)
    step = _culprit(trail, wanted, peers) if has_rule else maker
    what = f"{key_name(key)} is {odd[0].text(key)}"
    if has_rule:
        summary = f"{trail.name(entry)} breaks collation: {what}, "
        summary += f"where the others have {usual[0].text(key)}."
        advice = _advice(feature, wanted, step.name if step else "the dataset")
    elif oddest:
        other = next(f for f in forms if f.features.get(feature) != odd[0].features.get(feature))
        summary = f"The samples of a batch differ: in {trail.name(entry)} {what}, "
        summary += f"and in {other.trails[0].name(entry)} it is {other.text(key)}."
        advice = "Bring the samples to one size, or give the loader a collate_fn that pads them."
    else:
        summary = f"{trail.name(entry)} cannot be collated: {what}, like the rest of its batch."
        summary += f" torch says {headline(entry)}."
        advice = "Return tensors, arrays, numbers or strings, or give the loader a collate_fn."

    locations = trails.places(step, loader, "makes it so") if step else []
    if step:
        given = step.given
        summary += f" It comes from {step.name} ({locations[0]})"
        summary += f", which turned {given} into {step.made}." if given else "."
    if maker and step is not maker and not maker.facts["is_dataset"]:
        locations += (where := trails.places(maker, loader, "gives it its last form"))
        summary += f" {maker.name} ({where[0]}) gave it its last form."
    exhibits: list[Exhibit] = [
        *trail.table(f"The steps of sample {trail.index}", peers),
        *_batch(forms, key),
        Quote("The error that this caused", f"{entry['type']}: {entry['message']}"),
        *trails.pictured(odd[0].picture, f"Sample {trail.index}"),
    ]
    return seen.finding(
        entry,
        "collation",
        f"{summary} {failure}".strip(),
        locations + collate,
        advice,
        exhibits,
        Standing.WARNING,
        index=trail.index,
        indices=[index for each in odd for index in each.indices] * has_rule,
        key=trails.key_fact(key),
        transform=step and step.name,
    )


def _advice(feature: Feature, wanted: Field | None, who: str) -> str:
    if wanted is None:
        return f"Have {who} give every sample that key, or give the loader a collate_fn."
    if wanted["type"] == "NoneType":
        return f"Have {who} return a value on every path, or drop such samples in a collate_fn."
    if feature[1] in ("type", "dtype"):
        return f"Have {who} give the same {feature[1]} for every sample."
    return f"Have {who} give the same shape for every sample, or pad them in a collate_fn."


def _batch(forms: list[_Form], key: tuple[Any, ...]) -> list[Table]:
    rows = [
        (", ".join(map(str, each.indices)) + ", ..." * (each.count > len(each.indices)), text)
        for each in forms
        for text in [each.text(key) if key else each.trails[0].sample[0]["text"]]
    ]
    return [Table("The batch", ("samples", key_name(key)), tuple(rows))] if rows else []
