"""NaN or inf in a sample."""

import ast
from collections.abc import Iterator

from torchdbg.diagnose.data import trails
from torchdbg.diagnose.data.seen import Seen, also, grouped, listed
from torchdbg.diagnose.data.trails import Step, Trail
from torchdbg.diagnose.findings import Exhibit, Finding, Standing
from torchdbg.process.records import Entry

_RISKY = {"log", "log2", "log10", "log1p", "sqrt", "rsqrt", "exp", "pow", "div", "divide", "half"}
_RISKY |= {"acos", "asin", "arccos", "arcsin", "atanh", "logit", "reciprocal", "nan", "inf"}


def findings(seen: Seen) -> Iterator[Finding]:
    def fault(entry: Entry) -> tuple[object, ...]:
        return entry["loader"], *(each for each in entry["key"] if isinstance(each, str))

    for group in grouped(seen.entries("spoilt"), fault):
        # Where one sample's steps leave it open, another's may tell.
        sure = [each for each in group if not _doubted(Trail(each["trail"]))]
        for same in grouped(sure, _maker_name) or [group]:
            yield _finding(seen, same + [each for each in group if each not in sure + same])


def _maker(trail: Trail) -> Step | None:
    return trails.origin(trail.roots, lambda step, side: bool(step.facts[f"spoilt_{side}"]))


def _maker_name(entry: Entry) -> str:
    maker = _maker(Trail(entry["trail"]))
    return maker.name if maker else ""


def _doubted(trail: Trail) -> list[Step]:
    """The steps whose result was written to before it could be read."""
    return [each for each in trail.steps if each.facts["spoilt_output"] is None]


def _risky_line(step: Step) -> int | None:
    """Its one line that can make such a value."""
    lines = set()
    for node in trails.body(step.facts["file"], step.facts["first_line"]):
        match node:
            case ast.BinOp(_, ast.Div() | ast.Pow(), by) | ast.AugAssign(_, ast.Div(), by):
                is_risky = not isinstance(by, ast.Constant) or not by.value
            case ast.Attribute(attr=name) | ast.Name(name) | ast.Constant(str(name)):
                is_risky = name.rstrip("_") in _RISKY
            case _:
                continue
        if is_risky:
            lines.add(node.lineno)
    return lines.pop() if len(lines) == 1 else None


def _finding(seen: Seen, group: list[Entry]) -> Finding:
    entry = group[0]
    trail, loader, found = Trail(entry["trail"]), seen.loader(entry), entry["found"]
    amounts = [(found["nan"], "NaN"), (found["inf"], "inf")]
    key = trails.key_name(entry["key"])
    if found["first"]:
        what = listed(f"{count:,} {name}" for count, name in amounts if count)
        what = f"{key} has {what} among {found['size']:,} values, the first at {found['first']}"
    else:
        what = f"{key} is {'NaN' if found['nan'] else 'inf'}"
    summary, locations = f"{trail.name(entry)}: {what}.", []
    advice = "Mend or leave out that sample."
    step = _maker(trail)
    if step:
        line = _risky_line(step) if step.facts["is_own"] else None
        locations = trails.places(step, loader, "gives NaN or inf", line)
        given = step.given
        summary += f" It comes from {step.name} ({locations[0]})"
        if doubted := [each for each in _doubted(trail) if each not in step.lineage()]:
            names = listed(dict.fromkeys(each.name for each in doubted))
            summary += f", or from {names}, whose result was changed in place"
            advice = "--data-trace reads each result at once, and tells which step it is."
        else:
            summary += f", whose input ({given}) was finite" * bool(given)
            advice = f"Guard {step.name} against that case, or mend or leave out the sample."
        summary += "."
    else:
        summary += f" It is so as {loader.title} gets it."
    indices = [each["trail"]["index"] for each in group]
    picture = next(filter(None, (each["picture"] for each in group[:1])), None)
    exhibits: list[Exhibit] = [
        *trail.table(f"The steps of sample {trail.index}"),
        *trails.pictured(picture, f"Sample {trail.index}, with NaN and inf in pink"),
    ]
    return seen.finding(
        entry,
        "sample-nan",
        summary + also(indices, len(group)),
        locations,
        advice,
        exhibits,
        Standing.CAUSE,
        index=trail.index,
        indices=list(dict.fromkeys(indices)),
        key=trails.key_fact(entry["key"]),
        transform=step and step.name,
    )
