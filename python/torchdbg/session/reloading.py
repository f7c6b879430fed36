"""`reload`: running a C++ file as the user has edited it, from its next call on."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.overlay.workshop import HEADER_SUFFIXES
from torchdbg.process.memory import Modules
from torchdbg.session.breakpoints import ExtensionLine, NativeLine
from torchdbg.session.events import State

if TYPE_CHECKING:
    from torchdbg.session.process import Process


def reload(process: Process, files: list[Path]) -> list[Path]:
    """With no files, those that have been edited. Return the ones that now run as edited."""
    if process.state is State.GONE:
        raise TorchdbgError(f"pid {process.pid} has ended")
    if any(each.suffix == ".py" for each in files):
        raise UsageError("reload is for C++ files. For Python, `!importlib.reload(module)`.")
    lines = process.context.lines
    hosts: dict[Path, Path] = {}
    newer: list[Path] = []
    for module, extension in lines.extensions.among(Modules(process.pid).all):
        built = module.path.stat().st_mtime
        hosts |= dict.fromkeys(extension.sources, module.path)
        newer += [
            f for f in extension.sources if f not in lines.in_use and f.stat().st_mtime > built
        ]
    files = files or [*lines.edited_files(), *newer]
    if not files:
        raise TorchdbgError(
            "no C++ file has been saved since it was compiled or since this session began. "
            "For an earlier edit, name the file: `reload FILE`."
        )
    # A header that is only saved again, or changed back, is found out when a file is compiled.
    sources = [file for file in files if file.suffix not in HEADER_SUFFIXES]
    if not sources:
        raise TorchdbgError(
            f"{files[0]} is a header, and cannot be reloaded: the rest of torch was compiled with "
            "the old one. Move the change into a .cpp file, or rebuild torch."
        )
    for file in sources:
        moved = lines.rebuild(file, hosts.get(file))
        _follow(process, file, moved)
        edits = process.context.edits
        edits[:] = [*(each for each in edits if each.source != file), *lines.overlays(file)]
        process.context.breakpoints_changed()
        failures = [process.placement.overlays.failed.get(each) for each in lines.overlays(file)]
        if failure := next(filter(None, failures), None):
            raise TorchdbgError(f"the old code of {file.name} goes on running: {failure}")
    return sources


def _follow(process: Process, file: Path, moved: dict[int, int]) -> None:
    """Keep each breakpoint on its statement."""
    overlays = process.context.lines.overlays(file)
    with_code = sorted({line for each in overlays for line in each.lines})
    for breakpoint in process.breakpoints.all:
        target = breakpoint.target
        if not (isinstance(target, NativeLine | ExtensionLine) and target.file == file):
            continue
        wanted = moved.get(target.line, target.line)
        line = next((each for each in with_code if each >= wanted), with_code[-1])
        if line != target.line:
            process.note(f"breakpoint {breakpoint.number} has moved to {file.name}:{line}")
        breakpoint.target = dataclasses.replace(target, line=line)
        if isinstance(target, NativeLine):
            having = tuple(each for each in overlays if line in each.lines)
            breakpoint.target = NativeLine(file, line, having)
