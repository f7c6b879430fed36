"""`torchdbg build`."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchdbg.cli import build_proof
from torchdbg.cli.build_display import BuildDisplay, duration
from torchdbg.cli.output import say
from torchdbg.debugbuild import debian, pipeline, plan, recipe, tag
from torchdbg.debugbuild.checkout import Checkout
from torchdbg.debugbuild.home import Home, alone_in, default_folder
from torchdbg.debugbuild.runner import Runner
from torchdbg.errors import Cancelled, UsageError
from torchdbg.process.interpreter import Interpreter
from torchdbg.source import clone


@dataclass(frozen=True)
class Options:
    profile: str
    variables: Sequence[str]
    jobs: int | None
    folder: Path | None
    python: str | None
    remote: str | None
    clean: bool
    dry_run: bool


def build(source: str | None, options: Options) -> None:
    is_download = source is not None and not os.path.isdir(source)
    if is_download and source != debian.NAME and not tag.PATTERN.fullmatch(source or ""):
        raise UsageError(f"{source} is not a folder, a tag such as v2.6.0, or `debian`")
    if options.remote and (not is_download or source == debian.NAME):
        raise UsageError("--remote says where to get a tag, so it needs one, such as v2.6.0")
    wanted = source if is_download else Checkout.open(Path(source or "."))
    assert wanted is not None
    name = wanted.root.name if isinstance(wanted, Checkout) else wanted
    home = Home((options.folder or default_folder(name, str(wanted))).absolute())
    wishes = _wishes(options, home, wanted)
    with contextlib.closing(BuildDisplay()) as display:
        runner = Runner(home, display)
        try:
            if options.dry_run:
                _describe(wanted, home, wishes)
            else:
                _make(wanted, home, wishes, runner, options.remote)
        except Cancelled:
            display.say("interrupted. The same command goes on from here.")
            raise


def _wishes(options: Options, home: Home, wanted: Checkout | str) -> plan.Wishes:
    overrides: dict[str, str] = {}
    for each in options.variables:
        if not re.match(r"[A-Za-z_]\w*=", each):
            raise UsageError(f"--env takes NAME=VALUE, as in --env USE_FBGEMM=0, not {each}")
        name, _, value = each.partition("=")
        overrides[name] = value
    jobs, stated = options.jobs, overrides.pop("MAX_JOBS", None) or os.environ.get("MAX_JOBS")
    if stated and not jobs:
        if not re.fullmatch(r"[1-9][0-9]{0,5}", stated):
            raise UsageError(f"MAX_JOBS must be a count of jobs, not {stated}")
        jobs = int(stated)
    # A later run keeps the Python of the first, whatever environment is active by then.
    earlier = (home.get("venv") or [None])[0]
    is_debians = (
        debian.is_its_tree(wanted.root) if isinstance(wanted, Checkout) else wanted == debian.NAME
    )
    python = options.python or earlier or ("/usr/bin/python3" if is_debians else None)
    base = Interpreter.choose(python).path
    if base.is_relative_to(home.environment):
        raise UsageError(
            f"{base} is the build's own Python. Name the one to make it from with --python."
        )
    return plan.Wishes(base, options.profile, overrides, jobs, options.clean)


def _make(
    wanted: Checkout | str, home: Home, wishes: plan.Wishes, runner: Runner, remote: str | None
) -> None:
    started = time.monotonic()
    identity = str(wanted.root if isinstance(wanted, Checkout) else wanted)
    if home.get("source") not in (None, identity):
        raise UsageError(f"{home.folder} is the build of {home.get('source')}. Name another --dir.")
    if wanted == debian.NAME and not home.get("fetched"):
        debian.check_system()
    # Nothing is written before a checkout has passed its checks.
    made = plan.make(wanted, home, wishes) if isinstance(wanted, Checkout) else None
    home.folder.mkdir(parents=True, exist_ok=True)
    with alone_in(home.folder):
        home.put(source=identity)
        if made is None:
            if wanted == debian.NAME:
                debian.fetch(home, runner)
            elif not home.get("fetched"):
                tag.fetch(
                    identity, clone.chosen_remote(remote) or clone.PUBLIC_REMOTE, home, runner
                )
            home.put(fetched=True)
            made = plan.make(Checkout.open(home.source), home, wishes)
        for line in _summary(made):
            runner.display.say(line)
        torch = pipeline.carry_out(made, runner, wishes.clean)
        runner.display.say("trying it")
        runner.display.say(build_proof.prove(made))
    taken = duration(time.monotonic() - started)
    say(f"torch {torch.version} is built, after {taken}. Debug with it:")
    say(f"  torchdbg attach --python {shlex.quote(str(home.python))} SCRIPT")


def _summary(made: plan.Plan) -> list[str]:
    checkout = made.checkout
    return [
        f"PyTorch {checkout.version} in {checkout.root}, by {checkout.system.value}",
        *made.notes,
    ]


def _describe(wanted: Checkout | str, home: Home, wishes: plan.Wishes) -> None:
    """As a shell script."""
    if isinstance(wanted, str) and not home.get("fetched"):
        if wanted == debian.NAME:
            debian.check_system()
        variables = recipe.PROFILES[wishes.profile] | dict(wishes.overrides)
        say(f"# {wanted} would be downloaded to {_comment(str(home.source))}.")
        say("# Its commands and exact options can be read only from there. They start from:")
        say(*(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
        return
    made = plan.make(
        wanted if isinstance(wanted, Checkout) else Checkout.open(home.source), home, wishes
    )
    for line in _summary(made):
        say(f"# {_comment(line)}")
    if stray := recipe.split_shell(os.environ)[1]:
        say(shlex.join(["unset", *stray]))
    for name, value in made.additions(made.jobs).items():
        say(f"export {name}={shlex.quote(value)}")
    say(shlex.join(["cd", str(made.checkout.root)]))
    for command in (made.venv_command, made.requirements_command, made.build_command):
        say(shlex.join(command))


def _comment(text: str) -> str:
    return text.replace("\n", "\\n")
