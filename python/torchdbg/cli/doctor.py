"""`torchdbg doctor`."""

import json
from dataclasses import asdict
from pathlib import Path

from torchdbg.cli.output import say, style
from torchdbg.diagnose.setup import Check, run_checks


def report(python: str | None, source: Path | None, as_json: bool) -> int:
    checks = []
    for check in run_checks(python, source):
        checks.append(check)
        if not as_json:
            _show(check)
    failed = sorted(
        (each for each in checks if not each.passed), key=lambda each: not each.required
    )
    if as_json:
        findings = [
            {"kind": each.name, "summary": each.summary, "locations": [], "advice": each.advice}
            for each in failed
        ]
        document = {"format": 1, "findings": findings, "checks": [asdict(c) for c in checks]}
        say(json.dumps(document, indent=2))
    return int(any(each.required for each in failed))


def _show(check: Check) -> None:
    problem = ("FAILED ", "red") if check.required else ("limited", "yellow")
    word, colour = ("ok     ", "green") if check.passed else problem
    say(style(word, fg=colour), f" {check.name:<9}", check.summary)
    if check.advice:
        say(f"{'':17}fix: {check.advice}")
