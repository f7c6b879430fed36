"""What would make a build fail late. Each check raises, naming its fix."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

from torchdbg.debugbuild import resources
from torchdbg.debugbuild.checkout import Checkout, dotted
from torchdbg.debugbuild.resources import GIB
from torchdbg.debugbuild.toolchain import version_of
from torchdbg.errors import TorchdbgError
from torchdbg.process import tools
from torchdbg.process.interpreter import OLDEST_PYTHON

# The largest generated files take about this much to compile, and most take far less.
_LEAST_MEMORY = 4 * GIB
_MEMORY_PER_JOB = 2 * GIB
# Objects, libraries and their installed copies, for each .cpp file in the tree.
_DISK_PER_SOURCE = 8 << 20
_ABOUT_PYTHON = """
import importlib.util, json, os, sys, sysconfig
headers = os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
print(json.dumps([sys.version_info[:3], headers, bool(importlib.util.find_spec("ensurepip"))]))
"""


def python(base: Path, checkout: Checkout) -> str:
    try:
        version, has_headers, has_venv = json.loads(
            tools.run([str(base), "-I", "-"], _ABOUT_PYTHON).stdout
        )
    except ValueError as error:
        raise TorchdbgError(
            f"{base} does not behave like Python. Name another with --python."
        ) from error
    oldest = max(checkout.oldest_python or (), OLDEST_PYTHON)
    if tuple(version) < oldest:
        raise TorchdbgError(
            f"this build needs Python {dotted(oldest)}, and {base} is {dotted(version)}. "
            "Name another with --python."
        )
    if not (has_headers and has_venv):
        lack, package = ("headers", "dev") if has_venv else ("venv module", "venv")
        raise TorchdbgError(
            f"{base} lacks its {lack}. Run `apt install python{dotted(version[:2])}-{package}`, "
            "or name another with --python."
        )
    return f"Python {dotted(version)}"


def build_tool(name: str, checkout: Checkout, shell: Mapping[str, str], has_pip: bool) -> str:
    if has_pip and checkout.requires(name):
        return f"{name} from the checkout's requirements"
    version, oldest = version_of(name, shell), checkout.oldest_cmake if name == "cmake" else None
    if version is None or version < (oldest or ()):
        wanted = f"{name} {dotted(oldest)}" if oldest else name
        found = f"the one here is {dotted(version)}" if version else "there is none here"
        raise TorchdbgError(
            f"this checkout needs {wanted}, and {found}. Run `pip install -U {name}`."
        )
    return f"{name} {dotted(version)}"


def submodules(checkout: Checkout) -> None:
    root = shlex.quote(str(checkout.root))
    update = f"Run `git -C {root} submodule update --init --recursive`."
    if empty := checkout.empty_submodules():
        others = f" and {len(empty) - 1} more are" if len(empty) > 1 else " is"
        raise TorchdbgError(
            f"the submodule {empty[0].relative_to(checkout.root)}{others} empty. {update}"
        )


def stale_submodules(checkout: Checkout) -> list[str]:
    """Those at another commit than the checkout's. That may be meant, so it is only noted."""
    if not (checkout.root / ".git").exists():
        return []
    command = [
        "git",
        "--no-optional-locks",
        "diff-files",
        "--raw",
        "-z",
        "--ignore-submodules=dirty",
    ]
    fields = tools.run([*command, "--", "third_party"], cwd=checkout.root).stdout.split("\0")
    return [
        path
        for record, path in zip(fields[::2], fields[1::2], strict=False)
        if record.startswith(":160000")
    ]


def disk(checkout: Checkout) -> str:
    folder = checkout.build_folder
    whole = checkout.count_sources() * _DISK_PER_SOURCE
    # Half of the whole is outside the build folder or passing, so a rebuild needs room too.
    needed = max(whole - 2 * resources.size_of(folder), whole // 16)
    free = resources.free_disk(folder)
    if free < needed:
        raise TorchdbgError(
            f"the build needs about {needed / GIB:.1f} GiB more in {checkout.root}, which has "
            f"{free / GIB:.1f} GiB free. Make room, or move the checkout to another disk."
        )
    return f"{free / GIB:.0f} GiB of disk"


def jobs(wanted: int | None) -> tuple[int, str]:
    """A count that the user gives is taken as it is."""
    memory, cores = resources.free_memory(), resources.cores()
    if wanted is None and memory < _LEAST_MEMORY:
        raise TorchdbgError(
            f"the largest files need about {_LEAST_MEMORY // GIB} GiB of memory to compile, and "
            f"{memory / GIB:.1f} GiB is free. Close programs, raise the limit, or add swap and "
            "pass --jobs 1."
        )
    count = wanted or min(cores, (memory - _LEAST_MEMORY) // _MEMORY_PER_JOB + 1)
    return count, f"{memory / GIB:.0f} GiB of memory and {cores} core{'s' * (cores > 1)}"
