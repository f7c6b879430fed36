"""Unpacking tar files and Debian packages."""

import io
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from torchdbg import cancel
from torchdbg.errors import TorchdbgError

_AR_MAGIC = b"!<arch>\n"
_AR_HEADER_SIZE = 60


def unpack_tar(archive: bytes, folder: Path, strip: int, under: str = "") -> None:
    """Write the plain files below `under` into `folder`, less `strip` leading path parts.

    Links and devices are left out, so nothing can lead outside the folder.
    """
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|*") as members:
        for member in members:
            cancel.check()
            path = PurePosixPath(member.name)
            if path.is_absolute() or ".." in path.parts:
                raise TorchdbgError(f"the archive has a path outside its folder: {member.name}")
            if not member.isfile() or not path.is_relative_to(under) or len(path.parts) <= strip:
                continue
            target = folder.joinpath(*path.parts[strip:])
            target.parent.mkdir(parents=True, exist_ok=True)
            contents = members.extractfile(member)
            assert contents is not None
            with open(target, "wb") as output:
                shutil.copyfileobj(contents, output)


def package_contents(package: bytes) -> bytes:
    """The tar file of installed files inside a .deb."""
    position = len(_AR_MAGIC)
    while package.startswith(_AR_MAGIC) and position + _AR_HEADER_SIZE <= len(package):
        start = position + _AR_HEADER_SIZE
        size = int(package[position + 48 : position + 58])
        if package.startswith(b"data.tar", position):
            return package[start : start + size]
        position = start + size + size % 2
    raise TorchdbgError("not a Debian package")
