"""Python frames that only pass a call along. Stacks fold them, and stepping passes through."""

import os

AGENT_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
EVALUATION_FILE = "<torchdbg>"
# The kind of our own frames.
AGENT = "torchdbg"

# A PyTorch that is installed in place is known by its own folders.
_LIBRARY_FOLDERS = (
    *("/site-packages/", "/dist-packages/", "/lib/python3.", "/lib64/python3."),
    *(f"/torch/{name}" for name in ("_", "autograd/", "distributed/", "functional.py", "nn/")),
    *(f"/torch/{name}" for name in ("multiprocessing/", "optim/", "utils/")),
)
_MODULE_CALL = frozenset(["_wrapped_call_impl", "_call_impl", "inner"])


def is_users(file: str) -> bool:
    """Whether it is neither a package's, the standard library's nor ours."""
    is_library = any(each in file for each in _LIBRARY_FOLDERS) or file.startswith(
        ("<", AGENT_FOLDER)
    )
    return bool(file) and not is_library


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
