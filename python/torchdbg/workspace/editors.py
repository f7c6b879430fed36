"""Installing our extension with the editor's own command."""

import os
import shutil

from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process import tools
from torchdbg.workspace.configurations import TEMPLATES

NAMES = ("code", "code-server", "codium")
EXTENSION = TEMPLATES / "torchdbg.vsix"


def find(chosen: str | None) -> list[str]:
    """The one that `--editor` names, or else each that is on the PATH."""
    if chosen is None:
        found = filter(None, map(shutil.which, NAMES))
        return list({os.path.realpath(each): each for each in found}.values())
    if program := shutil.which(chosen):
        return [program]
    raise UsageError(f"--editor {chosen}: no such program. Give the path of the editor's command.")


def install(editor: str) -> None:
    # Without --force it would keep another build of the same version.
    done = tools.run([editor, "--install-extension", str(EXTENSION), "--force"])
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).splitlines()[-5:]
        reason = "\n  ".join(said) or f"it ended with status {done.returncode}"
        raise TorchdbgError(f"{editor} did not install the extension: {reason}")
