"""From F5 to Stop in the real editor. It is one test, since an editor is slow to start."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import harness
from editor import picture

CALL = harness.line_of(harness.EXAMPLE, "= model(input_data")


@pytest.mark.timeout(1200)
@pytest.mark.usefixtures("source")
def test_from_f5_into_rnn_cpp_and_back(old_torch, workspace, server, open_window):
    shutil.copy(harness.EXAMPLE, workspace)
    server.set_up(workspace, "--python", old_torch)
    window = open_window("lstm_test.py")
    window.break_at(CALL)
    window.start()
    window.expect_stop("<module>", "lstm_test.py", CALL)

    # A list holds only the rows that fit.
    window.page.get_by_role("button", name="Watch Section").click()
    window.press("Step Into")
    window.expect_stop("at::native::lstm", "RNN.cpp")
    expect(window.frames.filter(has_text="LSTM.forward")).to_be_visible()
    expect(window.variable("_input")).to_contain_text("float32 [1, 32, 16]")

    view = window.view_row(window.variable("_input"))
    check_input_is_drawn(view, window.variable("_input").inner_text())

    window.press("Step Out")
    window.expect_stop("LSTM.forward", "rnn.py")
    expect(view.locator("#status")).to_contain_text("Not available in LSTM.forward")
    check_nan_and_inf_are_marked(window.view_tensor("torch.arange(-1.0, 3).log().view(2, 2)"))

    window.break_in("aten::sum if shape[0] == 2")
    window.press("Continue")
    window.expect_stop("aten::sum", "aten::sum")
    expect(window.code.locator(".view-lines")).to_contain_text(re.compile(r"self\s=\sfloat32"))
    expect(window.terminal).to_contain_text("output [1, 32, 32] sum")

    running = window.stop()
    assert set(running.values()) == {"gdb", "python"}
    assert not harness.wait_until_gone({*running, *server.debugger_processes()})


def check_input_is_drawn(view, summary):
    expect(view.locator("#kind")).to_have_text("float32 [1, 32, 16] cpu")
    expect(view.locator("#survey")).to_have_text("No NaN or inf in 512 elements")
    values = np.array(picture.cells(view).all_text_contents(), float)
    low, high = map(float, re.search(r"min (\S+) max (\S+)", summary).groups())
    assert (len(values), values.min(), values.max()) == pytest.approx((512, low, high), abs=1e-4)
    # Each cell is the lighter the greater its value.
    greens = [green for _, green, _ in picture.colours(view, 32, 16)]
    assert np.corrcoef(values, greens)[0, 1] > 0.99

    view.locator("#slice").fill("0, 3, 4:6")
    view.locator("#slice").press("Enter")
    expect(picture.cells(view)).to_have_text([f"{each:.4f}" for each in values[52:54]])
    view.locator("#map").hover(position={"x": 40, "y": 10})
    expect(view.locator("#readout")).to_contain_text("_input[0, 3, 5] = ")
    shown = view.locator("#readout").inner_text().rpartition(" ")[2]
    assert float(shown) == pytest.approx(values[53], abs=1e-4)


def check_nan_and_inf_are_marked(view):
    expect(view.locator("#survey")).to_have_text("1 NaN and 1 inf in 4 elements")
    expect(picture.cells(view)).to_have_text(["✕ nan", "▼ -inf", "0.0000", "0.6931"])
    assert picture.colours(view, 2, 2, within=0.08)[:2] == [picture.NAN_COLOUR, picture.BLACK]
    # A sign in the middle tells them apart without colour.
    assert picture.colours(view, 2, 2)[:2] == [picture.WHITE] * 2
