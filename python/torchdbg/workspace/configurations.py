"""Our configurations for one workspace: vscode-templates/launch.json, with its paths filled in."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from torchdbg import _native, printers
from torchdbg.workspace.launch_file import LIST
from torchdbg.workspace.merge import Configuration

TEMPLATES = Path(_native.__file__).with_name("vscode-templates")
LAUNCH = "torchdbg: launch"
WAITING = "torchdbg: attach to C++ (--wait)"

# gdb takes seconds over their symbols, but without them it cannot unwind through their code.
_GPU_MATHS = (
    "libcublas*;libcudnn*;libcufft*;libcurand*;libcusolver*;libcusparse*;libnvrtc*;libnvJit*"
)
_GPU_REST = "libtorch_cuda*;libc10_cuda*;libcudart*;libcupti*;libnccl*;libnvshmem*"
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")


@dataclass(frozen=True)
class Paths:
    workspace: Path
    torchdbg: Path
    gdb: Path
    # cppdbg must have one, even where the others leave the choice to the editor.
    program: Path
    python: Path | None
    # What --source named; and that, or else the fetched one.
    source: Path | None
    tree: Path | None
    has_cuda: bool
    # Where a debug build's tree was when it was compiled.
    built_in: Path | None = None

    def spell(self, path: Path) -> str:
        # Only folders are resolved: a virtual environment is known by the path of its own link.
        for each in (Path(os.path.normpath(path)), path.parent.resolve() / path.name):
            if each.is_relative_to(self.workspace) and each.resolve() == path.resolve():
                return str("${workspaceFolder}" / each.relative_to(self.workspace))
        plain = Path(os.path.normpath(path))
        return str(plain if plain.resolve() == path.resolve() else path)


def configurations(paths: Paths) -> list[Configuration]:
    python = {"python": paths.spell(paths.python)} if paths.python else {}
    source = {"source": paths.spell(paths.source)} if paths.source else {}
    # Overlays record real paths. Without a map, cppdbg gives gdb only the name of a file.
    tree = {str(paths.tree.resolve()): paths.spell(paths.tree)} if paths.tree else {}
    if paths.tree and paths.built_in:
        tree[str(paths.built_in)] = paths.spell(paths.tree)
    facts: dict[str, Configuration] = {
        "torchdbg": {**python, **source, "torchdbgPath": paths.spell(paths.torchdbg)},
        "debugpy": python,
        "cppdbg": {
            "program": paths.spell(paths.program),
            "miDebuggerPath": paths.spell(paths.gdb),
            "sourceFileMap": tree,
        },
    }
    if paths.has_cuda:  # Else a list would only add a stop at each library.
        has_gpu = any(map(os.path.exists, _GPU_DEVICES))
        skipped = _GPU_MATHS if has_gpu else f"{_GPU_REST};{_GPU_MATHS}"
        facts["cppdbg"]["symbolLoadInfo"] = {"loadAll": True, "exceptionList": skipped}
    made = []
    for each in json.loads((TEMPLATES / "launch.json").read_bytes())[LIST]:
        made.append(each | facts[each["type"]])
        if each["type"] == "cppdbg":
            each["setupCommands"].append(
                {
                    "description": "Show tensors readably",
                    "text": printers.load_command(paths.spell(printers.SCRIPT)),
                    "ignoreFailures": True,
                }
            )
    return made
