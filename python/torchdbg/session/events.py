"""What a session tells its front end."""

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from torchdbg.operators.calls import Call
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
    SAMPLE = "sample"
    SIGNAL = "signal"
    EXCEPTION = "exception"


class Catch(enum.Enum):
    """The errors that a process can stop at."""

    # A Python exception that ends a thread, a process or a worker's task.
    UNCAUGHT = "uncaught"
    # Any Python exception, as it first comes to the user's own code.
    RAISED = "raised"
    # A c10::Error, as C++ throws it.
    THROWN = "thrown"
    # An operator that makes a NaN or inf.
    NAN = "nan"


@dataclass(frozen=True)
class Raised:
    catch: Catch
    type: str
    message: str
    traceback: str = ""
    # For an uncaught one, the frames that it has ended, newest first. They stand for the stack.
    frames: tuple[Frame, ...] = ()
    # Its type and message, and those of its causes. A worker's traceback is quoted there.
    chain: str = ""
    ends_process: bool = False
    # A worker hands it to its parent, which may well catch it.
    is_passed: bool = False


@dataclass(frozen=True)
class Returned:
    value: Value
    # The operator whose result it is, if it is not a function's.
    operator: str | None = None


@dataclass(frozen=True)
class Change:
    """Of watched elements: the first that changed, and how many did."""

    number: int
    expression: str
    index: tuple[int, ...]
    old: str
    new: str
    count: int
    # False if it was only noticed as the next operator began.
    is_caught: bool


@dataclass(frozen=True, eq=False)
class Stopped:
    pid: int
    reason: Reason
    tid: int
    # The newest frame. There is none before the script's first line.
    frame: Frame | None
    breakpoints: tuple[int, ...] = ()
    # A signal's name, the header given to pdb.set_trace(), or why a step found no lines.
    detail: str | None = None
    # What the function returned, after `finish`.
    returned: Returned | None = None
    # The operators and nodes that the thread is in, outermost first, as far as they are known.
    calls: tuple[Call, ...] = ()
    # The one whose implementation a step has just entered.
    entered: Call | None = None
    changes: tuple[Change, ...] = ()
    raised: Raised | None = None
    # What a loader was doing in the process, such as "index 5".
    doing: str = ""
    when: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Ended:
    pid: int
    # As a shell gives it, where we can know it.
    status: int | None


@dataclass(frozen=True)
class Evaluated:
    """The late result of an expression that stopped on the way."""

    value: Value
    pid: int


@dataclass(frozen=True)
class Logged:
    """A logpoint's values. Their memory can be read only until the listener returns."""

    pid: int
    number: int
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Note:
    text: str


Event = Stopped | Ended | Evaluated | Logged | Note
Listener = Callable[[Event], None]
