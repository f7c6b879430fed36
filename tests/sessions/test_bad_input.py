"""Each mistake gets one message that names the cause."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from harness import EXAMPLE, PROGRAMS, PROMPT, batch, run

SCRIPT = PROGRAMS / "plain_python.py"


def only_error(result, status=1):
    assert result.status == status
    assert "Traceback" not in result.text
    (message,) = [line for line in result.text.splitlines() if line.startswith("error: ")]
    return message


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["missing.py"], "no such script: missing.py"),
        ([], "name what to debug"),
        (["--pid", "1", SCRIPT], "takes no script"),
        (["--wait", "-x", "bt", SCRIPT], "--wait leaves the script"),
        (["--wait", "-b", "aten::mul", SCRIPT], "torchdbg where OP"),
        (["--wait", "-b", f"{SCRIPT}:3", SCRIPT], "To stop in Python, drop --wait"),
        (["--wait", "-b", "3", SCRIPT], "To stop in Python, drop --wait"),
        (["--wait", "-b", "RNN.cpp:1462 if train", SCRIPT], "set it in that debugger"),
        (["--python", "/no/such/python", SCRIPT], "no such program"),
        (["-b", "RNN.cpp", SCRIPT], "RNN.cpp is not a location"),
        (["-b", "RNN.cpp:12 if", SCRIPT], "needs a condition"),
    ],
)
def test_wrong_calls(words, expected):
    assert expected in only_error(run("attach", *words), status=2)


def test_no_torch():
    message = only_error(run("attach", "--python", sys.executable, SCRIPT))
    assert f"{sys.executable} has no torch" in message
    assert "--python" in message


def test_not_a_python():
    assert "does not behave like Python" in only_error(run("attach", "--python", "true", SCRIPT))


def test_no_gdb(old_torch, tmp_path):
    result = batch(old_torch, SCRIPT, env=os.environ | {"PATH": str(tmp_path)})
    assert "gdb was not found. Install gdb" in only_error(result)


def test_a_gdb_that_does_not_work(old_torch):
    result = batch(old_torch, SCRIPT, env=os.environ | {"TORCHDBG_GDB": "false"})
    assert "this gdb cannot run torchdbg's scripts" in only_error(result)


def test_no_such_process():
    ended = subprocess.Popen(["true"])
    ended.wait()
    assert "no running process" in only_error(run("attach", "--pid", ended.pid))
    assert "no Python process" in only_error(run("attach", "--pid", f"{uuid.uuid4()}.py"))


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("at::native::lsmt", "there is no function at::native::lsmt"),
        ("at::native::lsmt", "Did you mean at::native::lstm"),
        ("RNN.cpp:1461", "has no code. Try RNN.cpp:1462"),
        ("native/RNN.cpp:1442", "line 1442 of"),  # Left out by an #ifdef.
        ("RNN.cpp:99999", "has no code"),
        ("RNNN.cpp:10", "Did you mean RNN.cpp"),
        (f"{SCRIPT}:4", "has no code. Try plain_python.py:6 or plain_python.py:3"),
        ("nowhere.py:3", "there is no file nowhere.py"),
        (f"{SCRIPT}:1 if (", "not a Python expression"),
        ("native/QuantizedLinear.cpp:42", "it needs the header fbgemm/Fbgemm.h"),
        ("native/CPUBlas.cpp:330", "whose value in the wheel is not known"),
        pytest.param(
            "native/mkldnn/RNN.cpp:565",
            "it calls oneDNN, whose headers here are of 3.7",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_bad_breakpoints(old_torch, source, location, expected):
    result = batch(old_torch, SCRIPT, breaks=[location])
    assert expected in only_error(result)
    assert "answer 36" not in result.text  # The script did not run.


def test_lines_without_source_or_compiler(old_torch, new_torch, source):
    result = batch(new_torch, SCRIPT, breaks=["RNN.cpp:1462"])
    assert "need the source of torch 2.13.0. Run `torchdbg source fetch`" in only_error(result)
    environment = os.environ | {"TORCHDBG_CXX": "no-such-g++"}
    result = batch(old_torch, SCRIPT, breaks=["RNN.cpp:1462"], env=environment)
    assert "source lines need a compiler" in only_error(result)


def test_source_of_another_version(new_torch, source, tmp_path):
    result = batch(new_torch, SCRIPT, extra=["--source", source])
    assert "does not match torch 2.13.0+cpu: it is version 2.6.0" in only_error(result)
    result = batch(new_torch, SCRIPT, extra=["--source", tmp_path])
    assert "is not a PyTorch source tree" in only_error(result)


@pytest.mark.parametrize(
    ("file", "old", "new", "evidence"),
    [
        ("c10/core/TensorImpl.h", "#pragma once", "#pragma once // x", "TensorImpl.h differs"),
        ("aten/src/ATen/core/Tensor.h", "#pragma once", "#pragma once // x", "Tensor.h differs"),
        ("aten/src/ATen/native/Dropout.cpp", "namespace {", "\n\n\nnamespace {", "line numbers"),
    ],
)
def test_source_that_differs_from_the_wheel(old_torch, source, tmp_path, file, old, new, evidence):
    copy = Path(shutil.copytree(source, tmp_path / "pytorch", copy_function=os.link))
    text = (copy / file).read_text()
    (copy / file).unlink()
    (copy / file).write_text(text.replace(old, new, 1))
    result = batch(old_torch, EXAMPLE, breaks=["Dropout.cpp:72"], extra=["--source", copy])
    message = only_error(result)
    assert "does not match torch 2.6.0" in message
    assert evidence in message


def test_bad_commands_leave_the_session_usable(old_torch):
    expected = {
        "contniue": "Did you mean continue?",
        "x": "use `p x`",
        "delete 7": "there is no breakpoint 7",
        "delete seven": "must be a number",
        "frame 40": "there is no frame 40",
        "down": "this is the newest frame",
        "p": "use `p EXPRESSION`",
        "save scale": "use `save EXPRESSION FILE`",
        "list 9000": "has only",
        "info nothing": "info takes one of",
        "thread 99": "there is no thread 99",
        "finish now": "takes no argument",
        "gdb no-such-command": "Undefined command",
    }
    typed = "".join(f"{line}\n" for line in ("c", *expected, "p len('ok')", "c"))
    result = run("attach", "--python", old_torch, "-b", "main", SCRIPT, stdin=typed)
    for command, message in expected.items():
        assert result[command].startswith("error: ")
        assert message in result[command]
    assert result["p len('ok')"] == "2"
    assert "\x1b" not in result.text
    assert result.text.count(PROMPT) == len(expected) + 3
    assert result.status == 7


def test_a_cache_that_others_can_write_is_refused(old_torch, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    environment = os.environ | {"TORCHDBG_CACHE": str(tmp_path / "cache")}
    result = run("doctor", "--python", old_torch, env=environment)
    assert "another user can write to it" in result.text
