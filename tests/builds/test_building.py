"""`torchdbg build`, with real CMake, ninja and g++, on a tiny project."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

import tiny_pytorch
from dap_client import Editor
from harness import TORCHDBG, Piped, batch, family, run, wait_until_gone
from tiny_pytorch import HELPER, RNN, change, git

PYTHON = "home/env/bin/python"
LAUNCH = Path(".vscode/launch.json")
SCRIPT = "import torch\nprint('gave', torch.nn.LSTM()(5))\n"
# It fails in the real compiler, in the way that the file `fault` names.
COMPILER = """\
#!/bin/sh
case "$*:$(cat {folder}/fault 2>/dev/null):$MAX_JOBS" in
  *" -c "*Helper.cpp:memory:[2-9]) exec g++ -wrapper '/bin/sh,-c,kill -9 $$' "$@";;
  *" -c "*Helper.cpp:disk:*) exec g++ -S -o /dev/full -x c++ /dev/null;;
  *" -c "*Helper.cpp:hang:*) echo > {folder}/begun; exec sleep 1000;;
esac
exec g++ "$@"
"""


def words(source, *more):
    return ["build", source, "--dir", "home", "--python", sys.executable, *more]


def result():
    Path("main.py").write_text(SCRIPT)
    return subprocess.check_output([PYTHON, "main.py"], text=True)


def compile_time(root, file):
    return next(root.glob(f"build/**/{Path(file).name}.o")).stat().st_mtime_ns


@pytest.mark.parametrize("system", tiny_pytorch.SYSTEMS)
def test_failure_resume_and_changed_options(system):
    root = tiny_pytorch.make("a checkout é", system)
    change(root / HELPER, "PART +", "PRAT +")
    failed = run(*words(root, "-j", "1"), env=os.environ | {"CLICOLOR_FORCE": "1"})
    assert failed.status == 1
    assert "Helper.cpp:3:17: error:" in failed.text
    assert "Correct that code" in failed.text
    assert "Traceback" not in failed.text
    assert "PRAT" in Path("home/build.log").read_text()
    first = compile_time(root, RNN)

    git(root, "checkout", "-q", HELPER)
    built = run(*words(root))
    assert built.status == 0
    assert "stopped in at::native::lstm at RNN.cpp:7" in built.text
    assert f"torchdbg attach --python {Path(PYTHON).absolute()} SCRIPT" in built.text
    assert "configuring" not in built.text
    assert (compile_time(root, RNN), result()) == (first, "gave 16\n")

    again = run(*words(root, "--env", "USE_FBGEMM=0"))
    assert "since these have changed: USE_FBGEMM\n" in again.text
    assert (compile_time(root, RNN), result()) == (first, "gave 15\n")
    assert git(root, "status", "--short") == ""
    (library,) = Path().glob("**/torch/lib/libtorch_cpu.so")
    assert b".gdb_index" in subprocess.check_output(["readelf", "--sections", library])


def test_a_full_disk_a_lack_of_memory_and_being_cut_off(tmp_path):
    root = tiny_pytorch.make("checkout")
    Path("compiler").write_text(COMPILER.format(folder=shlex.quote(str(tmp_path))))
    Path("compiler").chmod(0o755)
    command = words(root, "-j", "4", "--env", f"CXX={tmp_path}/compiler")
    os.mkfifo("begun")

    Path("fault").write_text("disk")
    assert "The disk is full" in run(*command).text
    Path("fault").write_text("hang")
    for number in (signal.SIGINT, signal.SIGKILL):
        build = Piped(TORCHDBG, *command)
        Path("begun").read_text()
        assert "another `torchdbg build`" in run(*command).text
        started = family(build.pid)
        build.process.send_signal(number)
        assert ("goes on from here" in build.finish().text) == (number == signal.SIGINT)
        assert not wait_until_gone(started)

    Path("fault").write_text("memory")
    built = run(*command)
    assert built.status == 0
    assert built.text.count("ran out of memory") == 2
    assert "building with 1 job;" in built.text


def test_a_tag_and_then_sessions_on_a_tree_that_has_moved():
    remote = tiny_pytorch.make("remote/pytorch")
    shutil.move(remote / "third_party/part", "remote/part")
    git(remote, "tag", "v2.6.0")
    command = words("v2.6.0", "--remote", remote.as_uri())
    terminal = pexpect.spawn(str(TORCHDBG), command, encoding="utf-8", timeout=240)
    terminal.expect(r"\[#+-+\] \d/\d")
    terminal.expect("is built")
    terminal.expect(pexpect.EOF)
    assert result() == "gave 16\n"

    moved = Path("home/pytorch").rename("elsewhere 'é'").absolute()
    environment = os.environ | {"PYTHONPATH": str(moved), "TORCHDBG_CXX": "none-is-needed"}
    commands = "c", "p size", "step", "bt", "finish"
    session = batch(PYTHON, "main.py", *commands, breaks=["RNN.cpp:7"], env=environment)
    assert "int gates = helper(size);" in session["c"]
    assert session["p size"] == "5"
    assert "return size * PART" in session["step"]
    assert "<module>" in session["bt"]
    assert session["finish"].endswith("Returned: 16")

    run("vscode", "--no-install", "--python", PYTHON, env=environment)
    maps = [each.get("sourceFileMap") for each in json.loads(LAUNCH.read_text())["configurations"]]
    assert maps[2][str(Path("home/pytorch").absolute())] == "${workspaceFolder}/" + moved.name

    editor = Editor()
    editor.begin("launch", program="main.py", python=PYTHON, env={"PYTHONPATH": str(moved)})
    editor.break_at(moved / HELPER, "return size")
    editor.go("configurationDone")
    assert editor.top["source"]["path"] == str(moved / HELPER)
    editor.close()
