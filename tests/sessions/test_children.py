"""Breakpoints, exceptions and crashes in workers and ranks."""

import re
import signal
import socket
from pathlib import Path

import psutil
import pytest

import overlaying
from harness import PROGRAMS, at, batch, family, line_of, run, session, wait_until_gone

WORKERS, RANKS = PROGRAMS / "workers.py", PROGRAMS / "ranks.py"
LOADER = """\
import ctypes, os, time, torch
from torch.utils.data import DataLoader
class Samples:
    def __len__(self):
        return 8
    def __getitem__(self, index):
        value = index * 10
        {fault}
        return value
"""


def write_loader(fault, rest="print(list(DataLoader(Samples(), 2, num_workers=2)))\n"):
    Path("main.py").write_text(LOADER.format(fault=fault) + rest)
    return "main.py"


@pytest.fixture
def linear_line(source):
    line = line_of(source / "aten/src/ATen/native/Linear.cpp", "weight_dim = weight.dim()")
    return f"native/Linear.cpp:{line}"


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = ("--master-addr", "127.0.0.1", "--master-port", port)
    return ("torch.distributed.run", "--nproc-per-node", 2, *place, RANKS, *arguments)


def traced(pid):
    """The processes of a tree that have a gdb."""
    statuses = {each.pid: Path(f"/proc/{each.pid}/status").read_text() for each in family(pid)}
    return [each for each, text in statuses.items() if "TracerPid:\t0\n" not in text]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("methods", "extra"),
    [
        (("fork", "spawn", "forkserver"), ("--worker", 0)),
        # Here a fork inherits its parent's overlay.
        (("persistent",), ()),
        pytest.param(("fork", "spawn", "forkserver"), (), marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_breakpoint_in_a_worker(old_torch, linear_line, methods, extra):
    breaks = [
        f"{at(WORKERS, 'total = torch')} if index == 5",
        "aten::linear if input.shape[1] == 6",
        f"{linear_line} if input.size(1) == 6",
        "at::native::flip if index == 5",
    ]
    epochs = [m for m in methods for _ in range(1 + (m == "persistent"))]
    visit = ("c", "p self.method", "c", "c", "p input_dim", "n", "p weight", "bt", "c", "finish")
    commands = (*visit * len(epochs), "continue")
    result = batch(old_torch, WORKERS, *commands, breaks=breaks, arguments=methods, extra=extra)
    stops = re.findall(r"^\[worker 0, index 5\] Breakpoint (\d), (\S+)", result.text, re.MULTILINE)
    names = ["Rows.__getitem__", "aten::linear,", "at::native::linear", "at::native::flip"]
    assert stops == list(zip("1234", names, strict=True)) * len(epochs)
    assert result.replies("p self.method") == list(map(repr, epochs))
    assert result.replies("p input_dim") == ["2"] * len(epochs)
    assert all(each.startswith("float32 [1, 6]") for each in result.replies("p weight"))
    assert all("Returned: float32 [1, 1]" in each for each in result.replies("finish"))
    for stack in result.replies("bt"):
        assert re.search(r"native::linear.*Rows.__getitem__.*fetch.*_worker_loop", stack, re.DOTALL)
        assert not re.search(r"\.\.\. .*torchdbg|recorder/", stack)
    assert result.text.count("gave 144") == len(epochs)
    assert not re.search(r"error|ended|pid \d+\]", result.text.replace("ended with status 0", ""))
    assert result.status == 0


def test_a_worker_that_is_already_running_gets_new_breakpoints(new_torch):
    commands = ("c", "c", "process", "b aten::flip if index == 7", "cont", "p self", "d")
    result = batch(
        new_torch, WORKERS, *commands, breaks=[at(WORKERS, "gave")], arguments=["persistent"]
    )
    assert re.search(r"worker 1 +running", result["process"])
    assert "[worker 1, index 7] Breakpoint 2, aten::flip" in result["cont"]
    assert "value 32" in result["p self"]
    assert (result.text.count("gave 144"), result.status) == (2, 0)


@pytest.mark.slow
def test_a_step_over_a_sleep_is_not_taken_for_a_wait(new_torch):
    Path("main.py").write_text("import os, time\nos.fork()\ntime.sleep(3)\nprint('awake')\n")
    prompt = session("--python", new_torch, "-b", "main.py:3", "main.py")
    prompt.ask("c")
    while prompt.ask("process").count("Python stop at") < 2:
        pass
    assert prompt.ask("next").split()[:2] == ["4", "print('awake')"]
    prompt.finish()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_reloaded_file_runs_in_old_and_new_workers(old_torch, source, monkeypatch, tmp_path):
    tree = overlaying.working_copy(source, tmp_path)
    monkeypatch.setenv("TORCHDBG_CACHE", str(overlaying.empty_cache(old_torch, tmp_path)))
    rest = (
        "if __name__ == '__main__':\n"
        "    old = DataLoader(Samples(), 8, num_workers=1, persistent_workers=True)\n"
        "    list(old)\n"
        "    breakpoint()\n"
        "    new = DataLoader(Samples(), 8, num_workers=1, multiprocessing_context='spawn')\n"
        "    print([int(batch.sum()) for each in (old, new) for batch in each])\n"
    )
    script = write_loader("value = int(torch.special.airy_ai(torch.zeros(1)))", rest)
    prompt = session("--python", old_torch, "--source", tree, script)
    prompt.ask("c")
    kernel = tree / "aten/src/ATen/native/cpu/airy_ai.cpp"
    overlaying.edit(kernel, "airy_ai_forward(x);", "airy_ai_forward(x) + 1;")
    assert "reloaded airy_ai.cpp" in prompt.ask("reload")
    prompt.send("continue")
    assert "[8, 8]" in prompt.finish().text


@pytest.mark.slow
def test_an_expression_can_stop_in_a_worker(new_torch):
    script = write_loader(
        "pass", "loader = DataLoader(Samples(), 8, num_workers=1)\nbreakpoint()\n"
    )
    commands = ("c", "p len(list(loader))", "p value", "continue")
    result = batch(new_torch, script, *commands, breaks=["main.py:9 if index == 3"])
    assert "[worker 0, index 3] Breakpoint 1" in result["p len(list(loader))"]
    assert result["p value"] == "30"
    assert result["continue"].startswith("The expression gave: 1\n[main] Stopped by breakpoint()")


@pytest.mark.slow
@pytest.mark.parametrize("location", ["aten::flip", at(WORKERS, "total.flip")])
def test_a_worker_is_killed_in_its_stop(new_torch, location):
    prompt = session("--python", new_torch, "--worker", 0, "-b", location, WORKERS, "fork")
    prompt.ask("c")
    worker = psutil.Process(int(re.search(r"\* pid (\d+)", prompt.ask("process"))[1]))
    worker.kill()
    prompt.expect(r"\[main\] Uncaught RuntimeError")
    prompt.send("continue")
    result = prompt.finish()
    assert (f"{worker.pid}" in result.text, result.status) == (True, 1)


@pytest.mark.slow
def test_ctrl_c_under_torchrun_stops_a_rank_and_quit_ends_them_all(new_torch):
    breaks = ("-b", "aten::linear")
    prompt = session("--python", new_torch, "--rank", 1, *breaks, "-m", *torchrun("hang"))
    assert "[rank 1] Breakpoint 1, aten::linear" in prompt.ask("c")
    prompt.send("continue")
    prompt.expect("rank 1 hangs")
    prompt.process.send_signal(signal.SIGINT)
    prompt.expect(r"\[rank 1\] Interrupted in")
    assert "[rank 0] Interrupted in" in prompt.ask("process rank 0")
    everyone = family(prompt.pid)
    prompt.send("quit")
    assert prompt.finish().status == 0
    assert not wait_until_gone(everyone)


def test_stops_of_several_workers_queue_up(new_torch):
    prompt = session("--python", new_torch, "-b", at(WORKERS, "row = torch"), WORKERS, "fork")
    first = int(re.search(r"\[worker (\d), index \d\] Breakpoint 1", prompt.ask("c"))[1])
    while (listing := prompt.ask("process")).count("Python stop at") < 2:
        pass
    assert re.search(r"worker 1 +in a Python stop at \S*workers.py:\d+, index 2", listing)
    main = int(re.search(r"pid (\d+) +main", listing)[1])
    assert traced(main) == []
    # A step stays in its own process, and our frames between torch's are passed over.
    assert "total = torch" in prompt.ask("next")
    assert prompt.ask("p index") == str(2 * first)
    prompt.ask("disable")
    functions = [re.search(r"\] (\S+) at", prompt.ask("finish"))[1] for _ in range(3)]
    assert functions[1:] == ["_MapDatasetFetcher.fetch", "_worker_loop"]
    assert "worker 9 is not part of this session" in prompt.ask("process worker 9")
    assert "[main] Interrupted in" in prompt.ask("process main")
    prompt.send("continue")
    result = prompt.finish()
    assert ("Breakpoint" in result.text, "gave 144" in result.text) == (False, True)
    assert result.status == 0


@pytest.mark.timeout(600)
def test_a_job_outlives_a_stop_longer_than_its_timeout(old_torch, linear_line):
    commands = ("c", "!outlast()", "p rank", "cont", "p input", "process", "continue")
    module, *arguments = torchrun()
    breaks = [at(RANKS, "value = torch.full"), linear_line]
    extra = ("--rank", 1, "-m")
    result = batch(old_torch, module, *commands, breaks=breaks, arguments=arguments, extra=extra)
    assert "[rank 1] Breakpoint 1, train" in result["c"]
    assert result.text.count("timeouts of process groups and stores are lengthened") == 1
    assert result["p rank"] == "1"
    assert "[rank 1] Breakpoint 2, at::native::linear at Linear.cpp" in result["cont"]
    assert result["p input"].endswith("[[2., 2., 2.]]")
    assert re.search(r"rank 0 +running", result["process"])
    assert (result["continue"].count(" has 30.0"), result.status) == (2, 0)


@pytest.mark.slow
def test_a_step_that_waits_for_another_rank_leads_there(new_torch):
    breaks = ("-b", at(RANKS, "group=pair"))
    prompt = session("--python", new_torch, *breaks, RANKS, "fail")
    first = int(re.search(r"\[rank (\d)\] Breakpoint 1", prompt.ask("c"))[1])
    reply = prompt.ask("next")
    assert f"rank {first} is waiting, perhaps for rank {1 - first}" in reply
    assert f"[rank {1 - first}] Breakpoint 1" in reply
    assert 'if rank == 1 and "fail' in prompt.ask("next")
    assert f"[rank {first}] train" in prompt.ask("continue")
    assert "[rank 1] Uncaught ValueError in train" in prompt.ask("continue")
    assert prompt.ask("p value.item()") == "15.0"
    # Neither rank 0's broken connection nor the parent's report is another stop.
    prompt.send("continue")
    result = prompt.finish()
    assert ("Uncaught" in result.text, result.status) == (False, 1)


@pytest.mark.slow
def test_an_exception_under_torchrun_stops_once(new_torch):
    module, *arguments = torchrun("fail")
    commands = ("break train if rank == 0", "c", "cont", "continue")
    result = batch(new_torch, module, *commands, arguments=arguments, extra=["-m"])
    assert "[rank 0] Breakpoint 1, train" in result["c"]
    assert "[rank 1] Uncaught ValueError" in result["cont"]
    assert (result.text.count("Uncaught"), result.status) == (1, 1)
    assert "ChildFailedError" in result["continue"]


def test_an_exception_stops_in_its_worker_and_nowhere_else(new_torch):
    script = write_loader("if index >= 5 and index % 2: raise KeyError(value)")
    result = batch(new_torch, script, "c", "p value - 10 * index", "bt", "continue")
    assert re.match(r"\[worker \d, index [57]\] Uncaught KeyError in Samples.__getit", result["c"])
    assert result["p value - 10 * index"] == "0"
    assert re.match(r"#0 +py +Samples.__getitem__.*_worker_loop", result["bt"], re.DOTALL)
    assert "recorder" not in result["bt"]
    assert "Caught KeyError in DataLoader worker process 0" in result["continue"]
    assert (result.text.count("Uncaught"), result.status) == (1, 1)


def test_an_exception_in_the_script_stops_unless_told_not_to(new_torch):
    Path("main.py").write_text("def f(x):\n    return 1 / x\nf(0)\n")
    result = batch(new_torch, "main.py", "c", "p x", "up", "next")
    assert result["c"].startswith("Uncaught ZeroDivisionError in f at main.py:2")
    assert (result["p x"], "f(0)" in result["up"], result.status) == ("0", True, 1)
    assert "Traceback" in result["next"]
    for commands in ((), ("set uncaught off", "c")):
        result = batch(new_torch, "main.py", *commands)
        assert ("Uncaught" in result.text, result.status) == (False, 1)


@pytest.mark.parametrize(
    ("fault", "name", "breaks"),
    [
        ("ctypes.string_at(8)", "SIGSEGV", ()),
        pytest.param("os.abort()", "SIGABRT", (), marks=pytest.mark.slow),
        # With a breakpoint, the worker has its gdb before the crash.
        pytest.param("ctypes.string_at(8)", "SIGSEGV", ["aten::flip"], marks=pytest.mark.slow),
    ],
)
def test_a_crash_stops_in_its_worker_once(new_torch, fault, name, breaks):
    script = write_loader(f"if index == 3: {fault}")
    result = batch(new_torch, script, "c", "p value", "bt", "continue", breaks=breaks)
    assert result["c"].startswith(f"[worker 1, index 3] Stopped by {name} in ")
    assert result["p value"].startswith("30")
    assert "Samples.__getitem__" in result["bt"]
    assert "signal handler" not in result["bt"]
    assert not re.search("Stopped by|Uncaught", result["continue"])
    assert result.status == 1


def test_a_loaders_timeout_fires_only_without_a_stop(new_torch):
    rest = (
        "try:\n"
        "    for batch in DataLoader(Samples(), num_workers=1, timeout=1):\n"
        "        print(batch, flush=True)\n"
        "except RuntimeError as error:\n"
        "    print(error, flush=True)\n"
        "    for each in torch.multiprocessing.active_children(): each.kill()\n"
        "    os._exit(3)\n"
    )
    script = write_loader("if index == 2: time.sleep(1000)", rest)
    commands = ("c", "!time.sleep(2)", "continue")
    result = batch(new_torch, script, *commands, breaks=["main.py:7 if index == 1"])
    assert "timeout is lengthened" in result.text
    assert "tensor([10])\nDataLoader timed out after 1 seconds" in result["continue"]
    assert result.status == 3


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["del batches", "pass"])
def test_a_stopped_worker_outlives_its_loader_and_the_script(new_torch, ending):
    rest = (
        "batches = iter(DataLoader(Samples(), num_workers=1))\n"
        "while not os.path.exists('stopped'): time.sleep(0.05)\n"
        f"{ending}\n"
    )
    commands = ("c", "!open('stopped', 'w').close(); time.sleep(7)", "p value", "continue")
    result = batch(
        new_torch, write_loader("pass", rest), *commands, breaks=["main.py:9 if index == 1"]
    )
    assert (result["p value"], result.status) == ("10", 0)


@pytest.mark.slow
def test_a_stores_timeout_fires_only_without_a_stop(new_torch):
    Path("main.py").write_text(
        "import datetime, os, time, torch.distributed as dist\n"
        "second = datetime.timedelta(seconds=1)\n"
        "store = dist.TCPStore('127.0.0.1', 0, 1, True, second)\n"
        "if os.fork() == 0:\n"
        "    dist.TCPStore('127.0.0.1', store.port, timeout=second).set('key', 'late')\n"
        "    os._exit(0)\n"
        "print('got', store.get('key'), store.timeout, flush=True)\n"
        "store.get('missing')\n"
    )
    result = batch(new_torch, "main.py", "c", "!time.sleep(2.5)", "cont", breaks=["main.py:5"])
    assert "got b'late' 0:00:01" in result["cont"]
    assert re.search(r"Uncaught \w+ in <module> at main.py:8", result["cont"])


@pytest.mark.parametrize("ending", ["quit", pytest.param("killed", marks=pytest.mark.slow)])
def test_ctrl_c_and_the_end_of_a_tree(new_torch, ending):
    script = write_loader("torch.ones(1).flip(0); time.sleep(1000 * index)")
    prompt = session("--python", new_torch, "--worker", 1, "-b", "aten::flip", script)
    assert "[worker 1, index 2] Breakpoint 1, aten::flip" in prompt.ask("c")
    stopped = int(re.search(r"\* pid (\d+)", prompt.ask("process"))[1])
    assert traced(psutil.Process(stopped).ppid()) == [stopped]
    prompt.send("continue")
    prompt.expect("continue")
    prompt.process.send_signal(signal.SIGINT)
    prompt.expect(r"\[main\] Interrupted in")
    assert "[worker 1, index 2] Interrupted in" in prompt.ask("process worker 1")
    everyone = family(prompt.pid)
    assert sum(each.name() == "pt_data_worker" for each in everyone) == 2
    if ending == "quit":
        prompt.send("quit")
    else:
        prompt.process.kill()
    result = prompt.finish()
    assert not wait_until_gone(everyone)
    assert ending != "quit" or (result.text.strip(), result.status) == ("(torchdbg) quit", 0)


def test_narrowing_is_refused_where_it_means_nothing(new_torch):
    for words in (("--pid", "1"), ("--wait", WORKERS)):
        result = run("attach", "--rank", 1, *words)
        assert (result.status, "--rank and --worker need" in result.text) == (2, True)
    Path("main.py").write_text("breakpoint()\n")
    result = batch(new_torch, "main.py", "c", breaks=["main.py:1"], extra=("--rank", 3))
    assert "only for rank 3, and there has been no such process" in result["c"]
