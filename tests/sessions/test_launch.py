"""What a launched script sees, and what is left when it or we end."""

import json
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

from harness import (
    PROGRAMS,
    TORCHDBG,
    Piped,
    at,
    batch,
    family,
    run,
    session,
    wait_until_gone,
)

SURROUNDINGS = PROGRAMS / "surroundings.py"


def seen(transcript):
    return json.loads(transcript.text.partition("seen ")[2])


@pytest.mark.parametrize("how", [[SURROUNDINGS], ["-m", "surroundings"]], ids=["script", "module"])
def test_script_sees_what_plain_python_gives_it(each_python, how, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'the user has one'")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{PROGRAMS}")
    words = [*how, "-b", "--batch", "-x", "--", "two words", "", "--help"]
    plain = seen(run(*words, program=[each_python], stdin="some input"))
    debugged = run("attach", "--python", each_python, "--batch", *words, stdin="some input")
    assert seen(debugged) == plain
    assert (plain["stdin"], plain["customised"]) == ("some input", "the user has one")


def test_script_may_have_modules_named_like_the_standard_ones(old_torch, tmp_path):
    for name in ("json", "socket", "queue"):
        (tmp_path / f"{name}.py").write_text(f"NAME = 'own {name}'")
    Path("main.py").write_text("import json, queue, socket\nprint(json.NAME, queue.NAME)\n")
    result = batch(old_torch, "main.py", "c", "p socket.NAME", "bt", breaks=["main.py:2"])
    assert result["p socket.NAME"] == "'own socket'"
    assert result["#"] == "own json own queue"


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("raise SystemExit(3)", 3),
        ("import os; os.kill(os.getpid(), 15)", 128 + 15),
        ("import os; os._exit(9)", 9),
        ("def broken(:", 1),
    ],
)
def test_exit_status_is_the_scripts(old_torch, program, status):
    Path("main.py").write_text(program)
    assert batch(old_torch, "main.py", "continue").status == status


def test_signals_reach_the_script(old_torch):
    Path("main.py").write_text(
        "import signal\n"
        "for name in 'SIGUSR1', 'SIGPIPE', 'SIGTERM', 'SIGINT', 'SIGURG', 'SIGALRM':\n"
        "    signal.signal(signal.Signals[name], lambda *_: print(name, end=' '))\n"
        "    signal.raise_signal(signal.Signals[name])\n"
    )
    result = batch(old_torch, "main.py", "bt", "continue")
    assert result["continue"].startswith("SIGUSR1 SIGPIPE SIGTERM SIGINT SIGURG SIGALRM")


def test_a_crash_stops_with_its_python_line(old_torch):
    Path("main.py").write_text("import ctypes\nvalue = 5\nctypes.string_at(8)\n")
    result = batch(old_torch, "main.py", "c", "bt", "p value", "continue")
    assert result["c"].startswith("Stopped by SIGSEGV")
    assert "main.py:3" in result["bt"]
    assert result["p value"].startswith("5")
    assert result.status == 128 + signal.SIGSEGV


def test_other_programs_and_pythons_run_undisturbed(old_torch, new_torch):
    Path("main.py").write_text(
        "import os, subprocess, sys\n"
        "subprocess.run(['echo', 'a program'])\n"
        'threads = \'import os; print(len(os.listdir("/proc/self/task")), "thread")\'\n'
        f"subprocess.run(['{new_torch}', '-c', threads])\n"
        "os.execv(sys.executable, [sys.executable, 'second.py'])\n"
    )
    Path("second.py").write_text("word = 'replaced'\nprint(word)\n")
    result = batch(old_torch, "main.py", "c", "p word", "bt", breaks=["second.py:2"])
    assert result["c"].startswith("a program\n1 thread\n")
    assert result["p word"] == "'replaced'"
    assert "second.py:2" in result["bt"]
    assert (result["#"], result.status) == ("replaced", 0)


