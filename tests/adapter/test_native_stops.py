"""Stops in C++ on a wheel with no source."""

from pathlib import Path

import psutil

from harness import Piped, line_of

OPERATORS = """\
import torch
big = torch.zeros(1 << 20)
big[-1] = float("nan")
x = torch.ones(2, 3, requires_grad=True)
for rows in (1, 2, 3):
    torch.ones(rows, 3).softmax(1)
y = x.exp()
y.sum().backward()
small = torch.zeros(4)
small[2] = 5
try:
    torch.mm(x, x)
except RuntimeError:
    print("caught")
"""
BUSY = """\
import sys, torch
print("ready", flush=True)
x = torch.ones(2, 2)
for line in sys.stdin:
    print("sum", torch.mm(x, x).sum().item(), flush=True)
"""


def page(editor):
    source = editor.top["source"]
    assert "presentationHint" not in source
    return editor.ask("source", source=source, sourceReference=source["sourceReference"])["content"]


def test_operators_functions_watches_and_errors(launch, new_torch):
    editor = launch(new_torch, OPERATORS)
    editor.break_in(
        {"name": "aten::softmax", "condition": "shape[0] > 1", "hitCondition": "2"},
        "at::native::structured_exp_out::impl",
        "ExpBackward0",
    )
    editor.ask("setExceptionBreakpoints", filters=["thrown"])
    editor.break_at("main.py", "small[2]")

    assert editor.go("configurationDone")["reason"] == "function breakpoint"
    text = page(editor)
    assert text.startswith("aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None)")
    assert "self = float32 [3, 3] cpu" in text
    assert "<module> at main.py:6" in text
    assert "torchdbg source fetch" in text
    assert editor.scope("Arguments of aten::softmax.int")["dim"]["value"] == "1"

    # A large tensor's line says that it is partial, and the whole is there on demand.
    big = editor.evaluate("big")
    assert big["result"].endswith("nan 0 inf 0  (of the first 262144 elements only)")
    summary = editor.open(editor.open(big, filter="named")["details"])["summary"]
    assert editor.open(summary)["summary"]["value"].endswith("nan 1 inf 0")
    assert editor.open(big, filter="indexed", start=(1 << 20) - 1)["[1048575]"]["value"] == "nan"
    assert editor.value("big", "repl").endswith("nan 1 inf 0")
    viewed = editor.ask("torchdbg/tensor", variablesReference=big["variablesReference"])
    assert viewed["shape"] == [1 << 20]
    assert "not a dense tensor" in editor.refusal("torchdbg/tensor", expression="rows")

    editor.go("continue")
    text = page(editor)
    assert text.startswith("at::native::structured_exp_out::impl(at::Tensor const&,")
    assert "UnaryOps.cpp" in text

    editor.go("continue")
    *_, label, forward = editor.frames()
    assert label["name"] == "ExpBackward0 was made in the forward pass"
    assert forward["line"] == line_of("main.py", "x.exp")

    editor.go("continue")
    assert editor.value("x.softmax(1).softmax(1).exp().shape") == "torch.Size([2, 3])"
    small = editor.scope()["small"]
    editor.open(small)
    info = editor.ask(
        "dataBreakpointInfo", variablesReference=small["variablesReference"], name="[2]"
    )
    editor.ask("setDataBreakpoints", breakpoints=[{"dataId": info["dataId"]}])
    stop = editor.go("continue")
    assert stop["reason"] == "data breakpoint"
    assert stop["text"].startswith("small[2] changed from 0.0 to 5.0, in aten::")
    editor.ask("setDataBreakpoints", breakpoints=[])

    assert editor.go("continue")["reason"] == "exception"
    info = editor.ask("exceptionInfo", threadId=editor.thread)
    assert info["exceptionId"] == "c10::Error"
    assert info["description"] == "mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)"
    assert "structured_mm::meta" in editor.top["name"]
    assert "mat2 = float32 [2, 3]" in page(editor)
    editor.go("next")
    assert editor.top["line"] == line_of("main.py", "except")
    assert editor.run_to_end() == 0


def test_attach_pause_and_let_go(editor, new_torch):
    Path("busy.py").write_text(BUSY)
    target = Piped(new_torch, "busy.py")
    try:
        target.expect("ready")
        editor.begin("attach", processId=str(target.pid))
        assert "cannot stop in Python" in editor.break_at("busy.py", "sum")[0]["message"]
        filters = editor.ask("setExceptionBreakpoints", filters=["uncaught", "thrown"])
        assert [each["verified"] for each in filters["breakpoints"]] == [False, True]
        editor.break_in("aten::mm")
        editor.ask("configurationDone")
        assert "is running" in editor.refusal("stackTrace", threadId=target.pid)
        assert editor.ask("threads")["threads"][0] == {"id": target.pid, "name": "Main thread"}

        stop = editor.go("pause")
        assert (stop["reason"], stop["allThreadsStopped"]) == ("pause", True)
        assert "<module> at busy.py" in page(editor)
        target.send("")
        editor.go("continue")
        assert editor.value("mat2.shape") == "torch.Size([2, 2])"

        editor.ask("disconnect")
        assert editor.process.wait() == 0
        target.expect("sum 8.0")
        assert "TracerPid:\t0" in Path(f"/proc/{target.pid}/status").read_text()
        assert psutil.Process(target.pid).status() != psutil.STATUS_STOPPED
        assert target.finish().status == 0
    finally:
        target.process.kill()
