"""A user's own C++, built by cpp_extension.load with no debug info."""

import os
import shutil
from pathlib import Path

import pytest

import overlaying
from harness import PROGRAMS, line_of, session

SCRIPT = """\
import torch
from torch.utils.cpp_extension import load
load("mine", ["twice.cpp"], is_python_module=False, build_directory="out")
for extra in range(5):
    print(extra, "gives", torch.ops.mine.twice(torch.ones(3), extra).tolist(), flush=True)
"""


@pytest.mark.slow
def test_breakpoints_stepping_and_reload(new_torch, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{new_torch.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("TORCHDBG_CACHE", str(overlaying.empty_cache(new_torch, tmp_path)))
    source = Path(shutil.copy(PROGRAMS / "twice.cpp", "."))
    Path("out").mkdir()
    Path("main.py").write_text(SCRIPT)
    first, last = line_of(source, "auto doubled"), line_of(source, "return result")
    breaks = ["mine::twice if extra == 0", f"twice.cpp:{last} if extra == 1", "twice if extra == 2"]
    debugger = session("--python", new_torch, *(f"-b{each}" for each in breaks), "main.py")

    assert "mine::twice, called at main.py:5" in debugger.ask("continue")
    assert debugger.ask("step").startswith(f"twice at twice.cpp:{first}")
    assert f"twice.cpp:{first}" in (stack := debugger.ask("bt"))
    assert stack.endswith("main.py:5")
    debugger.ask("next")
    assert debugger.ask("p doubled").startswith("float32 [3] cpu  min 2 max 2")
    assert "Returned: float32 [3] cpu  min 2 max 2" in debugger.ask("finish")
    assert f"Breakpoint 2, twice at twice.cpp:{last}" in debugger.ask("continue")
    assert "min 3 max 3" in debugger.ask("p result")
    assert f"Breakpoint 3, twice at twice.cpp:{first}" in debugger.ask("continue")

    overlaying.edit(source, "doubled.add(extra)", "doubled.add(extra * 100)")
    assert debugger.ask("reload").endswith("reloaded twice.cpp: its next call runs the edit")
    debugger.send("continue")
    result = debugger.finish()
    assert "2 gives [4.0, 4.0, 4.0]\n3 gives [302.0, 302.0, 302.0]" in result.text
    assert result.status == 0
