"""What a session tells its front end."""

import enum
from collections.abc import Callable
from dataclasses import dataclass

from torchdbg.stack.frames import Frame
from torchdbg.values.model import Value


class State(enum.Enum):
    RUNNING = "running"
    # The agent has parked one thread, and can run code on it.
    PYTHON_STOP = "in a Python stop"
    # gdb holds every thread, and the agent is out of reach.
    NATIVE_STOP = "in a C++ stop"
    GONE = "gone"


class Reason(enum.Enum):
    START = "start"
    ATTACH = "attach"
    BREAKPOINT = "breakpoint"
    # breakpoint() or pdb.set_trace().
    CALL = "call"
    STEP = "step"
    INTERRUPT = "interrupt"
    SIGNAL = "signal"


@dataclass(frozen=True, eq=False)
class Stopped:
    pid: int
    reason: Reason
    tid: int
    # The newest frame. There is none before the script's first line.
    frame: Frame | None
    breakpoints: tuple[int, ...] = ()
    # A signal's name, or the header given to pdb.set_trace().
    detail: str | None = None
    # What the function returned, after `finish`.
    returned: Value | None = None


@dataclass(frozen=True)
class Ended:
    pid: int
    # As a shell gives it, where we can know it.
    status: int | None


@dataclass(frozen=True)
class Evaluated:
    """The late result of an expression that stopped on the way."""

    value: Value


@dataclass(frozen=True)
class Note:
    text: str


Event = Stopped | Ended | Evaluated | Note
Listener = Callable[[Event], None]
