import sysconfig

import pytest

import data_runs
import harness


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_checks_and_hooks(new_torch, method):
    script = data_runs.PROGRAMS / "notebook.py"
    ran = harness.run(script, sysconfig.get_path("purelib"), method, program=[new_torch])
    assert (ran.status, ran.text.splitlines()[-1]) == (0, "all checked")
