"""`torchdbg cache`, and the locks that make clearing safe."""

import json
import os
import sys

import pytest

from git_remotes import write
from harness import Piped, run
from torchdbg import cache

# Takes an entry as a session does. With "slowly", it stops in the middle of building it.
SESSION = """
import sys
from torchdbg import cache

def build(draft):
    (draft / "data").write_bytes(b"x" * 100_000)
    if "slowly" in sys.argv:
        print("building", flush=True)
        input()

entries = [cache.entry(*name.split("/"), build) for name in sys.argv[1:] if "/" in name]
print("ready", flush=True)
sys.stdin.read()
print(*((each / "data").stat().st_size for each in entries))
"""


@pytest.fixture
def root(tmp_path, monkeypatch, no_process_left):
    monkeypatch.setenv("TORCHDBG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def session(*words):
    return Piped(sys.executable, "-c", SESSION, *words)


def fill(*names):
    assert session(*names).finish().status == 0


def counts():
    return {
        each["kind"]: each["entries"] for each in json.loads(run("cache", "--json").text)["kinds"]
    }


def test_an_absent_cache_is_empty_and_is_not_made(root):
    assert run("cache").text == f"{root}\n  empty\n"
    assert run("cache", "clear", "source").text == "nothing to remove\n"
    assert not root.exists()


def test_sizes_and_counts(root):
    fill("overlays/a", "overlays/b.1", "novel/c")
    report = json.loads(run("cache", "--json").text)
    assert (report["format"], report["folder"]) == (1, str(root))
    novel, overlays = report["kinds"]
    assert (novel["kind"], novel["entries"], overlays["entries"]) == ("novel", 1, 2)
    used = int(run("-sB1", root / "novel/c", program=["du"]).text.split()[0])
    assert (novel["bytes"], overlays["bytes"], report["bytes"]) == (used, 2 * used, 3 * used)
    assert run("cache").text.splitlines()[2].split()[:3] == ["overlays", "2", "entries"]


def test_source_goes_only_when_named(root):
    fill("overlays/a", "probes/b", "source/2.6.0")
    assert run("cache", "clear", "probes", "../cache").status == 2
    assert run("cache", "clear", "overlays").status == 0
    assert counts() == {"probes": 1, "source": 1}
    assert "`torchdbg cache clear source`" in run("cache", "clear").text
    assert counts() == {"source": 1}
    run("cache", "clear", "source")
    assert [each for each in root.rglob("*") if each.parent != root] == []


def test_entries_that_a_session_uses_or_builds_are_spared(root):
    fill("overlays/old", "overlays/idle")
    using, building = session("overlays/old", "overlays/new"), session("overlays/next", "slowly")
    using.expect("ready")
    building.expect("building")
    cleared = run("cache", "clear")
    assert "removed 1 entry" in cleared.text
    assert "kept 3 entries in use" in cleared.text
    building.send("")
    assert using.finish().text.split() == ["100000"] * 2
    assert building.finish().text.split() == ["ready", "100000"]
    assert "removed 3 entries" in run("cache", "clear").text


def test_what_a_killed_build_left_is_cleared(root):
    building = session("overlays/a", "slowly")
    building.expect("building")
    building.process.kill()
    building.finish()
    assert counts() == {"overlays": 0}
    run("cache", "clear")
    assert os.listdir(root / "overlays") == []


def test_only_our_own_entries_are_removed(root, tmp_path):
    fill("overlays/a", "source/linked")
    theirs = {"project/build/a": "", "project/build.lock": "", "overlays/notes/b": "", "c": ""}
    theirs |= {"private/Cargo/d": "", "private/Cargo.lock": "text"}
    write(root, theirs)
    (root / "project").chmod(0o755)
    (root / "private").chmod(0o700)
    (root / "source/linked").rename(tmp_path / "checkout")
    (root / "source/linked").symlink_to(tmp_path / "checkout")
    assert (run("cache", "clear").status, run("cache", "clear", "source").status) == (0, 0)
    assert {str(each.relative_to(root)) for each in root.rglob("*") if each.is_file()} == set(
        theirs
    )
    assert (tmp_path / "checkout/data").exists()


def test_a_lock_that_was_unlinked_by_clearing_is_taken_anew(root, monkeypatch):
    entry = cache.folder("overlays") / "a"
    real = cache.fcntl.flock

    def clear_first(descriptor, how):
        monkeypatch.setattr(cache.fcntl, "flock", real)
        assert cache.remove(entry)
        real(descriptor, how)

    monkeypatch.setattr(cache.fcntl, "flock", clear_first)
    with cache.locked(entry):
        assert not cache.remove(entry)
