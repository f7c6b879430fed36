"""Breakpoints, stepping and evaluation in Python."""

import os
import re
import signal
from pathlib import Path

from harness import PROGRAMS, at, batch, line_of, session

SCRIPT = PROGRAMS / "plain_python.py"


def shown(reply):
    """The source line that a stop shows."""
    return re.search(r"^ +\d+ +(.*)", reply, re.MULTILINE)[1]


def test_stepping(each_python):
    result = batch(
        each_python,
        SCRIPT,
        *("bt", "step", "break main", "c", "n", "step", "s 2", "s", "s", "s", "s", "bt", "finish"),
        *("until", "return", "next"),
    )
    assert "has not started" in result["bt"]
    assert shown(result["step"]) == "import json"
    assert shown(result["c"]) == "scale = 3"
    assert shown(result.replies("step")[1]) == "answer = total("  # Not into json.dumps.
    assert [shown(each) for each in result.replies("s")] == [
        "result = 0",
        "for number in numbers:",
        "result += double(number)",
        "doubled = number * 2",
    ]
    assert re.findall(r"py +(\S+)", result.replies("bt")[1]) == [
        "double",
        "total",
        "main",
        "<module>",
    ]
    assert shown(result["finish"]) == "result += double(number)"
    assert result["finish"].endswith("Returned: 2")
    assert shown(result["until"]) == "return result  # after the loop"
    assert result["return"].endswith("Returned: 12")
    assert shown(result["next"]) == "try:"
    assert (result["#"], result.status) == ("caught\nanswer 36", 7)


def test_step_enters_libraries_when_asked(each_python):
    commands = ("c", "set skip-libraries off", "step")
    result = batch(each_python, SCRIPT, *commands, breaks=[at(SCRIPT, "json.dumps")])
    assert result["step"].startswith("dumps at json/__init__.py")


def test_finish_by_exception_claims_no_result(each_python):
    result = batch(each_python, SCRIPT, "c", "finish", breaks=["failing"])
    assert result["finish"].startswith("main at")
    assert "Returned" not in result["finish"]


def test_conditions_and_counts(each_python):
    result = batch(
        each_python,
        SCRIPT,
        *("c", "p number", "c", "p number", "disable 2", "c", "info breakpoints"),
        breaks=[
            f"{at(SCRIPT, 'doubled = ')} if number == 2",
            f"{at(SCRIPT, 'return doubled')} if number > 1 and 1 / (number - 2)",
        ],
    )
    assert result.replies("p number") == ["2", "2"]
    assert "condition of breakpoint 2 failed: ZeroDivisionError" in result.replies("c")[1]
    assert "answer 36" in result.replies("c")[2]
    assert result["info breakpoints"].count("hit 1 time") == 2


def test_a_statement_of_several_lines_stops_once(each_python):
    result = batch(each_python, SCRIPT, "c", "c", breaks=[at(SCRIPT, "answer = total(")])
    assert "answer 36" in result.replies("c")[1]


def test_breakpoint_in_another_thread(each_python):
    result = batch(
        each_python,
        SCRIPT,
        "c",
        "p marker",
        "thread",
        "thread 1",
        "bt",
        breaks=[at(SCRIPT, "return marker")],
    )
    assert result["p marker"] == "'from a thread'"
    assert len(result["thread"].splitlines()) == 2
    assert re.search(r"^\* .*in_thread", result["thread"], re.MULTILINE)
    assert "still running" in result["thread 1"]
    assert re.search(r"py +main ", result["bt"])


def test_evaluating_and_assigning(each_python):
    result = batch(
        each_python,
        SCRIPT,
        *(
            "c",
            "p [number * k for k in (1, 2)]",
            "p 1 / 0",
            "p exit(3)",
            "p (",
            "up 2",
            "info locals",
        ),
        *("!scale = 10", "display scale", "delete", "down", "next"),
        breaks=["double"],
    )
    assert result["p [number * k for k in (1, 2)]"] == "[1, 2]"
    assert result["p 1 / 0"] == "error: ZeroDivisionError: division by zero"
    assert result["p exit(3)"] == "error: SystemExit: 3"
    assert result["p ("].startswith("error: SyntaxError")
    assert "text = '[1, 2, 3]'" in result["info locals"]
    assert result["display scale"] == "1: scale = 10"
    assert shown(result["next"]) == "for number in numbers:"
    assert "answer 120" in result["#"]
    assert result.status == 1  # A command failed.


def test_an_evaluation_can_stop_at_a_breakpoint(each_python):
    result = batch(
        each_python,
        SCRIPT,
        *("c", "break double", "p double(21)", "p number", "bt", "delete", "continue", "p scale"),
        breaks=[at(SCRIPT, "json.dumps")],
    )
    assert "Breakpoint 2, double" in result["p double(21)"]
    assert result["p number"] == "21"
    assert re.findall(r"py +(\S+)", result["bt"]) == ["double", "<module>", "main", "<module>"]
    assert result["continue"].startswith("The expression gave: 42")
    assert result["p scale"] == "3"
    assert result.status == 7


def test_breakpoint_and_set_trace_stop_here(each_python):
    script = PROGRAMS / "set_traces.py"
    result = batch(each_python, script, "c", "p here", "bt", "next", "c", "p here")
    assert f"first at {script}:{line_of(script, 'breakpoint()')}" in result["c"]
    assert re.findall(r"py +(\S+)", result["bt"]) == ["first", "<module>"]
    assert shown(result["next"]) == "return here"
    assert "a header" in result.replies("c")[1]
    assert result.replies("p here") == ["'first'", "'second'"]
    assert (result["#"], result.status) == ("first second", 0)


