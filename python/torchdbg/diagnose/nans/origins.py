"""The check's entries, as csrc/nan/scene.cpp and the agent's fallback write them."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torchdbg.agent.recorder.record import Record
from torchdbg.operators.calls import Place

Json = dict[str, Any]

KINDS = ("NaN", "inf", "-inf")


@dataclass(frozen=True)
class Operand:
    name: str
    # None for a Python number.
    dtype: str | None
    shape: tuple[int, ...]
    # Of each of KINDS.
    counts: tuple[int, ...]
    # The element behind the first bad one of the result, where just one is.
    value: complex | None
    # Otherwise, the least and the greatest that are finite.
    range: tuple[float, float] | None
    # Why there is neither: "overwritten" or "unreadable".
    missing: str | None

    @classmethod
    def from_json(cls, data: Json) -> "Operand":
        return cls(
            (data["name"] or "") + (f"[{data['item']}]" if "item" in data else ""),
            data.get("dtype"),
            tuple(data.get("shape", ())),
            tuple(data.get("counts", (0, 0, 0))),
            complex(*data["value"]) if "value" in data else None,
            (data["range"][0], data["range"][1]) if "range" in data else None,
            data.get("missing"),
        )


@dataclass(frozen=True)
class Origin:
    """Where values that are not finite began, or where an inf became NaN."""

    # One of the agent's CAUSES.
    cause: str
    # Its turn in its process, if the native check counted it.
    number: int
    # Whether it is where `attach --nan` first stops.
    is_first_stop: bool
    time: float
    # The optimizer's steps before it, and the rounds of a forward and a backward pass.
    steps: int
    rounds: int
    is_training: bool
    is_after_backward: bool
    record: Record | None
    name: str | None
    overload: str
    # In backward: the node, and the place that made it. Then `place` is a Python backward's line.
    node: str | None
    forward: Place | None
    place: Place | None
    # The result, or the argument that came with the values.
    subject: Operand
    index: tuple[int, ...] | None
    inputs: tuple[Operand, ...]
    # The titles of the operators that ran inside it, and the addresses of its CPU kernels.
    inner: tuple[str | int, ...]
    fingerprint: int | None

    @classmethod
    def from_json(cls, data: Json) -> "Origin":
        name, overload = data.get("operator") or (None, "")
        record, index = bytes.fromhex(data["record"]), data.get("index")
        return cls(
            cause=data["cause"],
            number=data.get("number", 0),
            is_first_stop=bool(data.get("is_first_stop")),
            time=data["nanoseconds"] / 1e9,
            steps=data["steps"],
            rounds=data["rounds"],
            is_training=bool(data["is_training"]),
            is_after_backward=bool(data["is_after_backward"]),
            record=Record.from_buffer_copy(record) if record else None,
            name=name,
            overload=overload,
            node=data["node"] and data["node"].rpartition(" ")[2].rpartition("::")[2],
            forward=_place(data.get("forward")),
            place=_place(data.get("place")),
            subject=Operand.from_json(data["subject"]),
            index=None if index is None else tuple(index),
            inputs=tuple(map(Operand.from_json, data.get("inputs", ()))),
            inner=tuple(
                each if isinstance(each, int) else ".".join(filter(None, each))
                for each in data.get("inner", ())
            ),
            fingerprint=data.get("fingerprint"),
        )

    @property
    def title(self) -> str:
        return ".".join(filter(None, (self.name, self.overload)))

    @property
    def base_name(self) -> str:
        """As "div" for aten::div_."""
        return (self.name or "").rpartition("::")[2].strip("_")

    @property
    def line(self) -> Place | None:
        return self.place or self.forward


@dataclass(frozen=True)
class Story:
    """One entry that has origins."""

    # "harm"; "suspicion", which a loss scaler may excuse; "sent"; or, at a stop, "origin".
    kind: str
    pid: int
    has_optimizer: bool
    steps: int
    rounds: int
    # Oldest first. Before the culprit comes a mask, and after it the turn from inf to NaN.
    origins: tuple[Origin, ...]
    position: int
    # One of the agent's SINKS, and where that was.
    sink: str | None
    place: Place | None
    fingerprint: int | None

    @classmethod
    def from_json(cls, data: Json) -> "Story":
        return cls(
            data["kind"],
            data["pid"],
            bool(data["has_optimizer"]),
            data["steps"],
            data["rounds"],
            tuple(map(Origin.from_json, data["origins"])),
            data["culprit"],
            data.get("sink"),
            _place(data.get("place")),
            data.get("fingerprint"),
        )

    @property
    def culprit(self) -> Origin:
        return self.origins[self.position]

    @property
    def mask(self) -> Origin | None:
        return self.origins[0] if self.position else None

    @property
    def turn(self) -> Origin | None:
        return self.origins[-1] if self.position < len(self.origins) - 1 else None


def entries_in(data: bytes) -> Iterator[Json]:
    for line in data.split(b"\n"):
        with contextlib.suppress(ValueError):  # A full disk cuts a line short.
            yield json.loads(line.decode(errors="surrogateescape"))


def _place(data: Json | None) -> Place | None:
    return Place(**data) if data else None
