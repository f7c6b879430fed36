"""The overlays that a session uses: for a file, for a function, and after an edit."""

import difflib
import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchdbg._native import Symbol
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.operators.signatures import definitions
from torchdbg.overlay.model import Function, Overlay
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.extensions import Extensions
from torchdbg.symbols.binary import Binary
from torchdbg.symbols.names import short_name
from torchdbg.symbols.origins import origins

_MOST_TRIED = 2


class Lines:
    def __init__(
        self, torch: Callable[[], TorchInstall], source: Path | None, note: Callable[[str], None]
    ) -> None:
        self.source = source
        self.workshop = Workshop(torch, source, note)
        self.extensions = Extensions(torch, self.workshop)
        self.optimised = False
        # What stands for each file that has been compiled, and the text that it was made from.
        self.in_use: dict[Path, dict[str, Overlay]] = {}
        self._texts: dict[Path, bytes] = {}
        self._hosts: dict[Path, Path | None] = {}
        self._complete: set[Path] = set()
        self._started = time.time()

    def overlays(
        self, file: Path, variant: str | None = None, host: Path | None = None
    ) -> tuple[Overlay, ...]:
        """Once a file has one, it keeps it until `reload`, whatever is edited meanwhile."""
        known = self.in_use.get(file, {})
        if not (variant in known or (not variant and file in self._complete)):
            is_edited = any(each.is_edited for each in known.values())
            built = self._build(file, variant or None, host, is_edited)
            known = self.in_use[file] = {each.variant: each for each in built} | known
            self._complete.update([file] * (not variant))
        return (known[variant],) if variant else tuple(known.values())

    def _build(
        self, file: Path, variant: str | None, host: Path | None, edited: bool
    ) -> tuple[Overlay, ...]:
        text = file.read_bytes()
        built = self.workshop.overlays(
            file, variant=variant, optimised=self.optimised, edited=edited, host=host
        )
        self._texts[file], self._hosts[file] = text, host
        return built

    # From a function to its lines.

    def files_of(self, binary: Binary, function: Symbol) -> list[tuple[Path, str]]:
        """Where it may be defined, the likeliest first, each with its CPU variant."""
        found: list[tuple[Path, str]] = []
        failure = TorchdbgError(f"{binary.path.name} does not say which file it is from")
        for origin in origins(binary, function):
            try:
                found += [(file, origin.variant) for file in self._files(origin.path)]
            except Cancelled:
                raise
            except TorchdbgError as error:
                failure = error
        if not found:
            raise failure
        name = short_name(function.name)

        def lacks_it(each: tuple[Path, str]) -> bool:
            return not any(definitions(each[0].read_text(errors="replace"), name))

        return sorted(found, key=lacks_it) if len(found) > 1 else found

    def _files(self, path: str) -> list[Path]:
        try:
            return self.workshop.files(path)
        except Cancelled:
            raise
        except TorchdbgError:
            if "/" not in path:
                raise
        # A generated file lies in the build's own folders.
        return self.workshop.files(path.rpartition("/")[2])

    def function_in(
        self, files: list[tuple[Path, str]], function: Symbol, host: Path | None
    ) -> tuple[Overlay, Function]:
        for file, variant in files[:_MOST_TRIED]:
            for overlay in self.overlays(file, variant, host):
                for each in overlay.functions:
                    if each.name == function.name:
                        return overlay, each
        raise TorchdbgError(f"{files[0][0].name} has no lines of its own for this function")

    # Edits.

    def edited_files(self) -> list[Path]:
        """Those in use that have changed, and any of the tree's that was saved in this session."""
        found = [file for file in self.in_use if self.has_changed(file)]
        found += [file for file in self._saved_lately() if file not in self.in_use]
        return found

    def _saved_lately(self) -> Iterator[Path]:
        try:
            tree = self.workshop.tree
        except TorchdbgError:
            return
        # A CUDA file can have no overlay.
        for path in (each for each in tree.code_files() if each.suffix != ".cu"):
            if path.is_file() and path.stat().st_mtime > self._started:
                yield path

    def has_changed(self, file: Path) -> bool:
        try:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
        except OSError as error:
            raise TorchdbgError(f"cannot read {file}: {error.strerror}") from error
        return any(each.source_digest != digest for each in self.in_use[file].values())

    def rebuild(self, file: Path, host: Path | None) -> dict[int, int]:
        """Compile the file as it is now. Return where each of its old lines has gone."""
        old, host = self._texts.get(file), self._hosts.get(file, host)
        built = {each.variant: each for each in self._build(file, None, host, edited=True)}
        for variant in self.in_use.get(file, {}).keys() - built.keys():
            (built[variant],) = self._build(file, variant, host, edited=True)
        self.in_use[file] = built
        self._complete.add(file)
        return _moved_lines(old or self._texts[file], self._texts[file])


def _moved_lines(old: bytes, new: bytes) -> dict[int, int]:
    """A line that was changed or removed goes to what stands in its place."""
    matcher = difflib.SequenceMatcher(None, old.split(b"\n"), new.split(b"\n"))
    return {
        start + offset + 1: min(new_start + offset, max(new_end - 1, new_start)) + 1
        for _, start, end, new_start, new_end in matcher.get_opcodes()
        for offset in range(end - start)
    }
