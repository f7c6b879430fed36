"""What a user's C++ extension was built from, as its build.ninja or its debug info tells."""

import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchdbg.process import tools
from torchdbg.symbols.binary import Binary

_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C")
_NINJA_VARIABLE = re.compile(r"^(\w+) = (.*)$", re.MULTILINE)
_NINJA_COMPILE = re.compile(r"^build .*: compile (.*)$", re.MULTILINE)
_DWARF_ATTRIBUTE = re.compile(r"DW_AT_(producer|name|comp_dir) *: (?:\(.*?\): )*(.*)")
# A package is seldom deeper than this in its project.
_LEVELS_UP = 5


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: list[str]
    # Where the compiler ran.
    folder: Path
    # The build.ninja that gave the flags. Debug info gives neither defines nor include folders.
    ninja: Path | None


def module_name(library: Binary) -> str:
    return library.path.name.partition(".")[0]


def units(library: Binary) -> list[Unit]:
    from_dwarf = list(_from_debug_info(library))
    folders = [library.path.parent, *(each.folder for each in from_dwarf)]
    for parent in library.path.parents[:_LEVELS_UP]:
        folders += sorted((parent / "build").glob("temp*"))
    found: dict[Path, Unit] = {}
    for folder in dict.fromkeys(folders):
        for unit in _from_ninja(folder / "build.ninja", library):
            found.setdefault(unit.source, unit)
    for unit in from_dwarf:
        found.setdefault(unit.source, unit)
    return [each for each in found.values() if each.source.suffix in _CXX_SUFFIXES]


def _from_ninja(ninja: Path, library: Binary) -> Iterator[Unit]:
    """Reads the form that torch.utils.cpp_extension writes."""
    try:
        text = ninja.read_text(encoding="utf-8", errors="surrogateescape")
        variables = dict(_NINJA_VARIABLE.findall(text))
        listed = f"{variables.get('cflags', '')} {variables.get('post_cflags', '')}"
        flags = shlex.split(_unescape(listed))
    except (OSError, ValueError):
        return
    # Each extension of a project, and each new version from `load`, overwrites the file.
    if f"-DTORCH_EXTENSION_NAME={module_name(library)}" in flags:
        for source in _NINJA_COMPILE.findall(text):
            yield Unit((ninja.parent / _unescape(source)).resolve(), flags, ninja.parent, ninja)


def _unescape(text: str) -> str:
    return re.sub(r"\$([ :$])", r"\1", text)


def _from_debug_info(library: Binary) -> Iterator[Unit]:
    if not library.has_debug_info or not shutil.which("readelf"):
        return
    options = ["--debug-dump=info", "--dwarf-depth=1"]
    listing = tools.run(["readelf", *options, str(library.path)]).stdout
    for entry in listing.split("DW_TAG_compile_unit")[1:]:
        told = dict(_DWARF_ATTRIBUTE.findall(entry))
        if {"producer", "name", "comp_dir"} <= told.keys():
            flags = [word for word in told["producer"].split() if word.startswith("-")]
            folder = Path(told["comp_dir"])
            yield Unit((folder / told["name"]).resolve(), flags, folder, None)
