"""The steps that one sample goes through. events.py tells of the calls and the returns."""

import itertools
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import finite
from .outlines import ARGUMENTS, IMAGE, fields, forms, outline
from .roles import ACCESS, ACCESSES, CALLABLE, CALLS, FUNCTION, OWN, Function, composes

# It is given the step, the sample's index, the arguments, and after the call its result.
Hook = Callable[..., None]

RAISED, UNSEEN = object(), object()
_MOST_STEPS = 256
# A function that is called more often for one sample works on its elements.
_MOST_REPEATS = 8
_now = time.perf_counter


class Step:
    __slots__ = (
        *("arguments", "depth", "ended", "frame", "function", "input", "input_floats"),
        *("is_dataset", "leads", "line", "output", "output_floats", "owner", "site", "started"),
    )
    function: Function
    # The type of its `self`.
    owner: type | None
    depth: int
    is_dataset: bool
    # Whether the library functions that it calls are steps too.
    leads: bool
    # Its caller's line, and the line at which it ended.
    site: int
    line: int
    input: Any
    output: Any
    # Their places in the trail's `floats`.
    input_floats: slice
    output_floats: slice
    started: float
    ended: float
    # These two are held only while it runs.
    frame: FrameType | None
    arguments: list[Any] | None

    @property
    def name(self) -> str:
        name = self.function.code.co_name
        if self.owner is None:
            return name
        return self.owner.__name__ + f".{name}" * (name not in CALLS)


class Trail:
    """One sample's way through the pipeline. With `is_careful`, tensors are read at each step."""

    def __init__(self, index: Any, is_careful: bool, hooks: tuple[Hook | None, Hook | None]):
        self.index = index
        self.steps: list[Step] = []
        self.open: list[Step] = []
        self.floats: list[Any] = []
        self.sample: Any = UNSEEN
        self.is_cut = False
        # What the hooks took.
        self.spent = 0.0
        self._is_careful = is_careful
        self._before, self._after = hooks
        self._repeats: dict[Function, int] = {}

    def enter(self, frame: FrameType, function: Function) -> bool:
        """Return whether this call is a step."""
        role, parent = function.role, self.open[-1] if self.open else None
        is_direct = parent is None or (parent.leads and frame.f_back is parent.frame)
        if role == FUNCTION and not is_direct:
            return False
        repeats = self._repeats[function] = self._repeats.get(function, 0) + 1
        name = function.code.co_name
        if repeats > _MOST_REPEATS and name not in CALLS and name not in ACCESSES:
            return False
        if len(self.steps) >= _MOST_STEPS:
            self.is_cut = True
            return False
        variables = frame.f_locals
        owner = variables.get("self") if function.is_method else None
        is_dataset = name in ACCESSES and (parent is None or _is_dataset(owner))
        if role == ACCESS and not (is_dataset or is_direct):
            return False
        arguments = [variables.get(each) for each in function.parameters]
        if function.starred:
            arguments += variables.get(function.starred, ())[:4]
        if role == FUNCTION and forms[type(owner)] == IMAGE:
            arguments.insert(0, owner)

        step = Step()
        step.function, step.frame, step.depth = function, frame, len(self.open)
        step.owner = None if owner is None else type(owner)
        step.is_dataset = is_dataset
        step.leads = role == OWN or is_dataset or (role == CALLABLE and composes(owner))
        step.site = parent.frame.f_lineno if parent and parent.frame else 0
        step.line = function.code.co_firstlineno
        floats = self.floats
        start = len(floats)
        step.input = [outline(each, floats) for each in arguments]
        step.input_floats = self._gathered(start)
        step.output, step.output_floats = UNSEEN, slice(0)
        step.arguments = arguments if self._after else None
        self.steps.append(step)
        self.open.append(step)
        step.started = _now()
        if self._before:
            self._call(self._before, step, arguments)
        return True

    def leave(self, frame: FrameType, value: Any) -> None:
        if not self.open or self.open[-1].frame is not frame:
            return
        step = self.open[-1]
        step.line = frame.f_lineno or step.line
        arguments = step.arguments
        self.close(RAISED)
        if value is not RAISED:
            if self._after:
                self._call(self._after, step, arguments, value)
            start = len(self.floats)
            step.output = outline(value, self.floats)
            step.output_floats = self._gathered(start)

    def close(self, output: object) -> None:
        """End the innermost step."""
        step = self.open.pop()
        step.ended, step.output, step.frame, step.arguments = _now(), output, None, None

    def _gathered(self, start: int) -> slice:
        end = len(self.floats)
        if end > start:
            finite.settle(self.floats, start, self._is_careful)
        return slice(start, end)

    def _call(self, hook: Hook, step: Step, *values: Any) -> None:
        if not step.is_dataset:
            started = _now()
            hook(step, self.index, *values)
            self.spent += _now() - started

    def part(self, index: Any) -> "Trail":
        """One sample's, of a batch that was loaded at once. Its own steps, if they can be told."""
        part = Trail(index, False, (None, None))
        part.steps, part.floats = self.steps, self.floats
        for at, step in enumerate(self.steps):
            if step.is_dataset and step.input == [index]:
                inside = itertools.takewhile(lambda s: s.depth > step.depth, self.steps[at + 1 :])  # noqa: B023
                part.steps = [step, *inside]
                break
        return part

    def told(self) -> dict[str, Any]:
        """For the journal. NaN is marked only while `floats` is still held."""
        sample = None if self.sample is UNSEEN else list(fields(self.sample))
        steps = list(map(self._told, self.steps))
        return {"index": self.index, "sample": sample, "steps": steps, "is_cut": self.is_cut}

    def _told(self, step: Step) -> dict[str, Any]:
        code, has_output = (
            step.function.code,
            step.output is not RAISED and step.output is not UNSEEN,
        )
        return {
            "name": step.name,
            "file": code.co_filename,
            "first_line": code.co_firstlineno,
            "line": step.line,
            "site": step.site,
            "depth": step.depth,
            "is_own": step.function.role == OWN,
            "is_dataset": step.is_dataset,
            "input": list(fields((ARGUMENTS, None, None, step.input))),
            "output": list(fields(step.output)) if has_output else [],
            "raised": step.output is RAISED,
            "seconds": step.ended - step.started,
            "spoilt_input": finite.is_spoilt(self.floats[step.input_floats], as_argument=True),
            "spoilt_output": finite.is_spoilt(self.floats[step.output_floats]),
        }


def _is_dataset(owner: object) -> bool:
    return sys.modules["torch.utils.data.dataset"].Dataset in type(owner).__mro__
