"""A mixed Python/C++ debugger for PyTorch. The interface is the `torchdbg` command.

`import torchdbg.data` gives its checks of a dataset to notebooks and tests.
"""

__all__ = ["data"]
