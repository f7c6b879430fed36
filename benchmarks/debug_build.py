"""Attaching to a DEBUG=1 build and setting a breakpoint in RNN.cpp, with gdb's index and without.

It needs root: the libraries' copies, whose index is hidden, are mounted over them for gdb alone.
"""

import argparse
import mmap
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from attach_and_step import TARGET, TORCHDBG, running

from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

PLACE = "aten/src/ATen/native/RNN.cpp:1462"


def copy_without_index(library: Binary, folder: Path) -> Path:
    """Only the section's name changes, which is much quicker than objcopy."""
    copy, names = Path(shutil.copy(library.path, folder)), library.section(".shstrtab")
    assert names
    with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        at = data.find(b".gdb_index\0", names.offset, names.offset + names.size)
        if at < 0:
            raise SystemExit(f"{library.path} has no index")
        data[at + 1] = ord("x")
    return copy


def row(title: str, *command: str) -> None:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout
        text = child.stdout.read().decode()
        usage = os.wait4(child.pid, 0)[2]
    if "Breakpoint 1 at" not in text:
        raise SystemExit(f"{title} set no breakpoint:\n{text}")
    seconds = time.perf_counter() - started
    print(f"| {title} | {seconds:.1f} s | {usage.ru_maxrss / 2**20:.1f} GiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the debug build's interpreter")
    python = parser.parse_args().python
    libraries = TorchInstall.of(Interpreter.choose(python)).core_libraries

    print("| Debugger | Time | Peak memory |\n|---|---|---|")
    with running(python, "-c", TARGET) as target, tempfile.TemporaryDirectory() as folder:
        target.expect("ready")
        pid = str(target.process.pid)
        row("torchdbg", TORCHDBG, "attach", "--pid", pid, "--batch", "-b", PLACE, "-x", "bt")
        gdb = ["gdb", "-nx", "-batch", "-iex", "set sysroot /", "-p", pid]
        gdb += ["-ex", f"break {PLACE}", "-ex", "bt"]
        row("gdb, with the index", *gdb)
        mounts = (
            ["mount", "--bind", str(copy_without_index(each, Path(folder))), str(each.path)]
            for each in libraries
        )
        script = " && ".join(map(shlex.join, (*mounts, ["exec", *gdb])))
        row("gdb, without", "unshare", "--mount", "sh", "-c", script)


if __name__ == "__main__":
    main()
