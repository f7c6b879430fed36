"""Telling whether two compilations of a file define the same thing, wherever its lines are."""

import difflib
import hashlib
import re
from typing import NamedTuple

from torchdbg.overlay.assembly import Assembly

_KEPT = re.compile(r"\t[a-z]|\t\.(ascii|base64|byte|long|quad|string|value|zero)\b|\.L\d+:")
_CONSTANT_LABEL = re.compile(r"\.LC\d+")
_NUMBERED_LABEL = re.compile(r"\.L\d+|\._anon_\d+")
_IMMEDIATE = re.compile(r"(?<=\$)\d+\b(?!\+)")
_SPLIT_STRING = re.compile(r'"\t\.(?:ascii|string)\t"')
_LINE_IN_STRING = re.compile(r'(\.(?:cpp|cc|cxx)(?:\\")?:)\d+')
# These are named with __COUNTER__, which every TORCH_WARN_ONCE moves on.
_COUNTED = re.compile(r"\d+(TORCH_LIBRARY\w*?_init_\w*?|torch_warn_once)_\d+")
# All of a file's start-up code is one function, whose frame changes with each new #include.
_SHARED_INITIALISER = re.compile(r"_Z\d+__static_initialization_and_destruction_")
_FRAME_KEEPING = re.compile(
    r"%rsp|_GLOBAL_OFFSET_TABLE_|^\.L|^\t(j|nop|leave|ret|push|pop|cmpl\t\$(1|65535),"
    r"|mov\w*\t[^$@]*$|leaq\t\(|addq\t%)"
)
_REGISTER_OR_LOCAL = re.compile(r"-\d+\(%rbp\)|%\w+")


class Fingerprint(NamedTuple):
    """Of code or data. Constants are kept apart from the digest, since some are line numbers."""

    digest: str
    constants: list[int]


def stable_name(name: str) -> str:
    return _COUNTED.sub(r"\1", name)


def statements(assembly: Assembly, name: str) -> list[tuple[int, str]]:
    """A definition without what differs from one compilation to the next, with its lines."""

    def constant(match: re.Match[str]) -> str:
        label = assembly.resolve(match[0])
        if label not in assembly.definitions:
            return label
        text = _SPLIT_STRING.sub("", "".join(assembly.body(label)))
        return _LINE_IN_STRING.sub(r"\1", _CONSTANT_LABEL.sub(constant, text))

    labels: dict[str, str] = {}
    found = []
    is_shared = _SHARED_INITIALISER.match(name)
    for number, line in assembly.located(name):
        if not _KEPT.match(line):
            continue
        if is_shared:
            if not number or (_FRAME_KEEPING.search(line) and ".LC" not in line):
                continue
            line = _REGISTER_OR_LOCAL.sub("", line)
        if "." in line:
            line = _NUMBERED_LABEL.sub(lambda m: labels.setdefault(m[0], f"L{len(labels)}"), line)
            line = _CONSTANT_LABEL.sub(constant, line)
        found.append((number, line))
    return found


def fingerprints(assembly: Assembly) -> dict[str, Fingerprint]:
    """For each function with lines of the file, and each named datum."""
    found = {}
    for name, definition in assembly.definitions.items():
        is_wanted = definition.lines if definition.is_function else not name.startswith(".")
        # That one only calls the real initialiser, and is named after another function.
        if is_wanted and not name.startswith("_GLOBAL__sub_I_"):
            text = "\n".join(line for _, line in statements(assembly, name))
            text = stable_name(text) if "TORCH_LIBRARY" in text or "_once_" in text else text
            rest = _IMMEDIATE.sub("", text).encode(errors="surrogateescape")
            if text:
                constants = list(map(int, _IMMEDIATE.findall(text)))
                found[name] = Fingerprint(hashlib.sha256(rest).hexdigest()[:20], constants)
    return found


class LineMoves:
    """Where each line of a file went in an edit."""

    def __init__(self, before: bytes, after: bytes, line_constants: set[int]) -> None:
        self._line_constants = line_constants
        self._moves: dict[int, range] = {}
        # The lines that are new, or that follow some that are gone.
        self.touched: set[int] = set()
        matcher = difflib.SequenceMatcher(None, before.splitlines(), after.splitlines())
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            block = range(new_start + 1, max(new_end, new_start + 1) + 1)
            if kind != "equal":
                self.touched.update(block)
            for offset in range(end - start):
                same = block[offset : offset + 1]
                self._moves[start + offset + 1] = same if kind == "equal" else block

    def same(self, old: Fingerprint, new: Fingerprint) -> bool:
        return old.digest == new.digest and all(
            a == b or (b in self._line_constants and b in self._moves.get(a, ()))
            for a, b in zip(old.constants, new.constants, strict=False)
        )
