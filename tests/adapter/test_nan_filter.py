SCRIPT = """\
import torch
mask = torch.full((2,), float("-inf"))
x = torch.tensor([4.0, 0.0], requires_grad=True)
x.sqrt().sum().backward()
(x * -1).log()
"""


def test_it_stops_at_the_operator_until_it_is_turned_off(launch, new_torch):
    editor = launch(new_torch, SCRIPT)
    (answer,) = editor.ask("setExceptionBreakpoints", filters=["nan"])["breakpoints"]
    assert answer["verified"]

    stop = editor.go("configurationDone")
    assert (stop["reason"], stop["description"]) == ("exception", "Paused on inf")
    info = editor.ask("exceptionInfo", threadId=editor.thread)
    assert "(SqrtBackward0) at main.py:4 made inf from finite inputs: 1 / 0" in info["description"]
    other = editor.scope("Arguments of aten::div.Tensor")["other"]
    assert other["value"].startswith("float32 [2] cpu") and editor.frames()[-1]["line"] == 4

    editor.ask("setExceptionBreakpoints", filters=[])
    assert editor.run_to_end() == 0
