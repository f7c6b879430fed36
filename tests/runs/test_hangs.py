import os
import signal
import sys

import pytest

import harness
import running

slow = pytest.mark.slow


def hang(scenario, program="threads.py", **options):
    outcome = running.run(program, scenario, hang=0.5, **options)
    assert outcome.status == 124, outcome
    assert len(outcome.kinds) == 1, outcome
    return outcome


@pytest.mark.parametrize(
    ("scenario", "kind", "marks", "words"),
    [
        (
            "crossed",
            "deadlock",
            ["wants second", "wants first", "takes first", "takes second"],
            "thread backwards",
        ),
        ("twice", "deadlock", ["takes it again", "takes it once"], "`self.lock`"),
        ("joined", "deadlock", ["joins", "child wants it", "parent takes it"], "to end"),
        ("mutexes", "deadlock", ["wants a mutex"], "a mutex, which thread take holds"),
        ("gil_asleep", "gil", ["sleeps with the GIL"], "thread hold holds the GIL"),
        ("gil_and_mutex", "gil", ["locks with the GIL"], "which thread call_back holds"),
        ("gil_at_pipe", "gil", ["reads with the GIL"], "waits on pipe"),
        (
            "condition_at_fork",
            "lock-held-at-fork",
            ["reader wants it", "refresher takes it", "forks"],
            "thread refresh",
        ),
        ("mutex_at_fork", "lock-held-at-fork", ["child wants the mutex"], "thread hold"),
        ("own_lock_at_fork", "lock-held-at-fork", ["child logs", "forker holds it"], "itself"),
        (
            "hidden_lock_at_fork",
            "lock-held-at-fork",
            ["the helper waits", "holder goes through the helper"],
            "thread hold",
        ),
        (
            "buffer_at_fork",
            "lock-held-at-fork",
            ["wants the buffer's lock", "holds the buffer's lock"],
            "probably",
        ),
        ("pool_at_fork", "thread-lost-at-fork", ["child uses the pool", "forks"], "decoder"),
        ("empty_queue", "stall", ["nobody puts"], "an item from a queue"),
        ("silent_server", "stall", ["no reply comes"], "connection to 127.0.0.1"),
        ("stopped_child", "stall", ["stops itself"], "stopped by a signal"),
    ],
)
def test_a_hang_is_named_and_ended(scenario, kind, marks, words):
    outcome = hang(scenario)
    assert outcome.kinds == [kind]
    assert outcome.names(*marks), outcome
    assert words in outcome.first["summary"]


def test_a_worker_inherits_a_held_lock(new_torch):
    outcome = hang("locked", "workers.py", python=new_torch)
    assert outcome.kinds == ["lock-held-at-fork"]
    assert outcome.names("worker wants it", "updater holds it", "loads")
    assert (outcome.first["process"], outcome.first["index"]) == ("worker 0", 0)


@pytest.mark.parametrize(
    ("scenario", "marks"),
    [
        ("openmp", ["forks a pool", "parent uses it"]),
        pytest.param("openmp_in_worker", ["loads", "loop uses it"], marks=slow),
        pytest.param("openmp_by_hand", ["forks by hand", "script uses it"], marks=slow),
    ],
)
def test_openmp_after_a_fork(new_torch, scenario, marks):
    outcome = hang(scenario, "workers.py", python=new_torch)
    assert outcome.kinds == ["openmp-after-fork"]
    assert outcome.names("uses OpenMP", *marks)
    assert "libgomp under at::native::fill_kernel" in outcome.first["summary"]
    assert {"c++", "python"} == {language for language, _ in outcome.frames()}


@pytest.mark.parametrize(
    "scenario",
    [
        "computes",
        "sleeps",
        "waits_for_a_slow_holder",
        pytest.param("signals_with_locks", marks=slow),
        pytest.param("sleeps_in_pools", marks=slow),
    ],
)
def test_long_work_is_no_hang(scenario):
    outcome = running.run("threads.py", scenario, hang=0.5)
    assert (outcome.status, outcome.kinds) == (0, [])


def test_a_slow_download_is_no_hang(monkeypatch):
    server = harness.Piped(sys.executable, running.PROGRAMS / "threads.py", "downloads", "serve")
    monkeypatch.setenv("SLOW_PORT", server.expect(r"\d+")[0][0])
    outcome = running.run("threads.py", "downloads", hang=0.75)
    assert server.finish().status == 0
    assert (outcome.status, outcome.kinds) == (0, [])


def test_a_slow_sample_is_no_hang(new_torch):
    outcome = running.run("workers.py", "healthy", python=new_torch, hang=0.5)
    assert (outcome.status, outcome.kinds) == (0, [])
    assert f"{2 * sum(range(64))}\n" in outcome.text


def test_a_hang_is_explained_without_gdb(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = hang("twice")
    assert outcome.names("takes it again")
    assert "without its C++ frames" in outcome.report["notes"][0]


def test_ctrl_c_says_why_the_job_was_quiet():
    job = harness.Piped(harness.TORCHDBG, *running.words("threads.py", "crossed"))
    job.expect("torchdbg: the job looks hung")
    os.kill(job.pid, signal.SIGINT)
    outcome = running.outcome(job.finish(), "threads.py")
    assert (outcome.status, outcome.kinds) == (130, ["deadlock"])
