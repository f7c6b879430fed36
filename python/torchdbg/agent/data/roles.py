"""Which functions count as steps of a sample's pipeline."""

import dis
import itertools
import os
import sys
from types import CodeType, FrameType

from ..plumbing import AGENT_FOLDER

# The user's functions, and any library's callable objects, are steps wherever they are called.
# A library's function is one only where the user, a dataset or a Compose calls it.
IGNORED, OWN, CALLABLE, ACCESS, FUNCTION = range(5)
CALLS = ("__call__", "forward")
ACCESSES = ("__getitem__", "__getitems__", "__iter__", "__next__")

_GENERATOR, _STARRED = 0x20, 0x04
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
# The rest of torch and NumPy is arithmetic and bookkeeping.
_STEPS_IN_TORCH = (
    "torch/nn/functional.py",
    "torch/serialization.py",
    "torch/utils/data/dataset.py",
)


def _installed_as(file: str) -> str:
    """Its path within site-packages, if it is there."""
    for folder in ("/site-packages/", "/dist-packages/"):
        if folder in file:
            return file.rpartition(folder)[2]
    torch = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or "/torch/")
    return "torch" + file[len(torch) :] if file.startswith(torch + os.sep) else ""


def is_own(file: str) -> bool:
    ours = os.path.dirname(AGENT_FOLDER[:-1]) + os.sep
    return not (_installed_as(file) or file.startswith((*_STANDARD, ours)))


def own_frames(frame: FrameType | None) -> list[FrameType]:
    """This one and its callers, if they are the user's."""
    found = []
    while frame is not None:
        if is_own(frame.f_code.co_filename):
            found.append(frame)
        frame = frame.f_back
    return found


def _role(code: CodeType) -> int:
    name, installed = code.co_name, _installed_as(code.co_filename)
    is_special = name.startswith(("__", "<")) and name not in (*CALLS, *ACCESSES, "<lambda>")
    if is_special or not code.co_flags & 0x01:  # A class's body is no function.
        return IGNORED
    if is_own(code.co_filename):
        # This is how a named tuple is made.
        return IGNORED if (name, code.co_filename) == ("<lambda>", "<string>") else OWN
    if installed.startswith("torch/nn/modules/"):
        return CALLABLE if name == "forward" else IGNORED
    if installed.startswith("torch/") and installed not in _STEPS_IN_TORCH:
        return ACCESS if "/datapipes/iter/" in installed and name in ACCESSES else IGNORED
    if installed.startswith("numpy/"):
        return FUNCTION if name in ("load", "loadtxt") else IGNORED
    if not installed or code.co_filename.startswith(AGENT_FOLDER):
        return IGNORED
    if name in CALLS or name in ACCESSES:
        return CALLABLE if name in CALLS else ACCESS
    is_property = code.co_argcount == 1 and code.co_varnames[0] == "self"
    return IGNORED if name.startswith("_") or is_property else FUNCTION


def _resizes_in_place(code: CodeType) -> bool:
    """ndarray.resize counts references, and before Python 3.12 a traced call holds one more."""
    if "resize" not in code.co_names:
        return False
    is_resizing = False
    for this, following in itertools.pairwise(dis.get_instructions(code)):
        is_resizing = this.argval == "resize" or (is_resizing and "STORE" not in this.opname)
        if is_resizing and this.opname.startswith("CALL") and following.opname == "POP_TOP":
            return True
    return False


class Function:
    """What is worked out once for each code object."""

    __slots__ = ("code", "is_fragile", "misses", "parameters", "receiver", "role", "starred")

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.role = _role(code)
        self.is_fragile = _resizes_in_place(code)
        names = code.co_varnames[: code.co_argcount]
        is_special = code.co_name in ("__call__", *ACCESSES)
        self.receiver = names[0] if names and (names[0] == "self" or is_special) else None
        # What a generator was given is not what it is working on.
        takes = not code.co_flags & _GENERATOR
        self.parameters = names[bool(self.receiver) :][:4] if takes else ()
        has_star = takes and code.co_flags & _STARRED
        self.starred = has_star and code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
        # The calls of it that were no steps, or None once one was.
        self.misses: int | None = 0


# By the id of the code, whose hash is slow.
functions: dict[int, Function] = {}


def learn(code: CodeType) -> Function:
    if len(functions) > 50_000:  # The script makes code as it goes.
        functions.clear()
    function = functions[id(code)] = Function(code)
    return function


_composers: dict[type, bool] = {}


def composes(owner: object) -> bool:
    """Whether it has a list of callables, as Compose does."""
    known = _composers.get(type(owner))
    if known is None:
        attributes = getattr(owner, "__dict__", {}).values()
        lists = (each for each in attributes if type(each) in (list, tuple) and each)
        known = _composers[type(owner)] = any(callable(each[0]) for each in lists)
    return known
