"""The .vsix, and the parts of the extension that need no editor."""

import json
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path, PurePath
from xml.etree import ElementTree

import pytest

import harness
from torchdbg import _native

VSIX = Path(_native.__file__).with_name("vscode-templates") / "torchdbg.vsix"
EXTENSION = harness.ROOT / "vscode-templates" / "extension"


def test_the_installed_vsix_is_what_packing_gives_again(tmp_path):
    script = harness.ROOT / "scripts" / "pack_extension.py"
    subprocess.run([sys.executable, script, tmp_path / "again.vsix"], check=True)
    assert (tmp_path / "again.vsix").read_bytes() == VSIX.read_bytes()


def test_the_vsix_describes_what_it_holds():
    with zipfile.ZipFile(VSIX) as archive:
        names = set(archive.namelist())
        package = json.loads(archive.read("extension/package.json"))
        manifest = ElementTree.fromstring(archive.read("extension.vsixmanifest"))
        types = ElementTree.fromstring(archive.read("[Content_Types].xml"))
    identity = manifest.find("{*}Metadata/{*}Identity").attrib
    assert (identity["Publisher"], identity["Id"]) == ("torchdbg", "torchdbg")
    assert identity["Version"] == package["version"] == version("torchdbg-native")
    needed = {asset.get("Path") for asset in manifest.find("{*}Assets")}
    assert needed | {str(PurePath("extension", package["main"]))} <= names
    suffixes = {PurePath(name).suffix for name in names - {"[Content_Types].xml"}}
    assert {each.get("Extension") for each in types} == suffixes


@pytest.mark.usefixtures("no_process_left")
def test_the_picker_tells_scripts_apart_and_leaves_out_helpers(tmp_path):
    script = "import os, sys\nchild = os.fork() if 'fork' in sys.argv else 1\n"
    script += "if child: print('ready', child, flush=True)\nsys.stdin.read()\n"
    for name in "train.py", "my model.py", "torchdbg":
        (tmp_path / name).write_text(script)
    commands = [
        (sys.executable, "-u", "-X", "utf8", "-Wignore", "train.py", "fork", "-m"),
        (sys.executable, "my model.py", "--lr", "0.1"),
        (sys.executable, "-um", "train"),
        (sys.executable, "torchdbg", "dap"),
        ("sh", "-c", "echo ready 1; read line", "train.py"),
    ]
    started = [harness.Piped(*command) for command in commands]
    try:
        worker, *_ = [int(each.expect(r"ready (\d+)")[0][1]) for each in started]
        code = "require(process.argv[1]).pythonProcesses().then(JSON.stringify).then(console.log)"
        listed = json.loads(subprocess.check_output(["node", "-e", code, EXTENSION / "processes"]))
    finally:
        for each in started:
            each.finish()
    pids = {worker, *(each.pid for each in started)}
    ours = [each for each in listed if each["pid"] in pids]
    assert {each["pid"]: (each["script"], each["args"], each["isWorker"]) for each in ours} == {
        started[0].pid: ("train.py", ["fork", "-m"], False),
        started[1].pid: ("my model.py", ["--lr", "0.1"], False),
        started[2].pid: ("-m train", [], False),
        worker: ("train.py", ["fork", "-m"], True),
    }
    assert ours[-1]["pid"] == worker
