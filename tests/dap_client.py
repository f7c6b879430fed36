"""An editor, as far as `torchdbg dap` can tell."""

import json
import subprocess
from pathlib import Path

from harness import TORCHDBG, line_of


class Refused(Exception):
    def __init__(self, response):
        error = response["body"]["error"]
        super().__init__(error["variables"].get("text") or error["format"])
        self.response = response


class Editor:
    def __init__(self, on_terminal=None, program=(TORCHDBG,), **capabilities):
        self.process = subprocess.Popen(
            [*program, "dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.capabilities = {
            "adapterID": "torchdbg",
            "supportsProgressReporting": True,
            "supportsRunInTerminalRequest": on_terminal is not None,
            **capabilities,
        }
        self.events = []
        self.output = ""
        self.thread = self.pid = None
        self._on_terminal = on_terminal
        self._unclaimed = []
        self._sequence = 0

    # Messages.

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def write_message(self, message):
        body = json.dumps(message).encode()
        self.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def send(self, command, /, **arguments):
        self._sequence += 1
        fields = {"seq": self._sequence, "type": "request", "command": command}
        self.write_message(fields | {"arguments": arguments})
        return self._sequence

    def _receive(self):
        header = self.process.stdout.readline()
        assert header.startswith(b"Content-Length: "), f"the adapter wrote {header!r}"
        assert self.process.stdout.readline() == b"\r\n"
        message = json.loads(self.process.stdout.read(int(header.split()[1])))
        text = json.dumps(message)
        print(text[:600])
        assert "torchdbg itself failed" not in text
        if message["type"] == "request":
            answer = {"type": "response", "request_seq": message["seq"], "success": True}
            self.write_message(answer | (self._on_terminal(message["arguments"]) or {}))
        elif message["type"] == "event":
            self.events.append(message)
            if message["event"] == "output":
                self.output += message["body"]["output"]
        self._unclaimed.append(message)

    def _claim(self, is_wanted):
        while not (found := next(filter(is_wanted, self._unclaimed), None)):
            self._receive()
        self._unclaimed.remove(found)
        return found

    def response(self, number):
        return self._claim(lambda each: each.get("request_seq") == number)

    def ask(self, command, /, **arguments):
        response = self.response(self.send(command, **arguments))
        if not response["success"]:
            raise Refused(response)
        return response["body"]

    def refusal(self, command, /, **arguments):
        response = self.response(self.send(command, **arguments))
        assert not response["success"]
        return str(Refused(response))

    def event(self, *names, where=lambda body: True):
        return self._claim(lambda each: each.get("event") in names and where(each["body"]))["body"]

    def await_output(self, text):
        while text not in self.output:
            self._receive()

    def close(self):
        self.process.stdin.close()
        self.process.stdout.read()
        self.process.stdout.close()
        return self.process.wait()

    # What an editor does with them.

    def begin(self, request, /, **configuration):
        self.ask("initialize", **self.capabilities)
        self.ask(
            request, **{k: str(v) if isinstance(v, Path) else v for k, v in configuration.items()}
        )
        self.thread = self.pid = self.event("process")["systemProcessId"]
        self.event("initialized")

    def break_at(self, file, *wishes):
        """Each is a line's text, or that with the breakpoint's other fields."""
        pairs = [(each, {}) if isinstance(each, str) else each for each in wishes]
        breakpoints = [{"line": line_of(file, text), **rest} for text, rest in pairs]
        source = {"path": str(Path(file).absolute())}
        return self.ask("setBreakpoints", source=source, breakpoints=breakpoints)["breakpoints"]

    def break_in(self, *wishes):
        breakpoints = [{"name": each} if isinstance(each, str) else each for each in wishes]
        return self.ask("setFunctionBreakpoints", breakpoints=breakpoints)["breakpoints"]

    def go(self, command):
        """Up to the next stop, whose event is returned."""
        self.ask(command, threadId=self.thread)
        return self.await_stop()

    def await_stop(self):
        stop = self.event("stopped", "terminated")
        assert stop, f"it ended instead:\n{self.output}"
        self.thread = stop["threadId"]
        return stop

    def run_to_end(self, command="continue"):
        self.ask(command, threadId=self.thread)
        ending = self.event("exited", "stopped")
        assert "exitCode" in ending, self.top
        self.event("terminated")
        return ending["exitCode"]

    def frames(self, **page):
        return self.ask("stackTrace", threadId=self.thread, **page)["stackFrames"]

    @property
    def top(self):
        return self.frames(startFrame=0, levels=1)[0]

    def scope(self, name="Locals", frame=None):
        scopes = self.ask("scopes", frameId=(frame or self.top)["id"])["scopes"]
        (scope,) = [each for each in scopes if each["name"] == name]
        return self.open(scope)

    def open(self, variable, **page):
        found = self.ask("variables", variablesReference=variable["variablesReference"], **page)
        return {each["name"]: each for each in found["variables"]}

    def evaluate(self, expression, context="watch", frame=None):
        frame = frame or self.top
        return self.ask("evaluate", expression=expression, context=context, frameId=frame["id"])

    def value(self, expression, context="watch", frame=None):
        return self.evaluate(expression, context, frame)["result"]
