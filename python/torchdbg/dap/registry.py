"""The table of requests. Each is declared with the capabilities that announce it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torchdbg.dap.arguments import Arguments
from torchdbg.dap.wire import Message

if TYPE_CHECKING:
    from torchdbg.dap.adapter import Adapter

Handler = Callable[["Adapter", Arguments], Message | None]


@dataclass(frozen=True)
class Request:
    run: Handler
    # Whether the editor should put a failure in front of the user.
    is_shown: bool


REQUESTS: dict[str, Request] = {}
CAPABILITIES: Message = {}


def request(
    command: str, is_shown: bool = False, **capabilities: Any
) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        REQUESTS[command] = Request(run, is_shown)
        CAPABILITIES.update(capabilities)
        return run

    return register
