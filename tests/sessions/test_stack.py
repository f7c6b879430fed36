"""`torchdbg stack` on running processes."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

import environments
from environments import NEW_TORCH, OLD_TORCH_NEW_PYTHON
from harness import PROGRAMS, TORCHDBG, Piped, family, line_of, run, session
from torchdbg.process import ptrace
from torchdbg.process.threads import thread_names
from torchdbg.stack import survey

JOB = PROGRAMS / "stuck_job.py"
PLAIN = """\
import os, sys, threading
from concurrent.futures import ThreadPoolExecutor
def held(lock):
    barrier.wait()
    os.write(1, b"waiting\\n")
    lock.acquire()
lock, barrier = threading.Lock(), threading.Barrier(2)
lock.acquire()
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
for name in ("first", "\\x1b[2Jsecond"):
    threading.Thread(target=held, args=[lock], name=name, daemon=True).start()
os.write(1, b"waiting\\n")
for _ in sys.stdin: print("alive", flush=True)
"""


def settle(pid):
    """A thread that has said that it waits has yet to get there."""
    processes = [pid, *(each.pid for each in family(pid))]
    tids = [tid for each in processes for tid in thread_names(each)]
    # One that waits for the GIL sleeps, and is woken between two looks.
    before = None
    while True:
        now = [(s["State"][0], s["voluntary_ctxt_switches"]) for s in map(ptrace.status, tids)]
        if now == before and all(state in "SZ" for state, _ in now):
            return
        before = now


@contextlib.contextmanager
def waiting(count, *command, **options):
    job = Piped(*command, start_new_session=True, **options)
    try:
        for _ in range(count):
            job.expect("^waiting")
        settle(job.pid)
        yield job
        job.send("")
        job.expect("alive")
        for each in (psutil.Process(job.pid), *family(job.pid)):
            assert each.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    finally:
        job.finish()


@pytest.fixture
def plain():
    Path("plain.py").write_text(PLAIN)
    with waiting(3, sys.executable, "plain.py") as job:
        yield job


def document(*arguments):
    result = run("stack", "--json", *arguments)
    assert result.status == 0
    return json.loads(result.text)


def frames_of(found, process):
    (main,) = [each for each in process["threads"] if each["tid"] == process["pid"]]
    return found["groups"][main["group"]]["frames"]


@pytest.mark.parametrize(
    "python", [NEW_TORCH, pytest.param(OLD_TORCH_NEW_PYTHON, marks=pytest.mark.slow)]
)
def test_a_tree_that_we_did_not_start(python):
    with waiting(10, environments.python(python), JOB) as job:
        found, text = document(job.pid), run("stack", job.pid).text
    top, *children = found["processes"]
    assert sorted((each["label"], each["doing"]) for each in children) == [
        ("", ""),
        ("", ""),
        ("rank 0", ""),
        ("rank 1", ""),
        ("worker 0", "collating the batch of indices [40, 42]"),
        ("worker 0", "index 1"),
        ("worker 0", "index 61"),
        ("worker 0", "index 7"),
        ("worker 0", "indices [0, 1]"),
        ("worker 1", "index 3"),
        ("worker 2", "index 5"),
    ]
    assert (top["label"], top["problems"]) == ("", [])
    assert line_of(JOB, "in the parent") in [each["line"] for each in frames_of(found, top)]

    (rank,) = [each for each in children if each["label"] == "rank 1"]
    names = [each["function"] for each in frames_of(found, rank)]
    engine = names.index("torch::autograd::Engine::evaluate_function")
    assert names.index("wait") < engine < names.index("rank_main")

    sleeper, ended = [each for each in children if not each["label"]]
    assert "not a Python" in sleeper["problems"][0]
    assert any("nanosleep" in each["function"] for each in frames_of(found, sleeper))
    assert ended["problems"] == ["it has ended, and its parent has not collected it"]

    (worker,) = [each for each in children if each["index"] == 5]
    tensors = {each["name"]: each for each in worker["threads"][0]["tensors"]}
    assert tensors["sample['image']"]["shape"] == [3, 4]
    assert tensors["sample['image']"]["line"] == line_of(JOB, "in a sample")
    assert tensors["sample['mask']"]["device"] == "numpy"

    assert text.count("ranks 0, 1, main thread") == text.count("rank_main") == 1
    workers = text.partition("workers 0-2, main thread")[2].partition("\n\n")[0]
    images = re.findall(r"sample\['image'\] = (.*)", workers)
    assert images[0] == "float32 [3, 4] cpu  min 5 max 5 mean 5  nan 1 inf 0  (worker 2)"
    assert (len(images), workers.count("sample['mask']")) == (3, 1)
    assert "Queue._feed" in text.partition("Idle threads")[2]
    assert text.count("Queue._feed") == 1


@pytest.mark.slow
def test_spawned_workers_of_a_rank(new_torch):
    environment = os.environ | {"RANK": "3", "WORLD_SIZE": "4"}
    with waiting(3, new_torch, JOB, "spawn", env=environment) as job:
        found, text = document(job.pid), run("stack", job.pid).text
    labels = [(each["label"], each["index"]) for each in found["processes"]]
    assert labels == [("rank 3", None), ("", None), ("rank 3 worker 0", 1), ("rank 3 worker 1", 3)]
    assert "rank 3 workers 0, 1, main thread" in text
    assert "resource_tracker.py" in text.partition("Idle threads")[2]


@pytest.mark.slow
def test_a_stream_has_its_position_under_run(new_torch):
    Path("stream.py").write_text(
        "import os, sys, torch\n"
        "class Stream(torch.utils.data.IterableDataset):\n"
        "    def __iter__(self):\n"
        "        yield from range(7)\n"
        "        print('waiting', flush=True)\n"
        "        os.read(gate, 1)\n"
        "gate = os.dup(0)\n"
        "list(torch.utils.data.DataLoader(Stream(), 2, num_workers=1))\n"
    )
    job = Piped(TORCHDBG, "run", "--python", new_torch, "stream.py")
    job.expect("^waiting")
    assert "worker 0, item 7 of its stream" in run("stack", job.pid).text
    assert job.finish().status == 0


def test_threads_are_grouped_and_idle_ones_are_one_line(plain):
    text = run("stack", "plain.py").text
    shown, _, idle = text.partition("Idle threads")
    assert "2 threads first, \\x1b[2Jsecond" in shown
    assert shown.count("plain.py:6") == 1
    assert "_worker" in idle
    assert "_worker" not in shown
    assert "_bootstrap" not in text
    assert re.search(r"#\S+ +py +_worker ", run("stack", "--all", plain.pid).text)


def test_a_traced_process_gives_its_python_frames(plain):
    debugger = session("--pid", plain.pid)
    debugger.ask("bt")
    found = document(plain.pid)
    assert debugger.finish().status == 0
    (process,) = found["processes"]
    assert re.match("there are no C.. frames: .* already traced by gdb", process["problems"][0])
    assert [each["function"] for each in frames_of(found, process)] == ["<module>"]
    tids = {each.id for each in psutil.Process(plain.pid).threads()}
    assert {each["tid"] for each in process["threads"]} == tids


def test_a_stopped_process_stays_stopped(plain):
    os.kill(plain.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, plain.pid, os.WSTOPPED)
    text = run("stack", plain.pid).text
    # Once let go, it runs for a moment on its way back into the stop.
    while (state := ptrace.status(plain.pid)["State"]).startswith("R"):
        pass
    os.kill(plain.pid, signal.SIGCONT)
    assert state.startswith("T")
    assert "stopped by a signal" in text
    assert "plain.py:6" in text
    assert "libc.so" in text


def test_a_process_that_cannot_be_stopped():
    # posix_spawn's caller waits in the kernel until the child has opened the pipe and run.
    os.mkfifo("gate")
    Path("spawner.py").write_text(
        "import os\nopening = [(os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0)]\n"
        "os.waitpid(os.posix_spawnp('true', ['true'], os.environ, file_actions=opening), 0)\n"
    )
    job = Piped(sys.executable, "spawner.py")
    while not (family(job.pid) and ptrace.status(job.pid)["State"].startswith("D")):
        assert job.process.poll() is None
    text = run("stack", job.pid).text
    Path("gate").write_text("")
    assert job.finish().status == 0
    assert f"thread {job.pid} cannot be stopped" in text
    assert "spawner.py:3" in text


def test_a_process_that_ends_after_it_was_listed(plain, monkeypatch):
    short = Piped("true")
    short.finish()
    monkeypatch.setattr(survey, "_tree", lambda _: [(short.pid, 0), (plain.pid, 0)])
    gone, there = survey.Survey(None, lambda *_: "").of_tree(plain.pid)
    assert gone.problems == ["it has ended meanwhile"]
    assert len(there.threads) == 4


def test_refusal_is_explained():
    # Only that capability gets into a process that has made itself undumpable.
    drop = ("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace")
    undumpable = "import ctypes, sys; ctypes.CDLL(None).prctl(4, 0); print('set'); sys.stdin.read()"
    job = Piped(sys.executable, "-uc", undumpable)
    job.expect("set")
    result = run("stack", job.pid, program=[*drop * (os.geteuid() == 0), TORCHDBG])
    job.finish()
    assert result.status == 1
    assert re.search("ptrace is refused|Permission denied", result.text)


def test_a_replaced_program_is_named():
    shutil.copy(shutil.which("cat"), "copy")
    job = Piped("./copy")
    job.send("here")
    job.expect("here")
    os.remove("copy")
    text = run("stack", job.pid).text
    job.finish()
    assert "copy has been removed or replaced" in text


def test_our_own_shell():
    result = run("-c", f'"{TORCHDBG}" stack $$; echo after', program=["sh"])
    assert result.text.endswith("after\n")
    assert len(re.findall(r"^ *pid \d+ ", result.text, re.MULTILINE)) == 1


@pytest.mark.parametrize(
    ("wanted", "status", "said"),
    [
        ("99999999", 1, "no running process with pid 99999999"),
        ("nothing", 2, "there is no file nothing"),
        ("no_such_script.py", 1, "no Python process is running"),
    ],
)
def test_bad_input(wanted, status, said):
    result = run("stack", wanted)
    assert (result.status, said in result.text) == (status, True)
