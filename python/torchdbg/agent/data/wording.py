"""A sample's steps as lines of text, for --data-trace and for the report's tables."""

import os
from typing import Any


def step_row(step: dict[str, Any]) -> tuple[str, str, str, str]:
    """Its name, its place, its input and its output."""
    spoilt = " with NaN or inf"
    given = step["input"][0]["text"] + spoilt * bool(step["spoilt_input"])
    made = step["output"][0]["text"] if step["output"] else "raised" if step["raised"] else "?"
    place = f"{os.path.basename(step['file'])}:{step['line']}"
    made += spoilt * bool(step["spoilt_output"])
    return "  " * step["depth"] + step["name"], place, given, made


def trace_text(title: str, trail: dict[str, Any]) -> str:
    lines = [f"torchdbg: {title}"]
    for step in trail["steps"]:
        name, place, given, made = step_row(step)
        lines.append(f"  {name} ({place}): {given} -> {made}  {step['seconds'] * 1e3:.3g} ms")
    if not trail["steps"] and trail["sample"]:
        lines.append(f"  {trail['sample'][0]['text']}")
    safe = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "\n".join(safe) + "\n"
