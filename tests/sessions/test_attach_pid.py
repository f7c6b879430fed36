"""Attaching to a process that torchdbg did not start."""

import json
import shutil
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

from harness import EXAMPLE, PROGRAMS, Piped, family, run, session, wait_until_gone

SERVER = PROGRAMS / "serve_lstm.py"


@pytest.fixture
def own_copy(tmp_path):
    """A script with a name that no other process has."""
    return lambda script: Path(shutil.copy(script, tmp_path / f"{uuid.uuid4().hex}.py"))


def start_server(python, *lead):
    server = Piped(*lead, python, SERVER)
    server.expect("^ready")
    return server


def assert_unharmed(server):
    server.send("")
    server.expect("^round")
    result = server.finish()
    assert result.text.endswith("done\n")
    assert result.status == 0


def test_lines_in_a_running_process(old_torch, source):
    server = start_server(old_torch)
    server.send("")
    before = server.expect(r"round 0 (.*)")[0][1]
    # The second time, the overlay is already in.
    for round_number in (1, 2):
        debugger = session("--pid", server.pid, "-b", "RNN.cpp:1462")
        assert "serve_lstm.py" in debugger.ask("bt")
        assert "cannot stop in Python" in debugger.ask(f"break {SERVER}:10")
        server.send("")
        assert "at::native::lstm at RNN.cpp:1462" in debugger.ask("continue")
        assert debugger.ask("p _input").startswith("float32 [3, 1, 4]")
        assert debugger.ask("p round_number").startswith(f"{round_number}\n")
        assert debugger.ask("next").split()[0] == "1463"
        assert "[0] float32 [3, 1, 8]" in debugger.ask("finish")
        assert debugger.finish().status == 0
        assert server.expect(r"round \d (.*)")[0][1] == before
    assert_unharmed(server)


@pytest.mark.parametrize("moment", ["running", "stopped"])
def test_process_carries_on_if_we_are_killed(new_torch, moment):
    server = start_server(new_torch)
    debugger = session("--pid", server.pid, "-b", "at::native::lstm")
    debugger.expect("Breakpoint 1 at")
    server.send("")
    debugger.ask("continue")
    if moment == "running":
        debugger.send("continue")
        server.expect("^round 0")
    ours = family(debugger.pid)
    debugger.process.send_signal(signal.SIGKILL)
    debugger.finish()
    assert wait_until_gone(ours) == []
    assert_unharmed(server)


def test_interrupt_and_the_targets_own_end(new_torch):
    server = start_server(new_torch)
    debugger = session("--pid", server.pid)
    debugger.expect("attached")
    server.send("")
    debugger.send("continue")
    server.expect("^round 0")
    debugger.process.send_signal(signal.SIGINT)
    debugger.expect("Interrupted in")
    assert "rax" in debugger.ask("gdb info registers rax")
    debugger.send("continue")
    assert server.finish().status == 0
    assert "ended with status 0" in debugger.finish().text


def test_under_pdb_before_torch_is_imported(old_torch, source, own_copy):
    script = own_copy(EXAMPLE)
    shell = Piped("sh", "-c", f'"{old_torch}" -m pdb {script.name}; true')
    shell.expect("^-> ")
    (python,) = family(shell.pid)
    assert "libtorch" not in Path(f"/proc/{python.pid}/maps").read_text()

    debugger = session("--pid", script.name, "-b", "at::native::lstm", "-b", "RNN.cpp:1462")
    debugger.expect(f"attached to pid {python.pid}:")
    assert debugger.ask("info breakpoints").count("pending") == 2
    shell.send("continue")
    assert "Breakpoint 1, at::native::lstm" in debugger.ask("continue")
    assert "LSTM.forward" in debugger.ask("bt")
    assert "Breakpoint 2, at::native::lstm at RNN.cpp:1462" in debugger.ask("continue")
    debugger.finish()
    shell.expect("torch and NumPy agree")
    shell.finish()


class Editor:
    """Just enough of a DAP client to have debugpy launch a script as VS Code does."""

    def __init__(self, python):
        self.connection, theirs = socket.socketpair()
        with theirs:
            command = [python, "-m", "debugpy.adapter"]
            self.adapter = subprocess.Popen(command, stdin=theirs, stdout=theirs)
        self.stream = self.connection.makefile("rb")
        self.sequence = 0

    def send(self, command, **arguments):
        self.sequence += 1
        request = {"seq": self.sequence, "type": "request", "command": command}
        body = json.dumps(request | {"arguments": arguments}).encode()
        self.connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def wait_for(self, event):
        while True:
            length = int(self.stream.readline().split(b":")[1])
            self.stream.readline()
            message = json.loads(self.stream.read(length))
            if message.get("event") == event:
                return message.get("body")

    def close(self):
        self.stream.close()
        self.connection.close()
        self.adapter.wait()


def test_under_debugpy_before_torch_is_imported(new_torch, own_copy):
    script = own_copy(EXAMPLE)
    editor = Editor(new_torch)
    editor.send("initialize", adapterID="debugpy")
    editor.send("launch", program=str(script), python=[str(new_torch)], stopOnEntry=True)
    editor.wait_for("initialized")
    editor.send("configurationDone")
    pid = editor.wait_for("process")["systemProcessId"]
    thread = editor.wait_for("stopped")["threadId"]
    launcher = psutil.Process(pid).parent()
    assert str(script) in launcher.cmdline() or "launcher" in " ".join(launcher.cmdline())

    by_launcher = run("attach", "--pid", launcher.pid, "--batch")
    assert f"attached to pid {pid}:" in by_launcher.text
    debugger = session("--pid", script.name, "-b", "at::native::lstm")
    debugger.expect(f"attached to pid {pid}:")
    editor.send("continue", threadId=thread)
    assert "Breakpoint 1, at::native::lstm" in debugger.ask("continue")
    assert debugger.ask("p input_data").startswith("float32 [1, 32, 16]")
    debugger.finish()
    assert editor.wait_for("exited")["exitCode"] == 0
    editor.close()


def test_a_name_must_mean_one_script(new_torch, tmp_path):
    script = tmp_path / f"{uuid.uuid4().hex}.py"
    script.write_text(
        "import os, sys\nif os.fork():\n    print('ready', flush=True)\nsys.stdin.read()\n"
    )
    first = Piped(new_torch, script)
    first.expect("ready")
    # Its fork has the same command line.
    assert run("attach", "--pid", script.name, "--batch").pid == first.pid
    second = Piped(new_torch, script)
    second.expect("ready")
    result = run("attach", "--pid", script.name, "--batch")
    first.finish()
    second.finish()
    assert result.status == 2
    assert f"\n  {first.pid} " in result.text
    assert f"\n  {second.pid} " in result.text


def test_a_traced_process_is_refused(new_torch):
    target = Piped(new_torch, "-c", "print('ready', flush=True); input()")
    target.expect("ready")
    first = session("--pid", target.pid)
    first.expect("attached")
    (gdb,) = [each for each in family(first.pid) if each.name() == "gdb"]
    second = run("attach", "--pid", target.pid)
    first.finish()
    target.send("")
    assert target.finish().status == 0
    assert second.status == 1
    assert f"already traced by gdb (pid {gdb.pid})" in second.text
