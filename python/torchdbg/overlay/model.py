"""A built overlay, as the rest of the debugger sees it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError

LIBRARY_NAME = "overlay.so"
_MANIFEST_NAME = "manifest.json"


class OverlayRefused(TorchdbgError):
    """The file cannot be stood in for without risking different behaviour."""

    def __init__(self, source: Path, reason: str) -> None:
        super().__init__(
            f"cannot give source lines for {source}: {reason}. "
            "Breakpoints on its functions still work: `break NAME`."
        )
        self.reason = reason


@dataclass(frozen=True)
class Redirect:
    """One function of the wheel that jumps to the overlay's. Addresses are the files' own."""

    entry: int
    size: int
    target: int
    # Its own code jumps back into the bytes that we overwrite, so it must not be running then.
    loops_at_entry: bool


@dataclass(frozen=True)
class Function:
    """One function of the overlay that has lines of the file. Its name is mangled."""

    name: str
    address: int
    first_line: int
    last_line: int


@dataclass(frozen=True, eq=False)
class Overlay:
    source: Path
    library: Path
    # The library whose functions are redirected.
    host: Path
    redirects: tuple[Redirect, ...]
    lines: tuple[int, ...]
    functions: tuple[Function, ...]
    # The SHA-256 of the file as it was compiled.
    source_digest: str
    # "AVX2", say, for a file that the wheel has once for each kind of CPU.
    variant: str = ""
    is_optimised: bool = False
    is_edited: bool = False
    # What the user must be told each time that it is used.
    notes: tuple[str, ...] = ()

    def save(self) -> None:
        self.library.with_name(_MANIFEST_NAME).write_text(json.dumps(asdict(self), default=str))

    @classmethod
    def load(cls, folder: Path) -> "Overlay":
        saved = json.loads((folder / _MANIFEST_NAME).read_text())
        saved.update(
            source=Path(saved["source"]),
            library=(folder / LIBRARY_NAME).resolve(strict=True),
            host=Path(saved["host"]),
            redirects=tuple(Redirect(**each) for each in saved["redirects"]),
            lines=tuple(saved["lines"]),
            notes=tuple(saved["notes"]),
            functions=tuple(Function(**each) for each in saved["functions"]),
        )
        return cls(**saved)
