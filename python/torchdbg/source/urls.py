"""The addresses of git repositories."""

import os
import re

from torchdbg.errors import UsageError


def is_local(url: str) -> bool:
    """As for git, a colon before any slash makes it a host's."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]


def from_user(text: str) -> str:
    """An address that means the same in any working folder."""
    if not text or text.startswith("-") or not text.isprintable():
        raise UsageError(f"{text!r} is not a git repository. Give its URL or its path.")
    # Anything else may be a short name that the user's insteadOf expands.
    return os.path.abspath(text) if is_local(text) and os.path.exists(text) else text


def of_submodule(url: str, parent: str) -> str:
    """A relative address counts from the parent repository's, as if that were a folder."""
    if not url.startswith(("./", "../")):
        return url
    base, separator = parent.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            separator = "/" if "/" in base else ":"
            base = base.rpartition(separator)[0]
    return f"{base}{separator}{url}".removesuffix("/")


def without_secrets(text: str) -> str:
    return re.sub(r"(://)[^/\s]*@", r"\1", text)
