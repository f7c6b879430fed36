"""`reload`: editing a kernel while the script runs."""

from pathlib import Path

import overlaying
from harness import line_of, session
from overlaying import edit

SCRIPT = """\
import torch
while True:
    print("result", round(torch.special.airy_ai(torch.zeros(1)).item(), 3), flush=True)
    breakpoint()
"""
CALL = "return airy_ai_forward(x);"


def test_an_edit_runs_from_the_next_call(old_torch, source, monkeypatch, tmp_path):
    tree = overlaying.working_copy(source, tmp_path)
    monkeypatch.setenv("TORCHDBG_CACHE", str(overlaying.empty_cache(old_torch, tmp_path)))
    kernel = tree / "aten/src/ATen/native/cpu/airy_ai.cpp"
    Path("main.py").write_text(SCRIPT)
    debugger = session("--python", old_torch, "--source", tree, "main.py")
    assert "result 0.355" in debugger.ask("continue")
    assert "no C++ file has been saved" in debugger.ask("reload")

    edit(kernel, CALL, "return airy_ai_forward(x) + 1;")
    assert "reloaded airy_ai.cpp" in debugger.ask("reload")
    assert "result 1.355" in debugger.ask("continue")

    line = line_of(kernel, "+ 1;")
    debugger.ask(f"break airy_ai.cpp:{line}")
    edit(kernel, "+ 1;", "+ won;")
    assert f"airy_ai.cpp:{line}:" in debugger.ask("reload")
    while "Breakpoint 1, " in (reply := debugger.ask("continue")):
        pass
    assert "result 1.355" in reply

    # From a stop inside the old code, with lines that move.
    assert "Breakpoint 1, " in debugger.ask("continue")
    edit(kernel, "+ won;", "+ 2;")
    edit(kernel, "#include", "\n\n#include")
    assert f"breakpoint 1 has moved to airy_ai.cpp:{line + 2}" in debugger.ask("reload")
    assert "result 1.355" in debugger.ask("continue")
    assert f"airy_ai.cpp:{line + 2}\n" in debugger.ask("continue")
    debugger.ask("delete")
    assert "result 2.355" in debugger.ask("continue")

    header = tree / "aten/src/ATen/native/Math.h"
    edit(header, "airy_ai_forward(T x) {", "airy_ai_forward(T x) { x += 1;")
    assert "Math.h is a header, and cannot be reloaded" in debugger.ask("reload")
    edit(kernel, "+ 2;", "+ 3;")
    assert "Math.h" in debugger.ask("reload airy_ai.cpp").rpartition("error: ")[2]
    assert "result 2.355" in debugger.ask("continue")
    assert debugger.finish().status == 0
