"""A private code-server, which is VS Code with its window in a browser."""

import contextlib
import json
import os
import re
import shlex
import threading

import psutil
import pytest

import environments
import harness

INSTALLED = environments.HOME / "code-server"
SETTINGS = {
    "chat.disableAIFeatures": True,
    "debug.openDebug": "openOnSessionStart",
    "editor.minimap.enabled": False,
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "extensions.ignoreRecommendations": True,
    "git.enabled": False,
    "json.schemaDownload.enable": False,
    "remote.autoForwardPorts": False,
    "security.workspace.trust.enabled": False,
    "telemetry.telemetryLevel": "off",
    # Then the terminal's text is in the page, and not only in pixels.
    "terminal.integrated.gpuAcceleration": "off",
    "workbench.enableExperiments": False,
    # A tip that is left under the mouse would swallow the next click.
    "workbench.hover.delay": 3_600_000,
    "workbench.quickOpen.closeOnFocusLost": False,
    "workbench.reduceMotion": "on",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}


class Server:
    def __init__(self, home):
        if not (INSTALLED / ".ready").exists():
            pytest.fail(f"{INSTALLED} is missing; scripts/test makes it")
        self.home = home
        self.dap_log = home / "dap.jsonl"
        self.command = home / "bin" / "code-server"
        self.command.parent.mkdir(parents=True)
        # conda-forge's launcher would install extensions into the copy that all runs share.
        words = [INSTALLED / "bin/node", INSTALLED / "share/code-server/out/node/entry.js"]
        words += ["--user-data-dir", home / "data", "--extensions-dir", home / "extensions"]
        self.command.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
        self.command.chmod(0o755)
        # The developer's own editor, shell profile and torchdbg stay out of it.
        self.environment = {
            **{name: value for name, value in os.environ.items() if "VSCODE" not in name},
            "EXTENSIONS_GALLERY": "{}",
            "HOME": str(home),
            "PATH": f"{self.command.parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TORCHDBG_DAP_LOG": str(self.dap_log),
            "XDG_CONFIG_HOME": str(home / "config"),
            "XDG_DATA_HOME": str(home / "share"),
        }
        (home / ".bashrc").write_text("PS1='$ '\n")
        # Extensions get their environment from a login shell.
        (home / ".profile").write_text(f"PATH={shlex.quote(self.environment['PATH'])}\n")
        self.process = None

    def set_up(self, workspace, *options):
        done = harness.run("vscode", *options, cwd=workspace, env=self.environment)
        assert done.status == 0, done
        assert f"installed the extension with {self.command}" in done.text

    def start(self, settings):
        """Return its address."""
        file = self.home / "data" / "User" / "settings.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(SETTINGS | settings))
        options = "--auth none --bind-addr 127.0.0.1:0 --disable-telemetry --disable-update-check"
        options += " --disable-workspace-trust --disable-getting-started-override --disable-proxy"
        self.process = harness.Piped(self.command, *options.split(), env=self.environment)
        listening, _ = self.process.expect(r"listening on (http://127\.0\.0\.1:\d+)")
        threading.Thread(target=self._drain, daemon=True).start()
        return listening[1]

    def _drain(self):
        with self.process.process.stdout as lines, open(self.home / "server.log", "w") as log:
            log.writelines(lines)

    def debugger_processes(self):
        """The adapter, gdb, the script and their helpers, even orphans, each with its program."""
        found = {}
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                if program := re.match("python|gdb", os.path.basename(process.exe())):
                    found[process] = program[0]
        return found

    def _processes(self):
        return [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("TORCHDBG_DAP_LOG") == str(self.dap_log)
        ]

    def stop(self):
        """Terminals and the extension host outlive both the browser and the server."""
        if self.process is None:
            return
        while processes := self._processes():
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            assert not harness.wait_until_gone(processes)
        self.process.process.kill()
        self.process.process.stdin.close()
        self.process.process.wait()
