"""Linking rewritten assembly into a library."""

from pathlib import Path

from torchdbg.overlay.binding import ROOTS_SYMBOL
from torchdbg.overlay.compiler import Compiler
from torchdbg.symbols.binary import Binary

# Every name is resolved at load, so that a missing one fails before any function is patched.
_OPTIONS = "-Wl,--gc-sections,--no-undefined,--as-needed,--build-id,-z,now"


def link(
    compiler: Compiler, assembly: str, libraries: list[Path], scratch: Path, output: Path
) -> Binary:
    """The result exports nothing of the file's, and keeps only what its roots lead to."""
    (scratch / "bound.s").write_text(assembly, encoding="utf-8", errors="surrogateescape")
    (scratch / "exports").write_text(f"{{ global: {ROOTS_SYMBOL}; local: *; }};")
    flags = ["-shared", "-pthread", _OPTIONS, "-Xlinker", f"--version-script={scratch / 'exports'}"]
    compiler.run([*flags, scratch / "bound.s", *libraries, "-o", output], scratch)
    return Binary(output)
