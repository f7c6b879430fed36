"""Building the overlay for one recipe, or taking it from the cache."""

import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.errors import TorchdbgError
from torchdbg.overlay import provenance, store
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.binding import Binder
from torchdbg.overlay.compiler import CompileError, Compiler
from torchdbg.overlay.edits import Baseline, Edit
from torchdbg.overlay.link import link
from torchdbg.overlay.matching import Matching
from torchdbg.overlay.model import LIBRARY_NAME, Function, Overlay, OverlayRefused, Redirect
from torchdbg.overlay.recipe import Recipe
from torchdbg.overlay.translation import Translation
from torchdbg.symbols.binary import Binary


def overlay_for(
    recipe: Recipe, optimised: bool, edited: bool, report: Callable[[str], None]
) -> Overlay:
    """`report` hears of each compile."""
    try:
        return _Build(recipe, optimised, edited, report).result()
    except CompileError as error:
        if edited:
            raise CompileError(f"{recipe.label} does not compile: {error}") from error
        raise OverlayRefused(recipe.source, f"it does not compile here: {error}") from error


class _Build:
    def __init__(
        self, recipe: Recipe, optimised: bool, edited: bool, report: Callable[[str], None]
    ) -> None:
        self.recipe, self.optimised, self.edited, self.report = recipe, optimised, edited, report
        self.source, self.host = recipe.source, recipe.host
        self.compiler = Compiler.find()
        # Read once, since an editor may write the file at any time.
        self.text = self.source.read_bytes()
        self.digest = hashlib.sha256(self.text).hexdigest()
        self.original = None
        if edited:
            self.original = recipe.original_text() or store.kept_original(self.source, self.host)

    def result(self) -> Overlay:
        recipe = self.recipe
        inputs = [self.source, self.digest, recipe.flags, self.compiler, self.optimised]
        inputs += [self.edited, self.original, recipe.built_by]
        inputs += [[each.identity for each in recipe.libraries]]
        return store.overlay(self.source.stem, inputs, self._build, self._tell_of_wait)

    def _tell_of_wait(self) -> None:
        self.report(f"waiting for another run that is compiling {self.recipe.label}")

    def _build(self, draft: Path) -> store.Stamps:
        recipe, started = self.recipe, time.monotonic()
        scratch = draft / "scratch"
        scratch.mkdir()
        translation = Translation(recipe, self.compiler, self.text, self.optimised, scratch)
        stamps = store.stamps(translation.headers)
        stamps |= store.stamps(recipe.check_headers(translation.headers, self.edited))

        variant = f" ({recipe.variant})" * bool(recipe.variant)
        purpose = "as edited" if self.edited else "for stepping"
        self.report(f"compiling {recipe.label}{variant} {purpose} ...")
        try:
            self._make(translation.assemble(), translation.headers, scratch, draft)
        except OverlayRefused as refusal:
            if self.edited:
                raise
            # Or each step into one of its functions would compile it again, to the same end.
            store.keep_refusal(draft, self.source, refusal.reason)
        else:
            self.report(f"compiled in {time.monotonic() - started:.0f} s (cached from now on)")
        shutil.rmtree(scratch)
        return stamps

    def _make(self, assembly: Assembly, headers: list[Path], scratch: Path, draft: Path) -> None:
        recipe = self.recipe
        matching = Matching(
            self.source,
            recipe.unit_name,
            assembly,
            self.host,
            recipe.libraries,
            recipe.names_lambdas_like(self.compiler.major),
        )
        # The optimiser fits a function that is only called in the file to its callers there.
        redirected = matching.redirects(entries_only=self.optimised or self.edited)
        if self.edited:
            edit = Edit(recipe, matching, self.text, self._baseline(scratch))
            redirected = edit.safe_redirects(redirected)
            bound, reachable = matching.bindings(set(redirected), edit.is_private)
            notes = edit.check(set(redirected), bound, reachable)
        else:
            notes = provenance.check_source(recipe, matching, self.text)
            bound, reachable = matching.bindings(set(redirected))
        if not redirected:
            raise OverlayRefused(
                self.source, f"{self.host.path.name} has no function of it that can be redirected"
            )
        provenance.check_third_parties(recipe, assembly, reachable, headers)

        text = Binder(self.source, assembly, self.host).rewrite(bound, reachable, redirected)
        imports = reachable - assembly.definitions.keys() - bound.keys()
        path = draft / LIBRARY_NAME
        library = link(self.compiler, text, self.host, self._libraries(), imports, scratch, path)

        live = (each for each in assembly.definitions.values() if each.name in reachable)
        lines = {each.name: each.lines for each in live if each.lines}
        self._describe(library, redirected, lines, notes).save()
        if not (self.edited or notes):
            store.keep_original(self.source, self.host, self.text)

    def _baseline(self, scratch: Path) -> Baseline | None:
        if self.original is None:
            return None
        try:
            return Baseline.of(self.recipe, self.compiler, self.original, scratch, self.report)
        except (CompileError, OverlayRefused) as error:
            raise TorchdbgError(f"the unedited {self.recipe.label} is no use: {error}") from error

    def _libraries(self) -> list[Path]:
        # The wheel's own OpenMP, not the system's: two runtimes disagree about the thread number.
        torch = self.recipe.torch
        needed = dict.fromkeys([*self.host.index.needed(), *torch.main_library.index.needed()])
        openmp = filter(None, (torch.library_path(name) for name in needed if "omp" in name))
        return [*(each.path for each in self.recipe.libraries), *openmp]

    def _describe(
        self,
        library: Binary,
        redirected: dict[str, Symbol],
        lines: dict[str, set[int]],
        notes: list[str],
    ) -> Overlay:
        addresses = {each.name: each.address for each in library.index.named([*redirected, *lines])}
        return Overlay(
            source=self.source,
            library=library.path,
            host=self.host.path,
            redirects=tuple(
                self._redirect(each, addresses[name]) for name, each in redirected.items()
            ),
            lines=tuple(sorted({line for each in lines.values() for line in each})),
            functions=tuple(
                Function(name, addresses[name], min(own), max(own))
                for name, own in lines.items()
                if name in addresses
            ),
            source_digest=self.digest,
            variant=self.recipe.variant,
            is_optimised=self.optimised,
            is_edited=self.edited,
            notes=tuple(notes),
        )

    def _redirect(self, function: Symbol, target: int) -> Redirect:
        code = self.host.read(function.address, function.size)
        inside = range(function.address + 1, function.address + machine.JUMP_SIZE)
        loops = not machine.jump_targets(code, function.address).isdisjoint(inside)
        return Redirect(function.address, function.size, target, loops)
