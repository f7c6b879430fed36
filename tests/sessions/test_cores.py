"""`torchdbg stack` and `attach --core` on core files."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import environments
from dap_client import Editor
from environments import NEW_TORCH, OLD_TORCH_NEW_PYTHON
from harness import Piped, line_of, run

CRASH = """\
import threading, torch
class Samples:
    def __len__(self):
        return 8
    def __getitem__(self, index):
        image = torch.arange(12.0).reshape(3, 4).share_memory_()
        place = torch.tensor([[0], [1 << 40 if index == 5 else 0]])
        return torch.sparse_coo_tensor(place, [1.0], (4, 4), check_invariants=False).to_dense()
def load():
    list(torch.utils.data.DataLoader(Samples(), batch_size=4))
weight = torch.full([2], 7.0)
thread = threading.Thread(target=load, name="loader")
thread.start()
thread.join()
"""
# It waits, or crashes, below a library that the test can replace.
THROUGH_LIBRARY = """\
import ctypes, os, sys
def inner():
    answer = 42
    if sys.argv[1:]:
        ctypes.string_at(24)
    os.write(1, b"waiting\\n")
    os.read(0, 1)
ctypes.CDLL("./libmine.so").through(ctypes.CFUNCTYPE(None)(inner))
"""
REFUSED = ("continue", "next", "step", "finish", "until", "break main", "watch weight", "!x = 1")
REFUSED += ("reload", "gdb run")


def crash(*command):
    def allow_core():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)

    before = set(Path().iterdir())
    assert subprocess.run(command, preexec_fn=allow_core).returncode < 0
    made = set(Path().iterdir()) - before
    assert len(made) == 1, "kernel.core_pattern must name a file in the working folder"
    return made.pop().rename("the 'core")


def gcore(job):
    job.expect("waiting")
    gdb = ["gdb", "-nx", "-batch", "-iex", "set auto-solib-add off", "-p", str(job.pid)]
    subprocess.run(
        [*gdb, "-ex", "gcore dumped"], check=True, env=os.environ | {"DEBUGINFOD_URLS": ""}
    )
    job.finish()
    return Path("dumped")


def at_prompt(core, *commands):
    return run("attach", "--core", core, "--batch", *(w for c in commands for w in ("-x", c)))


def build_library(extra=""):
    text = f"int through(void (*call)(void)) {{ call(); return 1; }} {extra}"
    compiler = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "new.so"]
    subprocess.run(compiler, input=text, text=True, check=True)
    os.rename("new.so", "libmine.so")


@pytest.fixture(params=["kernel", "gcore"])
def small_core(request):
    build_library()
    Path("main.py").write_text(THROUGH_LIBRARY)
    if request.param == "kernel":
        return crash(sys.executable, "main.py", "now=1")
    return gcore(Piped(sys.executable, "main.py"))


@pytest.fixture(autouse=True)
def _remove_cores(tmp_path):
    yield
    for name in ("the 'core", "dumped"):
        (tmp_path / name).unlink(missing_ok=True)


@pytest.mark.parametrize(
    "python", [NEW_TORCH, pytest.param(OLD_TORCH_NEW_PYTHON, marks=pytest.mark.slow)]
)
def test_a_crash_in_an_operator(python):
    Path("main.py").write_text(CRASH)
    core = crash(environments.python(python), "main.py")
    line = line_of("main.py", "to_dense")

    text = run("stack", core).text
    head, first = text.split("\n\n")[:2]
    assert "main.py, index 5, ended by SIGSEGV" in head
    assert " loader, SIGSEGV\n#0  C++  at::native::add_dense_sparse_worker" in first
    assert "aten::to_dense" in first
    assert f"main.py:{line}\n           image = float32 [3, 4] cpu  min 0 max 11" in first

    looks = ("bt", "p index", "p image[1, 2]", "list", "info locals", "save image out.npy", "up")
    looks += ("down", "frame 0", "thread", f"thread {head.split()[1]}", "p weight")
    result = at_prompt(core, *looks, *REFUSED)
    assert "Stopped by SIGSEGV in at::native::add_dense_sparse_worker" in result.text
    assert result["bt"].index("sparse_to_dense") < result["bt"].index(f"main.py:{line}")
    assert result["p index"] == "5"
    assert "value 6.0" in result["p image[1, 2]"]
    assert "to_dense()" in result["list"]
    assert "place = int64 [2, 1]" in result["info locals"]
    assert numpy.load("out.npy").tolist() == numpy.arange(12).reshape(3, 4).tolist()
    assert "fetch.py" in result["up"]
    assert f"main.py:{line}" in result["down"]
    assert result["thread"].startswith("* 1 ")
    assert "min 7 max 7" in result["p weight"]
    for command in REFUSED:
        assert "this is a core file" in result[command]
    assert result.status == 1
    assert "detached" not in result.text


@pytest.mark.slow
def test_gcore_of_a_rank(new_torch):
    program = "import torch; x = torch.ones(3); print('waiting', flush=True); input()"
    environment = os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
    core = gcore(Piped(new_torch, "-c", program, env=environment))
    (process,) = json.loads(run("stack", "--json", core).text)["processes"]
    assert (process["label"], process["signal"], process["problems"]) == ("rank 1", None, [])
    assert process["threads"][0]["tensors"][0]["summary"].startswith("float32 [3] cpu  min 1")


def test_libraries_that_have_changed(small_core):
    whole = json.loads(run("stack", "--json", small_core).text)
    (process,), (group,) = whole["processes"], whole["groups"]
    is_kernels = small_core.name != "dumped"
    assert process["command"] == [sys.executable, "main.py", *["now=1"] * is_kernels]
    assert (process["signal"], process["problems"]) == ("SIGSEGV" if is_kernels else None, [])
    names = [each["function"] for each in group["frames"]]
    assert names.index("inner") < names.index("through") < names.index("<module>")

    shutil.copy("libmine.so", "copy.so")
    os.rename("copy.so", "libmine.so")
    result = at_prompt(small_core, "bt", "p answer")
    assert ("SIGSEGV at address 0x18" if is_kernels else "dumped while it ran") in result.text
    assert ("through" in result["bt"], result["p answer"][:2], result.status) == (True, "42", 0)

    build_library("int other(void) { return 2; }")
    text = run("stack", small_core).text
    assert "libmine.so is not the same as in the process" in text
    assert "the native stack is cut short" in text
    assert " through " not in text
    assert "main.py:8" in text

    os.remove("libmine.so")
    result = at_prompt(small_core, "p answer")
    assert "libmine.so is missing here" in result.text
    assert result["p answer"].startswith("42")


def test_a_core_that_is_cut_short(small_core):
    os.truncate(small_core, small_core.stat().st_size // 2)
    for result in (run("stack", small_core), at_prompt(small_core, "bt")):
        assert "is cut short: it has" in result.text
        # gcore writes the list of threads last.
        assert result.status == (small_core.name == "dumped")
        assert result.status or "the native stack is cut short" in result.text


def test_in_an_editor():
    build_library()
    Path("main.py").write_text(THROUGH_LIBRARY)
    core, editor = crash(sys.executable, "main.py", "now"), Editor()
    try:
        editor.begin("attach", coreFile=core)
        editor.ask("configurationDone")
        assert "SIGSEGV" in str(editor.await_stop())
        assert [each["id"] for each in editor.ask("threads")["threads"]] == [editor.pid]
        (frame,) = [each for each in editor.frames() if "inner" in each["name"]]
        assert editor.value("answer", frame=frame) == "42"
        for request in ("continue", "next"):
            assert "this is a core file" in editor.refusal(request, threadId=editor.thread)
        assert editor.scope(frame=frame)["answer"]["value"] == "42"
    finally:
        assert editor.close() == 0


def test_files_that_are_no_cores():
    Path("text").write_text("Segmentation fault (core dumped)\n" * 9)
    Path("empty").touch()
    Path("packed").write_bytes(gzip.compress(b"\x7fELF"))
    os.mkfifo("pipe")
    for name, said in {
        "text": "text is not a core file",
        "empty": "empty is empty",
        "packed": "gzip -d",
        "pipe": "not a plain file",
        sys.executable: "is a program or a library",
    }.items():
        result = run("stack", name)
        assert (result.status, said in result.text) == (1, True)
    assert "cannot read absent" in run("attach", "--core", "absent").text
    assert run("attach", "--core", "text", "-b", "main").status == 2
