"""Our side of the agent in one process."""

import json
import struct
from collections.abc import Callable
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.process.channel import Connection, Message


class Agent:
    """Holds what the agent should be stopping for, and matches its replies to requests."""

    def __init__(self, connection: Connection, hello: Message) -> None:
        self.connection = connection
        self.wake_address: int = hello["wake"]
        self.has_torch: bool = hello["torch"]
        # What to change in a new thread's state to trace it; nothing if that needs no help.
        self.tracing_bytes: list[tuple[int, int]] = hello["tracing_bytes"]
        # Set for a process that only serves multiprocessing, such as "fork server".
        self.helper: str = hello["helper"]
        self.listener_tid: int | None = None
        self.serial = 0
        self.step_serial = 0
        self.applied = 0
        self._urgent_serial = 0
        self._mailbox: tuple[int, int] = hello["mailbox"], hello["mailbox_size"]
        self._state: Message = {
            "breakpoints": [],
            "catches": [],
            "step": None,
            "skip_libraries": True,
            "may_stop": False,
        }
        self._last_request = 0
        self._waiting: dict[int, Callable[[Message], None]] = {}

    @property
    def step_mode(self) -> str | None:
        return self._state["step"] and str(self._state["step"]["mode"])

    @property
    def is_behind(self) -> bool:
        """Whether it lacks orders that could make it stop. A stop too many is only resumed."""
        return self.applied < self._urgent_serial

    def update(self, **changes: Any) -> None:
        state = self._state | changes
        # A step is worked out from the stack as it is now, so an equal one is still new.
        if state != self._state or changes.get("step"):
            self._state = state
            self.serial += 1
            if changes != {"step": None}:
                self._urgent_serial = self.serial
            if "step" in changes:
                self.step_serial = self.serial
            self.connection.send(self._message())

    def step(self, mode: str, thread: int, depth: int) -> None:
        """Step the frame at `depth`.

        over: to its next line, or a caller's.    into: also to a line of a new frame.
        until: as over, to a greater line.        out: back in its caller.
        back: as soon as it runs again.           pause: at any line.
        """
        self.update(step={"mode": mode, "thread": thread, "depth": depth})

    def mail(self) -> tuple[int, bytes]:
        """The state as it goes in the mailbox, and where."""
        text = json.dumps(self._message()).encode()
        address, size = self._mailbox
        if len(text) + 4 > size:
            raise TorchdbgError("there are too many Python breakpoints; delete some")
        return address, struct.pack("<I", len(text)) + text

    def _message(self) -> Message:
        serials = {"serial": self.serial, "step_serial": self.step_serial}
        return {"type": "state", **serials, **self._state}

    def send(self, kind: str) -> None:
        self.connection.send({"type": kind})

    def request(self, kind: str, on_reply: Callable[[Message], None], **fields: Any) -> None:
        """Only a parked thread answers."""
        self._last_request += 1
        self._waiting[self._last_request] = on_reply
        self.connection.send({"type": kind, "id": self._last_request, **fields})

    def take(self, message: Message) -> None:
        """Deal with anything but a stop."""
        if message["type"] == "applied":
            self.applied = message["serial"]
        elif message["type"] == "listening":
            self.listener_tid = message["tid"]
        elif message["type"] == "reply":
            self._waiting.pop(message["id"])(message)
