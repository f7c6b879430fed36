"""torchrun on two machines: network namespaces, joined by a cable of their own."""

import contextlib
import os
import signal
import subprocess

import pytest

import environments
import harness
import running

slow = pytest.mark.slow
ADDRESSES = ("10.77.0.1", "10.77.0.2")


@pytest.fixture
def machines():
    """For each, the words that run a command there."""
    with contextlib.ExitStack() as stack:

        def hold(*command):
            holder = harness.Piped(*command, "sh", "-c", "echo ready; exec cat")
            stack.callback(holder.finish)
            holder.expect("ready")
            return holder.pid, ["nsenter", "-t", str(holder.pid), "-U", "-n", "-u"]

        _, first = hold("unshare", "--map-root-user", "--net", "--uts")
        pid, second = hold(*first, "unshare", "--net", "--uts")
        cable = f"ip link add cable type veth peer name cable netns {pid}"
        subprocess.run([*first, *cable.split()], check=True)
        for there, name, address in zip((first, second), "ab", ADDRESSES, strict=True):
            set_up = f"ip address add {address}/24 dev cable && ip link set cable up"
            set_up += f" && ip link set lo up && hostname node-{name}"
            subprocess.run([*there, "sh", "-c", set_up], check=True)
        yield first, second


def start(machines, scenario, torch=environments.NEW_TORCH, meeting="static"):
    def node(number):
        launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
        if meeting == "static":
            launcher += [f"--node-rank={number}", f"--master-addr={ADDRESSES[0]}"]
        else:
            launcher += ["--rdzv-backend=c10d", f"--rdzv-endpoint={ADDRESSES[0]}:29400"]
            launcher += [f"--rdzv-conf=is_host={1 - number}", f"--local-addr={ADDRESSES[number]}"]
        python, report = environments.python(torch), f"{number}.json"
        words = running.words(
            "ranks.py", scenario, python=python, hang=1, launcher=launcher, report=report
        )
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "cable"}
        return harness.Piped(*machines[number], harness.TORCHDBG, *words, env=environment)

    return node(0), node(1)


def outcome(job, number):
    return running.outcome(job.finish(), "ranks.py", f"{number}.json")


@pytest.mark.parametrize(
    ("torch", "meeting"),
    [(environments.NEW_TORCH, "static"), pytest.param(environments.OLD_TORCH, "c10d", marks=slow)],
)
def test_a_mismatch_across_nodes_gives_one_report(machines, torch, meeting):
    outcomes = [outcome(job, at) for at, job in enumerate(start(machines, "skips", torch, meeting))]
    for each in outcomes:
        assert (each.status, each.kinds) == (124, ["collective-mismatch"])
        assert each.names("reduces", "meets", "skips a step")
        assert [rank["host"] for rank in each.first["ranks"]] == ["node-a", "node-b"]
    assert outcomes[0].first["summary"] == outcomes[1].first["summary"]


@slow
def test_an_exception_on_one_node_is_told_on_both(machines):
    first, second = (outcome(job, at) for at, job in enumerate(start(machines, "raises")))
    assert first.kinds == second.kinds == ["exception"]
    assert first.names("raises")
    assert first.first["summary"] == f"On node 1 (node-b): {second.first['summary']}"


@slow
def test_a_slow_node_is_no_hang(machines):
    for number, job in enumerate(start(machines, "slow")):
        each = outcome(job, number)
        assert (each.status, each.kinds) == (0, [])


@slow
@pytest.mark.parametrize("loss", ["cut off", "killed"])
def test_a_lost_node_is_named(machines, loss):
    first, second = start(machines, "waits")
    for job in (first, second):
        job.expect("^met")
    if loss == "killed":
        os.kill(second.pid, signal.SIGKILL)
    else:
        subprocess.run([*machines[1], "ip", "link", "set", "cable", "down"], check=True)
    seen = outcome(first, 0)
    second.process.kill()
    second.finish()
    assert seen.status != 0
    assert seen.kinds == ["lost-node"]
    assert seen.first["nodes"] == [{"node": 1, "host": "node-b", "ranks": [1]}]
    assert seen.names("waits for the other")
