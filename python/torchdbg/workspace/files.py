"""Changing a file of the user's: whole or not at all, and keeping all but its text."""

import codecs
import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def read(path: Path) -> tuple[str, str]:
    """The text, with its byte-order mark, and the encoding. A missing file is empty."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        data = path.read_bytes()
    except FileNotFoundError:
        data = b""
    encoding = _WIDE.get(data[:2], "utf-8")
    # A comment in some other encoding goes back as it came.
    return data.decode(encoding, "surrogateescape"), encoding


def write(path: Path, text: str, encoding: str = "utf-8") -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    old = target.stat() if target.exists() else None
    # Renaming would replace a read-only file too.
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    try:
        with open(draft, "xb") as file:
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(text.encode(encoding, "surrogateescape"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Against other runs of torchdbg. The lock is on the folder, since the file gets replaced."""
    folder = os.open(Path(os.path.realpath(path)).parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
