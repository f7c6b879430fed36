"""A live process that runs what the test sends it, and whose memory the test reads."""

import functools
import json
import os
import subprocess
from pathlib import Path

from torchdbg.process.interpreter import probe_text
from torchdbg.values.cpython import Interpreter, PythonLayout
from torchdbg.values.memory import ReadError
from torchdbg.values.model import Items, Record, Text
from torchdbg.values.tensors import TensorReader, TorchLayout

PROGRAMS = Path(__file__).parent / "programs"


def run_probe(python, name, *options, prelude=""):
    text = probe_text(name)
    if prelude:
        text = f"{prelude}\nexec({text!r})"
    return subprocess.run([python, *options, "-c", text], capture_output=True, text=True)


@functools.cache
def probed(python, name, *options):
    result = run_probe(python, name, *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


class Target:
    def __init__(self, python, *programs):
        self.python = python
        self.bytes_read = 0
        self._process = subprocess.Popen(
            [python, "-B", PROGRAMS / "server.py", *programs],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._runtime = self.eval("runtime_address()")
        self._memory = os.open(f"/proc/{self._process.pid}/mem", os.O_RDONLY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._memory)
        self._process.kill()
        self._process.communicate()

    def eval(self, expression):
        print(json.dumps(expression), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def read(self, address, size):
        self.bytes_read += size
        try:
            return os.pread(self._memory, size, address)
        except OSError as error:
            raise ReadError(f"cannot read {address:#x}") from error

    @functools.cached_property
    def tensors(self):
        return TensorReader(self.read, TorchLayout.from_json(probed(self.python, "torch")))

    @property
    def layout(self):
        return PythonLayout.from_json(probed(self.python, "python", "-I"))

    def tensor(self, expression):
        """Evaluate in the target, where the result stays as `kept`, and decode it from memory."""
        return self.tensors.tensor(self.eval(f"(kept := {expression})._cdata"))

    def interpreter(self, read=None, tensors=None):
        tensors = tensors or (lambda: self.tensors)
        return Interpreter(read or self.read, self.layout, self._runtime, tensors)

    def park(self, function):
        return Parked(self, self.eval(f"park({function})"))


class Parked:
    """A thread that waits in `pause()`, and the frame that called it."""

    def __init__(self, target, ident):
        self.target = target
        self.ident = ident
        self.interpreter = target.interpreter()
        self.frames = self.interpreter.frames(ident)
        self.frame = self.frames[1]

    def evaluate(self, expression):
        return self.interpreter.evaluate(self.frame, expression)

    def real(self, expression):
        return self.target.eval(f"eval_in({self.ident}, {expression!r})")


def as_repr(value):
    """What repr() gives for a value that was not cut short."""
    if isinstance(value, Text):
        return value.text
    if isinstance(value, Record):
        assert value.total == len(value.fields)
        text = "{" + ", ".join(f"{key}: {as_repr(item)}" for key, item in value.fields) + "}"
    else:
        assert isinstance(value, Items) and value.total == len(value.items), value
        comma = "," if value.brackets == "()" and value.total == 1 else ""
        text = (", ".join(map(as_repr, value.items)) + comma).join(value.brackets)
    return f"{value.label}({text})" if value.label else text
