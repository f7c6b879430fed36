"""`torchdbg tune` on loaders whose outcome is beyond doubt."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

import environments
from harness import TORCHDBG, Piped, line_of, run

HEAD = """\
import atexit, os, signal, sys, time, torch
from pathlib import Path
from torch.utils.data import DataLoader, IterableDataset, Subset, get_worker_info
class Samples:
    def __init__(self, length=100_000, load=lambda index: index):
        self.length, self.load = length, load
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        return self.load(index)
def train(seconds=0):
    time.sleep(seconds)
    torch.ones(1, requires_grad=True).sum().backward()
def save(*_):
    Path("saved").touch()
"""
BRIEF = ("--repeats", "1", "--seconds", "0.02")


@pytest.fixture
def tune(new_torch):
    def run_on(text, *options, python=new_torch, lead=(), status=0):
        Path("main.py").write_text(HEAD + text)
        command = [TORCHDBG, "tune", "--json", "--python", python, *options, *lead, "main.py"]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, stdin=subprocess.DEVNULL)
        print(done.stdout)
        assert done.returncode == status
        assert not Path("saved").exists()
        report = json.loads(done.stdout)
        return report["findings"], " ".join(report["notes"])

    return run_on


def by_setting(finding):
    return {(each["num_workers"], each["prefetch_factor"]): each for each in finding["settings"]}


@pytest.mark.parametrize(
    "name",
    [
        environments.NEW_TORCH,
        pytest.param(environments.OLD_TORCH_NEW_PYTHON, marks=pytest.mark.slow),
    ],
)
def test_the_step_dominates_and_nothing_is_saved(tune, name):
    (finding,), notes = tune(
        """
class Opens(Samples):
    owner = None
    def __getitem__(self, index):
        self.owner = self.owner or os.getpid()
        assert self.owner == os.getpid(), "its file was opened before the fork"
        return index
atexit.register(save)
with open("runs", "a") as runs:
    runs.write("once")
loader = DataLoader(Subset(Opens(), range(9999)), num_workers=1)
unused = DataLoader(Samples())
next(iter(loader))
try:
    for step, batch in enumerate(loader):
        train(0.3)
        if step == 3:
            break
finally:
    save()
""",
        *("--repeats", "2", "--seconds", "0.05", "--report", "page.html"),
        python=environments.python(name),
    )
    assert finding["kind"] == "step-dominates"
    assert f"not help the loader at main.py:{line_of('main.py', 'Subset(Opens')}" in str(finding)
    assert (finding["advised"]["num_workers"], finding["current"]["num_workers"]) == (0, 1)
    assert finding["step_seconds"] >= 0.3
    assert finding["locations"][1]["line"] == line_of("main.py", "enumerate(loader)")
    assert finding["failures"] == []
    assert {each["trials"] for each in finding["settings"]} == {2}
    assert {(0, None), (1, 1), (1, 2), (1, 4), (2, 2)} <= by_setting(finding).keys()
    assert f"not measured: the loaders at main.py:{line_of('main.py', 'unused')}." in notes
    assert Path("runs").read_text() == "once"
    assert 'class="bars"' in Path("page.html").read_text()


def test_workers_help_a_loader_that_waits_and_memory_is_counted_fairly(tune):
    (finding,), _ = tune(
        """
torch.set_num_threads(1)
shared = torch.ones(200 << 20, dtype=torch.uint8)
def load(index):
    time.sleep(0.25)
    return torch.ones(8 << 20, dtype=torch.uint8)
for step, batch in zip(range(3), DataLoader(Samples(load=load))):
    train()
save()
""",
        *(*BRIEF, "--workers", "4", "--prefetch", "1,3", "--seconds", "0.3"),
    )
    assert finding["advised"]["num_workers"] == 4
    alone, shallow, deep = (each["memory_bytes"] >> 20 for each in finding["settings"])
    # Once for five processes; and eight more batches, which none of them has mapped.
    assert 200 < alone < shallow < alone + 400
    assert deep - shallow > 24


def test_one_slow_sample_in_a_short_epoch(tune):
    (finding,), notes = tune(
        """
def load(index):
    time.sleep(1.5 * (index == 9))
    return index
for batch in DataLoader(Samples(16, load), batch_size=4):
    pass
save()
""",
        *BRIEF,
    )
    assert (finding["kind"], finding["index"], finding["batches_per_epoch"]) == (
        "slow-sample",
        9,
        4,
    )
    assert finding["advised"]["num_workers"] == 0
    assert list(by_setting(finding)) == [(0, None), (2, 2)]
    assert "no backward pass" in notes


STREAMS = """
import itertools, random
class Stream(IterableDataset):
    def __init__(self, records):
        self.records = records
    def __iter__(self):
        return iter(self.records())
def sharded():
    worker = get_worker_info()
    return range(worker.id, 12, worker.num_workers) if worker else range(12)
