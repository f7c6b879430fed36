"""doctor, and torchdbg as a user installs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import EXAMPLE, ROOT, batch, run


def test_doctor_on_a_healthy_machine(old_torch, source):
    result = run("doctor", "--python", old_torch, "--json")
    report = json.loads(result.text)
    assert (result.status, report["format"], report["findings"]) == (0, 1, [])
    names = [each["name"] for each in report["checks"] if each["passed"]]
    assert names == ["gdb", "ptrace", "compiler", "torch", "source"]


def test_doctor_prints_each_fix(new_torch, tmp_path):
    result = run("doctor", "--python", sys.executable, env=os.environ | {"PATH": str(tmp_path)})
    assert result.status == 1
    for fix in ("apt install gdb", "apt install g++", "--python PATH"):
        assert any("fix: " in line and fix in line for line in result.text.splitlines())
    without_source = run("doctor", "--python", new_torch)
    assert without_source.status == 0
    assert "fix: Run `torchdbg source fetch`" in without_source.text


def test_active_environment_is_the_default(new_torch):
    environment = os.environ | {"VIRTUAL_ENV": str(new_torch.parent.parent)}
    result = run("attach", "-x", "quit", EXAMPLE, env=environment)
    assert "(torch 2.13.0+cpu, no debug info)" in result.text


def test_demo_stops_in_rnn_cpp(source):
    result = run("--batch", "-x", "p num_layers", "-x", "#", program=[ROOT / "scripts" / "demo"])
    assert "Breakpoint 1, at::native::lstm at RNN.cpp:1462" in result.text
    assert (result["p num_layers"], result.status) == ("2", 0)


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree as it is now."""
    copy = tmp_path / "repository"
    listing = ["git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listing, text=True).split("\0")):
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Everything"]):
        subprocess.run([*git, *command], check=True)
    return copy


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(way, repository, old_torch, source, tmp_path):
    wanted = f"git+{repository.as_uri()}"
    if way == "wheel":
        # This builds the wheel from a source distribution, so it tests that too.
        subprocess.run([sys.executable, "-m", "build", "-o", "dist", repository], check=True)
        (wanted,) = Path("dist").glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "installed"], check=True)
    subprocess.run(["installed/bin/pip", "install", "-q", wanted], check=True)
    shutil.rmtree(repository)
    assert run("-c", "import torch", program=["installed/bin/python"]).status == 1

    installed = [tmp_path / "installed/bin/torchdbg"]
    script = shutil.copy(EXAMPLE, tmp_path)
    commands = ("c", "bt", "p _input", "p num_layers", "step", "finish", "next")
    result = batch(old_torch, script, *commands, breaks=["RNN.cpp:1462"], program=installed)
    assert result.status == 0
    assert "LSTM.forward" in result["bt"]
    assert result["p _input"].startswith("float32 [1, 32, 16]")
    assert result["p num_layers"] == "2"
    assert "use_mkldnn at RNN.cpp" in result["step"]
    assert result["finish"].endswith("Returned: true")
    assert result["next"].split()[0] == "1463"
    assert result["#"] + "\n" == subprocess.check_output([old_torch, script], text=True)
    assert run("vscode", "--no-install", "--python", old_torch, program=installed).status == 0
    assert '"${workspaceFolder}/installed/bin/torchdbg"' in Path(".vscode/launch.json").read_text()
    load = run("printers", program=installed).text.strip()
    listed = run("-nx", "-batch", "-ex", load, "-ex", "info pretty-printer", program=["gdb"])
    assert "torchdbg" in listed.text.split()
