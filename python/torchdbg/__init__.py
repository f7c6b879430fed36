"""A mixed Python/C++ debugger for PyTorch. The interface is the `torchdbg` command."""

__all__: list[str] = []
