"""Each kind of fault in several forms, and look-alikes that are in order."""

import pytest

import data_runs
import environments
import harness
from data_runs import about, table

slow = pytest.mark.slow
EXCEPTION, NAN, GENERATOR = "sample-exception", "sample-nan", "copied-generator"

# By dataset: the kind, the marks of the lines to name, and facts.
EXPECTED = {
    "Audio": (EXCEPTION, ["needs eight", "narrow frames"], {"index": 6, "transform": "Project"}),
    "Lines": (EXCEPTION, ["parses"], {"index": 4, "worker": 0, "exception": "ValueError"}),
    "Behind": (EXCEPTION, ["unknown label"], {"index": 4, "transform": "Labelled.__getitem__"}),
    "Batched": (EXCEPTION, ["parses"], {"transform": "parse"}),
    "Nested": ("collation", ["keeps alpha"], {"index": 13, "key": ["input", "pixels"]}),
    "Weighted": ("collation", ["leaves it out"], {"index": 5, "key": "weight"}),
    "Sentences": ("collation", ["no padding"], {"key": 0, "transform": "tokenize"}),
    "Boxes": ("collation", ["cannot be stacked"], {"key": "box", "transform": "boxed"}),
    "Clips": ("collation", ["drops a lone frame", "packs"], {"index": 10}),
    "Flat": (NAN, ["zero spread"], {"indices": [7], "key": 0, "transform": "standardize"}),
    "Spectra": (NAN, ["silence"], {"index": 70, "key": "level", "transform": "decibels"}),
    "Late": (NAN, ["negative"], {"index": 150, "transform": "root"}),
    "InPlace": (NAN, ["overwrites"], {"index": 77}),
    "Prices": (NAN, ["a missing price"], {"index": 2, "key": 1}),
    "Remote": ("slow-sample", ["stalls"], {"indices": [4], "transform": "download"}),
    "Busy": ("slow-sample", ["spins"], {"indices": [14], "transform": "Spin"}),
    "Starving": ("data-wait", ["always slow"], {"transform": "fetch"}),
    "Shuffled": ("repeated-records", ["shuffles it all"], {"factor": 2}),
    "Augmented": ("repeated-records", ["augments it all"], {"factor": 3, "key": "id"}),
    "Overlapping": ("repeated-records", ["shuffles before sharding"], {"factor": None}),
    "Spent": ("empty-epoch", ["one generator"], {"epoch": 1}),
    "Unwound": ("empty-epoch", ["never seeks"], {"epoch": 1}),
    "Filtered": ("wrong-length", ["before the filter"], {"length": 30, "records": 20}),
    "Header": ("wrong-length", ["leaves one out"], {"length": 9, "records": 10}),
    "Jittered": (GENERATOR, ["own dice", "throws"], {"name": "dice", "across_epochs": True}),
    "Noisy": (GENERATOR, ["one for the module"], {"name": "NOISE", "across_workers": True}),
    "Reseeded": (GENERATOR, ["the same each epoch"], {"across_workers": False}),
    "Persistent": (GENERATOR, ["kept by each"], {"name": "state", "across_epochs": False}),
}
# Python 3.11 follows calls through sys.settrace, and 3.12 through sys.monitoring.
BOTH = [environments.NEW_TORCH, environments.OLD_TORCH_NEW_PYTHON]


def check(outcome, dataset):
    kind, marks, facts = EXPECTED[dataset]
    found = about(outcome, dataset)
    assert found.kinds == [kind], outcome
    assert {name: found.first[name] for name in facts} == facts, found
    if kind == "data-wait":
        assert f"faults.py:{found.line(marks[0])}" in found.first["summary"]
    else:
        assert found.names(*marks), found


