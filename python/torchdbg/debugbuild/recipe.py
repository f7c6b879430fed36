"""The variables and commands of a build, translated for one checkout."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchdbg.debugbuild import toolchain
from torchdbg.debugbuild.checkout import Checkout, System, dotted
from torchdbg.debugbuild.toolchain import Toolchain


def _set(value: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), value)


_DEFAULT = {
    "DEBUG": "1",
    **_set("1", "USE_MKLDNN USE_FBGEMM"),
    **_set("0", "USE_DISTRIBUTED BUILD_TEST USE_NNPACK USE_QNNPACK USE_CUDA USE_ROCM USE_XPU"),
}
PROFILES = {
    "default": _DEFAULT,
    "minimal": _DEFAULT
    | _set("0", "USE_MKLDNN USE_FBGEMM USE_PYTORCH_QNNPACK USE_XNNPACK USE_KINETO USE_ITT"),
    "gloo": _DEFAULT | _set("1", "USE_DISTRIBUTED USE_GLOO") | _set("0", "USE_MPI USE_NCCL"),
}
# PyTorch's build would take these from the shell, and so would differ from one shell to the next.
_STRAY = re.compile(
    r"(USE|BUILD|CMAKE|SKBUILD)_\w*|DEBUG|REL_WITH_DEB_INFO|NINJA_STATUS|PYTHON(PATH|HOME)"
    r"|PIP_(USER|TARGET|PREFIX|ROOT|PYTHON)"
)
# These are meant for any build, and are noticed when they change.
_INHERITED = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "BLAS", "CMAKE_PREFIX_PATH")


@dataclass(frozen=True)
class Flavour:
    """How a source differs from upstream's."""

    variables: Mapping[str, str] = field(default_factory=dict)
    compile_flags: str = ""
    # If set, the system has all but these, and its Python's packages are used.
    requirements: tuple[str, ...] | None = None


def split_shell(environment: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The shell's variables that a build gets, and the names of those that it does not."""
    stray = [each for each in environment if _STRAY.fullmatch(each) and each not in _INHERITED]
    return {name: v for name, v in environment.items() if name not in stray}, sorted(stray)


def options(
    checkout: Checkout,
    profile: str,
    flavour: Flavour,
    tools: Toolchain,
    shell: Mapping[str, str],
    overrides: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """The variables that decide what is built, and notes on how they were translated."""
    chosen = PROFILES[profile] | dict(flavour.variables)
    gone = [each for each in chosen if each.startswith("USE_") and not checkout.knows(each)]
    gone = [each for each in gone if each not in flavour.variables]
    unknown = [
        each for each in overrides if re.match("USE_|BUILD_", each) and not checkout.knows(each)
    ]
    notes = [f"left out, as this checkout has no such option: {', '.join(gone)}"] * bool(gone)
    notes += [f"this checkout does not mention {each}, so it may do nothing" for each in unknown]
    found = {name: value for name, value in chosen.items() if name not in gone}
    if checkout.system is System.DEVELOP:
        found["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"  # CMake 4 refuses its old submodules.
    if tools.ccache:
        found |= _set(tools.ccache, "CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER")
    found["CMAKE_GENERATOR"] = "Ninja"
    found |= {name: shell[name] for name in _INHERITED if name in shell} | dict(overrides)

    compiling = [flavour.compile_flags, toolchain.INDEX_AT_COMPILE * tools.links_index]
    linking = [
        f"-fuse-ld={tools.linker}" * bool(tools.linker),
        toolchain.INDEX_AT_LINK * tools.links_index,
    ]
    for name, flags in (("CFLAGS", compiling), ("CXXFLAGS", compiling), ("LDFLAGS", linking)):
        if text := " ".join(filter(None, (*flags, found.get(name)))):
            found[name] = text
    return found, notes


def job_variables(jobs: int) -> dict[str, str]:
    return _set(str(jobs), "MAX_JOBS CMAKE_BUILD_PARALLEL_LEVEL")


def venv_command(base: Path, folder: Path, flavour: Flavour) -> list[str]:
    shared = ["--system-site-packages"] * (flavour.requirements is not None)
    return [str(base), "-m", "venv", "--clear", *shared, str(folder)]


def requirements_command(python: Path, checkout: Checkout, flavour: Flavour) -> list[str]:
    command = [str(python), "-m", "pip", "install", "--disable-pip-version-check"]
    if flavour.requirements is not None:
        return [*command, *flavour.requirements]
    command += checkout.build_requirements
    if checkout.requires("cmake") and checkout.oldest_cmake:
        command.append(f"cmake>={dotted(checkout.oldest_cmake)}")
    if checkout.system is System.DEVELOP:
        # From these versions on, `develop` only wraps pip, and old submodules are refused.
        command += ["setuptools<80", *["cmake<4"] * checkout.requires("cmake")]
    return command + (["-r", str(file)] if (file := checkout.requirements_file) else [])


def build_command(python: Path, checkout: Checkout) -> list[str]:
    if checkout.system is System.DEVELOP:
        return [str(python), "setup.py", "develop", "--no-deps"]
    command = [
        str(python),
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--no-deps",
        "-v",
        "-e",
        ".",
    ]
    if checkout.system is System.SCIKIT:
        # By default it builds in a folder that it then removes, and strips what it installs.
        settings = ("build-dir=build", "cmake.build-type=Debug", "install.strip=false")
        command += [f"--config-settings={each}" for each in settings]
    return command
