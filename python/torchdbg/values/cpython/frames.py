"""The Python frames of a thread, and where each one runs on the C stack."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from torchdbg.values.cpython.lines import line_at
from torchdbg.values.cpython.objects import Objects
from torchdbg.values.memory import ReadError

UNTAGGED = ~3  # A frame may keep flags in the low bits of its references.
_OWNED_BY_GENERATOR, _OWNED_BY_EVALUATOR = 1, 3
_STATE_SIZE = 512  # No thread state with such records is larger.


@dataclass(frozen=True)
class PyFrame:
    function: str
    file: str
    line: int
    """0 at the few instructions that belong to no line."""
    address: int
    """0 for an entry that stands for a broken part of the chain."""
    stack_address: int
    """On the C stack, inside the call of _PyEval_EvalFrameDefault that runs this frame."""


@dataclass
class _Code:
    function: str
    file: str
    first_line: int
    first_traceable: int
    table: bytes
    lines: dict[int, int] = field(default_factory=dict)


def _unreadable(stack_address: int) -> PyFrame:
    return PyFrame("<unreadable frames>", "", 0, 0, stack_address)


class Frames:
    def __init__(self, objects: Objects, runtime_address: int) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._runtime = runtime_address
        self._codes: dict[int, _Code] = {}

    def states(self) -> dict[int, int]:
        """The address of each thread state, and its thread's ident."""
        layout, word = self._layout, self._memory.word
        first = word(self._runtime + layout.runtime_interpreters)
        return {
            state: word(state + layout.thread_ident)
            for interpreter in self._chain(first, layout.interpreter_next)
            for state in self._chain(
                word(interpreter + layout.interpreter_threads), layout.thread_next
            )
        }

    def of_thread(self, thread_ident: int) -> list[PyFrame]:
        # A thread has one state in each interpreter that it has entered.
        states = self.states().items()
        stacks = [self._of_state(state) for state, ident in states if ident == thread_ident]
        newest_first = sorted(filter(None, stacks), key=lambda stack: stack[0].stack_address)
        return [frame for stack in newest_first for frame in stack]

    def _of_state(self, state: int) -> list[PyFrame]:
        layout, word = self._layout, self._memory.word
        record = 0 if layout.thread_cframe is None else word(state + layout.thread_cframe)
        frames = self._walk(state, record)
        if frames and not frames[0].address and layout.cframe_frame is not None:
            # The evaluator links its record in a few instructions before it fills it in.
            assert layout.cframe_previous is not None
            with contextlib.suppress(ReadError):
                older = self._walk(state, word(record + layout.cframe_previous))
                return [_unreadable(record), *older]
        return frames

    def _walk(self, state: int, record: int) -> list[PyFrame]:
        frames: list[PyFrame] = []
        try:
            for address, stack_address in self._placed(state, record):
                if frame := self._frame(address, stack_address):
                    frames.append(frame)
        except ReadError:
            frames.append(_unreadable(frames[-1].stack_address if frames else 0))
        return frames

    def _placed(self, state: int, record: int) -> Iterator[tuple[int, int]]:
        """Each frame's address, and its address on the C stack.

        `record` is the newest _PyCFrame, where there are any: one for each call of the evaluator.
        """
        layout, word = self._layout, self._memory.word
        if layout.thread_frame is not None:
            newest = word(state + layout.thread_frame)
        else:
            assert layout.cframe_frame is not None
            newest = word(record + layout.cframe_frame)
        chain = self._chain(newest, layout.frame_previous)
        if layout.has_shims:
            return self._placed_by_shims(chain)
        assert layout.cframe_previous is not None
        # The last record is part of the thread state. It runs no frames, and its link may be junk.
        linked = self._chain(record, layout.cframe_previous)
        records = list(takewhile(lambda address: not 0 <= address - state < _STATE_SIZE, linked))
        if layout.cframe_frame is None:
            return self._placed_one_each(chain, records)
        return self._placed_in_runs(chain, {word(r + layout.cframe_frame): r for r in records})

    def _placed_by_shims(self, chain: Iterator[int]) -> Iterator[tuple[int, int]]:
        run: list[int] = []
        shim = 0
        try:
            for address in chain:
                if self._owner(address) < _OWNED_BY_EVALUATOR:
                    run.append(address)
                    continue
                shim = address
                yield from ((frame, shim) for frame in run)
                run = []
        except ReadError:
            yield from ((frame, shim) for frame in run)
            raise
        yield from ((frame, shim) for frame in run)

    @staticmethod
    def _placed_one_each(chain: Iterator[int], records: list[int]) -> Iterator[tuple[int, int]]:
        frames: list[int] = []
        try:
            frames.extend(chain)
        except ReadError:
            yield from zip(frames, records, strict=False)
            raise
        # Match from the oldest, since the newest call may have pushed only one of the two.
        for position, address in enumerate(frames, len(records) - len(frames)):
            yield address, records[max(position, 0)] if records else 0

    @staticmethod
    def _placed_in_runs(chain: Iterator[int], heads: dict[int, int]) -> Iterator[tuple[int, int]]:
        record = 0
        for address in chain:
            record = heads.get(address, record)
            yield address, record

    def _frame(self, address: int, stack_address: int) -> PyFrame | None:
        """None for a frame that has not reached its first line, which Python hides too."""
        layout = self._layout
        code_address = self._memory.word(address + layout.frame_code) & UNTAGGED
        code = self._code(code_address)
        if layout.code_start is None:
            position = self._memory.signed(address + layout.frame_position, 4)
        else:
            instruction = self._memory.word(address + layout.frame_position)
            position = (instruction - code_address - layout.code_start) // 2
            if position < code.first_traceable and self._owner(address) != _OWNED_BY_GENERATOR:
                return None
        if position not in code.lines:
            code.lines[position] = line_at(
                code.table, code.first_line, position, has_columns=layout.code_has_columns
            )
        return PyFrame(code.function, code.file, code.lines[position], address, stack_address)

    def _owner(self, frame: int) -> int:
        assert self._layout.frame_owner is not None
        return self._memory.unsigned(frame + self._layout.frame_owner, 1)

    def _code(self, address: int) -> _Code:
        if address not in self._codes:
            layout, memory, objects = self._layout, self._memory, self._objects
            if memory.c_string(memory.word(objects.type_of(address) + layout.type_name)) != "code":
                raise ReadError(f"no code object at {address:#x}")
            traceable = layout.code_first_traceable
            self._codes[address] = _Code(
                function=objects.string(memory.word(address + layout.code_name)),
                file=objects.string(memory.word(address + layout.code_file)),
                first_line=memory.signed(address + layout.code_first_line, 4),
                first_traceable=0 if traceable is None else memory.signed(address + traceable, 4),
                table=objects.byte_string(memory.word(address + layout.code_lines)),
            )
        return self._codes[address]

    def _chain(self, address: int, link: int) -> Iterator[int]:
        seen = set()
        while address:
            if address in seen:
                raise ReadError(f"the interpreter's list at {address:#x} loops")
            seen.add(address)
            yield address
            address = self._memory.word(address + link)
