"""The memory of the process that gdb is looking at, and the layout of its torch."""

import functools
import os
import re
from pathlib import Path

import gdb

from torchdbg.errors import TorchdbgError
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.values.memory import ReadError
from torchdbg.values.tensors import TensorReader, TorchLayout

_PACKAGE = re.compile(r"(/.*/torch)/(?:_C\.[^/\n]*|lib/libc10)\.so$", re.MULTILINE)


def read(address: int, size: int) -> bytes:
    try:
        return bytes(gdb.selected_inferior().read_memory(address, size))
    except gdb.error as error:
        raise ReadError(f"cannot read {size} bytes at {address:#x}") from error


def reader() -> TensorReader:
    found = _layout(gdb.selected_inferior().pid)
    if isinstance(found, str):
        raise TorchdbgError(found)
    return TensorReader(read, found)


@functools.cache
def _layout(pid: int) -> TorchLayout | str:
    """A probe that fails takes seconds too, so its reason is remembered."""
    # It lists the libraries whose symbols were left out as well.
    match = _PACKAGE.search(gdb.execute("info sharedlibrary", to_string=True))
    if match is None:
        raise TorchdbgError("the process has not loaded Python's torch")
    package = Path(match[1]).resolve()
    try:
        torch = TorchInstall(package, _interpreter(pid, package))
        return TorchLayout.from_json(torch.probe("torch"))
    except (TorchdbgError, OSError) as error:
        return str(error)


def _interpreter(pid: int, package: Path) -> Interpreter:
    """It is run only if the cache lacks the probe's answer."""
    prefix = package.parents[3] if len(package.parents) > 3 else package
    choices = (
        prefix / "bin" / package.parent.parent.name,
        gdb.selected_inferior().progspace.filename or "",
    )
    pythons = (Path(each) for each in choices if Path(each).name.startswith("python"))
    path = next(filter(Path.is_file, pythons), Path("python3"))
    environment, owner = dict(os.environ), None
    connection = gdb.selected_inferior().connection
    if connection and connection.type == "native":
        pairs = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        environment = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
        status = os.stat(f"/proc/{pid}")
        owner = (status.st_uid, status.st_gid) if status.st_uid != os.geteuid() else None
    # If torchdbg started the process, the probe must not call home as one of its children.
    environment.pop("TORCHDBG_PYTHON", None)
    environment.pop("TORCHDBG_LAUNCHER", None)
    return Interpreter(path, environment, owner)