@pytest.mark.parametrize("python", BOTH)
def test_each_fault_is_named(python):
    outcome = data_runs.run(environments.python(python), "faults.py")
    assert outcome.status == 0
    assert outcome.report["notes"] == []
    for dataset in EXPECTED:
        check(outcome, dataset)
    assert len(outcome.kinds) == len(EXPECTED)

    steps = [(row[0].strip(), *row[2:4]) for row in table(about(outcome, "Audio").first, "The st")]
    assert steps[1:] == [
        ("read_frames", "6", "float32 [11, 7]"),
        ("Sequential", "float32 [11, 7]", "raised"),
        ("ReLU", "float32 [11, 7]", "float32 [11, 7]"),
        ("Project", "float32 [11, 7]", "raised"),
    ]
    assert "index 4 (index 3 of Labelled)" in about(outcome, "Behind").first["summary"]
    assert "index 9 of Batched" in about(outcome, "Batched").first["summary"]
    assert "or from halve and <lambda>, whose" in about(outcome, "InPlace").first["summary"]
    # A step that makes too many calls runs untraced, and the next is followed again.
    assert table(about(outcome, "Busy").first, "The steps")[-1][0].strip() == "halve"
    assert "waiting in download" in about(outcome, "Remote").first["summary"]
    assert "workers" not in about(outcome, "Busy").first["advice"]


@pytest.mark.parametrize("python", [BOTH[0], pytest.param(BOTH[1], marks=slow)])
def test_look_alikes_have_no_finding(python):
    outcome = data_runs.run(environments.python(python), "healthy.py")
    assert (outcome.status, outcome.kinds) == (0, []), outcome
    assert "unchecked" not in outcome.text
    assert "The loader of Crowded" in outcome.text
    assert any("Warming" in each and "warming up" in each for each in outcome.report["notes"])


@slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_every_start_method(new_torch, method):
    outcome = data_runs.run(new_torch, "faults.py", method)
    for dataset in ("Nested", "Jittered", "Shuffled"):
        check(outcome, dataset)


@pytest.mark.parametrize(
    ("way", "variable", "kept", "line"),
    [
        ("arrays", "seen", "shared tensors", "as an array"),
        pytest.param("iterators", "previews", "loader iterators", "never finished", marks=slow),
        pytest.param("cycle", "endless", "shared tensors", "saves every batch", marks=slow),
        pytest.param("files", "handles", "open files", "noqa: SIM115", marks=slow),
    ],
)
def test_what_keeps_the_descriptors(new_torch, way, variable, kept, line):
    outcome = data_runs.run(new_torch, "hoarding.py", way)
    assert (outcome.status, outcome.kinds) == (1, ["descriptors"]), outcome
    assert outcome.first["variable"] == variable
    assert kept in outcome.first["summary"]
    assert outcome.names(line), outcome


@slow
def test_what_keeps_the_shared_memory(new_torch):
    """/dev/shm is a small one of this test's own, in a mount namespace."""
    script = data_runs.PROGRAMS / "hoarding.py"
    small = 'mount -t tmpfs -o size=12m small /dev/shm && exec "$@"'
    program = ("unshare", "--map-root-user", "--mount", "sh", "-c", small, "sh", harness.TORCHDBG)
    ran = harness.run("run", "--data", "--python", new_torch, script, "memory", program=program)
    line = harness.line_of(script, "half a MiB each")
    assert ran.status == 1
    assert "1. Shared memory ran out (" in ran.text
    assert f"of 12.0 MiB in /dev/shm are in use): `history` (hoarding.py:{line}) keeps" in ran.text


def test_faults_that_hide(new_torch):
    outcome = data_runs.run(new_torch, "subtle.py", options=("--data", "--seed", "1"))
    found = [(each["kind"], each["locations"][0]["line"]) for each in outcome.report["findings"]]
    wanted = [
        ("descriptors", "collects them"),
        (NAN, "all silence"),
        (NAN, "divides by nothing"),
        (NAN, "numpy's own numbers"),
        ("repeated-records", "is peeked at"),
        (GENERATOR, "lies behind the annotations"),
        ("data-wait", "collates slowly"),
    ]
    assert sorted(found) == sorted((kind, outcome.line(mark)) for kind, mark in wanted)
    assert "index 12 (index 3 of Silent)" in outcome.text
