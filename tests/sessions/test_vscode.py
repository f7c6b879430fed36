"""`torchdbg vscode`. No test here has a real editor on its PATH."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import cppdbg
from harness import TORCHDBG, run

LAUNCH = Path(".vscode/launch.json")


@pytest.fixture(autouse=True)
def programs(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "gdb").symlink_to(shutil.which("gdb"))
    monkeypatch.setenv("PATH", str(folder))
    return folder


def editor(path, ending=""):
    """It notes how it was called."""
    notes = 'printf "%s\\n" "$XDG_DATA_HOME" "$@" >"$0.called"'
    path.write_text(f"#!/bin/sh\n{notes}\n{ending}\n")
    path.chmod(0o755)
    return path.with_name(f"{path.name}.called")


def configurations():
    return json.loads(LAUNCH.read_text())["configurations"]


def test_a_new_workspace(old_torch, source, programs, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/some where")
    calls = [editor(programs / name) for name in ("code", "codium")]
    Path('my "é" env').symlink_to(old_torch.parent.parent)
    Path("src").symlink_to(source)
    assert run("vscode", "--python", 'my "é" env', "--source", "src").status == 0
    for each in calls:
        home, option, file, force = each.read_text().splitlines()
        assert (home, option, force) == ("/some where", "--install-extension", "--force")
    manifest = json.loads(zipfile.ZipFile(file).read("extension/package.json"))
    (debugger,) = manifest["contributes"]["debuggers"]

    launch, attach, waiting, picking, debugpy = listed = configurations()
    assert [each["type"] for each in listed] == [*["torchdbg"] * 2, *["cppdbg"] * 2, "debugpy"]
    python = '${workspaceFolder}/my "é" env/bin/python'
    for each, request in ((launch, "launch"), (attach, "attach")):
        known = debugger["configurationAttributes"][request]["properties"]
        assert each.keys() - known.keys() == {"name", "type", "request"}
        assert (each["request"], each["python"]) == (request, python)
        assert (each["source"], each["torchdbgPath"]) == ("${workspaceFolder}/src", str(TORCHDBG))
    assert waiting["program"] == debugpy["python"] == python
    assert waiting["sourceFileMap"] == {str(source): "${workspaceFolder}/src"}
    assert picking == waiting | {"name": "torchdbg: attach to C++"}
    assert picking["processId"] == "${command:pickProcess}"

    before = LAUNCH.read_bytes(), LAUNCH.stat().st_mtime_ns
    again = run("vscode")
    assert (again.status, "is unchanged" in again.text) == (0, True)
    assert (LAUNCH.read_bytes(), LAUNCH.stat().st_mtime_ns) == before
    assert os.listdir(".vscode") == ["launch.json"]


def test_the_interpreter_follows_but_the_users_changes_stay(old_torch, new_torch):
    alone = run("vscode")
    assert (alone.status, "python" in configurations()[0]) == (0, False)
    assert "Install from VSIX" in alone.text
    assert Path(alone.text.partition("and pick\n")[2].split("\n")[0].strip()).is_file()

    LAUNCH.write_text(LAUNCH.read_text().replace('"args": []', '"args": ["--mine"]', 1))
    run("vscode", env=os.environ | {"VIRTUAL_ENV": str(old_torch.parent.parent)})
    assert configurations()[0]["python"] == str(old_torch)
    assert "is unchanged" in run("vscode").text
    run("vscode", "--python", new_torch)
    launch, _, waiting, *_ = configurations()
    assert (launch["args"], launch["python"]) == (["--mine"], str(new_torch))
    assert (waiting["program"], "symbolLoadInfo" in waiting) == (str(new_torch), False)
    run("vscode", "--reset", "--python", new_torch, program=[sys.executable, "-m", "torchdbg"])
    assert cppdbg.configuration(Path.cwd(), launch["name"])["args"] == []
    assert configurations()[0]["torchdbgPath"] == str(TORCHDBG)


def test_editors_that_are_named_refuse_or_are_not_wanted(programs):
    usual, own = editor(programs / "code"), editor(programs / "own", "echo no disk >&2; exit 3")
    assert run("vscode", "--editor", "missing").status == 2
    assert not LAUNCH.exists()
    assert run("vscode", "--no-install").status == 0
    refused = run("vscode", "--editor", "own")
    assert (refused.status, usual.exists(), own.exists()) == (1, False, True)
    assert "did not install the extension: no disk" in refused.text
    assert "Install from VSIX" in refused.text


def test_bad_input_changes_nothing(programs):
    called = editor(programs / "code")
    assert "not a PyTorch source tree" in run("vscode", "--source", ".").text
    assert "does not behave like Python" in run("vscode", "--python", "/bin/true").text
    LAUNCH.parent.mkdir()
    LAUNCH.write_text(broken := '{\n  "version": "0.2.0"\n  "configurations": []\n}')
    result = run("vscode")
    assert (result.status, "launch.json, line 3" in result.text) == (1, True)
    assert (LAUNCH.read_text(), called.exists()) == (broken, False)