endless = DataLoader(Stream(lambda: ({"n": n, "s": str(n)} for n in itertools.count())), 2)
shuffled = DataLoader(Stream(lambda: random.sample(range(900), 12)), 2, num_workers=2)
healthy = DataLoader(Stream(sharded), 2)
for batches in zip(endless, shuffled, healthy):
    train()
save()
"""


def test_streams_in_one_loop(tune):
    findings, _ = tune(STREAMS, "--repeats", "1", "--seconds", "0.2", "--workers", "2")
    assert [each["kind"] == "unsharded-stream" for each in findings] == [True, True, False]
    assert all(each["advised"]["num_workers"] < 2 for each in findings[:2])


def test_a_loader_that_fails_in_the_script(tune):
    text = "for batch in DataLoader(Samples(load=lambda n: 1 / (n - 5)), num_workers=1): train()\n"
    (finding,), notes = tune(text, status=1)
    assert (finding["kind"], finding["index"]) == ("exception", 5)
    assert "no advice" in notes


@pytest.mark.slow
def test_a_setting_that_fails_and_a_named_loader(tune):
    text = """
def load(index):
    assert not get_worker_info(), "not in a worker"
    return index
for batch in DataLoader(Samples(30)):
    train()
for batch in DataLoader(
    Samples(load=load),
):
    pass
save()
"""
    line = (HEAD + text).split("\n").index("    Samples(load=load),") + 1
    (finding,), notes = tune(text, *BRIEF, "--loader", str(line))
    assert finding["locations"][0]["line"] == line - 1
    assert list(by_setting(finding)) == [(0, None)]
    assert "failed with num_workers=1, prefetch_factor=2: AssertionError: not in a worker" in notes


def test_training_without_a_loader_is_ended(tune):
    findings, notes = tune("while True: train()\n", status=1)
    assert findings == []
    assert "was ended, as it trained on without a DataLoader" in notes


def test_ctrl_c_reports_what_there_is_and_spares_no_handler(new_torch):
    Path("main.py").write_text(
        HEAD + "signal.signal(signal.SIGINT, save)\nfor _ in DataLoader(Samples()): train()\n"
    )
    options = ("--workers", "1", "--seconds", "0.05", "--repeats", "100")
    job = Piped(TORCHDBG, "tune", "--python", new_torch, *options, "main.py")
    job.expect("round 2 of 100")
    job.process.send_signal(signal.SIGINT)
    result = job.finish()
    assert result.status == 130
    assert "interrupted, so the figures are from the trials so far" in result.text
    assert "batches/s (range)" in result.text
    assert "#" * 5 in result.text.partition("Memory of")[2]
    assert not Path("saved").exists()


@pytest.mark.slow
def test_validation_before_training_is_passed_over(tune):
    (finding,), notes = tune(
        """
optimizer = torch.optim.SGD([torch.ones(1)], 0.1)
for batch in DataLoader(Samples(50)):
    pass
loader = DataLoader(Samples(6), num_workers=1, persistent_workers=True)
batches = iter(loader)
for _ in range(len(loader)):
    next(batches)
    train()
save()
""",
        *(*BRIEF, "--workers", "1"),
    )
    assert (finding["batches_per_epoch"], finding["current"]["persistent_workers"]) == (6, True)
    assert "backward" not in notes


@pytest.mark.slow
def test_spawned_workers_and_a_script_that_ends_by_itself(tune):
    (finding,), _ = tune(
        """
total = sum(DataLoader(range(2), sampler=iter([0])))
if __name__ == "__main__":
    batches = iter(DataLoader(range(999), num_workers=1, multiprocessing_context="spawn"))
    for _ in range(4):
        next(batches)
""",
        *(*BRIEF, "--workers", "1", "--loader", f"main.py:{HEAD.count(chr(10)) + 4}"),
    )
    assert (list(by_setting(finding)), finding["failures"]) == ([(0, None), (1, 2)], [])


@pytest.mark.slow
def test_two_ranks(tune, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d")
    (finding,), notes = tune(
        """
torch.distributed.init_process_group("gloo")
data = Samples()
for batch in DataLoader(data, sampler=torch.utils.data.DistributedSampler(data)):
    train()
    torch.distributed.barrier()
save()
""",
        *(*BRIEF, "--workers", "1"),
        lead=(*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    )
    assert "2 processes use this loader" in notes
    assert finding["batches_per_epoch"] == 50_000


def test_a_script_with_no_torch_and_wrong_calls():
    Path("main.py").write_text("print('hello')\n# a comment\nx = 1\n")
    result = run("tune", "-m", "main")
    assert (result.status, "hello\n" in result.text) == (1, True)
    assert "ran to its end without a DataLoader" in result.text
    for option, value in [
        ("--workers", "2,x"),
        ("--prefetch", "0"),
        ("--loader", "2"),
        ("--loader", "3"),
        ("--loader", "other.py:1"),
        ("--report", "out.txt"),
    ]:
        result = run("tune", option, value, "main.py")
        assert (result.status, option in result.text, "hello" in result.text) == (2, True, False)
