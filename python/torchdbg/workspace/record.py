"""What `torchdbg vscode` last gave a workspace. It tells the user's changes from our old values."""

import contextlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torchdbg import cache
from torchdbg.workspace import files
from torchdbg.workspace.merge import Configuration

FORMAT = 1


@dataclass(frozen=True)
class Record:
    python: str | None = None
    # Whether --python named it, and not the environment that happened to be active.
    is_chosen: bool = False
    source: str | None = None
    configurations: list[Configuration] = field(default_factory=list)
    format: int = FORMAT

    @classmethod
    def load(cls, workspace: Path) -> "Record":
        try:
            record = cls(**json.loads(_path(workspace).read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()
        return record if record.format == FORMAT else cls()

    def save(self, workspace: Path) -> None:
        """Without a record nothing is lost: all that differs then counts as the user's."""
        path = _path(workspace)
        if self != self.load(workspace):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write(path, json.dumps(asdict(self)))


def _path(workspace: Path) -> Path:
    return cache.user_folder("STATE") / "workspaces" / f"{cache.key(str(workspace.resolve()))}.json"
