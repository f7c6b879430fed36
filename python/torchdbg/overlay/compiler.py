"""Running g++."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay import macro_lines
from torchdbg.process import tools

VARIABLE = "TORCHDBG_CXX"


class CompileError(TorchdbgError):
    """Its text is the compiler's first complaint."""


@dataclass(frozen=True)
class Compiler:
    path: str
    version: str

    @classmethod
    def find(cls) -> "Compiler":
        name = os.environ.get(VARIABLE) or "g++"
        path = shutil.which(name)
        if path is None:
            raise TorchdbgError(
                f"source lines need a compiler, and {name} was not found. "
                f"Install it (`apt install g++`), or name one in {VARIABLE}."
            )
        answer = tools.run([path, "-dumpfullversion"])
        if answer.returncode or not re.fullmatch(r"[\d.]+\n", answer.stdout):
            raise TorchdbgError(f"{path} is not GCC's g++. Name one that is in {VARIABLE}.")
        return cls(path, answer.stdout.strip())

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    def run(self, arguments: Sequence[str | Path], scratch: Path | None = None) -> str:
        environment = os.environ | {"LC_ALL": "C"} | ({"TMPDIR": str(scratch)} if scratch else {})
        done = tools.run([self.path, *map(str, arguments)], env=environment)
        if done.returncode:
            first = re.search(r".*(error|Error:|undefined reference).*", done.stderr)
            reason = first[0] if first else done.stderr.strip() or f"exit status {done.returncode}"
            raise CompileError(reason[:1000])
        return done.stdout

    def assemble(self, flags: Sequence[str], source: Path, scratch: Path) -> str:
        """The file's assembly, with lines for the statements inside dispatch macros too."""
        text = _read(source)
        marked = macro_lines.mark(text)
        if marked != text:
            copy = scratch / source.name
            _write(copy, f"#line 1 {_c_string(source)}\n{marked}")
            expanded = self.run([*flags, "-iquote", source.parent, "-E", copy])
            # The first marker names the compilation unit.
            expanded = f"# 0 {_c_string(source)}\n" + expanded.partition("\n")[2]
            source = scratch / "expanded.ii"
            _write(source, macro_lines.expand_marks(expanded))
        self.run([*flags, "-S", source, "-o", scratch / "plain.s"], scratch)
        return _read(scratch / "plain.s")

    def headers(self, flags: Sequence[str], source: Path) -> tuple[list[Path], list[str]]:
        """The headers that a file includes, and the names of those that cannot be found."""
        rule = self.run([*flags, "-M", "-MG", "-MT", "target", source]).replace("\\\n", " ")
        names = [
            re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")
            for word in re.findall(r"(?:\\ |[^ \n])+", rule)[2:]
        ]
        found = [Path(os.path.normpath(name)) for name in names if os.path.isabs(name)]
        return found, [name for name in names if not os.path.isabs(name)]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape")


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="surrogateescape")


def _c_string(path: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(path)).replace("\n", "\\n") + '"'
