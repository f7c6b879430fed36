"""Python breakpoints, values and exceptions, on both ways of tracing."""

from pathlib import Path

from harness import line_of

LOOP = """\
def double(n):
    result = 2 * n
    return result
total = 0
for i in range(10):
    total += double(i)
print("total", total)
"""
VALUES = """\
import collections, dataclasses
@dataclasses.dataclass(slots=True)
class Point:
    x: int
class Trap:
    def __init__(self):
        self._hidden, self.point = 1, Point(3)
    @property
    def harmful(self):
        print("a property ran")
def inner():
    return 7
def main():
    many, trap = list(range(2500)), Trap()
    table = {"a\\x1b[2J": {"b": {"c": {"d": [5]}}}, (1, 2): None}
    pair = collections.namedtuple("Pair", "left right")(1, 2)
    print("done", many[0])
main()
"""
ERRORS = """\
import json, threading
def parse(text):
    size = len(text)
    return json.loads(text)
def careful():
    try:
        parse("{")
    except ValueError:
        pass
next(iter([]), None)
careful()
thread = threading.Thread(target=parse, args=["[["])
thread.start()
thread.join()
import sys; sys.excepthook = lambda *_: print("own hook")
parse("[[[")
"""


def test_conditions_hit_counts_and_logpoints(launch, each_python):
    editor = launch(each_python, LOOP, stopOnEntry=True)
    log = ("result = ", {"logMessage": "n={n} { {1: n}[1] } {} {missing}", "hitCondition": "% 5"})
    third_odd = ("total +=", {"condition": "i % 2", "hitCondition": "3"})
    editor.break_at("main.py", log, third_odd)
    assert editor.go("configurationDone")["reason"] == "entry"
    assert editor.top["line"] == 1
    editor.go("continue")
    assert editor.value("i") == "5"
    assert editor.output == "n=4 4 {} <NameError: name 'missing' is not defined>\n"

    # A step passes over a logpoint, and an unchanged breakpoint keeps its count.
    editor.break_at("main.py", ("return result", {"logMessage": "gives {result}"}), third_odd)
    assert editor.go("next")["reason"] == "step"
    assert editor.top["name"] == "<module>"
    assert editor.output.endswith("gives 10\n")
    assert editor.run_to_end("stepOut") == 0
    assert "total 90\n" in editor.output


def test_breakpoints_that_cannot_be_set_say_why(launch, new_torch):
    editor = launch(new_torch, "x = 1\n\n# nothing\ny = 2\n")
    Path("notes.js").write_text("let x\n")

    def message(file, **fields):
        source = {"path": str(Path(file).absolute())}
        (made,) = editor.ask("setBreakpoints", source=source, breakpoints=[fields])["breakpoints"]
        return made["line"] if made["verified"] else made["message"]

    assert "not a Python expression" in message("main.py", line=1, condition="x ==")
    assert "not a hit count" in message("main.py", line=1, hitCondition="often")
    assert "has no code" in message("main.py", line=99)
    assert "Python and C++ files" in message("notes.js", line=1)
    assert "there is no file" in message("gone.py", line=1)
    assert message("main.py", line=2) == 4
    wrong, right = editor.break_in("aten::mull", "aten::mul")
    assert "aten::mul" in wrong["message"]
    assert right["verified"]


def test_values_open_and_change(launch, each_python):
    editor = launch(each_python, VALUES)
    editor.break_at("main.py", "done", "return 7")
    editor.go("configurationDone")
    variables = editor.scope()
    assert variables["many"]["indexedVariables"] == 2500
    page = editor.open(variables["many"], filter="indexed", start=2400, count=2)
    assert {name: each["value"] for name, each in page.items()} == {
        "[2400]": "2400",
        "[2401]": "2401",
    }
    assert "[1000]" in editor.open(editor.open(variables["many"])["..."])
    trap = editor.open(variables["trap"])
    assert list(trap) == ["point", "_hidden"]
    assert editor.open(trap["point"])["x"]["evaluateName"] == "trap.point.x"
    assert list(editor.open(variables["pair"])) == ["left", "right"]
    deep = variables["table"]
    while deep["variablesReference"]:
        deep = next(iter(editor.open(deep).values()))
    assert editor.value(deep["evaluateName"]) == deep["value"] == "5"

    assert editor.value("inner()") == "7"
    assert "stopped on the way" in editor.refusal("evaluate", expression="inner()", context="repl")
    editor.await_stop()
    assert editor.top["name"] == "inner"
    editor.go("continue")
    assert "The expression gave: 7" in editor.output

    frame = editor.top["id"]
    offered = editor.ask("completions", frameId=frame, text="'😀', trap.po)", column=14)["targets"]
    assert offered == [{"label": "point"}]
    editor.value("many[0] = 40", "repl")
    assert editor.ask("setExpression", frameId=frame, expression="many[0]", value="many[0] + 2")
    assert "ZeroDivisionError" in editor.refusal("evaluate", expression="1 / 0", frameId=frame)
    assert editor.run_to_end() == 0
    assert "done 42" in editor.output
    assert "a property ran" not in editor.output


def test_uncaught_exceptions_stop_in_the_frames_that_they_ended(launch, each_python):
    editor = launch(each_python, ERRORS)
    editor.ask("setExceptionBreakpoints", filters=["uncaught"])
    for command, size in (("configurationDone", "2"), ("next", "3")):
        stop = editor.go(command)
        assert stop["reason"] == "exception"
        assert (stop["threadId"] == editor.pid) == (size == "3")
        info = editor.ask("exceptionInfo", threadId=editor.thread)
        assert (info["exceptionId"], info["breakMode"]) == ("JSONDecodeError", "unhandled")
        (frame,) = [each for each in editor.frames() if each["name"] == "parse"]
        assert frame["line"] == line_of("main.py", "json.loads")
        assert editor.scope(frame=frame)["size"]["value"] == size
        assert editor.value("len(text)", frame=frame) == size
    assert editor.run_to_end() == 1
    assert "own hook" in editor.output
    assert "Exception in thread" in editor.output


def test_a_raised_exception_stops_once_in_the_users_code(launch, each_python):
    editor = launch(each_python, ERRORS)
    editor.ask("setExceptionBreakpoints", filters=["raised"])
    editor.go("configurationDone")
    assert [each["name"] for each in editor.frames()] == ["parse", "careful", "<module>"]
    assert (
        "raw_decode" in editor.ask("exceptionInfo", threadId=editor.thread)["details"]["stackTrace"]
    )
    editor.go("next")
    assert editor.top["line"] == line_of("main.py", "except ")
    editor.go("continue")
    assert editor.value("text") == "'[['"
    editor.ask("setExceptionBreakpoints", filters=[])
    assert editor.run_to_end() == 1
