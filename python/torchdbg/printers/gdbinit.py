"""`source` this file in gdb to have tensors printed readably."""


def _load_torchdbg_printers() -> None:
    # gdb runs this in the namespace that all its scripts share, so the imports stay in here.
    import importlib
    import importlib.util
    import sys
    from pathlib import Path

    if "torchdbg" not in sys.modules:
        package = Path(__file__).resolve().parent.parent
        spec = importlib.util.spec_from_file_location("torchdbg", package / "__init__.py")
        assert spec is not None
        sys.modules["torchdbg"] = importlib.util.module_from_spec(spec)
    if sys.hexversion < 0x030A0000:
        sys.stderr.write("torchdbg's printers need a gdb with Python 3.10 or later\n")
    else:
        importlib.import_module("torchdbg.printers.lookup")


_load_torchdbg_printers()
