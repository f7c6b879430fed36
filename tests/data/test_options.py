"""Watching changes nothing; --seed, --serial, --data-trace and --sample; repeating a finding."""

import re
import shlex

import pytest

import data_runs
import environments
import harness

TRAINING = data_runs.PROGRAMS / "training.py"
FATAL = data_runs.PROGRAMS / "fatal.py"


def batches(text):
    found = re.findall(r"^batch .*", text, re.MULTILINE)
    assert len(found) > 30, text
    return found


def run(python, *words):
    ran = harness.run("run", "--python", python, *words)
    assert ran.status == 0
    return ran.text


@pytest.mark.parametrize(
    "name",
    [
        environments.NEW_TORCH,
        pytest.param(environments.OLD_TORCH_NEW_PYTHON, marks=pytest.mark.slow),
    ],
)
def test_watching_changes_nothing(name):
    python = environments.python(name)
    plain = harness.run(TRAINING, program=[python])
    watched = run(python, "--data", TRAINING)
    assert batches(watched) == batches(plain.text)
    assert "jitter" in watched


@pytest.mark.slow
def test_a_seed_fixes_a_run_and_without_one_nothing_is_fixed(new_torch):
    def printed(*options):
        return run(new_torch, *options, TRAINING, "unseeded")

    first, other = printed("--seed", "7"), printed("--seed", "8")
    assert batches(first) == batches(printed("--seed", "7", "--data"))
    assert "deterministic True" in first
    free, again = printed("--data"), printed("--data")
    assert "deterministic False" in free
    for one, another in ((first, other), (free, again)):
        # The last but one has a number from each of Python, NumPy and torch.
        numbers = (batches(each)[-2].split()[1:4] for each in (one, another))
        assert all(a != b for a, b in zip(*numbers, strict=True))


def test_serial_and_trace(new_torch):
    text = run(new_torch, "--serial", "--data-trace", TRAINING)
    assert all(each.endswith("worker=False") for each in batches(text)[:-1])
    line = harness.line_of(TRAINING, "return np.array(x)")
    step = rf"^ +jitter \(training.py:{line}\): \[\d+, 1\] -> ndarray float64 \[2\]  "
    assert len(re.findall(step, text, re.MULTILINE)) == 3 * 2 * 20
    assert len(re.findall(r"^torchdbg: index \d+$", text, re.MULTILINE)) == 3 * 2 * 20


def test_a_finding_is_repeated_and_stopped_in_by_its_commands(new_torch):
    outcome = data_runs.run(new_torch, FATAL)
    assert (outcome.status, outcome.kinds) == (1, ["collation"]), outcome
    assert outcome.names("may run off the end")
    finding, index = outcome.first, outcome.first["index"]
    assert f"index {index} (index {index + 1000} of Rows)" in finding["summary"]

    again = harness.run(*shlex.split(finding["command"])[1:])
    assert finding["summary"].partition(" The same goes")[0] in again.text

    words = shlex.split(finding["stop_command"])
    commands = ["continue", "print i", "next", "next", "print row[0].item()"]
    ran = harness.run("attach", "--batch", *(w for c in commands for w in ("-x", c)), *words[2:])
    assert "Stopped for --sample in Rows.__getitem__" in ran["continue"]
    assert ran["print i"] == str(index + 1000)
    assert ran["print row[0].item()"].startswith(f"{index + 1000}.0")


@pytest.mark.slow
def test_a_sample_of_a_stream_and_one_that_never_comes(new_torch):
    options = ("--sample", "5", "--serial")
    ran = harness.batch(new_torch, TRAINING, *["continue"] * 7, "print i", extra=options)
    assert "Points.__getitem__" in ran.replies("continue")[5]
    assert "genexpr" in ran.replies("continue")[6]
    assert ran["print i"] == "4"
    ran = harness.batch(new_torch, TRAINING, "continue", extra=("--sample", "99"))
    assert "--sample 99: no DataLoader loaded that index" in ran.text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--seed", "-1", "a.py"], "--seed"),
        (["attach", "--sample", "x", "a.py"], "--sample"),
        (["attach", "--seed", "1", "--pid", "no-such-script"], "a script that torchdbg starts"),
        (["attach", "--wait", "--sample", "1", "a.py"], "drop --sample"),
    ],
)
def test_wrong_calls(words, message):
    ran = harness.run(*words)
    assert ran.status == 2
    assert message in ran.text
