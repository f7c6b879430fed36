"""A sample that raised an exception."""

from collections.abc import Iterator

from torchdbg.diagnose.data.seen import Seen, also, grouped, headline
from torchdbg.diagnose.data.trails import Step, Trail, deviates, origin, pictured, places
from torchdbg.diagnose.findings import Exhibit, Finding, Location, Quote
from torchdbg.process.records import Entry


def findings(seen: Seen) -> Iterator[Finding]:
    entries = [each for each in seen.entries("error") if not each["lacking"]]
    for group in grouped(entries, lambda e: (e["loader"], e["type"], str(e["frames"][-1:]))):
        group.sort(key=lambda each: not seen.was_fatal(each))
        yield _finding(seen, group)


def _failed(trail: Trail, entry: Entry) -> Step | None:
    """The innermost step that the error left. Another may have raised one that was caught."""
    if hooked := [each for each in trail.steps if each.facts["hook_raised"]]:
        return hooked[0]
    passed = {(each["file"], each["line"]) for each in entry["frames"]}
    files = {file for file, _ in passed}
    failed, steps = None, trail.roots
    while steps and (last := steps[-1].facts)["raised"]:
        is_unseen = last["line"] == last["first_line"]
        if failed and not is_unseen and last["file"] not in files:
            break
        if (
            failed
            and last["is_own"]
            and not is_unseen
            and (last["file"], last["line"]) not in passed
        ):
            break
        failed, steps = steps[-1], steps[-1].children
    return failed


def _upstream(failed: Step, usual: list[Trail]) -> Step | None:
    """The step that gave it an input unlike the other samples'."""
    for step in failed.lineage():
        if step.parent is None or not deviates(step, "input", usual):
            return None if step is failed else step
        earlier = step.parent.children[:-1]
        if found := origin(earlier, lambda each, side: deviates(each, side, usual)):
            return found
    return None


def _finding(seen: Seen, group: list[Entry]) -> Finding:
    entry = group[0]
    trail, loader = Trail(entry["trail"]), seen.loader(entry)
    usual = list(map(Trail, entry["usual"] + seen.pipelines(loader)))
    failed = _failed(trail, entry)
    own = [each for each in entry["frames"] if each["is_own"]]
    raised = [Location(e["file"], e["line"], "raises") for e in (own or entry["frames"])[-1:]]
    # Within a function of the user's, a library's is only an operation.
    while failed and failed.parent and failed.parent.facts["is_own"] and not failed.facts["is_own"]:
        if failed.facts["hook_raised"] or (failed.name[:1].isupper() and "." not in failed.name):
            break
        failed = failed.parent
    is_hook = bool(failed and failed.facts["hook_raised"])
    if failed and (is_hook or not failed.facts["is_own"]):
        raised = places(failed, loader, "raises") + raised[: len(own)]
    who = failed.name if failed else loader.name
    given = failed.given if failed else ""
    place = "".join(f" ({each})" for each in raised[:1])
    summary = (
        f"{trail.name(entry)}: {'a hook around ' * is_hook}{who}{place}"
        f"{f', given {given},' * bool(given)} raised {headline(entry)}."
    )
    advice = f"Mend or leave out that sample, or make {who} accept it."
    if failed and (source := _upstream(failed, usual)):
        raised += (where := places(source, loader, "makes it unlike the others"))
        summary += f" The sample is unlike the others from {source.name} ({where[0]}) on"
        peer = next(filter(None, (each.by_identity.get(source.identity) for each in usual)), None)
        if peer and source.facts["output"]:
            summary += f", which gave {source.made} and not {peer.made}"
        summary += "."
    indices = [each["trail"]["index"] for each in group]
    summary += also(indices, len(group))
    if not seen.was_fatal(entry) and seen.evidence.script.name:
        summary += " This did not end the script."
    exhibits: list[Exhibit] = [
        *trail.table(f"The steps of sample {trail.index}", usual),
        *[Quote("The whole message", entry["message"])] * ("\n" in entry["message"].strip()),
        *pictured(entry["picture"], f"What {who} was working on"),
    ]
    return seen.finding(
        entry,
        "sample-exception",
        summary,
        raised,
        advice,
        exhibits,
        index=trail.index,
        indices=list(dict.fromkeys(indices)),
        transform=who,
        exception=entry["type"],
    )
