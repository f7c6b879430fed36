"""The rest of what the editor does with torchdbg, each test in an editor of its own."""

import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import harness
from editor import picture

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

CHORES = Path(__file__).with_name("programs") / "chores.py"
KINDS = CHORES.with_name("kinds.py")


def test_terminal_logpoint_watch_console_exception_and_pause(
    old_torch, workspace, server, open_window
):
    shutil.copy(CHORES, workspace)
    server.set_up(workspace, "--python", old_torch)
    window = open_window("chores.py")
    window.log_at(harness.line_of(CHORES, "x.add_"), "step is {step}")
    window.break_at(line := harness.line_of(CHORES, "torch.dot"))
    window.start()
    expect(window.terminal).to_contain_text("name?")
    window.page.locator(".terminal-wrapper.active textarea").press_sequentially("Ada\n")
    expect(window.terminal).to_contain_text("hello Ada")
    window.expect_stop("<module>", "chores.py", line)

    view = window.view_row(window.watch("x"))
    view.get_by_role("button", name="Next in dimension 0").click()
    expect(picture.cells(view).first).to_have_text("312.00")
    window.evaluate("x[1, 0, 0] = 7")
    expect(window.console).to_contain_text("step is 2")
    expect(picture.cells(view).first).to_have_text("7.0000")

    thrown = window.page.locator(".debug-breakpoints .monaco-list-row", has_text="c10::Error")
    thrown.locator(".monaco-checkbox").click()
    window.press("Continue")
    window.expect_stop("at::native::dot_check", "libtorch_cpu.so")
    expect(window.code.locator(".exception-widget")).to_contain_text("inconsistent tensor size")
    expect(view.locator("#status")).to_have_text("In <module>")

    window.press("Continue")
    window.show_panel("Terminal")
    expect(window.terminal).to_contain_text("spinning")
    expect(view.locator("#status")).to_contain_text("The process is running")
    window.press("Pause")
    expect(view.locator("#status")).to_have_text("In <module>")
    expect(picture.cells(view).first).to_have_text(re.compile(r"^-?7\.0000$"))
    assert not harness.wait_until_gone(window.stop())
    expect(view.locator("#status")).to_contain_text("The session has ended")


def test_a_worker_stops_under_its_label(new_torch, workspace, server, open_window):
    script = Path(shutil.copy(harness.PROGRAMS / "loader.py", workspace))
    server.set_up(workspace, "--python", new_torch)
    window = open_window("loader.py")
    window.break_at(line := harness.line_of(script, "return torch.tensor"))
    window.break_in("aten::stack")
    window.start()
    window.expect_stop("Squares.__getitem__", "loader.py", line)
    # A list holds only the rows that fit.
    for section in ("Watch", "Variables"):
        window.page.get_by_role("button", name=f"{section} Section").click()
    threads = window.page.locator(".debug-call-stack .thread")
    worker = threads.filter(has_text="worker 0")
    expect(worker).to_contain_text("Paused on breakpoint, index 0")
    expect(threads.filter(has_text="Main thread")).to_contain_text("Running")

    for state in ("index 1", "index 2", "index 3", "function breakpoint, collating"):
        worker.hover()
        worker.get_by_role("button", name=re.compile("^Continue")).click()
        expect(worker).to_contain_text(state)
    expect(window.frames.filter(has_text="aten::stack").first).to_be_visible()
    assert not harness.wait_until_gone(window.stop())


@pytest.mark.usefixtures("source")
def test_a_line_in_rnn_cpp_from_f5_there_and_again_after_a_restart(
    old_torch, workspace, server, open_window
):
    shutil.copy(harness.EXAMPLE, workspace)
    server.set_up(workspace, "--python", old_torch)
    window = open_window("lstm_test.py")
    window.break_at(line := harness.line_of(harness.EXAMPLE, "= model(input_data"))
    window.start()
    window.expect_stop("<module>", "lstm_test.py", line)
    window.command("torchdbg: Open PyTorch Source File")
    window.pick("Open PyTorch source file", "RNN.cpp", "RNN.cpp")
    window.expect_tab("RNN.cpp")
    window.command("Remove All Breakpoints")
    window.break_at(1462)
    window.stop()

    window.start()
    window.expect_stop("at::native::lstm", "RNN.cpp", 1462)
    view = window.view_tensor("hx[0]")
    expect(view.locator("#kind")).to_have_text("float32 [2, 1, 32] cpu")
    before = server.debugger_processes()
    window.press("Restart")
    expect(view.locator("#status")).to_contain_text("The process is running")
    expect(view.locator("#status")).to_have_text("In at::native::lstm")
    assert not harness.wait_until_gone(before)

    window.press("Step Out")
    window.expect_stop("LSTM.forward", "rnn.py")
    # At a Python stop the other threads run.
    expect(window.page.locator(".debug-call-stack .state", has_text="Paused")).to_have_count(1)
    window.stop()


