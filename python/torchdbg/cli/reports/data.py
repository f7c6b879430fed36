"""A report as JSON, format 1."""

import dataclasses
import json
import math
from typing import Any

from torchdbg.diagnose.findings import Exhibit, Finding, Frames, Picture, Report
from torchdbg.stack.frames import Stack

FORMAT = 1


def as_json(report: Report) -> str:
    document = {
        "format": FORMAT,
        "findings": list(map(_finding, report.findings)),
        "command": report.command,
        "status": report.status,
        "notes": report.notes,
        "exhibits": _exhibits(report.exhibits),
    }
    return json.dumps(_finite(document), indent=1)


def stack_json(stack: Stack) -> dict[str, Any]:
    frames = [
        {
            "language": "python" if each.is_python else "c++",
            "function": each.function,
            "file": each.file,
            "line": each.line,
            "library": str(each.library) if each.library else None,
            "folded": each.fold,
        }
        for each in stack.frames
    ]
    return {"frames": frames, "problems": stack.problems}


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "summary": finding.summary,
        "locations": list(map(dataclasses.asdict, finding.locations)),
        "advice": finding.advice,
        "command": finding.command or None,
        **finding.facts,
        "exhibits": _exhibits(finding.exhibits),
    }


def _exhibits(exhibits: list[Exhibit] | tuple[Exhibit, ...]) -> list[dict[str, Any]]:
    return [
        {"type": "stack", "title": each.title, **stack_json(each.stack)}
        if isinstance(each, Frames)
        else {"type": type(each).__name__.lower(), **dataclasses.asdict(each)}
        for each in exhibits
        if not isinstance(each, Picture)
    ]


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
