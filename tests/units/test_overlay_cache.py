"""The cache of overlays, between separate runs."""

import os
import sys

import pytest

import overlaying
from harness import ROOT, Piped

PROGRAM = """
import pathlib, sys, overlaying
workshop = overlaying.workshop(sys.argv[1], pathlib.Path(sys.argv[2]))
(overlay,) = workshop.overlays(workshop.files("c10/core/GradMode.cpp")[0])
print("library", overlay.library)
"""
# A compiler that says when it has begun the real work, and then waits to be let go.
GATED = """#!/bin/sh
echo "$*" >>"$LOG"
case "$*" in *" -S "*) [ -z "$GATE" ] || { echo begun >"$GATE"; read -r _ <"$GATE.go"; } ;; esac
exec g++ "$@"
"""


@pytest.fixture
def start(old_torch, source, tmp_path, no_process_left):
    compiler = tmp_path / "gated-g++"
    compiler.write_text(GATED)
    compiler.chmod(0o755)
    os.mkfifo(tmp_path / "gate")
    os.mkfifo(tmp_path / "gate.go")
    cache = overlaying.empty_cache(old_torch, tmp_path)

    def start(gated=False):
        environment = {
            "TORCHDBG_CACHE": str(cache),
            "TORCHDBG_CXX": str(compiler),
            "PYTHONPATH": str(ROOT / "tests"),
            "LOG": str(tmp_path / "log"),
            "GATE": str(tmp_path / "gate") * gated,
        }
        command = [sys.executable, "-u", "-c", PROGRAM, old_torch, source]
        run = Piped(*command, env=os.environ | environment)
        if gated:
            assert (tmp_path / "gate").read_text() == "begun\n"
        return run

    return start


def library(run):
    result = run.finish()
    assert result.status == 0
    return result.text.rpartition("library ")[2].strip()


def compiles(tmp_path):
    return (tmp_path / "log").read_text().count(" -S ")


@pytest.mark.slow
def test_two_runs_at_once_compile_once(start, tmp_path):
    first = start(gated=True)
    second = start()
    second.expect("waiting for another run that is compiling c10/core/GradMode.cpp")
    (tmp_path / "gate.go").write_text("go\n")
    assert library(first) == library(second)
    assert compiles(tmp_path) == 1


def test_a_killed_build_and_a_damaged_entry_are_made_again(start, tmp_path):
    killed = start(gated=True)
    killed.process.kill()
    killed.finish()
    assert list(tmp_path.glob("cache/overlays/*.partial"))
    path = library(start())
    assert not list(tmp_path.glob("cache/overlays/*.partial"))

    size = os.path.getsize(path)
    os.truncate(path, size // 2)
    assert library(start()) == path
    assert (os.path.getsize(path), compiles(tmp_path)) == (size, 3)

    (tmp_path / "log").unlink()
    assert library(start()) == path
    assert (tmp_path / "log").read_text() == "-dumpfullversion\n"
