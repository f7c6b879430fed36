"""All that a build will do, worked out and checked before anything is changed."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from torchdbg.debugbuild import checks, debian, recipe, toolchain
from torchdbg.debugbuild.checkout import Checkout
from torchdbg.debugbuild.home import Home
from torchdbg.errors import Cancelled, TorchdbgError

_T = TypeVar("_T")


@dataclass(frozen=True)
class Wishes:
    python: Path
    profile: str
    overrides: Mapping[str, str]
    jobs: int | None
    clean: bool


@dataclass(frozen=True)
class Plan:
    checkout: Checkout
    home: Home
    # The variables that decide what is built.
    options: dict[str, str]
    jobs: int
    venv_command: list[str]
    requirements_command: list[str]
    build_command: list[str]
    # What the checks found, and how the recipe was translated.
    notes: list[str]

    def additions(self, jobs: int) -> dict[str, str]:
        """To the shell's environment, once the stray variables are out of that."""
        rest = self.options.get("PATH") or os.environ.get("PATH", os.defpath)
        path = f"{self.home.python.parent}:{rest}"
        return self.options | recipe.job_variables(jobs) | {"PATH": path}

    def environment(self, jobs: int) -> dict[str, str]:
        return recipe.split_shell(os.environ)[0] | self.additions(jobs)


def make(checkout: Checkout, home: Home, wishes: Wishes) -> Plan:
    """Every check runs, so that one attempt shows all that is wrong."""
    problems: list[str] = []

    def checked(check: Callable[[], _T]) -> _T | None:
        try:
            return check()
        except Cancelled:
            raise
        except TorchdbgError as error:
            problems.append(str(error))
            return None

    is_debians = debian.is_its_tree(checkout.root)
    flavour = debian.flavour(checkout.version) if is_debians else recipe.Flavour()
    shell, stray = recipe.split_shell(os.environ)
    given = shell | dict(wishes.overrides)
    tools = checked(lambda: toolchain.examine(checkout, given))
    facts = [
        checked(lambda: checks.python(wishes.python, checkout)),
        checked(lambda: checks.build_tool("cmake", checkout, given, not is_debians)),
        checked(lambda: checks.build_tool("ninja", checkout, given, not is_debians)),
        checked(lambda: checks.disk(checkout)),
    ]
    if not (is_debians or given.get("USE_SYSTEM_LIBS")):
        checked(lambda: checks.submodules(checkout))
    if not wishes.clean:
        checked(lambda: _require_no_other_build(checkout, home))
    counted = checked(lambda: checks.jobs(wishes.jobs))
    if problems or tools is None or counted is None:
        raise TorchdbgError("\n".join(problems))

    options, notes = recipe.options(
        checkout, wishes.profile, flavour, tools, shell, wishes.overrides
    )
    found = (tools.compiler, tools.linker, tools.ccache and "ccache", *facts, counted[1])
    if ignored := [each for each in stray if each.startswith(("USE_", "BUILD_", "CMAKE_"))]:
        notes.append(f"not taken from the shell: {', '.join(ignored)}. Pass them with --env.")
    if stale := checks.stale_submodules(checkout):
        notes.append(
            f"at another commit than the checkout's: {', '.join(stale)}. "
            "Unless that is meant, run `git submodule update --init --recursive`."
        )
    return Plan(
        checkout,
        home,
        options,
        counted[0],
        recipe.venv_command(wishes.python, home.environment, flavour),
        recipe.requirements_command(home.python, checkout, flavour),
        recipe.build_command(home.python, checkout),
        [f"found {', '.join(filter(None, found))}", *notes],
    )


def _require_no_other_build(checkout: Checkout, home: Home) -> None:
    """A build lands in the checkout, where the user's own torch may be installed from."""
    cache, library = checkout.cmake_cache, checkout.root / "torch/lib/libtorch_cpu.so"
    if home.get("checkout") == str(checkout.root):
        # They may have built it themselves since, with another Python.
        is_configured = home.get("options") and cache.exists()
        is_theirs = is_configured and home.get("pythons") != pythons_in(cache)
    else:
        is_theirs = cache.exists() or library.exists()
    if is_theirs:
        raise TorchdbgError(
            f"{checkout.root} holds another build, which a torch of yours may run from. Build in a "
            "second checkout (`git worktree add`), or pass --clean to replace it."
        )


def pythons_in(cmake_cache: Path) -> list[str]:
    lines = cmake_cache.read_text(errors="replace").splitlines()
    named = (each for each in lines if each.lower().startswith("python_executable:"))
    return sorted({each.partition("=")[2] for each in named})
