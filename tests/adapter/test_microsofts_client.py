from pathlib import Path

import pytest

import environments
from harness import EXAMPLE, TORCHDBG, line_of, run


@pytest.mark.parametrize("torch", [environments.OLD_TORCH, environments.NEW_TORCH])
def test_it_drives_the_adapter(torch, no_process_left):
    driver, python = Path(__file__).with_name("drive.js"), environments.python(torch)
    result = run(driver, TORCHDBG, python, EXAMPLE, line_of(EXAMPLE, "= model("), program=["node"])
    assert (result.status, result.text) == (0, "drove it to its end\n")
