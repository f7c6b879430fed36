import json
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from editor.server import Server
from editor.window import PATIENCE, Window

PATIENCE_MS = 1000 * PATIENCE


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def server(no_process_left, tmp_path):
    server = Server(tmp_path / "home")
    yield server
    server.stop()


@pytest.fixture
def open_window(server, workspace, tmp_path):
    """Opens the workspace with one file in view. The last screen is kept, to show any failure."""
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.fail("chromium is missing; scripts/test installs it")
    expect.set_options(timeout=PATIENCE_MS)
    quiet = "background-networking component-update sync quic gpu"
    flags = [f"--disable-{each}" for each in quiet.split()]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=flags, timeout=PATIENCE_MS
        )
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE_MS)

        def open_window(file, settings=None):
            address = server.start(settings or {})
            payload = json.dumps([["openFile", f"vscode-remote://{address[7:]}{workspace / file}"]])
            page.goto(f"{address}/?{urlencode({'folder': workspace, 'payload': payload})}")
            window = Window(page, server)
            window.expect_tab(file)
            window.wait_for_debuggers()
            return window

        yield open_window
        try:
            page.screenshot(path=tmp_path / "last-screen.png")
            print(f"the last screen and the editor's logs are in {tmp_path}")
        finally:
            browser.close()
