"""The prompt in a real terminal, read off an emulated screen."""

import os
import re
import shutil
import termios
from pathlib import Path

import pexpect
import pyte
import pytest

from harness import EXAMPLE, PROGRAMS, TORCHDBG, at, family

UP, TAB, CTRL_C, CTRL_D = "\x1b[A", "\t", "\x03", "\x04"


class Terminal:
    def __init__(self, *arguments):
        self.screen = pyte.Screen(120, 200)
        self.stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            str(TORCHDBG),
            ["attach", *map(str, arguments)],
            dimensions=(200, 120),
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"},
        )
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send  # It asks where the cursor is.

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, pattern):
        while not (match := re.search(pattern, self.text)):
            try:
                self.stream.feed(self.child.read_nonblocking(1 << 16, timeout=120))
            except (pexpect.EOF, pexpect.TIMEOUT):
                pytest.fail(f"{pattern!r} did not appear in:\n{self.text}")
        return match

    def at_prompt(self, after=""):
        return self.wait_for(rf"(?s){after}.*\n\(torchdbg\)$")

    def type(self, keys):
        self.child.send(keys)

    def finish(self):
        self.stream.feed(self.child.read())
        self.child.close()
        return self.child.exitstatus


def test_history_completion_colour_and_help(old_torch, source):
    terminal = Terminal("--python", old_torch, "-b", "RNN.cpp:1462", EXAMPLE)
    terminal.at_prompt()
    terminal.type(f"conti{TAB}")
    terminal.wait_for(r"\(torchdbg\) continue$")
    terminal.type("\r")
    terminal.at_prompt(r"if \(use_mkldnn")
    row = next(i for i, line in enumerate(terminal.screen.display) if "if (use_mkldnn" in line)
    column = terminal.screen.display[row].index("if (")
    assert terminal.screen.buffer[row][column].fg != "default"

    terminal.type(f"p num_l{TAB}")
    terminal.wait_for("p num_layers$")
    terminal.type("\r")
    terminal.at_prompt(r"p num_layers\n2")
    terminal.type(f"{UP} + 1\r")
    terminal.at_prompt(r"p num_layers \+ 1\n3")
    terminal.type(f"half typed{CTRL_C}")
    terminal.at_prompt("half typed")
    terminal.type(f"b at::native::lstm_ce{TAB}")
    terminal.wait_for("b at::native::lstm_cell")
    terminal.type(CTRL_C)
    terminal.at_prompt("lstm_cell")
    terminal.type("next\r")
    terminal.at_prompt("1463")
    terminal.type("\r")
    terminal.at_prompt("1464")
    terminal.type("help\r")
    terminal.at_prompt("finish, fin +Run until the selected frame returns")
    terminal.type(CTRL_D)
    assert terminal.finish() == 0

    again = Terminal("--python", old_torch, EXAMPLE)
    again.at_prompt()
    again.type(UP)
    again.wait_for(r"\(torchdbg\) help$")
    again.type(f"{CTRL_C}quit\r")
    assert again.finish() == 0


def test_script_reads_the_terminal(old_torch):
    Path("ask.py").write_text(
        "import getpass, os, sys\n"
        "print([os.isatty(each) for each in (0, 1)], os.get_terminal_size().columns)\n"
        "name = input('name? ')\n"
        "secret = getpass.getpass('secret? ')\n"
        "print('hello', name, len(secret), end='', flush=True)\n"
        "rest = sys.stdin.read()\n"
        "print(repr(rest))\n"
    )
    terminal = Terminal("--python", old_torch, "-b", "ask.py:6", "ask.py")
    terminal.at_prompt()
    terminal.type("c\r")
    terminal.wait_for(r"\[True, True\] 120\nname\?$")
    terminal.type("Adx\x7fa\r")
    terminal.wait_for(r"name\? Ada\nsecret\?$")
    terminal.type("hidden\r")
    terminal.at_prompt("hello Ada 6\nBreakpoint 1")
    assert "hidden" not in terminal.text
    terminal.type("p input('more? ')\r")
    terminal.wait_for(r"\nmore\?$")
    terminal.type("yes\r")
    terminal.at_prompt("'yes'")
    terminal.type("!print('last', flush=True); sys.stdin.readline()\r")
    terminal.wait_for(r"\nlast$")
    # The script takes the first line, and the second was typed ahead for the prompt.
    terminal.type("one\rp name.upper()\r")
    terminal.at_prompt("'ADA'")
    assert termios.tcgetattr(terminal.child.child_fd)[3] & termios.ISIG == 0  # The prompt's mode.
    terminal.type("detach\r")
    terminal.wait_for("detach$")
    terminal.type(f"bye\r{CTRL_D}")
    terminal.wait_for(r"'bye\\n'")
    assert terminal.finish() == 0


