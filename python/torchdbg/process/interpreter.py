"""The target's Python interpreter, and the helper runs that learn about it."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchdbg import cache
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process import tools

AGENT_FOLDER = Path(__file__).parent.parent / "agent"
OLDEST_PYTHON = (3, 10)
_FUTURE = "from __future__ import annotations\n"
_SHARED = re.compile(r"^from \.probe_(\w+) import .*", re.MULTILINE)


@dataclass(frozen=True)
class Interpreter:
    path: Path
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ, compare=False)
    # Set when root debugs another user's process: their programs must not run as root.
    owner: tuple[int, int] | None = None

    @classmethod
    def choose(cls, name: str | None) -> "Interpreter":
        """The one that `--python` names, or else the active environment's."""
        if name is None:
            return cls(_active())
        if (inside := Path(name, "bin", "python")).is_file():
            name = str(inside)
        found = shutil.which(name)
        if found is None:
            raise UsageError(f"--python {name}: no such program. Give the path of an interpreter.")
        # Links are kept, since a virtual environment is known by the path of its own.
        return cls(Path(found).absolute())

    def torch_package(self) -> Path | None:
        """The folder that `import torch` would load, if any."""
        answer = self.probe("install")
        if tuple(answer["version"]) < OLDEST_PYTHON:
            version = ".".join(map(str, answer["version"]))
            raise TorchdbgError(
                f"{self.path} is Python {version}, and torchdbg needs 3.10 or later. "
                "Name another with --python."
            )
        return Path(answer["torch"]).resolve() if answer["torch"] else None

    def remembered_probe(self, name: str, subject: object, torch: Path | None = None) -> Any:
        """A probe's answer, which holds for as long as `subject` is the same."""
        key = cache.key(subject, probe_text(name))
        return cache.remembered("probes", f"{name}-{key}", lambda: self.probe(name, torch))

    def probe(self, name: str, torch: Path | None = None) -> Any:
        """Run agent/probe_NAME.py, against one particular torch if given, for its JSON."""
        environment = dict(self.environment)
        if torch is not None and torch != self.torch_package():
            paths = [str(torch.parent), environment.get("PYTHONPATH", "")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        user, group = self.owner or (None, None)
        # With -c the working folder comes first on the path, and could hide real modules.
        program = "import sys\nif not sys.path[0]: del sys.path[0]\nexec(sys.stdin.read())"
        try:
            done = tools.run(
                [str(self.path), "-c", program],
                stdin_text=probe_text(name),
                env=environment,
                user=user,
                group=group,
                extra_groups=[] if self.owner else None,
            )
            return self._answer(done)
        except OSError as error:
            raise TorchdbgError(f"cannot run {self.path}: {error.strerror}") from error

    def _answer(self, done: subprocess.CompletedProcess[str]) -> Any:
        if done.returncode == 0:
            # Start-up and exit hooks may print as well.
            for line in reversed(done.stdout.splitlines()):
                if line.startswith('{"'):
                    return json.loads(line)
        reason = done.stderr.strip().rpartition("\n")[2] or "it does not behave like Python"
        raise TorchdbgError(f"cannot inspect {self.path}: {reason}")


def probe_text(name: str) -> str:
    """It goes by stdin, since the target's user may be unable to read our files."""
    text = (AGENT_FOLDER / f"probe_{name}.py").read_text(encoding="utf-8")
    # Only a text's first statement may be about the future.
    return _SHARED.sub(lambda match: probe_text(match[1]).replace(_FUTURE, ""), text)


def _active() -> Path:
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = os.environ.get(variable)
        if prefix and (path := Path(prefix, "bin", "python")).is_file():
            return path.absolute()
    # Installed beside torch and run by its path, without activating anything.
    if any(entry and Path(entry, "torch", "version.py").is_file() for entry in sys.path):
        return Path(sys.executable)
    return Path(shutil.which("python") or shutil.which("python3") or sys.executable).absolute()
