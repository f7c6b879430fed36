"""The steps that one sample goes through. events.py tells of the calls and the returns."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from . import finite
from .outlines import ARGUMENTS, IMAGE, ROOM, SAMPLE_ROOM, TENSOR, fields, forms, outline
from .roles import ACCESSES, CALLABLE, CALLS, FUNCTION, OWN, Function, composes

# It is given the step, the sample's index, the arguments, and after the call its result.
Hook = Callable[..., None]

RAISED, UNSEEN = object(), object()
_MOST_STEPS = 256
# A function that is called more often for one sample works on its elements.
_MOST_REPEATS = 8
_PROOF = 16
_now = time.perf_counter


class Step:
    """This is made for every call that is followed, so what is usual is left to the class."""

    function: Function
    depth: int
    started: float
    ended: float
    # It is held only while it runs and is traced.
    frame: FrameType | None
    # The type of its `self`.
    owner: type | None = None
    is_dataset = is_in_hook = False
    # Whether the library functions that it calls are steps too.
    leads = True
    # For a library's step, its caller's line. And the line at which it ended.
    site = line = 0
    input: list[Any]
    output: Any = UNSEEN
    # All in them that could be NaN, until the sample is done with.
    input_floats: Sequence[Any] = ()
    output_floats: Sequence[Any] = ()
    arguments: list[Any] | None = None
    # For a library's step in a library's pipeline: its key in `_relayed`.
    link: object = None

    @property
    def name(self) -> str:
        name = self.function.code.co_name
        if self.owner is None:
            return name
        return self.owner.__name__ + f".{name}" * (name not in CALLS)


# How often in a row a step had no steps of its own, and its result went straight on.
_relayed: dict[object, float] = {}


class Trail:
    """One sample's way through the pipeline. With `is_careful`, tensors are read at each step."""

    sample: Any = UNSEEN
    is_cut = False
    # What the hooks took.
    spent = 0.0
    # The last step with a link to have ended, and the id of its result, if that was seen.
    _relay: tuple[Step, int | None] | None = None
    _outermost: tuple[Step, int] | None = None

    def __init__(self, index: Any, is_careful: bool, hooks: tuple[Hook | None, Hook | None]):
        self.index = index
        self.steps: list[Step] = []
        self.open: list[Step] = []
        self._is_careful = is_careful
        self._before, self._after = hooks
        self._repeats: dict[Function, int] = {}

    def enter(self, frame: FrameType, function: Function) -> Step | None:
        """None if this call is no step."""
        role, steps, opened = function.role, self.steps, self.open
        parent = opened[-1] if opened else None
        is_direct = role == OWN or not parent or (parent.leads and frame.f_back is parent.frame)
        if role == FUNCTION and not is_direct:
            return None
        if len(steps) > _MOST_REPEATS and not self._has_room(function):
            return None
        step, variables, owner = Step(), frame.f_locals, None
        if function.receiver:
            owner = variables.get(function.receiver)
            step.owner = type(owner)
            if function.code.co_name in ACCESSES:
                step.is_dataset = not parent or _is_dataset(owner)
        arguments = list(map(variables.get, function.parameters))
        if function.starred:
            arguments += variables.get(function.starred, ())[:4]
        if role != OWN:
            if not (is_direct or step.is_dataset or role == CALLABLE):
                return None
            step.leads = step.is_dataset or (role == CALLABLE and composes(owner))
            if forms[type(owner)] == IMAGE:
                arguments.insert(0, owner)
            if parent and parent.function.role == OWN:
                step.site = parent.frame.f_lineno if parent.frame else 0
            elif parent and not step.leads:
                step.link = function, step.owner, parent.function, parent.owner
        step.function, step.frame, step.depth = function, frame, len(opened)
        floats: list[Any] = []
        given = step.input = []
        for each in arguments:
            # A Subset's indices may be a tensor.
            given.append(outline(_as_index(each) if step.is_dataset else each, floats))
        if floats:
            floats = finite.without_sources(floats)
            step.input_floats = finite.settled(floats, self._is_careful)
        if self._relay and arguments:
            self._pass_on(arguments[0], given[0], floats if len(given) == 1 else ())
        steps.append(step)
        opened.append(step)
        step.started = _now()
        if self._after:
            step.arguments = arguments
        if self._before:
            self._call(self._before, step, arguments)
        return step

    def _has_room(self, function: Function) -> bool:
        repeats = self._repeats[function] = self._repeats.get(function, 0) + 1
        name = function.code.co_name
        if repeats > _MOST_REPEATS and name not in CALLS and name not in ACCESSES:
            return False
        self.is_cut = len(self.steps) >= _MOST_STEPS
        return not self.is_cut

    def leave(self, frame: FrameType, value: Any) -> None:
        if not self.open or self.open[-1].frame is not frame:
            return
        step = self.open.pop()
        step.ended, step.frame, step.output = _now(), None, RAISED
        step.line = frame.f_lineno
        if value is RAISED:
            step.arguments = self._relay = None
            return
        if self._after:
            arguments, step.arguments = step.arguments, None
            self._call(self._after, step, arguments, value)
        floats: list[Any] = []
        step.output = outline(value, floats, ROOM if step.depth else SAMPLE_ROOM)
        if floats:
            step.output_floats = finite.settled(floats, self._is_careful)
        if self._relay:
            self._pass_on(value, step.output, floats)
        if step.link:
            self._relay = step, id(value if self.steps[-1] is step else UNSEEN)
        elif not step.depth:
            # Only a dataset's own method hands over the sample, with nothing in between.
            self._outermost = (step, id(value)) if step.is_dataset else None

    def is_known(self, step: Step) -> bool:
        """Whether its result will be seen going on, so that it need not be traced itself."""
        return _relayed.get(step.link, 0) >= _PROOF and not (self._is_careful or self._after)

    def _pass_on(self, value: Any, made: Any, floats: Sequence[Any]) -> None:
        assert self._relay
        (step, result), self._relay = self._relay, None
        if result is None:
            step.output, step.output_floats = made, floats
        else:
            _relayed[step.link] = (
                _relayed.get(step.link, 0) + 1 if result == id(value) else -math.inf
            )

    def close(self, output: object) -> None:
        """End the innermost step, whose end was not traced."""
        step = self.open.pop()
        step.ended, step.output, step.frame, step.arguments = _now(), output, None, None
        self._relay = (step, None) if self.is_known(step) else None

    def finish(self, sample: Any) -> Sequence[Any]:
        """Take down the sample, and return all in it that could be NaN."""
        while self.open:
            self.close(UNSEEN)
        if self._outermost and self._outermost[1] == id(sample):
            self.sample = self._outermost[0].output
            return self._outermost[0].output_floats
        floats: list[Any] = []
        self.sample = outline(sample, floats, SAMPLE_ROOM)
        return floats

    def let_go(self) -> None:
        for step in self.steps:
            step.input_floats = step.output_floats = ()

    def _call(self, hook: Hook, step: Step, *values: Any) -> None:
        if not step.is_dataset:
            started = _now()
            step.is_in_hook = True
            hook(step, self.index, *values)
            step.is_in_hook = False
            self.spent += _now() - started

    def part(self, index: Any) -> "Trail":
        """One sample's, of a batch that was loaded at once. Its own steps, if they can be told."""
        part = Trail(index, False, (None, None))
        part.steps = self.steps
        for at, step in enumerate(self.steps):
            if step.is_dataset and step.input == [index]:
                inside = itertools.takewhile(lambda s: s.depth > step.depth, self.steps[at + 1 :])  # noqa: B023
                part.steps = [step, *inside]
                break
        return part

    def told(self) -> dict[str, Any]:
        """For the journal. NaN is marked only until `let_go`."""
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
            "line": step.line or code.co_firstlineno,
            "site": step.site,
            "depth": step.depth,
            "is_own": step.function.role == OWN,
            "is_dataset": step.is_dataset,
            "input": list(fields((ARGUMENTS, None, None, step.input))),
            "output": list(fields(step.output)) if has_output else [],
            "raised": step.output is RAISED,
            "hook_raised": step.is_in_hook,
            "seconds": step.ended - step.started,
            "spoilt_input": finite.is_spoilt(step.input_floats, as_argument=True),
            "spoilt_output": finite.is_spoilt(step.output_floats),
        }


def _is_dataset(owner: object) -> bool:
    return sys.modules["torch.utils.data.dataset"].Dataset in type(owner).__mro__


def _as_index(value: Any) -> Any:
    is_number = forms[type(value)] == TENSOR and not value.ndim and not value.is_floating_point()
    return value.item() if is_number and value.is_cpu else value
