"""The compiler, and the helpers that make a build quicker if they are here."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from torchdbg.debugbuild.checkout import Checkout, Version, dotted, version_in
from torchdbg.errors import TorchdbgError
from torchdbg.process import tools

_PROBE = "#include <string>\nstd::string probe() { return {}; }\n"
INDEX_AT_COMPILE, INDEX_AT_LINK = "-ggnu-pubnames", "-Wl,--gdb-index"


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    linker: str | None
    # Whether the linker writes gdb's index.
    links_index: bool
    ccache: str | None


def version_of(program: str, environment: Mapping[str, str]) -> Version | None:
    """None if it is not there."""
    path = shutil.which(program, path=environment.get("PATH"))
    return version_in(tools.run([path, "--version"], env=environment).stdout) if path else None


def examine(checkout: Checkout, environment: Mapping[str, str]) -> Toolchain:
    """It is tried, not only asked for its version."""
    name = environment.get("CXX") or "c++"
    command = shlex.split(name)
    install = (
        "Install a newer one (`apt install g++-12`), and name it: --env CC=gcc-12 --env CXX=g++-12."
    )
    for each in (command[0], *shlex.split(environment.get("CC") or "cc")[:1]):
        if not shutil.which(each, path=environment.get("PATH")):
            raise TorchdbgError(
                f"the compiler {each} was not found. Install one (`apt install g++`), "
                "or name it with --env CC=PATH --env CXX=PATH."
            )
    macros = tools.run([*command, "-x", "c++", "-dM", "-E", "-"], env=environment).stdout
    is_clang = "__clang__" in macros
    parts = ("__clang_major__", "__clang_minor__") if is_clang else ("__GNUC__", "__GNUC_MINOR__")
    version = tuple(int(n) for each in parts for n in re.findall(rf"#define {each} (\d+)", macros))
    if not version:
        raise TorchdbgError(f"{name} is neither g++ nor clang++. Name one with --env CXX=PATH.")
    title = f"{'clang++' if is_clang else 'g++'} {dotted(version)}"
    if not is_clang and (oldest := checkout.oldest_gcc) and version < oldest[:2]:
        raise TorchdbgError(
            f"this checkout needs g++ {dotted(oldest)}, and {name} is {title}. {install}"
        )

    def complaint(*flags: str) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            words = [
                "-x",
                "c++",
                "-",
                "-g",
                "-shared",
                "-fPIC",
                "-o",
                os.path.join(folder, "probe"),
            ]
            done = tools.run([*command, *flags, *words], _PROBE, env=environment)
        return (done.stderr.strip().partition("\n")[0] or "it failed") if done.returncode else None

    standard = [f"-std=c++{checkout.standard}"] if checkout.standard else []
    if problem := complaint(*standard):
        what = f"C++{checkout.standard or ''}"
        raise TorchdbgError(f"{name} ({title}) cannot build {what}: {problem}. {install}")
    linker = None
    if not any("-fuse-ld" in environment.get(each, "") for each in ("LDFLAGS", "CXXFLAGS")):
        present = (
            each
            for each in ("mold", "lld")
            if shutil.which(f"ld.{each}", path=environment.get("PATH"))
        )
        linker = next((each for each in present if not complaint(f"-fuse-ld={each}")), None)
    links_index = bool(linker) and not complaint(
        f"-fuse-ld={linker}", INDEX_AT_COMPILE, INDEX_AT_LINK
    )
    return Toolchain(
        title, linker, links_index, shutil.which("ccache", path=environment.get("PATH"))
    )
