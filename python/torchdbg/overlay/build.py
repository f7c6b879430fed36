"""Building the overlay for one source file, or taking it from the cache."""

import contextlib
import hashlib
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from torchdbg import cache, machine
from torchdbg._native import Symbol
from torchdbg.errors import TorchdbgError
from torchdbg.overlay import flags as wheel_flags
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.binding import Binder
from torchdbg.overlay.compiler import CompileError, Compiler
from torchdbg.overlay.link import link
from torchdbg.overlay.matching import Matching
from torchdbg.overlay.model import LIBRARY_NAME, Function, Overlay, OverlayRefused, Redirect
from torchdbg.overlay.provenance import line_evidence
from torchdbg.overlay.variants import Variant, variants_that_run
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.tree import SourceMismatch, SourceTree
from torchdbg.symbols.binary import Binary

# These only ask what the CPU can do, and have kept their meaning across oneDNN's releases.
_STABLE_ONEDNN = frozenset(["dnnl_get_effective_cpu_isa", "dnnl_get_cpu_isa_hints"])
# Even at -O0 these are inlined, and a line that only calls one is then left with no code.
_PRELUDE = """
#include <c10/macros/Macros.h>
#undef C10_ALWAYS_INLINE
#undef C10_ALWAYS_INLINE_ATTRIBUTE
#define C10_ALWAYS_INLINE inline
#define C10_ALWAYS_INLINE_ATTRIBUTE
"""


def overlays_for(
    torch: TorchInstall,
    tree: SourceTree,
    source: Path,
    variant: str | None,
    report: Callable[[str], None],
) -> tuple[Overlay, ...]:
    """One for each variant of the file that may run. `report` hears of compiles and caveats."""
    host = torch.main_library
    if not host.index.has_symtab:
        raise OverlayRefused(source, f"{host.path} was stripped of its symbols")
    if source.suffix == ".h":
        raise OverlayRefused(source, "it is a header, whose code belongs to the files that use it")
    try:
        variants = variants_that_run(torch, source, variant)
        if not variants:
            raise OverlayRefused(source, f"it is not one of the files in {host.path.name}")
        wheel_flags.check_defines(source)
        overlays = tuple(_Build(torch, tree, source, each, report).result() for each in variants)
    except CompileError as error:
        raise OverlayRefused(source, f"it does not compile here: {error}") from error
    except OSError as error:
        raise TorchdbgError(f"cannot build the overlay for {source}: {error}") from error
    if variants[0].name:
        report(
            f"the kernels of {source.name} will run unoptimised: many times slower, "
            "and their results may differ in the last bits"
        )
    return overlays


