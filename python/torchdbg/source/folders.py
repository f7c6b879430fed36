"""Where in the cache the source of one torch goes."""

import re
from pathlib import Path

from torchdbg import cache
from torchdbg.process.torch_install import TorchInstall

KIND = "source"
# Of the releases in Debian's archive, the commit that PyPI's wheel records.
_RELEASE_COMMITS = {"2.6.0": "2236df1770800ffea5697b11b0bb0d910b2e59e1"}


def is_plain_release(torch: TorchInstall) -> bool:
    """Whether nothing says that this torch differs from the release in Debian's archive."""
    return torch.commit in (None, _RELEASE_COMMITS.get(torch.release))


def from_git(torch: TorchInstall) -> Path:
    return _folder(torch.release, (torch.commit or "tag")[:12])


def from_debian(torch: TorchInstall) -> Path:
    if is_plain_release(torch):
        return _folder(torch.release)
    return _folder(from_git(torch).name, "debian")


def _folder(*words: str) -> Path:
    return cache.root() / KIND / re.sub(r"^\.|^$|[^\w.-]", "_", "-".join(words))