@pytest.mark.slow
def test_script_under_an_awkward_path(old_torch, source, tmp_path, monkeypatch):
    folder = tmp_path / 'données d\'été 実験 "$HOME"'
    folder.mkdir()
    script = Path(shutil.copy(EXAMPLE, folder / "mon modèle.py"))
    # The source and the cache are there too, so gdb and the compiler meet the name as well.
    monkeypatch.setenv("TORCHDBG_CACHE", str(folder / "cache"))
    shutil.copytree(source, folder / "pytorch", copy_function=os.link)
    line = at(script, "expected = numpy_lstm")
    terminal = Terminal(
        "--python",
        old_torch,
        "--source",
        folder / "pytorch",
        "-b",
        "RNN.cpp:1462",
        "-b",
        line,
        script,
    )
    terminal.at_prompt()
    terminal.type("c\r")
    terminal.at_prompt(r"1462 +if \(use_mkldnn")
    terminal.type("bt\r")
    terminal.at_prompt(r"#2 +py +<module> +données d'été 実験 \"\$HOME\"/mon modèle.py:\d+")
    terminal.type("c\r")
    terminal.at_prompt("Breakpoint 2, <module>.*expected = numpy_lstm")
    terminal.type("c\r")
    terminal.wait_for("torch and NumPy agree")
    assert terminal.finish() == 0


def test_interrupting_leaves_loader_workers_unharmed(each_python):
    terminal = Terminal("--python", each_python, PROGRAMS / "loader.py")
    pid = int(terminal.at_prompt(r"pid (\d+)")[1])
    terminal.type("continue\r")
    terminal.wait_for("loading$")
    workers = family(pid)
    assert len(workers) == 2
    for count in range(1, 4):
        terminal.type(CTRL_C)
        terminal.at_prompt("Interrupted in.*" * count)
        terminal.type("bt\r")
        terminal.at_prompt(r"<module> +\S*loader.py:\d+.*" * count)
        assert all(each.is_running() for each in workers)
        if count == 3:
            Path("enough").touch()
        terminal.type("continue\r")
        terminal.wait_for(r"continue(\nfinished.*\n?.*)?$")
        while termios.tcgetattr(terminal.child.child_fd)[3] & termios.ISIG == 0:
            os.sched_yield()  # Until then Ctrl-C is only a key for the prompt.
    terminal.wait_for("finished with 85344")
    assert "KeyboardInterrupt" not in terminal.text
    assert terminal.finish() == 0


def test_interrupting_a_blocked_call_and_an_evaluation(each_python):
    Path("main.py").write_text(
        "import os\n"
        "def spin():\n"
        "    print('spinning', flush=True)\n"
        "    while True: pass\n"
        "word = 'kept'\n"
        "print('waiting', flush=True); os.read(os.open('gate', os.O_RDONLY), 1)\n"
        "after = 1\n"
    )
    os.mkfifo("gate")
    terminal = Terminal("--python", each_python, "-x", "continue", "main.py")
    terminal.wait_for("waiting$")
    terminal.type(CTRL_C)
    terminal.at_prompt("Interrupted in.*libc.*main.py:6")
    terminal.type("p word\r")
    terminal.at_prompt("'kept'")
    terminal.type("next\r")
    Path("gate").write_text("x")
    terminal.at_prompt("7 +after = 1")
    terminal.type("p spin()\r")
    terminal.wait_for("spinning$")
    terminal.type(CTRL_C)
    terminal.at_prompt("error: KeyboardInterrupt")
    terminal.type("c\r")
    assert terminal.finish() == 0


def test_ctrl_c_is_the_scripts_after_batch(old_torch):
    Path("main.py").write_text(
        "import signal\ntry:\n    print('ready', flush=True)\n    while True: signal.pause()\n"
        "except KeyboardInterrupt:\n    raise SystemExit(5)\n"
    )
    terminal = Terminal("--python", old_torch, "--batch", "main.py")
    terminal.wait_for("ready$")
    terminal.type(CTRL_C)
    assert terminal.finish() == 5
