"""Tensor printers for a gdb that is not ours. All but this file runs in that gdb's Python.

It has no numpy, and neither torchdbg's dependencies nor its compiled module.
"""

from pathlib import Path

SCRIPT = Path(__file__).with_name("gdbinit.py")


def load_command(script: object = SCRIPT) -> str:
    """gdb takes the rest of the line as the name, so quotes would be part of it."""
    return f"source {script}"
