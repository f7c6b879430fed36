"""PyTorch's source from Debian's archive, with the headers that its submodules would give."""

import base64
import hashlib
import http.client
import io
import os
import re
import shutil
import urllib.parse
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cache, cancel
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process import tools
from torchdbg.source import archives, folders, urls
from torchdbg.source.tree import FETCHED_HEADERS, SourceTree


@dataclass(frozen=True)
class Download:
    """A file in the archive. With its hash pinned, any mirror will do."""

    path: str
    sha256: str


@dataclass(frozen=True)
class Release:
    # Upstream's files, before Debian's patches.
    source: Download
    headers: tuple[Download, ...]


RELEASES = {
    "2.6.0": Release(
        Download(
            "pool/main/p/pytorch/pytorch_2.6.0+dfsg.orig.tar.xz",
            "099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff",
        ),
        (
            Download(
                "pool/main/f/fmtlib/libfmt-dev_10.1.1+ds1-4_amd64.deb",
                "c084df80e2842bc57157e8def529f4ca6bc8743d005550b56a5ef96c9bc92f0f",
            ),
            Download(
                "pool/main/f/fp16/libfp16-dev_0.0~git20200514.4dfe081-5_amd64.deb",
                "4d6f1c3c01a047c11ecfe3651b95d828a6f09835c1fcfda6c9f0e2c351479cde",
            ),
            Download(
                "pool/main/i/ideep/libideep-dev_0.0~git20250115.9873ffc-2_all.deb",
                "e3edfbd98bbe9ec1b68b261db7609e25e8933f76bc73bca15330c52c515ebe79",
            ),
            Download(
                "pool/main/o/onednn/libdnnl-dev_3.7.2+ds-2_amd64.deb",
                "0c91dae973a7ff0bdcd875a5dca0e4c02f77b8d8cfce5e5db4bd57bd869e040d",
            ),
        ),
    ),
}

MIRROR_VARIABLE = "TORCHDBG_DEBIAN_MIRROR"


def fetch(
    release: str, mirror: str | None, report: Callable[[str], None], name: str | None = None
) -> SourceTree:
    """The source of a release, downloaded unless the cache has it already, under `name`."""
    if release not in RELEASES:
        raise TorchdbgError(
            f"Debian's archive has the source of torch {', '.join(RELEASES)} only, not {release}. "
            "Run `torchdbg source fetch --git`."
        )

    def build(draft: Path) -> None:
        address = mirror or known_mirror()
        if not address:
            raise TorchdbgError(
                "apt on this machine knows no Debian mirror. "
                "Pass --mirror URL, or run `torchdbg source fetch --git`."
            )
        wanted = RELEASES[release]
        packages = [_download(address, each, report) for each in wanted.headers]
        source = _download(address, wanted.source, report)
        report("unpacking")
        archives.unpack_tar(source, draft, strip=1)
        for package in packages:
            contents = archives.package_contents(package)
            archives.unpack_tar(contents, draft / FETCHED_HEADERS, strip=2, under="usr/include")

    return SourceTree.open(cache.entry(folders.KIND, name or release, build))


def known_mirror() -> str | None:
    if chosen := os.environ.get(MIRROR_VARIABLE):
        return chosen
    if shutil.which("apt-get"):
        listing = tools.run(["apt-get", "indextargets", "--no-release-info"]).stdout
        for address in re.findall(r"^Repo-URI: (https?://\S+/debian)/?$", listing, re.MULTILINE):
            return str(address)
    return None


def _request(mirror: str, path: str) -> urllib.request.Request:
    """A password moves to a header: urllib would take it for a port, and errors would show it."""
    public = urls.without_secrets(mirror)
    try:
        parts = urllib.parse.urlsplit(mirror)
    except ValueError:
        parts = None
    if parts is None or parts.scheme not in ("http", "https", "file"):
        raise UsageError(f"the mirror must be an http, https or file URL, not {public}")
    request = urllib.request.Request(f"{public.rstrip('/')}/{urllib.parse.quote(path, safe='/+~')}")
    if parts.username:
        secret = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(secret).decode()}"
        )
    return request


def _download(mirror: str, wanted: Download, report: Callable[[str], None]) -> bytes:
    request = _request(mirror, wanted.path)
    name, address = wanted.path.rpartition("/")[2], request.full_url
    report(f"downloading {name}")
    received = io.BytesIO()
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            while chunk := response.read(1 << 16):
                cancel.check()
                received.write(chunk)
    except (OSError, http.client.HTTPException) as error:
        raise TorchdbgError(
            f"cannot download {address}: {error}. "
            "Try again, or another mirror with --mirror URL, or git with --git."
        ) from error
    if hashlib.sha256(received.getbuffer()).hexdigest() != wanted.sha256:
        raise TorchdbgError(
            f"{address} is damaged or not Debian's file: its SHA-256 is wrong. "
            "Try again, or another mirror with --mirror URL."
        )
    return received.getvalue()
