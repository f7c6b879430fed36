"""From Python into RNN.cpp and back, as an editor does it."""

import re
import subprocess
from pathlib import Path

import numpy
import pytest

from harness import EXAMPLE, line_of

CALL = "= model("


def test_step_into_cpp_and_out(editor, old_torch, source):
    editor.begin("launch", program=EXAMPLE, python=old_torch)
    (made,) = editor.break_at(EXAMPLE, CALL)
    stop = editor.go("configurationDone")
    assert (stop["reason"], stop["hitBreakpointIds"]) == ("breakpoint", [made["id"]])
    assert editor.top["line"] == made["line"] == line_of(EXAMPLE, CALL)
    wanted = editor.value("input_data[0, 3].tolist()")

    assert editor.go("stepIn")["reason"] == "step"
    frames = editor.frames()
    plain = [(f["name"], f["source"]["name"]) for f in frames if "presentationHint" not in f]
    assert plain == [
        ("at::native::lstm", "RNN.cpp"),
        ("LSTM.forward", "rnn.py"),
        ("<module>", "lstm_test.py"),
    ]
    dimmed = {f["source"]["origin"] for f in frames if f.get("presentationHint") == "subtle"}
    assert dimmed == {"dispatcher", "Module.__call__"}
    pages = [editor.frames(startFrame=start, levels=2) for start in range(0, len(frames) + 2, 2)]
    assert [each for page in pages for each in page] == frames

    variables = editor.scope()
    tensor = variables["_input"]
    assert tensor["value"].startswith("float32 [1, 32, 16] cpu  min 0.00")
    row = editor.open(editor.open(tensor)["[0]"], filter="indexed", start=3, count=1)["[3]"]
    elements = editor.open(row)
    shown = [each["value"] for each in elements.values()]
    assert numpy.array(shown, "f").tolist() == eval(wanted)
    assert editor.value(elements["[5]"]["evaluateName"]).endswith(f"value {shown[5]}")
    assert editor.open(editor.open(tensor)["details"])["strides"]["value"] == "[512, 16, 1]"
    assert variables["_params"]["indexedVariables"] == 8
    weight = editor.open(variables["_params"], start=4, count=1)["[4]"]
    assert (weight["value"][:17], weight["evaluateName"]) == ("float32 [128, 32]", "_params[4]")
    assert editor.scope("Arguments of aten::lstm.input")["num_layers"]["value"] == "2"

    # Python's objects open from memory while C++ is stopped.
    (forward,) = [each for each in frames if each["name"] == "LSTM.forward"]
    module = editor.open(editor.scope(frame=forward)["self"])
    assert module["hidden_size"]["value"] == "32"
    weight = module["weight_ih_l0"]
    assert editor.value(weight["evaluateName"], "hover", forward) == weight["value"]
    assert "_rnn_impls" in editor.scope("Globals", forward)

    editor.go("stepOut")
    assert editor.top["name"] == "LSTM.forward"
    assert editor.scope()["(returned by aten::lstm.input)"]["value"].startswith(
        "(float32[1, 32, 32]"
    )
    assert "names nothing" in editor.refusal(
        "variables", variablesReference=row["variablesReference"]
    )
    assert editor.run_to_end() == 0
    assert subprocess.check_output([old_torch, EXAMPLE], text=True) in editor.output


def test_a_cpp_line_is_verified_once_its_overlay_is_in(editor, old_torch, source):
    file = source / "aten/src/ATen/native/RNN.cpp"
    editor.begin("launch", program=EXAMPLE, python=old_torch)
    log = {
        "line": 1462,
        "logMessage": "{num_layers} layers on {_input.size(1)} from {_input[0, 0, 0]}, {nothing}",
    }
    wishes = [log, {"line": 1463}, {"line": 1}]
    made = editor.ask("setBreakpoints", source={"path": str(file)}, breakpoints=wishes)[
        "breakpoints"
    ]
    assert [(each["verified"], each["reason"]) for each in made] == [(False, "pending")] * 3
    editor.ask("setBreakpoints", source={"path": str(file)}, breakpoints=wishes[:2])

    assert editor.go("configurationDone")["hitBreakpointIds"] == [made[1]["id"]]
    told = [e["body"]["breakpoint"] for e in editor.events if e["event"] == "breakpoint"]
    assert {"id": made[1]["id"], "line": 1463, "verified": True} in told
    assert re.search(r"2 layers on 32 from 0\.\d+, <there is no variable nothing", editor.output)
    changed = editor.ask(
        "setExpression", expression="dropout_p", value="0.25", frameId=editor.top["id"]
    )
    assert changed["value"] == editor.scope()["dropout_p"]["value"] == "0.25"
    assert "rip" in editor.value("%gdb info registers rip", "repl")
    editor.value("%gdb stepi", "repl")
    assert editor.await_stop()["reason"] == "step"


def test_a_file_outside_the_source_is_not_called_missing(launch, old_torch, source):
    editor = launch(old_torch, "x = 1\n")
    copy, own = Path("checkout/aten/src/ATen/native/RNN.cpp"), Path("own.h")
    copy.parent.mkdir(parents=True)
    for each in (copy, own):
        each.write_text("int x;\n")
    advice = f'in use, {source}. Use the file there, or give a checkout as "source".'
    assert editor.break_at(copy, "int")[0]["message"].endswith(advice)
    assert "own.h is not PyTorch's" in editor.break_at(own, "int")[0]["message"]


@pytest.mark.slow
def test_a_compile_shows_progress_and_holds_up_nothing_else(launch, old_torch, source):
    text = "import torch\nx = torch.ones(3)\ntorch.dropout(x, 0.5, True)\n"
    editor = launch(old_torch, text, source=source, env={"TORCHDBG_CACHE": "cache"})
    file = source / "aten/src/ATen/native/Dropout.cpp"
    editor.break_at("main.py", "dropout")
    editor.go("configurationDone")

    editor.break_at(file, "Tensor dropout(const")
    editor.ask("cancel", progressId=editor.event("progressStart")["progressId"])
    assert "cancelled" in editor.event("breakpoint")["breakpoint"]["message"]
    editor.event("progressEnd")

    editor.break_at(file, "Tensor dropout(const")
    assert "compiling aten/src/ATen/native/Dropout.cpp" in editor.event("progressStart")["message"]
    assert editor.value("x.sum().item()") == "3.0"
    editor.ask("continue", threadId=editor.thread)
    assert editor.go("pause")["reason"] == "breakpoint"
    assert [each["event"] for each in editor.events].count("progressEnd") == 1
    editor.go("continue")
    assert editor.top["name"] == "at::native::dropout"
    assert [each["event"] for each in editor.events].count("progressEnd") == 2
