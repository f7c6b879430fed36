"""Recipes for the files of a user's own C++ extension."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay import extension_builds
from torchdbg.overlay.extension_builds import Unit
from torchdbg.overlay.flags import EnvironmentHeaders, WheelBuild, installed_includes, tested_macros
from torchdbg.overlay.model import OverlayRefused
from torchdbg.overlay.recipe import Recipe
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

_WITH_PATH = re.compile(r"(-I|-isystem|-iquote|-idirafter|-include)(.*)", re.DOTALL)
_WITH_MACRO = ("-D", "-U")
# They change how fast the code is or what is said of it, and not what it means.
_DROPPED = re.compile(
    r"-(O|g|w$|W(?!p,)|B|pedantic|pipe$|c$|l|L|shared$|fdiagnostics|fmessage|f(no-)?plt$|f(no-)?lto"
    r"|ffat-lto|f\w+-prefix-map|fPI[CE]$|fpi[ce]$|fstack-|fcf-protection|f(no-)?omit-frame)"
)
_KEPT = re.compile(r"-(std=|pthread$|m(?!cmodel)|Wp,-[DU][^,]*$|f(?!plugin|profile|dump|sanitize))")
_INCLUDE_GUARD = re.compile(
    rb"\A(?:\s|//.*|/\*(?s:.*?)\*/)*#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\s*$", re.M
)
_REBUILD = "rebuild the extension"


@dataclass(frozen=True)
class ExtensionRecipe(Recipe):
    knows_defines: bool

    def check_headers(self, headers: list[Path], edited: bool) -> list[Path]:
        # With a newer torch's headers, the overlay would not be the extension either.
        for header in headers:
            if not header.is_relative_to("/usr") and _is_newer(header, self.host):
                raise OverlayRefused(
                    self.source,
                    f"the header {header} is newer than {self.host.path.name}, "
                    f"and a header cannot be reloaded: {_REBUILD}",
                )
        if not self.knows_defines:
            others = [str(self.torch.include), "/usr", *EnvironmentHeaders.of(self.torch).python]
            own = [each for each in headers if not any(map(each.is_relative_to, others))]
            _check_needs_no_defines(self.source, [self.source, *own], self.host)
        return []

    def original_text(self) -> bytes | None:
        return None

    def mismatch(self, evidence: str) -> TorchdbgError:
        return _mismatch(self.source, self.host, evidence)

    def advice_for_missing(self, header: str) -> str:
        if self.knows_defines:
            return f"it has moved since the build: {_REBUILD}"
        return f"without a build.ninja its folder is not known: {_REBUILD} with ninja installed"


def recipe(torch: TorchInstall, host: Binary, source: Path, edited: bool) -> Recipe:
    name = host.path.name
    units = extension_builds.units(host)
    unit = next((each for each in units if each.source == source), None)
    if not units:
        raise OverlayRefused(
            source,
            f"the flags that built {name} are not known, since it has neither a build.ninja nor "
            f"debug info: {_REBUILD} in place with ninja installed, or with -O0 -g",
        )
    if unit is None:
        raise OverlayRefused(source, f"it is not one of the files that {name} was built from")
    if not host.index.has_symtab:
        raise OverlayRefused(source, f"{host.path} was stripped of its symbols")
    if unit.ninja and _is_newer(unit.ninja, host):
        raise OverlayRefused(source, f"{unit.ninja} is of a later build than {name}: {_REBUILD}")
    if not edited and _is_newer(source, host):
        raise _mismatch(source, host, "it is newer")
    return ExtensionRecipe(
        torch=torch,
        source=source,
        label=source.name,
        host=host,
        flags=[*(() if unit.ninja else _usual_flags(torch, host)), *_flags(unit)],
        unit_name=source.name,
        variant="",
        built_by=_gcc_of(source, host),
        knows_defines=unit.ninja is not None,
    )


def _mismatch(source: Path, host: Binary, evidence: str) -> TorchdbgError:
    return TorchdbgError(
        f"{source} is not the file that {host.path.name} was built from: {evidence}. "
        f"If you have edited it, `reload {source.name}` runs the edit; or else {_REBUILD}."
    )


def _is_newer(file: Path, host: Binary) -> bool:
    return file.stat().st_mtime_ns > host.identity[2]


def _flags(unit: Unit) -> Iterator[str]:
    """Only flags that are known: some would make the compiler write files or run programs."""
    words = iter(unit.flags)
    for word in words:
        if match := _WITH_PATH.fullmatch(word):
            path = match[2] or next(words, "")
            is_searched = match[1] == "-include" and not (unit.folder / path).exists()
            yield from (match[1], path if is_searched else str(unit.folder / path))
        elif word.startswith(_WITH_MACRO):
            yield word + (next(words, "") if word in _WITH_MACRO else "")
        elif word == "-B":
            next(words, "")
        elif _DROPPED.match(word):
            continue
        elif _KEPT.match(word):
            yield word
        else:
            raise OverlayRefused(
                unit.source, f"it was built with {word}, which an overlay cannot be"
            )


def _usual_flags(torch: TorchInstall, host: Binary) -> list[str]:
    """Those that setuptools and BuildExtension give, and that debug info does not record."""
    build = WheelBuild.of(torch)
    folders = [*map(str, installed_includes(torch)), *EnvironmentHeaders.of(torch).python]
    return [
        *build.extension_defines,
        f"-DTORCH_EXTENSION_NAME={extension_builds.module_name(host)}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(build.cxx11_abi)}",
        *(f"-I{folder}" for folder in folders),
    ]


def _check_needs_no_defines(source: Path, files: list[Path], host: Binary) -> None:
    for file in files:
        text = file.read_bytes()
        if file != source:
            text = _INCLUDE_GUARD.sub(b"", text)
        # Names with an underscore in front are the compiler's.
        for name in tested_macros(text):
            if not name.startswith(("_", "TORCH_VERSION")):
                raise OverlayRefused(
                    source,
                    f"{file.name} depends on {name}, whose value in {host.path.name} is not known "
                    f"without a build.ninja: {_REBUILD} in place with ninja installed",
                )


def _gcc_of(source: Path, host: Binary) -> int:
    section = host.section(".comment")
    with open(host.path, "rb") as file:
        file.seek(section.offset if section else 0)
        comment = file.read(section.size if section else 0)
    if b"clang" in comment:
        raise OverlayRefused(source, f"{host.path.name} was built by clang: rebuild it with -O0 -g")
    # The C library's start files may be an older compiler's.
    return max(map(int, re.findall(rb"GCC: \(.*?\) (\d+)", comment)), default=0)
