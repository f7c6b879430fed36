"""Running git so that it never asks, never lingers, and writes files exactly as committed."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.process import tools
from torchdbg.source import urls

# The first with protocol 2, by which a server gives out any commit.
OLDEST = (2, 18)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "credential.interactive=false",
    "fetch.unpackLimit=1",
    "fetch.writeCommitGraph=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
_NO_QUESTIONS = {
    "GCM_INTERACTIVE": "never",
    "GIT_ASKPASS": "",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
}
_GIVE_UP_WHEN_STALLED = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
# The others could point git at another repository, as when we are run from a hook.
_KEPT_FOR_NETWORK = re.compile(r"GIT_(ALLOW_PROTOCOL|CONFIG_|EXEC_PATH|HTTP_|PROXY_|SSH|SSL_)")


class GitError(TorchdbgError):
    """Its text is git's own complaint."""

    def __init__(self, done: subprocess.CompletedProcess[str]) -> None:
        self.stderr = done.stderr
        lines = [line.strip() for line in done.stderr.splitlines()]
        told = (line for line in lines if line and not line.startswith(("hint:", "warning:")))
        causes = [re.sub(r"^(fatal|error): |\.$", "", line) for line in told][:2]
        reason = "; ".join(causes) or f"git ended with status {done.returncode}"
        super().__init__(urls.without_secrets(reason)[:500])


def find() -> str:
    path = shutil.which("git")
    if path is None:
        raise TorchdbgError(
            "fetching this source needs git, which was not found. "
            "Install it (`apt install git`), and run `torchdbg source fetch`."
        )
    found = re.match(r"git version (\d+)\.(\d+)", tools.run([path, "--version"]).stdout)
    if not found or (int(found[1]), int(found[2])) < OLDEST:
        raise TorchdbgError(
            f"fetching this source needs git {OLDEST[0]}.{OLDEST[1]} or later, and {path} is not. "
            "Install a newer one, and run `torchdbg source fetch`."
        )
    return path


@dataclass(frozen=True)
class Remote:
    url: str
    # Set for a submodule, whose address is its parent's word and not the user's.
    parent: "Remote | None" = None

    def __str__(self) -> str:
        return urls.without_secrets(self.url)

    @property
    def settings(self) -> list[str]:
        """Git keeps submodules off this disk. The user may send them here, but no server may."""
        if self.parent and (urls.is_local(self.parent.url) or not urls.is_local(self.url)):
            return ["protocol.file.allow=always"]
        return []


@dataclass(frozen=True)
class Git:
    program: str
    folder: Path

    def local(self, *arguments: str) -> str:
        """Run without the user's configuration, with its filters and line endings."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "GIT_EXEC_PATH" or not name.startswith("GIT_")
        }
        environment |= {"GIT_CONFIG_NOSYSTEM": "1", "HOME": os.devnull, "XDG_CONFIG_HOME": ""}
        return self._run([], arguments, environment)

    def online(self, remote: Remote, *arguments: str) -> str:
        """Run with the user's configuration, for its proxies, credentials and insteadOf."""
        environment = _GIVE_UP_WHEN_STALLED | {
            name: value
            for name, value in os.environ.items()
            if _KEPT_FOR_NETWORK.match(name) or not name.startswith("GIT_")
        }
        environment["GIT_PROTOCOL_FROM_USER"] = "0" if remote.parent else "1"
        return self._run(["protocol.version=2", *remote.settings], arguments, environment)

    def _run(self, settings: list[str], arguments: Sequence[str], variables: dict[str, str]) -> str:
        options = [word for each in (*_SETTINGS, *settings) for word in ("-c", each)]
        # Named outright, or git would take a repository further up for a half-made one.
        place = {"GIT_DIR": ".git", "LC_ALL": "C"}
        done = tools.run(
            [self.program, *options, *arguments],
            cwd=self.folder,
            env=variables | _NO_QUESTIONS | place,
        )
        if done.returncode:
            raise GitError(done)
        return done.stdout
