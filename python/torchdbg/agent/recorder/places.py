"""Python stacks as the journal has them: [file, line, function], newest first."""

from collections.abc import Iterator
from types import FrameType

from ..plumbing import AGENT_FOLDER

Place = tuple[str, int, str]

_MOST_FRAMES = 200


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """From this one down, without ours."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(AGENT_FOLDER):
            yield frame
        frame = frame.f_back


def place_of(frame: FrameType, line: int | None = None) -> Place:
    code = frame.f_code
    return code.co_filename, line or frame.f_lineno or 0, getattr(code, "co_qualname", code.co_name)


def stack_from(frame: FrameType | None) -> list[Place]:
    return [place_of(each) for each, _ in zip(callers(frame), range(_MOST_FRAMES), strict=False)]
