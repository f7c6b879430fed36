"""Exceptions, crashes, kills and the main guard."""

import re

import pytest

import harness
import running

slow = pytest.mark.slow


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=slow)])
def test_an_exception_in_a_worker_has_its_sample_and_its_throw(new_torch, method):
    outcome = running.run("workers.py", "bad_id", method, python=new_torch)
    assert (outcome.status, outcome.kinds) == (1, ["exception"])
    assert outcome.names("looks them up", "makes the ids")
    assert (outcome.first["process"], outcome.first["index"]) == ("worker 1", 7)
    assert "index_select" in outcome.first["thrown_in"]
    assert re.search(r"ids +int64 \[2\] cpu +min 1 max 7", outcome.text)


def test_an_exception_is_joined_to_its_own_throw(each_python):
    outcome = running.run("workers.py", "bad_shapes", python=each_python)
    assert outcome.kinds == ["exception"]
    assert outcome.names("calls the model")
    names = [name for _, name in outcome.frames()]
    assert "addmm" in names[0]
    assert names.index("at::native::linear") < names.index("Linear.forward")
    assert re.search(r"self\.weight +float32 \[2, 6\]", outcome.text)


def test_a_pools_exception_is_told_where_it_was_raised():
    outcome = running.run("faults.py", "in_pool")
    assert outcome.kinds == ["exception"]
    assert outcome.names("divides")
    assert outcome.first["process"].startswith("process ")


def test_of_a_pools_like_errors_the_fatal_one_is_told():
    assert running.run("faults.py", "same_twice").names("divides again")


def test_an_exception_behind_sys_exit_comes_before_a_commands():
    outcome = running.run("faults.py", "prints_and_exits")
    assert outcome.names("divides")


def test_a_crash_comes_before_the_stall_that_it_causes():
    outcome = running.run("faults.py", "crash_in_pool", hang=0.5)
    assert (outcome.status, outcome.kinds) == (124, ["crash", "stall"])


@slow
def test_a_crash_in_an_openmp_thread_has_its_masters_line(new_torch):
    outcome = running.run("workers.py", "cut_under_openmp", python=new_torch)
    assert outcome.names("sums the file")
    assert outcome.first["fault"] == "mapped-file"


@slow
def test_of_a_workers_like_errors_the_fatal_one_is_told(new_torch):
    assert running.run("workers.py", "skips_one", python=new_torch).first["index"] == 3


def test_an_exception_that_only_ends_a_thread_is_told():
    outcome = running.run("faults.py", "in_thread")
    assert (outcome.status, outcome.kinds) == (0, ["exception"])
    assert "in a thread of the main process" in outcome.first["summary"]


@pytest.mark.parametrize("scenario", ["handled", "terminated", "unchanged"])
def test_what_a_script_deals_with_is_no_finding(scenario):
    outcome = running.run("faults.py", scenario)
    assert (outcome.status, outcome.kinds, outcome.text) == (0, [], "")


def test_a_crash_in_a_worker_is_seen_before_pytorchs_handler(new_torch):
    outcome = running.run("workers.py", "crash", python=new_torch)
    assert (outcome.status, outcome.kinds) == (1, ["crash"])
    assert outcome.names("writes far away", "makes the row")
    facts = [outcome.first[each] for each in ("process", "index", "signal")]
    assert facts == ["worker 1", 11, "SIGSEGV"]
    assert re.search(r"row +float32 \[4\] cpu +min 1 max 1", outcome.text)
    assert "Unexpected segmentation fault" in outcome.text


@pytest.mark.parametrize(
    ("scenario", "status", "mark", "words"),
    [
        ("bad_pointer", 139, "reads it", "address 0x12340000"),
        ("spawned_abort", 1, "aborts", "SIGABRT"),
        ("overflow", 139, "recurses", "its stack overflowed"),
        ("cut_file", 135, "reads past the cut", "shard <1>.bin has 100 bytes, and byte 40000"),
    ],
)
def test_a_crash_is_explained_and_takes_its_course(scenario, status, mark, words):
    outcome = running.run("faults.py", scenario)
    assert (outcome.status, outcome.kinds) == (status, ["crash"])
    assert outcome.names(mark)
    assert words in outcome.first["summary"]


def test_sigbus_from_a_full_dev_shm():
    mount = 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"'
    private = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", harness.TORCHDBG)
    outcome = running.outcome(
        harness.run(*running.words("faults.py", "full_shm"), program=private), "faults.py"
    )
    assert outcome.names("fills it")
    assert (outcome.first["signal"], outcome.first["fault"]) == ("SIGBUS", "shared-memory")
    assert "--shm-size" in outcome.first["advice"]


def check_kill(outcome, mark):
    assert outcome.kinds == ["killed"]
    assert outcome.names(mark)
    assert outcome.first["signal"] == "SIGKILL"
    assert outcome.first["growth_bytes"] > 64 << 20
    assert not outcome.first["oom_counter_moved"]


@pytest.mark.parametrize(
    ("scenario", "status", "mark"),
    [
        ("cache", 137, "caches it"),
        ("remembered", 1, "remembers it"),
        pytest.param("watchdog", 1, "caches it", marks=slow),
    ],
)
def test_a_kill_names_the_line_that_kept_the_memory(scenario, status, mark):
    outcome = running.run("faults.py", scenario)
    check_kill(outcome, mark)
    assert outcome.status == status


def test_a_killed_worker_is_named_with_its_sample(new_torch):
    outcome = running.run("workers.py", "leak", python=new_torch)
    check_kill(outcome, "keeps the image")
    assert (outcome.first["process"], outcome.first["index"]) == ("worker 0", 24)


@slow
def test_a_sum_of_losses_keeps_their_graphs(new_torch):
    outcome = running.run("workers.py", "graphs", python=new_torch)
    check_kill(outcome, "keeps the graph")
    assert ".item()" in outcome.first["advice"]


@slow
def test_a_worker_that_exits_is_named(new_torch):
    outcome = running.run("workers.py", "exits", python=new_torch)
    assert outcome.kinds == ["exit"]
    assert outcome.names("gives up")
    assert "item 3 of its stream" in outcome.first["summary"]


@pytest.mark.parametrize(
    ("how", "status", "mark"),
    [
        ("pool", 124, "starts a pool"),
        ("executor", 1, "starts an executor"),
        ("method", 1, "sets the method"),
    ],
)
def test_a_missing_main_guard(how, status, mark):
    outcome = running.run("unguarded.py", how, hang=1)
    assert (outcome.status, outcome.kinds) == (status, ["main-guard"])
    assert outcome.names("runs unguarded", mark)


@slow
def test_a_loader_with_no_main_guard(new_torch):
    outcome = running.run("unguarded_loader.py", python=new_torch)
    assert (outcome.status, outcome.kinds) == (1, ["main-guard"])
    assert outcome.names("runs unguarded")
