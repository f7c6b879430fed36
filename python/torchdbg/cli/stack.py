"""`torchdbg stack`."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchdbg import machine
from torchdbg.cli import output
from torchdbg.cli.render_groups import survey_lines
from torchdbg.cli.reports.data import FORMAT, stack_json
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process import finder, ptrace
from torchdbg.process.core_file import Core, Dumped
from torchdbg.process.interpreter import Interpreter
from torchdbg.render.values import ValueRenderer
from torchdbg.stack.grouping import Group, group
from torchdbg.stack.survey import SeenProcess, SeenThread, Survey, Variable
from torchdbg.values import arrays  # noqa: F401 - or numpy would load while a process is stopped
from torchdbg.values.memory import Read
from torchdbg.values.model import Tensor, Value


def report(wanted: str, python: str | None, as_json: bool, everything: bool) -> int:
    machine.require_supported()
    survey = Survey(Interpreter.choose(python) if python else None, _summarise)
    if pid := _pid(wanted):
        processes, first_tid = survey.of_tree(pid), pid
    else:
        with contextlib.closing(Core(Path(wanted))) as core:
            processes, first_tid = survey.of_core(core), core.notes.tid
    if not any(each.threads for each in processes):
        raise TorchdbgError(f"no stack of {wanted}: {'; '.join(processes[0].problems)}")
    groups = group(processes, first_tid)
    if as_json:
        output.say(json.dumps(_document(processes, groups), indent=1))
    else:
        for line in survey_lines(processes, groups, everything):
            output.say(*line)
    return 0


def _pid(wanted: str) -> int | None:
    """None for a core file."""
    if wanted.isdecimal():
        owner = int(ptrace.status(wanted.lstrip("0") or "0").get("Tgid", 0))
        if owner == os.getpid() or not owner:
            hint = f" For the file of that name, write ./{wanted}." * os.path.exists(wanted)
            raise TorchdbgError(f"there is no running process with pid {wanted}.{hint}")
        return owner
    if wanted.endswith(".py"):
        return finder.find_process(wanted, "`torchdbg stack`")
    if not os.path.lexists(wanted):
        raise UsageError(
            f"there is no file {wanted}. Give a pid, a running script's name, or a core file."
        )
    return None


def _summarise(read: Read, value: Value, most: int) -> str:
    return " ".join(ValueRenderer(read, most_scanned=most).nested(value))


def _document(processes: Sequence[SeenProcess], groups: Sequence[Group]) -> dict[str, Any]:
    numbers = {id(thread): n for n, each in enumerate(groups) for _, thread in each.members}
    return {
        "format": FORMAT,
        "findings": [],
        "processes": [_process(each, numbers) for each in processes],
        "groups": [
            {
                "threads": [{"pid": p.pid, "tid": t.tid or None} for p, t in each.members],
                "idle": each.is_idle,
                **stack_json(each.stack),
            }
            for each in groups
        ],
    }


def _process(process: SeenProcess, groups: dict[int, int]) -> dict[str, Any]:
    core = process.pid.core if isinstance(process.pid, Dumped) else None
    return {
        "pid": process.pid,
        "parent": process.parent,
        "command": process.command,
        "label": process.role.label,
        "doing": process.role.doing,
        "index": process.role.index,
        "signal": core.signal if core else None,
        "problems": process.problems,
        "threads": [
            {
                "tid": thread.tid or None,
                "name": thread.name,
                "group": groups[id(thread)],
                "tensors": [_tensor(thread, each) for each in thread.tensors],
            }
            for thread in process.threads
        ],
    }


def _tensor(thread: SeenThread, variable: Variable) -> dict[str, Any]:
    frame, value = thread.stack.frames[variable.frame], variable.value
    facts = {"function": frame.function, "file": frame.file, "line": frame.line}
    known: dict[str, object] = {}
    if isinstance(value, Tensor):
        shape = value.shape if value.has_shape else None
        known = {"dtype": value.dtype, "shape": shape, "device": value.device}
    return {"name": variable.name, **facts, **known, "summary": variable.summary}
