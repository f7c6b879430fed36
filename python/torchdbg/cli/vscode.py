"""`torchdbg vscode`."""

import json
import os
from pathlib import Path

from torchdbg import _native
from torchdbg.cli.output import say
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.mi import find_gdb
from torchdbg.process.interpreter import Interpreter

_TEMPLATE = Path(_native.__file__).with_name("vscode-templates") / "launch.json"


def set_up(workspace: Path, python: str | None) -> None:
    launch = json.loads(_TEMPLATE.read_text(encoding="utf-8"))
    (configuration,) = launch["configurations"]
    configuration["program"] = str(Interpreter.choose(python).path)
    configuration["miDebuggerPath"] = find_gdb()

    target = workspace / ".vscode" / "launch.json"
    if os.path.lexists(target):
        say(f'{target} exists, and was left alone. Add this to its "configurations":')
        say(json.dumps(configuration, indent=2))
        return
    draft = target.with_name(f".launch.json.{os.getpid()}")
    try:
        target.parent.mkdir(exist_ok=True)
        try:
            draft.write_text(json.dumps(launch, indent=2) + "\n")
            draft.rename(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TorchdbgError(f"cannot write {target}: {error.strerror}") from error
    say(
        f"wrote {target}\n"
        f'Run `torchdbg attach --wait SCRIPT`, start "{configuration["name"]}", '
        "and pick the pid that was printed."
    )
