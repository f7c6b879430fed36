"""Makes torchdbg importable in gdb, without the rest of the environment it is installed in."""

import builtins
import importlib
import importlib.util
import sys
from pathlib import Path


def _boot() -> None:
    package = Path(__file__).parents[2]
    spec = importlib.util.spec_from_file_location("torchdbg", package / "__init__.py")
    assert spec is not None
    sys.modules["torchdbg"] = importlib.util.module_from_spec(spec)
    vars(builtins)["torchdbg_serve"] = importlib.import_module("torchdbg.gdb.inside.server").serve


_boot()
