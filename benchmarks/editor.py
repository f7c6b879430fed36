"""From a stop until an editor has its stack and variables, with a large tensor and a small one."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from attach_and_step import TORCHDBG, measure, report

from torchdbg.dap.wire import Decoder, Message, encode

TARGET = """\
import sys, torch
x = torch.rand(int(sys.argv[1]) // 1024, 256)
while True:
    x.t()
"""
LINE = 4
LARGE, SMALL = 1 << 30, 1 << 10
STOPS = 20


class Editor:
    def __init__(self, adapter: "subprocess.Popen[bytes]") -> None:
        assert adapter.stdin and adapter.stdout
        self._input, self._output = adapter.stdin, adapter.stdout
        self._decoder = Decoder()
        self._inbox: deque[Any] = deque()

    def ask(self, command: str, **arguments: Any) -> Any:
        request = {"seq": 1, "type": "request", "command": command, "arguments": arguments}
        self._input.write(encode(request))
        response = self.expect("command", command)
        if not response["success"]:
            raise SystemExit(f"{command} failed: {response['message']}")
        return response["body"]

    def expect(self, key: str, value: str) -> Message:
        while True:
            while not self._inbox:
                if not (data := self._output.read(1 << 16)):
                    raise SystemExit("the adapter has ended")
                self._inbox.extend(self._decoder.feed(data))
            message: Message = self._inbox.popleft()
            if message.get(key) == value:
                return message

    def one_stop(self) -> float:
        """Milliseconds for what VS Code asks at a stop."""
        thread = self.expect("event", "stopped")["body"]["threadId"]
        started = time.perf_counter()
        self.ask("threads")
        (top,) = self.ask("stackTrace", threadId=thread, startFrame=0, levels=1)["stackFrames"]
        self.ask("stackTrace", threadId=thread, startFrame=1, levels=19)
        scope = self.ask("scopes", frameId=top["id"])["scopes"][0]
        shown = self.ask("variables", variablesReference=scope["variablesReference"])["variables"]
        taken = time.perf_counter() - started
        assert "256] cpu  min" in shown[0]["value"]
        self._thread = thread
        return taken * 1000

    def median(self) -> float:
        times = []
        for _ in range(STOPS):
            self.ask("continue", threadId=self._thread)
            times.append(self.one_stop())
        return statistics.median(times)


@contextmanager
def stopped(python: str, script: Path, size: int, in_cpp: bool) -> Iterator[Editor]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([TORCHDBG, "dap"], **pipes) as adapter:
        editor = Editor(adapter)
        editor.ask("initialize")
        editor.ask("launch", program=str(script), args=[str(size)], python=python)
        if in_cpp:
            editor.ask("setFunctionBreakpoints", breakpoints=[{"name": "aten::t"}])
        else:
            editor.ask("setBreakpoints", source={"path": str(script)}, breakpoints=[{"line": LINE}])
        editor.ask("configurationDone")
        editor.one_stop()
        yield editor
        editor.ask("disconnect")


def one_round(large: Editor, small: Editor) -> tuple[float, float]:
    return large.median(), small.median()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print("| Measure | 1 GiB | 1 KiB | Ratio (range) | Goal |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "main.py")
        script.write_text(TARGET)
        for name, in_cpp in (("Python", False), ("C++", True)):
            with (
                stopped(options.python, script, LARGE, in_cpp) as large,
                stopped(options.python, script, SMALL, in_cpp) as small,
            ):
                rounds = measure(partial(one_round, large, small), options.rounds)
            report(f"Stack and variables at a {name} stop", "ms", 2, rounds)


if __name__ == "__main__":
    main()