class _Build:
    def __init__(
        self,
        torch: TorchInstall,
        tree: SourceTree,
        source: Path,
        variant: Variant,
        report: Callable[[str], None],
    ) -> None:
        self.torch, self.tree, self.source, self.report = torch, tree, source, report
        self.variant = variant
        self.relative = str(source.relative_to(tree.root))
        self.host = torch.main_library
        self.compiler = Compiler.find()
        self.flags = [*wheel_flags.compile_flags(torch, tree), *variant.flags]
        self.headers, self.missing = self.compiler.headers(self.flags, source)

    def result(self) -> Overlay:
        # Our own code decides what the overlay holds, too.
        inputs = [self.source, *sorted(Path(__file__).parent.glob("*.py"))]
        inputs += [each for each in self.headers if each.is_relative_to(self.tree.root)]
        digests = [hashlib.sha256(path.read_bytes()).digest() for path in inputs]
        key = cache.key(self.source, self.host.identity, self.compiler, self.flags, digests)
        name = f"{self.source.stem}-{key}"
        folder = cache.entry("overlays", name, self._build)
        try:
            return self._load(folder)
        except (OSError, ValueError, KeyError, TypeError, TorchdbgError):
            cache.discard(folder)
            return self._load(cache.entry("overlays", name, self._build))

    @staticmethod
    def _load(folder: Path) -> Overlay:
        overlay = Overlay.load(folder)
        Binary(overlay.library)  # Fails if it was cut short.
        return overlay

    def _build(self, draft: Path) -> None:
        installed = [each for each in self.headers if each.is_relative_to(self.torch.include)]
        self.tree.check_headers(self.torch, installed)
        with self._progress():
            scratch = draft / "scratch"
            scratch.mkdir()
            assembly = self._compile(scratch)
            libraries = self.torch.core_libraries
            unit_name = self.variant.unit_name(self.source)
            matching = Matching(self.source, unit_name, assembly, self.host, libraries)
            self._check_provenance(matching)

            same_names = wheel_flags.WheelBuild.of(self.torch).names_lambdas_like(self.compiler)
            redirected = matching.redirects(same_names)
            if not redirected:
                raise OverlayRefused(self.source, "the wheel has none of its functions")
            bound, reachable = matching.bindings(set(redirected))
            self._check_onednn(reachable)
            text = Binder(self.source, assembly, libraries).rewrite(bound, redirected)
            path = draft / LIBRARY_NAME
            library = link(self.compiler, text, self._link_libraries(), scratch, path)
            shutil.rmtree(scratch)

            targets = {each.name: each.address for each in library.index.named(list(redirected))}
            redirects = (self._redirect(each, targets[name]) for name, each in redirected.items())
            live = [each for each in assembly.definitions.values() if each.name in reachable]
            lines = sorted({line for definition in live for line in definition.lines})
            with_lines = {each.name: each.lines for each in live if each.lines}
            functions = tuple(
                Function(each.name, each.address, min(own), max(own))
                for each in library.index.named(list(with_lines))
                for own in [with_lines[each.name]]
            )
            Overlay(
                self.source,
                path,
                self.host.path,
                tuple(redirects),
                tuple(lines),
                functions,
                hashlib.sha256(self.source.read_bytes()).hexdigest(),
                self.variant.name,
            ).save()

    @contextlib.contextmanager
    def _progress(self) -> Iterator[None]:
        started = time.monotonic()
        variant = f" ({self.variant.name})" * bool(self.variant.name)
        self.report(f"compiling {self.relative}{variant} for stepping ...")
        yield
        self.report(f"compiled in {time.monotonic() - started:.0f} s (cached from now on)")

    def _compile(self, scratch: Path) -> Assembly:
        flags = self.flags
        if self.missing:
            flags = wheel_flags.without_missing_libraries(
                self.compiler, flags, self.source, self.missing, scratch
            )
        (scratch / "prelude.h").write_text(_PRELUDE)
        flags = [*flags, "-include", str(scratch / "prelude.h")]
        return Assembly(self.compiler.assemble(flags, self.source, scratch), str(self.source))

    def _check_provenance(self, matching: Matching) -> None:
        if missing := matching.missing_exports():
            evidence = f"{self.relative} defines {missing[0]}, and the wheel does not"
            raise SourceMismatch(self.tree, self.torch, evidence)
        functions = [*matching.unit, *matching.functions().values()]
        lines = matching.assembly.line_constants()
        agreeing, total = line_evidence(self.host, functions, self.relative, lines)
        # Now and then another constant is mistaken for a line number.
        if total - agreeing > max(total * 0.03, min(agreeing, 1)):
            evidence = (
                f"of {total} line numbers that the wheel has for {self.relative}, "
                f"{total - agreeing} are not this file's"
            )
            raise SourceMismatch(self.tree, self.torch, evidence)

    def _check_onednn(self, reachable: set[str]) -> None:
        """oneDNN's C++ API lives in its headers. Another release's can crash mid-operator."""
        if not any(name.startswith("dnnl_") for name in reachable - _STABLE_ONEDNN):
            return
        wanted = wheel_flags.WheelBuild.of(self.torch).find(r"MKL-DNN v(\d+\.\d+)")
        for header in self.headers:
            if header.parts[-2:] == ("dnnl", "dnnl_version.h"):
                found = re.findall(r"define DNNL_VERSION_M(?:AJ|IN)OR (\d+)", header.read_text())
                if ".".join(found) != wanted:
                    raise OverlayRefused(
                        self.source,
                        f"it calls oneDNN, whose headers here are of {'.'.join(found)} "
                        f"while the wheel has {wanted}",
                    )

    def _link_libraries(self) -> list[Path]:
        # The wheel's own OpenMP, not the system's: two runtimes disagree about the thread number.
        names = (name for name in self.host.index.needed() if "omp" in name)
        openmp = filter(None, map(self.torch.library_path, names))
        return [*(each.path for each in self.torch.core_libraries), *openmp]

    def _redirect(self, function: Symbol, target: int) -> Redirect:
        code = self.host.read(function.address, function.size)
        inside = range(function.address + 1, function.address + machine.JUMP_SIZE)
        loops = not machine.jump_targets(code, function.address).isdisjoint(inside)
        return Redirect(function.address, function.size, target, loops)
