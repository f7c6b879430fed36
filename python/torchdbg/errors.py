"""Errors meant for the user. Each message names the cause and, where there is one, the fix."""


class TorchdbgError(Exception):
    """Something we were asked to do could not be done."""

    exit_status = 1


class UsageError(TorchdbgError):
    """The call itself was wrong."""

    exit_status = 2


class Cancelled(TorchdbgError):
    """The user interrupted a long operation."""

    def __init__(self) -> None:
        super().__init__("interrupted")
