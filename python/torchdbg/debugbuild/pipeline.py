"""Carrying out a plan. Each stage can be cut off anywhere, and the next run goes on from there."""

import shutil
from pathlib import Path

from torchdbg.debugbuild.home import alone_in
from torchdbg.debugbuild.plan import Plan, pythons_in
from torchdbg.debugbuild.runner import Runner, StepFailed
from torchdbg.errors import TorchdbgError
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall


def carry_out(plan: Plan, runner: Runner, clean: bool) -> TorchInstall:
    with alone_in(plan.checkout.root):
        _make_environment(plan, runner)
        if clean and plan.checkout.build_folder.exists():
            runner.display.say(f"removing {plan.checkout.build_folder}")
            _empty(plan.checkout.build_folder)
        _compile(plan, runner)
        torch = TorchInstall.of(Interpreter(plan.home.python, plan.environment(1)))
        _index(plan, runner, torch)
    return torch


def _empty(folder: Path) -> None:
    """The folder itself stays, since it may be a link or a mount."""
    for each in folder.iterdir():
        if each.is_dir() and not each.is_symlink():
            shutil.rmtree(each)
        else:
            each.unlink()


def _make_environment(plan: Plan, runner: Runner) -> None:
    home, root, environment = plan.home, plan.checkout.root, plan.environment(plan.jobs)
    if home.get("venv") != plan.venv_command or not home.python.exists():
        runner.display.say(f"making its environment in {home.environment}")
        home.put(venv=None, requirements=None, options=None)
        runner.run("making the environment", plan.venv_command, home.folder, environment)
        home.put(venv=plan.venv_command)
    wanted = [*plan.requirements_command, plan.checkout.requirements_text]
    if home.get("requirements") != wanted:
        runner.display.say("installing what the build requires")
        runner.run("installing the requirements", plan.requirements_command, root, environment)
        home.put(requirements=wanted)


def _compile(plan: Plan, runner: Runner) -> None:
    home, checkout, display = plan.home, plan.checkout, runner.display
    before = home.get("options") if checkout.cmake_cache.exists() else None
    if before != plan.options:
        if before:
            names = before.keys() | plan.options.keys()
            changed = sorted(each for each in names if before.get(each) != plan.options.get(each))
            display.say(f"configuring again, since these have changed: {', '.join(changed)}")
        else:
            display.say("configuring")
        # With a cache, PyTorch does not run CMake again, and ignores its options. Objects stay.
        home.put(checkout=str(checkout.root), options=None)
        checkout.cmake_cache.unlink(missing_ok=True)

    def note_configured() -> None:
        if home.get("options") is None and checkout.cmake_cache.exists():
            home.put(options=plan.options, pythons=pythons_in(checkout.cmake_cache))

    jobs = plan.jobs
    while True:
        display.say(f"building with {jobs} job{'s' * (jobs > 1)}; the log is {home.log}")
        try:
            environment = plan.environment(jobs)
            runner.run("the build", plan.build_command, checkout.root, environment, note_configured)
            break
        except StepFailed as failure:
            if not failure.is_for_memory or jobs == 1:
                raise
            display.say("a compiler ran out of memory, so fewer will run at once")
            jobs //= 2
    note_configured()


def _index(plan: Plan, runner: Runner, torch: TorchInstall) -> None:
    if not torch.main_library.has_debug_info:
        raise TorchdbgError(
            f"{torch.main_library.path} was built with no debug info. "
            "Check that no --env turns DEBUG off or strips it."
        )
    lacking = [each.path for each in torch.core_libraries if not each.section(".gdb_index")]
    for library in lacking if shutil.which("gdb-add-index") else ():
        runner.display.say(f"indexing {library.name} for gdb")
        # It rewrites its file in place, and a cut must not leave half a library.
        draft = library.with_name(f".{library.name}.partial")
        try:
            shutil.copy2(library, draft)
            # By its bare name, since the script splits a path at its spaces.
            runner.run("indexing", ["gdb-add-index", draft.name], draft.parent, plan.environment(1))
            shutil.copystat(library, draft)  # Or the next build would install the old one again.
            draft.replace(library)
        except StepFailed:
            runner.display.say(f"that failed, so gdb will be slower to start. See {plan.home.log}")
        except OSError as error:
            runner.display.say(f"that failed ({error.strerror}), so gdb will be slower to start")
        finally:
            draft.unlink(missing_ok=True)
