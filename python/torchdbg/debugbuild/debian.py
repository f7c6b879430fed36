"""Debian's source package, which builds against the system's libraries and has no submodules."""

import os
import re
import shutil
from pathlib import Path

from torchdbg.debugbuild.home import Home
from torchdbg.debugbuild.recipe import Flavour
from torchdbg.debugbuild.runner import Runner
from torchdbg.errors import TorchdbgError
from torchdbg.process import tools

NAME = "debian"
_PACKAGE = "pytorch"
_SOURCES = "Add a deb-src line to apt's sources, and run `apt-get update`."


def check_system() -> str:
    """Return the package's version."""
    if not shutil.which("apt-cache"):
        raise TorchdbgError("Debian's package builds only on Debian. Name a checkout or a tag.")
    environment = os.environ | {"LC_ALL": "C"}
    listing = tools.run(["apt-cache", "showsrc", "--only-source", _PACKAGE], env=environment).stdout
    found = re.search(r"^Version: (\S+)", listing, re.MULTILINE)
    if found is None:
        raise TorchdbgError(f"apt knows no source package {_PACKAGE}. {_SOURCES}")
    if found[1].startswith("1."):
        raise TorchdbgError(
            f"this system's {_PACKAGE} is {found[1]}, and torchdbg needs 2.x. Use Debian 13 or "
            "later; in a clone of torchdbg, `scripts/in-debian` makes one."
        )
    trial = ["apt-get", "build-dep", "--simulate", "--no-upgrade", "--only-source", _PACKAGE]
    done = tools.run(trial, env=environment)
    missing = re.findall(r"^Inst (\S+) (?!\[)", done.stdout, re.MULTILINE)
    if missing or done.returncode:
        what = f"{missing[0]} and {len(missing) - 1} more" if missing else "some"
        raise TorchdbgError(
            f"of the packages that it builds with, {what} are not installed. "
            f"Run `sudo apt-get build-dep {_PACKAGE}`."
        )
    return found[1]


def fetch(home: Home, runner: Runner) -> None:
    if home.source.is_dir():
        return
    runner.display.say(f"downloading and patching Debian's {_PACKAGE}")
    draft = home.source.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    runner.run("the download", ["apt-get", "source", "--only-source", _PACKAGE], draft, os.environ)
    (tree,) = (each for each in draft.iterdir() if each.is_dir())
    # Debian leaves this generated header out, since it must suit the system's library.
    flatc = ["flatc", "--cpp", "--gen-mutable", "--scoped-enums", "mobile_bytecode.fbs"]
    runner.run("flatc", flatc, tree / "torch/csrc/jit/serialization", os.environ)
    tree.rename(home.source)
    shutil.rmtree(draft)


def is_its_tree(root: Path) -> bool:
    return (root / "debian/patches").is_dir() and (root / ".pc").is_dir()


def flavour(version: str) -> Flavour:
    major, minor, patch = [*re.findall(r"\d+", version), "0", "0", "0"][:3]
    lacking = "USE_FBGEMM USE_PYTORCH_QNNPACK USE_XNNPACK USE_KINETO USE_ITT"
    variables = {
        **dict.fromkeys(lacking.split(), "0"),
        "USE_SYSTEM_LIBS": "ON",
        "BLAS": "Generic",
        "GENERIC_BLAS_LIBRARIES": "blas",
        "ONNX_NAMESPACE": "onnx",
        "SOVERSION": f"{major}.{minor}",
        "PATCH": patch,
        "PYTORCH_BUILD_VERSION": f"{major}.{minor}.{patch}",
        "PYTORCH_BUILD_NUMBER": "1",
    }
    at_run_time = ("filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions")
    return Flavour(variables, "-I/usr", at_run_time)
