"""A release's source by git, shallow, with all its submodules."""

import os
import re
import shutil

from torchdbg.debugbuild.home import Home
from torchdbg.debugbuild.runner import Runner
from torchdbg.source import git, urls

PATTERN = re.compile(r"v\d+\.\d+\.\d+(-rc\d+)?")


def fetch(tag: str, remote: str, home: Home, runner: Runner) -> None:
    """A later run keeps the repositories that are finished."""
    # Git would otherwise ask for a password, with no terminal to ask on.
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    command = [git.find(), *["-c", "protocol.file.allow=always"] * urls.is_local(remote)]
    if not home.source.is_dir():
        runner.display.say(f"downloading PyTorch {tag} from {urls.without_secrets(remote)}")
        draft = home.source.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        clone = ["clone", "--depth=1", f"--branch={tag}", "--", remote, str(draft)]
        runner.run("the download", [*command, *clone], home.folder, environment)
        draft.rename(home.source)
    runner.display.say("downloading its submodules")
    update = ["submodule", "update", "--init", "--recursive", "--force", "--depth=1", "--jobs=4"]
    runner.run("the download", [*command, *update], home.source, environment)
