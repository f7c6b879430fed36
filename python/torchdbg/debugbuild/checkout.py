"""What a PyTorch checkout needs for a build, read from its files and not from its version."""

import enum
import functools
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchdbg.errors import TorchdbgError, UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Version = tuple[int, ...]

RNN_FILE = "aten/src/ATen/native/RNN.cpp"
_OPTION_FILES = ("CMakeLists.txt", "setup.py", "cmake/**/*.cmake", "tools/setup_helpers/*.py")
_COMPILED_FOLDERS = ("aten/src/ATen", "c10", "torch/csrc")
# For a checkout that asks only for a standard.
_GCC_FOR_STANDARD = {14: (5,), 17: (9,), 20: (11, 3)}


class System(enum.Enum):
    DEVELOP = "setup.py develop"
    PIP = "pip install -e"
    SCIKIT = "scikit-build-core"


def version_in(text: str) -> Version | None:
    found = re.search(r"\d+(\.\d+)*", text)
    return tuple(map(int, found[0].split("."))) if found else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def requirement_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0].lower()


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def open(cls, folder: Path) -> "Checkout":
        for name in ("CMakeLists.txt", "version.txt", RNN_FILE):
            if not (folder / name).is_file():
                raise UsageError(
                    f"{folder} is not a PyTorch checkout: it has no {name}. "
                    "Name one, a tag such as v2.6.0, or `debian`."
                )
        return cls(folder.resolve())

    def _text(self, name: str | Path) -> str:
        try:
            return (self.root / name).read_text("utf-8-sig", errors="replace")
        except FileNotFoundError:
            return ""

    def _find(self, name: str, pattern: str) -> Version | None:
        found = re.search(pattern, self._text(name))
        return version_in(found[1].replace(", ", ".")) if found else None

    @functools.cached_property
    def _project(self) -> dict[str, Any]:
        try:
            return dict(tomllib.loads(self._text("pyproject.toml")))
        except tomllib.TOMLDecodeError as error:
            raise TorchdbgError(f"cannot read {self.root}/pyproject.toml: {error}") from error

    @property
    def version(self) -> str:
        return self._text("version.txt").strip()

    @property
    def build_folder(self) -> Path:
        return self.root / "build"

    @property
    def cmake_cache(self) -> Path:
        return self.build_folder / "CMakeCache.txt"

    @property
    def system(self) -> System:
        backend = self._project.get("build-system", {}).get("build-backend", "")
        if backend.startswith("scikit_build_core"):
            return System.SCIKIT
        # The metadata moved into pyproject.toml as pip took over.
        return System.PIP if "project" in self._project else System.DEVELOP

    @property
    def oldest_python(self) -> Version | None:
        stated = re.search(
            r">=([\d. ]+)", self._project.get("project", {}).get("requires-python", "")
        )
        in_setup = self._find("setup.py", r"python_min_version = \(([\d, ]+)\)")
        return version_in(stated[1]) if stated else in_setup

    @property
    def oldest_cmake(self) -> Version | None:
        return self._find("CMakeLists.txt", r"cmake_minimum_required\(\s*VERSION\s+([\d.]+)")

    @property
    def standard(self) -> int | None:
        found = self._find("CMakeLists.txt", r"set\(CMAKE_CXX_STANDARD\s+(\d+)")
        return found[0] if found else None

    @property
    def oldest_gcc(self) -> Version | None:
        refusal = (
            r'(?:GNUCXX|"GNU")\s+AND\s+CMAKE_CXX_COMPILER_VERSION\s+VERSION_LESS\s+"?([\d.]+)"?'
        )
        stated = self._find("CMakeLists.txt", refusal + r"\s*\)\s*message\(\s*FATAL_ERROR")
        return stated or _GCC_FOR_STANDARD.get(self.standard or 0)

    @property
    def build_requirements(self) -> list[str]:
        return list(self._project.get("build-system", {}).get("requires", ()))

    @property
    def requirements_file(self) -> Path | None:
        path = self.root / "requirements.txt"
        return path if path.is_file() else None

    @property
    def requirements_text(self) -> str:
        """With that of the files that it includes."""
        text = self._text("requirements.txt")
        included = re.findall(r"(?m)^(?:-r|--requirement)[ =]+(\S+)", text)
        return "\n".join([text, *map(self._text, included)])

    def requires(self, package: str) -> bool:
        listed = (*self.build_requirements, *self.requirements_text.splitlines())
        return package in map(requirement_name, listed)

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        files = (each for pattern in _OPTION_FILES for each in self.root.glob(pattern))
        code = (re.sub(r"(?m)^\s*#.*", "", self._text(each)) for each in files)
        return frozenset(word for text in code for word in re.findall(r"\w+", text))

    def knows(self, option: str) -> bool:
        """PyTorch passes on any USE_ variable, so one that is gone is ignored in silence."""
        return option in self._words

    def empty_submodules(self) -> list[Path]:
        return _empty_submodules(self.root)

    def count_sources(self) -> int:
        walks = (os.walk(self.root / each) for each in _COMPILED_FOLDERS)
        return sum(name.endswith(".cpp") for walk in walks for *_, names in walk for name in names)


def _empty_submodules(root: Path) -> list[Path]:
    try:
        listing = (root / ".gitmodules").read_text(errors="replace")
    except FileNotFoundError:
        return []
    empty = []
    for folder in (root / each for each in re.findall(r"(?m)^\s*path\s*=\s*(.+?)\s*$", listing)):
        if not folder.is_dir() or all(each.name == ".git" for each in folder.iterdir()):
            empty.append(folder)
        # A nested list often names submodules that its repository no longer has.
        elif root in folder.resolve().parents:
            empty += [each for each in _empty_submodules(folder) if each.is_dir()]
    return empty
