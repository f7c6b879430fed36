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
_MOST_HEAP = 512 << 20
_COMPLAINT = re.compile(r".*(: (fatal )?error|Error:|undefined reference).*")
_NO_HEADER = re.compile(r"(.*?:\d+)(?::\d+)?: fatal error: (.*): No such file or directory")


class CompileError(TorchdbgError):
    """Its text is the compiler's first complaint."""


class MissingHeader(CompileError):
    def __init__(self, complaint: str, place: str, name: str) -> None:
        super().__init__(complaint)
        self.place, self.name = place, name


@dataclass(frozen=True)
class Preprocessed:
    text: str
    headers: list[Path]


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
            raise _failure(done.stderr, done.returncode)
        return done.stdout

    def preprocess(
        self, flags: Sequence[str], source: Path, text: bytes, scratch: Path
    ) -> Preprocessed:
        """`text` as if it were in `source`, with marks on the statements in dispatch macros."""
        output, rule = scratch / "marked.ii", scratch / "rule"
        options: list[str | Path] = ["-E", "-o", output, "-MD", "-MT", "target", "-MF", rule]
        self.run([*flags, *_stand_in(source, text, scratch), *options], scratch)
        headers = [Path(os.path.abspath(name)) for name in _prerequisites(_read(rule))]
        # The first marker names the compilation unit.
        expanded = f"# 0 {_c_string(source)}\n" + _read(output).partition("\n")[2]
        return Preprocessed(expanded, headers)

    def missing_headers(
        self, flags: Sequence[str], source: Path, text: bytes, scratch: Path
    ) -> list[str]:
        rule = self.run([*flags, *_stand_in(source, text, scratch), "-M", "-MG", "-MT", "target"])
        return [name for name in _prerequisites(rule) if not os.path.isabs(name)]

    def assemble(self, flags: Sequence[str], source: Preprocessed, scratch: Path) -> str:
        _write(scratch / "expanded.ii", macro_lines.expand_marks(source.text))
        files: list[str | Path] = [scratch / "expanded.ii", "-o", scratch / "plain.s"]
        self.run([*flags, _heap_option(), "-S", *files], scratch)
        return _read(scratch / "plain.s")


def _heap_option() -> str:
    """GCC's rule is an eighth of the memory, but its own cap has it collect garbage too often."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return f"--param=ggc-min-heapsize={min(memory // 8, _MOST_HEAP) // 1024}"


def _failure(errors: str, status: int) -> CompileError:
    first = _COMPLAINT.search(errors)
    if first is None:
        return CompileError(errors.strip()[:1000] or f"exit status {status}")
    if missing := _NO_HEADER.match(first[0]):
        return MissingHeader(first[0], missing[1], missing[2])
    # For an error inside a template, this is the line that the user wrote.
    causes = re.findall(r"(.*): +required from here", errors[: first.start()])
    return CompileError(first[0][:1000] + "".join(f" (required from {each})" for each in causes))


def _stand_in(source: Path, text: bytes, scratch: Path) -> list[str | Path]:
    """The arguments that make the compiler read a marked copy."""
    copy = scratch / "copy" / source.name
    copy.parent.mkdir(exist_ok=True)
    marked = macro_lines.mark(text.decode("utf-8-sig", errors="surrogateescape"))
    _write(copy, f"#line 1 {_c_string(source)}\n{marked}")
    return ["-iquote", source.parent, copy]


def _prerequisites(rule: str) -> list[str]:
    words = re.findall(r"(?:\\ |[^ \n])+", rule.replace("\\\n", " "))[2:]
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="surrogateescape")


def _c_string(path: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", str(path)).replace("\n", "\\n") + '"'
