"""Wrong requests, the script's terminal, and every way of ending."""

import os
import signal
from pathlib import Path

import pexpect
import psutil
import pytest

from harness import family, wait_until_gone
from torchdbg.dap.registry import REQUESTS
from torchdbg.dap.server import serve  # noqa: F401 - it registers the requests

WAITING = """\
import subprocess, sys
child = subprocess.Popen(["sleep", "1000"])
print("waiting")
child.wait()
"""
ASKING = """\
import os, sys, signal
print(sys.argv[1:], os.environ["FROM_SHELL"], os.environ["OWN"], "DROPPED" in os.environ)
print("tty", all(map(os.isatty, range(3))), os.path.basename(os.getcwd()))
name = input("name? ")
try:
    print("hello", name, flush=True)
    while True: signal.sigtimedwait([], 0.05)
except KeyboardInterrupt:
    sys.exit(3)
"""
KEYS = """threadId frameId variablesReference source breakpoints filters expression name text
column value startFrame levels start count sourceReference progressId lines program"""


def test_malformed_messages_get_errors(editor):
    for data, reason in [
        (b"Content-Length: 3\r\n\r\n{]}", "not JSON"),
        (b"Content-Length: 2\r\n\r\n\xff\xfe", "not JSON"),
        (b"Content-Length: 2\r\n\r\n[]", "not a JSON object"),
        (b"Content-Length: -1\r\n\r\n", "no valid Content-Length"),
        (b"Content-Length: 99999999999\r\n\r\n", "longer than"),
        (b"Content-Length: 200000\r\n\r\n" + b"[" * 200000, "not JSON"),
        (b"Content-Length: 2\r\n\r\n{}", "a request needs"),
    ]:
        editor.write(data)
        assert reason in editor.response(0)["message"]
    editor.write_message({"seq": 90, "type": "request", "command": "initialize", "arguments": 5})
    assert "must be an object" in editor.response(90)["message"]
    editor.write(b"stray text\n")
    assert editor.ask("initialize")["supportsLogPoints"]


def test_requests_out_of_order_or_with_wrong_arguments_get_errors(editor, new_torch):
    Path("main.py").write_text("x = 1\nprint('ran')\n")
    good = {"program": "main.py", "python": str(new_torch), "stopOnEntry": True}
    assert "before initialize" in editor.refusal("launch", **good)
    editor.ask("initialize")
    assert "already" in editor.refusal("initialize")
    assert "no request stepBack" in editor.refusal("stepBack")
    for command in ("configurationDone", "continue", "stackTrace", "setExceptionBreakpoints"):
        assert "launch or attach first" in editor.refusal(command, threadId=1)
    for change, reason in [
        ({"program": "{gone}.py"}, "no script {gone}.py"),
        ({"program": None}, "give either"),
        ({"args": "a b"}, '"args" must be a list'),
        ({"args": ["a\0"]}, "null"),
        ({"env": {"A": 1}}, '"A" must be a string'),
        ({"cwd": "gone"}, "cannot enter gone"),
        ({"console": "integrated"}, "integratedTerminal?"),
        ({"python": "gone", "cwd": "/", "program": __file__}, "no interpreter gone"),
        ({"source": "gone"}, "gone"),
    ]:
        assert reason in editor.refusal("launch", **good | change)
    assert "processId" in editor.refusal("attach")

    editor.ask("launch", **good)
    editor.thread = editor.event("process")["systemProcessId"]
    assert "has had its process" in editor.refusal("launch", **good)
    assert "configurationDone first" in editor.refusal("next", threadId=editor.thread)
    editor.go("configurationDone")
    assert "no thread 1" in editor.refusal("continue", threadId=1)
    for command in sorted(REQUESTS.keys() - {"disconnect", "terminate"}):
        for value in (None, -1, 1 << 70, 1.5, "", "\ud800", [None], [{}], {}, True):
            editor.response(editor.send(command, **dict.fromkeys(KEYS.split(), value)))
    assert editor.run_to_end() == 0
    assert "ran" in editor.output
    assert "has ended" in editor.refusal("continue", threadId=editor.thread)
    editor.ask("disconnect")


def test_the_script_has_the_editors_terminal(editors, new_torch):
    folder = Path("a 'b' é").absolute()
    folder.mkdir()
    (folder / "main.py").write_text(ASKING)
    terminals = []

    def open_terminal(wanted):
        program, *words = wanted["args"]
        shell = os.environ | {"FROM_SHELL": "s", "DROPPED": "1"}
        options = {"cwd": wanted["cwd"], "env": shell, "encoding": "utf-8", "timeout": 120}
        terminals.append(pexpect.spawn(program, words, **options))

    editor = editors(on_terminal=open_terminal)
    changes = {"OWN": "$o", "DROPPED": None}
    editor.begin(
        "launch", program="main.py", cwd=folder, args=["$a b"], env=changes, python=new_torch
    )
    editor.break_at(folder / "main.py", "hello")
    editor.ask("configurationDone")
    (terminal,) = terminals
    terminal.expect_exact("name? ")
    assert terminal.before.replace("\r", "") == "['$a b'] s $o False\ntty True a 'b' é\n"
    terminal.sendline("Ada")
    editor.await_stop()
    assert editor.value("name") == "'Ada'"
    editor.ask("continue", threadId=editor.thread)
    terminal.expect("hello Ada")
    terminal.sendintr()
    assert editor.event("exited")["exitCode"] == 3
    terminal.expect(pexpect.EOF)


def test_an_editor_that_cannot_open_a_terminal(editors, new_torch):
    editor = editors(on_terminal=lambda _: {"success": False, "message": "no pty"})
    editor.ask("initialize", **editor.capabilities)
    reason = editor.refusal("launch", program=__file__, python=str(new_torch))
    assert "no pty" in reason
    assert "internalConsole" in reason


@pytest.mark.parametrize("how", ["disconnect", "terminate", "hang up", "kill", "mid-evaluation"])
def test_ending_leaves_no_process(how, launch, new_torch):
    editor = launch(new_torch, WAITING)
    editor.break_at("main.py", *["child.wait"] * (how == "mid-evaluation"))
    editor.ask("configurationDone")
    editor.await_output("waiting")
    started = family(editor.process.pid)
    assert "sleep" in map(psutil.Process.name, started)
    if how == "mid-evaluation":
        editor.await_stop()
        endless = "print('begun') or any(False for _ in iter(int, 1))"
        number = editor.send("evaluate", expression=endless, context="repl")
        editor.await_output("begun")
        editor.ask("disconnect")
        assert not editor.response(number)["success"]
    elif how == "kill":
        editor.process.send_signal(signal.SIGKILL)
    elif how == "hang up":
        editor.process.stdin.close()
    else:
        editor.ask(how)
    assert not wait_until_gone(started)


def test_run_without_debugging(launch, new_torch):
    editor = launch(new_torch, "print('ran')\nraise SystemExit(4)\n", noDebug=True)
    assert editor.event("exited")["exitCode"] == 4
    assert editor.output == "ran\n"
