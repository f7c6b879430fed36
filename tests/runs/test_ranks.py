import os
import socket

import pytest

import harness
import running

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("scenario", "marks"),
    [
        ("skips", ["reduces", "meets", "skips a step"]),
        ("leaves", ["is left waiting", "leaves early"]),
        pytest.param("uneven", ["goes backward", "ends the epoch", "has more batches"], marks=slow),
        pytest.param(
            "only_first", ["broadcasts", "all reduce", "is only for the first"], marks=slow
        ),
        pytest.param("sizes", ["gives its own size"], marks=slow),
    ],
)
def test_ranks_in_different_collectives(new_torch, scenario, marks):
    outcome = running.run("ranks.py", scenario, python=new_torch, hang=1)
    assert outcome.status != 0
    assert outcome.kinds[0] == "collective-mismatch"
    assert outcome.names(*marks)
    assert "rank 0" in outcome.first["summary"]
    assert "rank 1" in outcome.first["summary"]


@pytest.mark.parametrize(
    ("scenario", "mark"),
    [("raises", "raises"), pytest.param("misuses", "gives a number", marks=slow)],
)
def test_a_ranks_exception_is_told_without_its_echoes(old_torch, scenario, mark):
    outcome = running.run("ranks.py", scenario, python=old_torch)
    assert outcome.kinds == ["exception"]
    assert outcome.names(mark)
    assert outcome.first["process"] == "rank 1"


def test_a_slow_rank_is_no_hang(new_torch):
    outcome = running.run("ranks.py", "slow", python=new_torch, hang=0.5)
    assert (outcome.status, outcome.kinds) == (0, [])


@slow
def test_a_rank_of_another_launcher_is_waited_for(new_torch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    first, second = (
        harness.Piped(
            harness.TORCHDBG,
            *running.words("ranks.py", "waits", python=new_torch, hang=1, report=f"{rank}.json"),
            env=os.environ | place | {"RANK": str(rank), "WORLD_SIZE": "2"},
        )
        for rank in range(2)
    )
    first.expect("it is left to run")
    assert (second.finish().status, first.finish().status) == (0, 0)