def test_batch_passes_over_later_set_traces(each_python):
    result = batch(each_python, PROGRAMS / "set_traces.py")
    assert (result["#"], result.status) == ("first second", 0)


def test_breakpoint_in_a_loader_worker(each_python, tmp_path):
    script = PROGRAMS / "loader.py"
    (tmp_path / "enough").touch()
    location = f"{at(script, 'return torch.tensor')} if index == 5"
    result = batch(each_python, script, "c", "p square", "bt", "process", breaks=[location])
    assert re.match(r"\[worker 1, index 5\] Breakpoint 1, Squares.__getitem__", result["c"])
    assert result["p square"] == "25"
    assert "_worker_loop" in result["bt"]
    assert result["process"].count("worker") == 2
    assert result["#"].endswith("finished with 85344")


def test_tensors_in_a_python_stop(new_torch):
    script = PROGRAMS / "operators.py"
    expected = {
        "p x.t()[0]": "float32 [2] cpu  min 0 max 3 mean 1.5  nan 0 inf 0\n[0., 3.]",
        "p x.to('meta')": "float32 [2, 3] meta  <meta tensors have no data>",
        "p x[0].long().sum()": "int64 [] cpu  value 3",
        "p x[0].numpy()": "float32 [3] numpy  min 0 max 2 mean 1  nan 0 inf 0\n[0., 1., 2.]",
        "p {'a': x[:0], 'b': 1}": "{\n  'a': float32 [0, 3] cpu  empty\n  'b': 1\n}",
    }
    extra = (
        "p x.to_sparse()",
        "p/v (weight * 2).t()",
        "save x.bfloat16() 'a b.npy'",
        "save 1 c.npy",
    )
    result = batch(new_torch, script, "c", *expected, *extra, breaks=[at(script, "after =")])
    assert {command: result[command] for command in expected} == expected
    assert "torch.sparse_coo" in result[extra[0]]
    assert "strides [1, 3]" in result[extra[1]]
    assert "grad_fn TBackward0" in result[extra[1]]
    assert result[extra[2]] == "saved bfloat16 [2, 3] to a b.npy, as float32"
    assert "not a dense tensor" in result[extra[3]]


def test_escape_codes_in_values_stay_text(old_torch):
    command = r"p type('T', (), {'__repr__': lambda _: '\x1b[2Jboo\x07'})()"
    assert batch(old_torch, SCRIPT, command)[command] == r"\x1b[2Jboo\x07"


AWKWARD = PROGRAMS / "awkward_python.py"


def test_each_pass_through_a_line_stops_once(each_python):
    lines = [at(AWKWARD, text) for text in ("nullcontext", "if isinstance")]
    result = batch(each_python, AWKWARD, *["c"] * 6, breaks=["looping", *lines])
    numbers = [re.match(r"Breakpoint (\d)|", each)[1] for each in result.replies("c")]
    assert numbers == ["1", "2", "3", "2", "3", None]


def test_breakpoints_outlast_what_the_script_does(each_python):
    texts = ('"recursion"', '"soon"', '"a handler"', '"closing"')
    debugger = session(
        "--python", each_python, *(f"-b{at(AWKWARD, each)}" for each in texts), AWKWARD
    )
    pid = int(debugger.expect(r"pid (\d+)")[0][1])
    for text in texts:
        assert text in debugger.ask("continue")
        if text == '"soon"':
            # Its handler raises while the thread is parked.
            os.kill(pid, signal.SIGUSR1)
            assert debugger.ask("p after") == "'recursion'"
    assert debugger.ask("p reused.name") == "'/dev/null'"
    debugger.send("continue")
    assert debugger.finish().status == 0


def test_finish_waits_for_a_coroutines_result(each_python):
    result = batch(each_python, AWKWARD, "c", "finish", breaks=["slow_five"])
    assert shown(result["finish"]) == "return five"
    assert result["finish"].endswith("Returned: 5")


def test_a_display_that_reaches_a_breakpoint_is_removed(old_torch):
    commands = ("c", "display double(1)", "info display")
    result = batch(old_torch, SCRIPT, *commands, breaks=["main", "double"])
    assert "has been removed\nBreakpoint 2, double" in result["display double(1)"]
    assert result["info display"] == "There are none."


def test_breakpoint_call_in_a_compiled_function(new_torch):
    Path("main.py").write_text(
        "import torch\n"
        "@torch.compile(backend='eager')\n"
        "def f(x):\n    y = x + 1\n    breakpoint()\n    return y * 2\n"
        "print(f(torch.ones(1)).item())\n"
    )
    result = batch(new_torch, "main.py", "c", "p (lambda a: a + 1)(torch.ones(1))")
    assert result["p (lambda a: a + 1)(torch.ones(1))"] == "float32 [1] cpu  value 2.0"
    assert "_torchdbg_agent" not in result.text
    assert (result["#"], result.status) == ("4.0", 0)


def test_breakpoint_on_a_thread_that_autograd_starts(each_python):
    script = PROGRAMS / "reentrant_backward.py"
    check = "p threading.get_native_id() == os.getpid()"
    result = batch(each_python, script, "c", check, "bt", breaks=[at(script, "innermost =")])
    assert result[check] == "False"
    assert re.search(r"C\+\+ +torch::autograd::Engine::", result["bt"])
