"""Plays cppdbg's part: gives real gdb a configuration's commands, in the order of MIEngine's."""

import collections
import fnmatch
import json
import os
import subprocess
from pathlib import Path

from pygdbmi.gdbmiparser import parse_response


def configuration(workspace, name):
    """As the editor hands it over."""
    text = (workspace / ".vscode/launch.json").read_text()
    folder = json.dumps(str(workspace))[1:-1]
    listed = json.loads(text.replace("${workspaceFolder}", folder))["configurations"]
    (found,) = [each for each in listed if each["name"] == name]
    return found


def quoted(text):
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


class Engine:
    def __init__(self, settings):
        self.settings = settings
        self.gdb = subprocess.Popen(
            [settings["miDebuggerPath"], "--interpreter=mi", "-nx"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self.console = ""
        self._stops = collections.deque()
        self._libraries = []
        symbols = settings.get("symbolLoadInfo", {})
        self._load_all = symbols.get("loadAll", True)
        self._exceptions = list(filter(None, symbols.get("exceptionList", "").split(";")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.gdb.communicate()

    def attach(self):
        settings, is_automatic = self.settings, self._load_all and not self._exceptions
        self.command("-gdb-set mi-async on")
        for each in settings["setupCommands"]:
            self.command(each["text"])  # One that may fail still should not.
        self.command("set pagination off")
        self.command("set debuginfod enabled off", may_fail=True)
        self.command(f"-gdb-set auto-solib-add {'on' if is_automatic else 'off'}")
        self.command(f"-gdb-set solib-search-path {os.path.dirname(settings['program'])}:")
        if self._exceptions:
            self.command("-gdb-set stop-on-solib-events 1")
        self.command(f"-file-exec-and-symbols {quoted(settings['program'])}")
        self.command("show architecture")
        self.command(f"-target-attach {int(settings['processId'])}")
        self._next_stop()

    def break_at(self, file, line):
        """`file` is as the editor has it."""
        mapped = (
            Path(compiled, Path(file).relative_to(shown))
            for compiled, shown in self.settings["sourceFileMap"].items()
            if Path(file).is_relative_to(shown)
        )
        self.command(f"-break-insert -f {quoted(f'{next(mapped, Path(file).name)}:{line}')}")

    def run(self, command="-exec-continue"):
        """To the next stop that the user would see."""
        self.command(command)
        while (stop := self._next_stop()).get("reason") == "solib-event":
            self.command("-exec-continue")
        return stop

    def variable(self, expression):
        return self.command(f"-var-create --thread 1 --frame 0 - * {quoted(expression)}")

    def children(self, variable):
        listed = self.command(
            f"-var-list-children --simple-values {quoted(variable['name'])} 0 1000"
        )
        return {each["exp"]: each for each in listed.get("children", [])}

    def says(self, command):
        self.console = ""
        self.command(command)
        return self.console.strip()

    def prints(self, expression):
        return self.says(f"print {expression}").partition(" = ")[2]

    def command(self, text, may_fail=False):
        line = text if text.startswith("-") else f"-interpreter-exec console {quoted(text)}"
        print(line, file=self.gdb.stdin, flush=True)
        while (record := self._read())["type"] != "result":
            pass
        assert may_fail or record["message"] != "error", (text, record["payload"])
        return record["payload"]

    def _next_stop(self):
        while not self._stops:
            self._read()
        stop = self._stops.popleft()
        libraries, self._libraries = self._libraries, []
        for name in libraries if self._exceptions and "thread-id" in stop else ():
            if self._load_all != any(fnmatch.fnmatch(name, each) for each in self._exceptions):
                self.command(f"sharedlibrary {name}")
        return stop

    def _read(self):
        line = self.gdb.stdout.readline()
        assert line, "gdb has ended"
        assert "Python Exception" not in line and "Traceback" not in line, line
        record = parse_response(line.rstrip("\n"))
        if record["type"] == "console":
            self.console += record["payload"]
        elif record["type"] == "notify" and record["message"] == "stopped":
            self._stops.append(record["payload"])
        elif record["type"] == "notify" and record["message"] == "library-loaded":
            self._libraries.append(os.path.basename(record["payload"]["host-name"]))
        return record