@pytest.mark.parametrize("ending", ["quit", "end of input", signal.SIGKILL, signal.SIGTERM])
def test_the_whole_tree_ends_with_us(old_torch, ending, tmp_path):
    script = PROGRAMS / "family.py"
    (tmp_path / "temp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    location = at(script, 'print("all')
    debugger = session("--python", old_torch, "-b", location, script, env=environment)
    debugger.ask("continue")
    if isinstance(ending, int):
        debugger.send("continue")
        debugger.expect("all started$")
    tree = family(debugger.pid)
    assert {"gdb", "tail"} <= {each.name() for each in tree}
    if ending == "quit":
        debugger.send("quit")
    elif isinstance(ending, int):
        debugger.process.send_signal(ending)
    assert debugger.finish().status in (0, -signal.SIGKILL, 128 + signal.SIGTERM)
    assert wait_until_gone(tree) == []
    assert list((tmp_path / "temp").iterdir()) == []


def test_a_compile_ends_with_us(old_torch, source, tmp_path, monkeypatch):
    os.mkfifo("started")
    compiler = tmp_path / "slow-g++"
    compiler.write_text(
        '#!/bin/sh\ncase " $* " in *" -S "*) echo >started; exec tail -f /dev/null;; esac\n'
        'exec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("TORCHDBG_CXX", str(compiler))
    debugger = session("--python", old_torch, SURROUNDINGS)
    for number in (signal.SIGINT, signal.SIGKILL):
        debugger.send("break Dropout.cpp:70")
        Path("started").read_text()
        waiting = [each for each in family(debugger.pid) if each.name() in ("tail", "slow-g++")]
        debugger.process.send_signal(number)
        assert waiting
        assert wait_until_gone(waiting) == []
        if number == signal.SIGINT:
            debugger.expect("error: interrupted")
    debugger.finish()


def test_channel_is_private_and_not_tcp(old_torch):
    debugger = session("--python", old_torch, SURROUNDINGS)
    pid = int(debugger.expect(r"pid (\d+)")[0][1])
    folder = Path(json.loads(psutil.Process(pid).environ()["TORCHDBG_RECORDING"])["folder"])
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for process in (psutil.Process(debugger.pid), *family(debugger.pid)):
        assert process.net_connections("inet") == []
    debugger.finish()
    assert not folder.exists()


def test_script_and_its_forks_admit_our_gdb_under_yama(old_torch, tmp_path):
    """This kernel may have no Yama, so the calls themselves are watched."""
    Path("spy.cpp").write_text(
        '#include <cstdio>\n#include <sys/syscall.h>\n#include <unistd.h>\nextern "C" int\n'
        "prctl(int option, long a, long b, long c, long d) {\n"
        '  if (option == 0x59616d61) dprintf(1, "admits %ld\\n", a);\n'
        "  return syscall(SYS_prctl, option, a, b, c, d);\n}\n"
    )
    subprocess.run(["g++", "-shared", "-fPIC", "spy.cpp", "-o", "spy.so"], check=True)
    Path("main.py").write_text("import os\nif os.fork(): os.wait()\n")
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "spy.so")}
    debugger = session("--python", old_torch, "-x", "continue", "main.py", env=environment)
    assert debugger.finish().text.count(f"admits {debugger.pid}\n") == 2


def as_ordinary_user():
    """If we are root: nobody, who may read our files but has no right to trace."""
    if os.geteuid() != 0:
        return []
    may_read = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    user = "--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"
    return [shutil.which("setpriv"), *user, *may_read]


@pytest.fixture
def ordinary_environment(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    home.chmod(0o777)
    return os.environ | {"TORCHDBG_CACHE": str(home / "cache"), "HOME": str(home)}


def test_works_without_root(new_torch, ordinary_environment):
    result = batch(
        new_torch,
        PROGRAMS / "serve_lstm.py",
        *("p __import__('os').geteuid() != 0", "c", "p data"),
        breaks=["at::native::lstm"],
        program=[*as_ordinary_user(), TORCHDBG],
        env=ordinary_environment,
        stdin="\n",
    )
    assert result["p __import__('os').geteuid() != 0"] == "True"
    assert result["p data"].startswith("float32 [3, 1, 4]")
    assert result.status == 0


def test_another_users_process_is_refused_with_the_cause(ordinary_environment):
    program = [*as_ordinary_user(), TORCHDBG]
    # Root's own if we are root, and otherwise init, which is never touched.
    target = Piped("cat") if os.geteuid() == 0 else None
    pid = target.pid if target else 1
    result = run("attach", "--pid", pid, program=program, env=ordinary_environment)
    if target:
        target.finish()
    assert f"ptrace is refused: pid {pid} belongs to another user" in result.text
    assert result.status == 1


def test_wait_leaves_the_script_to_another_debugger(old_torch):
    Path("main.py").write_text("import os\nos.getppid()\nbreakpoint()\nprint('went on')\n")
    debugger = session("--python", old_torch, "--wait", "main.py")
    pid = debugger.expect(r"pid (\d+)")[0][1]
    assert "gdb" not in {each.name() for each in family(debugger.pid)}
    gdb = run(
        "-nx", "-batch", "-p", pid, "-ex", "break getppid", "-ex", "continue", program=["gdb"]
    )
    assert "Breakpoint 1" in gdb.text.partition("Continuing.")[2] or "hit Breakpoint 1" in gdb.text
    debugger.send("continue")
    result = debugger.finish()
    assert "(Pdb) went on" in result.text
    assert result.status == 0


def test_the_session_outlives_its_gdb(new_torch):
    Path("main.py").write_text("import os\nos.getppid()\nafter = 1\n")
    debugger = session("--python", new_torch, "-b", "getppid", "-b", "main.py:3", "main.py")
    assert "Breakpoint 1" in debugger.ask("continue")
    (gdb,) = [each for each in family(debugger.pid) if each.name() == "gdb"]
    gdb.kill()
    debugger.expect("gdb has ended unexpectedly")
    debugger.expect("Breakpoint 2")
    assert "main.py:3" in debugger.ask("bt")
    debugger.send("continue")
    assert debugger.finish().status == 0
