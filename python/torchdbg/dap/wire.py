"""The protocol's framing: a Content-Length header, a blank line, and JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]

_LONGEST_HEADER = 4096
_LONGEST_BODY = 1 << 26
_HEADER_END = re.compile(rb"\r?\n\r?\n")
_LENGTH = re.compile(rb"content-length[ \t]*:[ \t]*([0-9]{1,18})[ \t]*\r?$", re.I | re.M)


@dataclass(frozen=True)
class Malformed:
    reason: str


def encode(message: Message) -> bytes:
    body = json.dumps(message, allow_nan=False).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


class Decoder:
    """After bytes that are not a message, it goes on from the next header."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._length: int | None = None

    def feed(self, data: bytes) -> Iterator[Message | Malformed]:
        self._pending += data
        while True:
            if self._length is not None:
                if len(self._pending) < self._length:
                    return
                length, self._length = self._length, None
                yield _parsed(self._take(length))
            elif end := _HEADER_END.search(self._pending):
                lengths = _LENGTH.findall(self._take(end.end()))
                if not lengths:
                    yield Malformed("a header has no valid Content-Length")
                elif int(lengths[-1]) > _LONGEST_BODY:
                    yield Malformed(f"a message is longer than {_LONGEST_BODY >> 20} MiB")
                else:
                    self._length = int(lengths[-1])
            else:
                del self._pending[:-_LONGEST_HEADER]
                return

    def _take(self, count: int) -> bytes:
        taken = bytes(self._pending[:count])
        del self._pending[:count]
        return taken


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parsed(body: bytes) -> Message | Malformed:
    try:
        message = json.loads(body.decode(), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return Malformed(f"a message is not JSON: {error}")
    return message if isinstance(message, dict) else Malformed("a message is not a JSON object")
