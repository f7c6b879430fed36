"""Linking rewritten assembly into a library."""

import re
from pathlib import Path

from torchdbg.overlay.binding import ROOTS_SYMBOL
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.flags import host_imports
from torchdbg.symbols.binary import Binary

# Every name is resolved at load, so that a missing one fails before any function is patched.
# Constant data stays writable, since the overlay's initialiser finishes its pointers.
_OPTIONS = "-Wl,--gc-sections,--no-undefined,--build-id,-z,now,-z,norelro"


def link(
    compiler: Compiler,
    assembly: str,
    host: Binary,
    libraries: list[Path],
    imports: set[str],
    scratch: Path,
    output: Path,
) -> Binary:
    """The result exports nothing of the file's, and keeps only what its roots lead to."""
    (scratch / "bound.s").write_text(assembly, encoding="utf-8", errors="surrogateescape")
    (scratch / "exports").write_text(f"{{ global: {ROOTS_SYMBOL}; local: *; }};")
    flags = ["-shared", "-pthread", _OPTIONS, "-Xlinker", f"--version-script={scratch / 'exports'}"]
    flags += [f"-Wl,--ignore-unresolved-symbol={name}" for name in _left_to_loader(host, imports)]
    inputs: list[str | Path] = [scratch / "bound.s"]
    for path in libraries:
        # The host brings its own dependencies into the overlay's reach.
        inputs += ["-Wl,--no-as-needed" if path == host.path else "-Wl,--as-needed", path]
    compiler.run([*flags, *inputs, "-Wl,--as-needed", "-ldl", "-o", output], scratch)
    return Binary(output)


def _left_to_loader(host: Binary, imports: set[str]) -> list[str]:
    """The interpreter's names, and those that the host itself takes from other libraries."""
    known = host_imports(host)
    return sorted(name for name in imports if name.encode() in known or re.match(r"_?Py", name))
