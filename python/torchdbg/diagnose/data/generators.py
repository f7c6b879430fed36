"""A random generator that gives the same numbers in each worker, or in each epoch."""

import ast
import itertools
from collections.abc import Iterator

from torchdbg.diagnose.data.seen import Loader, Seen, grouped
from torchdbg.diagnose.data.trails import body
from torchdbg.diagnose.findings import Finding, Location
from torchdbg.diagnose.sources import parsed
from torchdbg.process.records import Entry


def findings(seen: Seen) -> Iterator[Finding]:
    def generator(entry: Entry) -> tuple[object, ...]:
        facts = entry["generator"]
        return entry["loader"], facts["name"], facts["file"], facts["owner"], facts["number"]

    told = set()
    for group in grouped(seen.entries("generator"), generator):
        passes = grouped(group, lambda e: (e["owner"], e["dataset"], e["epoch"], e["worker"]))
        pairs = list(itertools.combinations([each[-1] for each in passes], 2))
        workers = any(_shared_by_workers(*pair) for pair in pairs)
        epochs = any(_shared_by_epochs(*pair) for pair in pairs)
        # Several objects of one class have one fault.
        if (workers or epochs) and generator(group[0])[:-1] not in told:
            told.add(generator(group[0])[:-1])
            yield _finding(seen, group[-1], workers, epochs)


def _shared_by_workers(one: Entry, other: Entry) -> bool:
    if any(one[name] != other[name] for name in ("owner", "dataset", "epoch")):
        return False
    mine, theirs = one["generator"], other["generator"]
    steps = list(zip(mine["states"], theirs["states"], strict=False))
    goes_alike = all(a == b for a, b in steps[1:])
    if one["is_stream"] and one["asked"]:
        # Workers that shard a shuffled list must shuffle it alike, which takes one change.
        return goes_alike and len(steps) > 2
    if mine["reseeds"] or theirs["reseeds"]:
        return goes_alike
    return bool(steps[0][0] == steps[0][1])


def _shared_by_epochs(one: Entry, other: Entry) -> bool:
    if any(one[name] != other[name] for name in ("owner", "dataset", "worker")):
        return False
    mine, theirs = one["generator"], other["generator"]
    # A script that seeds each sample, or gives each epoch the same seed, means them to repeat.
    is_meant = mine["reseeds"] or theirs["reseeds"] or one["seed"] == other["seed"]
    return not is_meant and mine["states"][0] == theirs["states"][0]


def _lines(nodes: list[ast.AST], name: str, use: type[ast.expr_context]) -> list[int]:
    return sorted(
        node.lineno
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute)
        and isinstance(node.ctx, use)
        and (node.id if isinstance(node, ast.Name) else node.attr) == name
    )


def _places(entry: Entry, loader: Loader) -> tuple[Location | None, Location | None]:
    """Where it gets its seed, and where it is drawn from."""
    facts = entry["generator"]
    if facts["is_global"]:
        functions = filter(None, [loader.facts.get("init"), *facts["functions"]])
        calls = (
            Location(file, node.lineno, "seeds it")
            for file, line in functions
            for node in body(file, line)
            if isinstance(node, ast.Call) and _seeds(ast.unparse(node.func), facts["name"])
        )
        return next(calls, loader.place("init", "seeds it")), None
    name, module = facts["name"], parsed(facts["file"])
    owners = [n for n in ast.walk(module) if getattr(n, "name", None) == facts["owner"]]
    made = [
        n for scope in (*owners, module) for n in _lines(list(ast.walk(scope)), name, ast.Store)
    ]
    draws = (
        Location(file, number, "draws from it")
        for file, line in facts["functions"]
        for number in _lines(body(file, line), name, ast.Load)
    )
    return Location(facts["file"], made[0], "makes it") if made else None, next(draws, None)


def _seeds(called: str, module: str) -> bool:
    starts = {"random": ("random.",), "numpy.random": ("np.", "numpy."), "torch": ("torch.",)}
    return called.endswith("seed") and called.startswith(starts[module])


def _finding(seen: Seen, entry: Entry, workers: bool, epochs: bool) -> Finding:
    facts, loader = entry["generator"], seen.loader(entry)
    made, drawn = _places(entry, loader)
    where = " and ".join(["in every worker"] * workers + ["in every epoch"] * epochs)
    at = f" ({made or next(iter(loader.made_at), 'in the dataset')})"
    if facts["is_global"]:
        summary = f"The global generator of {facts['name']} is given the same seed {where}{at}, "
        advice = "Leave it unseeded, since torch seeds it in each worker, or seed it "
    else:
        name = f"attribute `{facts['name']}` of {facts['owner']}" if facts["owner"] else ""
        summary = f"The {facts['type']} in {name or '`' + facts['name'] + '`'}{at} "
        summary += f"starts as the same copy {where}, "
        advice = "Draw from torch's or NumPy's global generator, or seed this in a worker_init_fn "
    summary += f"so its numbers{f', drawn at {drawn},' * bool(drawn)} repeat."
    advice += "from torch.utils.data.get_worker_info().seed, which differs by worker and by epoch."
    return seen.finding(
        entry,
        "copied-generator",
        summary,
        [made, drawn],
        advice,
        (),
        seen.wrong_result,
        name=facts["name"],
        across_workers=workers,
        across_epochs=epochs,
    )
