"""What `torchdbg build` finds out, and refuses, before it changes anything."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny_pytorch
from harness import run
from tiny_pytorch import change, git
from torchdbg.debugbuild.checkout import Checkout, System
from torchdbg.debugbuild.failures import Failure
from torchdbg.debugbuild.steps import Steps


def build(*words, **options):
    return run("build", "--dir", "home", "--python", sys.executable, *words, **options)


def fill_disk(root):
    """With more files to compile than the disk could hold the objects of."""
    (root / "c10").mkdir()
    for number in range(shutil.disk_usage(root).free // (7 << 20)):
        (root / f"c10/{number}.cpp").touch()


def build_by_hand(root):
    (root / "build").mkdir()
    (root / "build/CMakeCache.txt").touch()


def editing(name, old, new):
    return lambda root: change(root / name, old, new)


@pytest.mark.parametrize(
    ("spoil", "cause", "fix"),
    [
        (editing("CMakeLists.txt", "9.3", "99.1"), "needs g++ 99.1", "--env CXX="),
        (
            editing("CMakeLists.txt", "STANDARD 17", "STANDARD 47"),
            "cannot build C++47",
            "--env CXX=",
        ),
        (editing("CMakeLists.txt", "3.18", "99.0"), "needs cmake 99.0", "pip install -U cmake"),
        (editing("setup.py", "3, 9, 0", "3, 99, 0"), "needs Python 3.99.0", "--python"),
        (
            lambda root: (root / "third_party/part/part.h").unlink(),
            "part is empty",
            "submodule update",
        ),
        (fill_disk, "GiB more", "Make room"),
        (build_by_hand, "holds another build", "--clean"),
    ],
)
def test_a_failed_check_names_its_fix_and_changes_nothing(spoil, cause, fix):
    root = tiny_pytorch.make("checkout")
    spoil(root)
    before = git(root, "status", "--short", "--ignored")
    refused = build(root)
    assert refused.status == 1
    assert cause in refused.text
    assert fix in refused.text
    assert git(root, "status", "--short", "--ignored") == before
    assert not Path("home").exists()


def test_jobs_follow_memory():
    root = tiny_pytorch.make("checkout")

    def within(gibibytes):
        limit = gibibytes << 30
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))}

    assert "export MAX_JOBS=1\n" in build(root, "--dry-run", **within(5)).text
    assert "pass --jobs 1" in build(root, **within(3)).text


def test_a_dry_run_is_a_script_for_that_checkout(monkeypatch):
    root = tiny_pytorch.make("it's here", "pip")
    monkeypatch.setenv("USE_STRAY", "1")
    script = build(root, "--dry-run", "--profile", "gloo", "--env", "USE_TYPO=$a b").text
    assert "no such option: USE_NNPACK, USE_QNNPACK" in script
    assert "does not mention USE_TYPO" in script
    *setting, _, _, last = script.splitlines()
    assert last.endswith("-m pip install --no-build-isolation --no-deps -v -e .")
    show = 'echo "$DEBUG $USE_DISTRIBUTED $USE_TYPO ${USE_STRAY-gone} $PWD"'
    shown = subprocess.check_output(["sh", "-ec", "\n".join([*setting, show])], text=True)
    assert shown == f"1 1 $a b gone {root}\n"
    assert not Path("home").exists()


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "is not a PyTorch checkout"),
        (["gone"], "not a folder, a tag"),
        (["v2.6.0", "--env", "DEBUG"], "NAME=VALUE"),
        (["debian", "--remote", "x"], "needs one"),
        (["v2.6.0", "--dir", ".."], "has other things in it"),
    ],
)
def test_wrong_calls(words, reason):
    refused = build(*words)
    assert (refused.status, reason in refused.text) == (2, True)


def test_the_real_source_is_read_rightly(source):
    checkout = Checkout.open(source)
    assert checkout.system is System.DEVELOP
    needs = checkout.oldest_python, checkout.oldest_gcc, checkout.oldest_cmake, checkout.standard
    assert needs == ((3, 9, 0), (9, 3), (3, 18), 17)
    assert (checkout.knows("USE_PYTORCH_QNNPACK"), checkout.knows("USE_QNNPACK")) == (True, False)


def test_the_first_real_error_is_not_one_of_cmakes_trials():
    failure = Failure()
    for line in (
        "ModuleNotFoundError: No module named 'optional'",
        "-- Configuring done (3.0s)",
        "  a.cpp:1:10: fatal error: dnnl.h: No such file or directory",
        "  compilation terminated.",
        "  [7/9] Building CXX object b.o",
        "b.cpp:1:1: error: something later",
    ):
        failure.feed(line)
    assert failure.excerpt.endswith("directory\n  compilation terminated.")
    assert "library is missing" in failure.fix("python")


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300), st.floats(0, 100))))
def test_time_left_is_never_negative(lines):
    steps, now = Steps(), 0.0
    for done, total, seconds in lines:
        now += seconds
        status = steps.feed(f"  [{done}/{total}] Building", now)
        assert (status is None) == (done > total or total == 0)
        assert status is None or (status.seconds_left or 0) >= 0


def test_time_left_follows_the_pace_of_this_run():
    steps = Steps()
    assert steps.feed("[100/1100] a", 50).seconds_left is None
    assert steps.feed("[200/1100] b", 150).seconds_left == 900
