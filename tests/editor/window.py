"""Using the editor's window as a person does. Each action waits until it has had its effect."""

import json
import os
import re
import time

from playwright.sync_api import TimeoutError as Timeout
from playwright.sync_api import expect

# In seconds. A step may have to wait for a compile on a busy machine.
PATIENCE = int(os.environ.get("TORCHDBG_TEST_PATIENCE", "300"))


def exactly(text):
    return re.compile(rf"^\s*{re.escape(text)}\s*$")


class Window:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.keys = page.keyboard
        self.quick_input = page.locator(".quick-input-widget input.input")
        self.toolbar = page.locator(".debug-toolbar")
        self.frames = page.locator(".debug-call-stack .stack-frame .label")
        self.terminal = page.locator(".terminal-wrapper.active .xterm-rows")
        self.console = page.locator(".repl .repl-tree")
        self.dialog = page.locator(".monaco-dialog-box")
        self.code = page.locator(".editor-group-container").first

    def wait_for_debuggers(self):
        """Until it has the extensions, the editor ignores F5 and F9."""
        self.choose(">Debug: Start Debugging", "Debug: Start Debugging", "wait_for")
        self.keys.press("Escape")

    def start(self):
        self.code.locator(".tab.active").click()
        self.code.locator(".monaco-editor.focused").wait_for()
        self.keys.press("F5")

    def choice(self, label):
        name = self.page.locator(
            ".label-name", has_text=exactly(label) if isinstance(label, str) else label
        )
        return self.page.locator(".quick-input-list .monaco-list-row", has=name).first

    def pick(self, question, typed, label):
        expect(self.page.locator(".quick-input-title")).to_have_text(question)
        self.quick_input.fill(typed)
        self.choice(label).click()

    def insist(self, attempt):
        """Menus and lists are made as they open, and close if the editor moves the focus."""
        deadline, seconds = time.monotonic() + PATIENCE, 3
        while True:
            try:
                return attempt(1000 * seconds)
            except Timeout:
                if time.monotonic() > deadline:
                    raise
            self.keys.press("Escape")
            seconds = min(seconds + 2, 30)

    def choose(self, typed, label, action="click"):
        def attempt(timeout):
            self.page.locator(".command-center-center").dispatch_event("click")
            self.quick_input.fill(typed, timeout=timeout)
            getattr(self.choice(label), action)(timeout=timeout)

        self.insist(attempt)

    def command(self, title):
        self.choose(f">{title}", title)

    def answer(self, question, text):
        expect(self.page.locator(".quick-input-title")).to_have_text(question)
        self.quick_input.fill(text)
        self.keys.press("Enter")

    def go_to(self, line):
        self.choose(f":{line}", re.compile(rf"line {line}\b"))
        self.expect_cursor(line)
        self.code.locator(".monaco-editor.focused").wait_for()

    def expect_tab(self, name):
        expect(self.code.locator(".tab.active .label-name")).to_have_text(name)

    def expect_cursor(self, line):
        expect(self.page.locator('[id="status.editor.selection"]')).to_contain_text(f"Ln {line},")

    def break_at(self, line):
        self.go_to(line)
        self.keys.press("F9")
        self.code.locator('.glyph-margin-widgets [class*="debug-breakpoint"]').first.wait_for()

    def break_in(self, function):
        self.command("Add Function Breakpoint")
        self.page.locator(".debug-breakpoints input[type=text]").fill(function)
        self.keys.press("Enter")
        expect(self.page.locator(".debug-breakpoints")).to_contain_text(function)

    def watch(self, expression):
        self.page.get_by_role("button", name="Watch Section").hover()
        self.page.get_by_role("button", name="Add Expression").click()
        self.page.locator(".debug-watch input[type=text]").fill(expression)
        self.keys.press("Enter")
        return self.variable(expression, ".debug-watch")

    def log_at(self, line, message):
        self.go_to(line)
        self.command("Debug: Add Logpoint...")
        self.page.locator(".breakpoint-widget .monaco-editor.focused").wait_for()
        self.keys.insert_text(message)
        self.keys.press("Enter")
        self.code.locator('[class*="debug-breakpoint-log"]').wait_for()

    def show_panel(self, name):
        self.page.locator(".part.panel").get_by_role("tab", name=re.compile(f"^{name}")).click()

    def evaluate(self, text):
        self.show_panel("Debug Console")
        self.page.locator(".repl-input-wrapper").click()
        self.keys.insert_text(text)
        self.keys.press("Enter")

    def requests(self, command):
        """The arguments of each such request that the editor has sent."""
        # The last line may be half written.
        lines = self.server.dap_log.read_text().split("\n")[:-1]
        sent = [each["message"] for each in map(json.loads, lines) if each["from"] == "client"]
        return [each["arguments"] for each in sent if each.get("command") == command]

    def expect_stop(self, function, tab, line=None):
        """The page in view has the arrow that only the top frame gets."""
        self.expect_tab(tab)
        if line:
            self.expect_cursor(line)
        self.code.locator(".codicon-debug-stackframe").first.wait_for()
        expect(self.frames.first).to_have_text(function)

    def press(self, button):
        """Keys would go to the terminal or a view, if one had just taken the focus."""
        self.toolbar.get_by_role("button", name=re.compile(rf"^{button} \(")).click()

    def variable(self, name, pane=".debug-variables"):
        label = self.page.locator(".name", has_text=re.compile(rf"^{re.escape(name)}( =|:)?\s*$"))
        return self.page.locator(f"{pane} .monaco-list-row", has=label).first

    def view_row(self, row):
        """Choose View Tensor in a row's context menu."""

        def attempt(timeout):
            row.click(button="right", timeout=timeout)
            # A menu ignores clicks in its first moments, but not keys.
            self.page.get_by_role("menuitem", name="View Tensor").hover(timeout=timeout)
            self.keys.press("Enter")
            self.page.locator("iframe.webview").first.wait_for(timeout=timeout)

        self.insist(attempt)
        return self.tensor_view()

    def tensor_view(self):
        """The page of the one view that is visible."""
        outer = self.page.locator("iframe.webview.ready").filter(visible=True).last.content_frame
        return outer.frame_locator("#active-frame")

    def view_tensor(self, expression):
        self.command("torchdbg: View Tensor")
        self.answer("View Tensor", expression)
        expect(self.page.locator(".tab.active .label-name").last).to_have_text(expression)
        view = self.tensor_view()
        expect(view.locator("#name")).to_have_text(expression)
        return view

    def stop(self, button="Stop"):
        """Return the processes that were running."""
        running = self.server.debugger_processes()
        self.press(button)
        expect(self.toolbar).to_be_hidden()
        return running
