"""Python frames that only pass a call along. Stacks fold them, and stepping passes through."""

import os

AGENT_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
EVALUATION_FILE = "<torchdbg>"
# The kind of our own frames.
AGENT = "torchdbg"

_MODULE_CALL = frozenset(["_wrapped_call_impl", "_call_impl", "inner"])


def plumbing_kind(file: str, function: str) -> str | None:
    if file.startswith(AGENT_FOLDER):
        return AGENT
    if file.startswith("<frozen importlib"):
        return "import"
    if file == "<frozen runpy>" or file.endswith("/runpy.py"):
        return "runpy"
    if file.endswith("/torch/nn/modules/module.py") and function.rpartition(".")[2] in _MODULE_CALL:
        return "Module.__call__"
    return None
