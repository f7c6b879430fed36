"""Proving a build as a user would: by stopping at a line of RNN.cpp."""

import re
import sys
import tempfile
from pathlib import Path

from torchdbg.debugbuild.checkout import RNN_FILE
from torchdbg.debugbuild.plan import Plan
from torchdbg.errors import TorchdbgError
from torchdbg.process import tools

_SCRIPT = """\
import torch
torch.nn.LSTM(2, 3)(torch.ones(1, 1, 2))
"""
# The overload for a plain tensor comes first.
_LSTM = re.compile(r"> lstm\([^)]*\)\s*\{[^\n]*\n(\s*(//[^\n]*)?\n)*")


def prove(plan: Plan) -> str:
    file = plan.checkout.root / RNN_FILE
    text = file.read_text(errors="replace")
    found = _LSTM.search(text)
    location = f"{file}:{text.count(chr(10), 0, found.end()) + 1}" if found else "at::native::lstm"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "proof.py").write_text(_SCRIPT)
        command = [sys.executable, "-m", "torchdbg", "attach", "--python", str(plan.home.python)]
        command += ["--batch", "-b", location, "-x", "continue", "proof.py"]
        done = tools.run(command, cwd=folder, env=plan.environment(1))
    stop = re.search(r"Breakpoint 1, (at::native::lstm at RNN\.cpp:\d+)", done.stdout)
    if stop is None or done.returncode:
        last = "\n".join((done.stdout + done.stderr).strip().split("\n")[-20:])
        raise TorchdbgError(
            f"it is built, but an LSTM did not stop in RNN.cpp and then finish:\n\n{last}\n\n"
            f"`torchdbg doctor --python {plan.home.python}` checks gdb and ptrace."
        )
    return f"stopped in {stop[1]}"
