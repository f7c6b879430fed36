"""`run` as a command: its statuses, signals, and the forms of its report."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

import harness
import running
from torchdbg.process import limits


def test_a_healthy_script_keeps_its_streams_and_its_status():
    Path("main.py").write_text("import sys\nprint(input(), sys.argv[1:])\nsys.exit(3)\n")
    done = harness.run("run", "--python", sys.executable, "main.py", "--hang", stdin="typed\n")
    assert (done.status, done.text) == (3, "typed ['--hang']\n")


def test_what_a_script_leaves_running_on_a_terminal_stays():
    Path("main.py").write_text("import subprocess as s\nprint(s.Popen(['sleep', '1000']).pid)\n")
    command = ["run", "--python", sys.executable, "main.py"]
    terminal = pexpect.spawn(str(harness.TORCHDBG), command, encoding="utf-8")
    child = psutil.Process(int(terminal.read()))
    terminal.close()
    assert child.status() != psutil.STATUS_ZOMBIE
    child.kill()


def test_json_is_alone_on_stdout():
    Path("main.py").write_text("print('noise')\nraise OSError\n")
    command = [harness.TORCHDBG, "run", "--python", sys.executable, "--json", "main.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(done.stdout)
    assert (report["format"], report["status"], done.returncode) == (1, 1, 1)
    assert report["findings"][0]["summary"] == "OSError at main.py:2"
    assert "noise" in done.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name what to run"),
        (["absent.py"], "no such script"),
        (["--report", "out.txt", "main.py"], ".json or .html"),
        (["--report", "absent/out.json", "main.py"], "cannot write"),
        (["--hang", "0", "main.py"], "--hang"),
        (["--hang", "nan", "main.py"], "--hang"),
    ],
)
def test_a_wrong_call_runs_nothing(words, complaint):
    Path("main.py").write_text("print('it ran')\n")
    done = harness.run("run", *words)
    assert done.status == 2
    assert complaint in done.text
    assert "it ran" not in done.text


def test_the_scripts_text_stays_text():
    done = harness.run(*running.words("faults.py", "chained", report="report.html"))
    ours, page = done.text.partition("torchdbg: 1 finding")[2], Path("report.html").read_text()
    assert "<script>alert(1)</script>\\x1b[2J" in ours
    assert "Before that, ZeroDivisionError" in ours
    assert "&lt;script&gt;alert(1)" in page
    assert "\x1b" not in ours + page
    assert not any(each in page for each in ("<script", "http:", "https:"))


def test_signals_go_to_the_scripts_handlers_and_then_the_tree_ends():
    job = harness.Piped(harness.TORCHDBG, *running.words("faults.py", "signals"))
    job.expect("ready")
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
        os.kill(job.pid, number)
        job.expect(f"got {number.name}")
    outcome = running.outcome(job.finish(), "faults.py")
    assert (outcome.status, outcome.kinds) == (7, [])


def test_a_third_ctrl_c_ends_a_script_that_will_not_end():
    job = harness.Piped(harness.TORCHDBG, *running.words("faults.py", "signals"))
    for awaited in ("ready", "got SIGINT", "got SIGINT"):
        job.expect(awaited)
        os.kill(job.pid, signal.SIGINT)
    assert job.finish().status == 130


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/step/memory.current": "1",
                "job/memory.max": "1000",
                "job/memory.current": "950",
                "job/memory.stat": "anon 850\ninactive_file 60\nactive_file 40",
                "job/step/memory.events": "oom 9\noom_kill 2",
            },
        ),
        (
            "4:memory:/docker/abc\n0::/",
            {
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "950",
                "memory/memory.stat": "total_inactive_file 100",
                "memory/memory.oom_control": "under_oom 0\noom_kill 2",
            },
        ),
    ],
)
def test_limits_of_both_kinds_of_cgroup(monkeypatch, tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": membership, "proc/meminfo": "MemTotal: 8 kB\nMemAvailable: 2 kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "ROOT", tmp_path)
    assert list(limits.Limits().uses()) == [
        limits.Use("machine", 6144, 8192),
        limits.Use("cgroup", 850, 1000),
    ]
    assert limits.Limits().oom_kills() == {"cgroup": 2}


def test_full_memory_is_warned_of_and_a_moved_counter_is_told():
    """The script stands in for the kernel, in files that are mounted over the real ones."""
    Path("meminfo").write_text("MemTotal: 1048576 kB\nMemAvailable: 104857 kB\n")
    Path("vmstat").write_text("oom_kill 4\n")
    Path("main.py").write_text(
        "import ctypes, os\ninput()\nopen('vmstat', 'r+', 1).write('oom_kill 5\\n')\n"
        "ctypes.CDLL(None).kill(os.getpid(), 9)\n"
    )
    mounts = "mount --bind meminfo /proc/meminfo; mount --bind vmstat /proc/vmstat"
    mounts += '; mount -t tmpfs none /sys/fs/cgroup; exec "$@"'
    private = ("unshare", "--map-root-user", "--mount", "sh", "-ec", mounts, "sh")
    job = harness.Piped(*private, harness.TORCHDBG, "run", "--python", sys.executable, "main.py")
    job.expect("warning: 90% of the machine's 1.0 GiB is in use")
    job.send("")
    done = job.finish()
    assert done.status == 137
    assert "The kernel's OOM counter moved (machine +1)" in done.text
