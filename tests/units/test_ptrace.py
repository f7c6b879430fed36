"""Reasons for a refused attach, on a made-up /proc: the real settings are not ours to change."""

import os

import pytest

from torchdbg.process import ptrace


@pytest.mark.parametrize(
    ("scope", "launched", "seccomp", "expected"),
    [
        (1, False, 0, "ptrace_scope=0"),
        (2, True, 0, "admits only root"),
        (3, True, 0, "only a reboot"),
        (0, True, 2, "--cap-add=SYS_PTRACE"),
        (1, True, 0, "cannot attach to pid 7: denied"),
    ],
)
def test_each_cause_is_named(tmp_path, monkeypatch, scope, launched, seccomp, expected):
    status = f"State:\tS\nTracerPid:\t0\nUid:\t{os.getuid()}\nCapEff:\t0\nSeccomp:\t{seccomp}\n"
    files = {"7/status": status, "self/status": status, "sys/kernel/yama/ptrace_scope": str(scope)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(ptrace, "PROC", tmp_path)
    assert expected in ptrace.explain_refusal(7, launched, "denied")
