"""Python frames and objects, read from the memory of a stopped CPython."""

from torchdbg.values.cpython.frames import PyFrame
from torchdbg.values.cpython.interpreter import Interpreter
from torchdbg.values.cpython.layout import PythonLayout

__all__ = ["Interpreter", "PyFrame", "PythonLayout"]