def test_f5_without_launch_json_finds_the_venv_and_views_every_kind(
    old_torch, workspace, server, open_window
):
    shutil.copy(KINDS, workspace)
    server.set_up(workspace, "--python", old_torch)
    shutil.rmtree(workspace / ".vscode")
    (workspace / ".venv").symlink_to(old_torch.parent.parent)
    window = open_window("kinds.py")
    window.break_at(line := harness.line_of(KINDS, "print("))
    window.start()
    expect(window.dialog).to_contain_text(f"not beside {workspace}/.venv/bin/python or on PATH")
    window.dialog.get_by_role("button", name="Cancel").click()

    server.command.with_name("torchdbg").symlink_to(harness.TORCHDBG)
    window.start()
    window.expect_stop("<module>", "kinds.py", line)
    assert window.requests("launch")[0]["python"] == f"{workspace}/.venv/bin/python"

    for expression, texts in {
        "scalar": ["2.5000"],
        "mask": ["True", "False"],
        "brain": ["1.5000", "▲ inf"],
        'odd["<img src=x>"]': ["2.5000"],
        "waves": ["3+4j", "-1+0j"],
    }.items():
        view = window.view_tensor(expression)
        expect(picture.cells(view)).to_have_text(texts)
    view.locator("#part").select_option("real")
    expect(view.locator("#scale")).to_have_attribute("title", "from -1.0 to 3.0")
    for expression, words in {"empty": "has no elements", "meta": "have no data"}.items():
        expect(window.view_tensor(expression).locator("#nothing")).to_contain_text(words)
    expect(window.view_tensor("1 + 1").locator("#problem")).to_contain_text("tensor")

    view = window.view_tensor("longs")
    view.get_by_role("button", name="Next elements").click()
    expect(picture.cells(view).last).to_have_text(str(2**62 + 100))
    view.locator("#slice").fill("<b>")
    view.locator("#slice").press("Enter")
    expect(view.locator("#problem")).to_contain_text("'<b>' is not an index")

    view = window.view_tensor("large")
    expect(view.locator("#partial")).to_contain_text("Reduced")
    view.get_by_role("button", name="Go to the first").click()
    expect(view.locator("#readout")).to_have_text("large[2, 1999, 0] = nan")
    assert picture.NAN_COLOUR in picture.colours(view, 250, 250)
    window.stop()


def test_attaching_through_the_picker(old_torch, workspace, server, open_window):
    shutil.copy(CHORES, workspace)
    server.set_up(workspace, "--python", old_torch)
    jobs = [harness.Piped(old_torch, "-u", "chores.py", tag, cwd=workspace) for tag in "ab"]
    try:
        jobs[1].send("Bo")
        jobs[1].expect("spinning")
        window = open_window("chores.py")
        window.break_in("aten::neg_")
        window.command("Debug: Select and Start Debugging")
        window.choice("torchdbg: attach").click()
        window.pick("torchdbg: attach to a Python process", f"pid {jobs[1].pid}", "chores.py b")
        window.expect_stop("aten::neg_", "aten::neg_", 1)
        assert window.requests("attach")[0]["processId"] == str(jobs[1].pid)
        expect(window.view_tensor("self").locator("#kind")).to_have_text("float32 [2, 3, 4] cpu")
        assert not harness.wait_until_gone(window.stop("Disconnect"))
        assert jobs[1].process.poll() is None
    finally:
        for job in jobs:
            job.process.kill()
            job.finish()


def test_settings_name_the_interpreter_and_the_command(old_torch, workspace, server, open_window):
    shutil.copy(KINDS, workspace)
    server.set_up(workspace, "--python", old_torch)
    (workspace / "env with spaces").symlink_to(old_torch.parent.parent)
    launch = {"name": "kinds", "type": "torchdbg", "request": "launch", "module": "kinds"}
    launch["console"] = "internalConsole"
    (workspace / ".vscode" / "launch.json").write_text(json.dumps({"configurations": [launch]}))
    settings = {
        "python.defaultInterpreterPath": "${workspaceFolder}/env with spaces",
        "torchdbg.path": str(harness.TORCHDBG),
    }
    window = open_window("kinds.py", settings)
    window.start()
    expect(window.console).to_contain_text("ready")
    assert window.requests("launch")[0]["python"] == f"{workspace}/env with spaces/bin/python"
    expect(window.toolbar).to_be_hidden()


def test_the_python_extensions_choice_comes_first(old_torch, workspace, server, open_window):
    """Microsoft's extension cannot be installed here, so a mock has its name and that one call."""
    shutil.copy(KINDS, workspace)
    server.set_up(workspace, "--python", old_torch)
    shutil.rmtree(workspace / ".vscode")
    package = {"publisher": "ms-python", "name": "python", "version": "1.0.0", "main": "main.js"}
    package |= {"engines": {"vscode": "^1.90.0"}, "activationEvents": []}
    call = f"getActiveEnvironmentPath: () => ({json.dumps({'path': str(old_torch)})})"
    with zipfile.ZipFile(mock := server.home / "mock.vsix", "w") as archive:
        archive.writestr("extension/package.json", json.dumps(package))
        archive.writestr(
            "extension/main.js", f"exports.activate = () => ({{environments: {{{call}}}}})"
        )
    subprocess.run(
        [server.command, "--install-extension", mock], env=server.environment, check=True
    )
    settings = {"python.defaultInterpreterPath": "/bin/sh", "torchdbg.path": str(harness.TORCHDBG)}
    window = open_window("kinds.py", settings)
    window.start()
    expect(window.terminal).to_contain_text("ready")
    assert window.requests("launch")[0]["python"] == str(old_torch)
