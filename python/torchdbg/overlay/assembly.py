"""Reading g++'s assembly: what a file defines, and what each definition refers to."""

import bisect
import codecs
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_DEBUG_START = "\t.section\t.debug_info,"
_AFTER_DEBUG = re.compile(r"^\t\.(hidden|weak|globl|ident|section\t(?!\.debug_))", re.MULTILINE)
_NAME = re.compile(r"(?<![\w%@.])(?:\.LC\d+|\.LLSDAC?\d+|(?:\._|[A-Za-z_])[\w.$]*)")
_CONSTANT = re.compile(r"\t(?:movl|movq|pushq)\t\$(\d+)")
_DECLARATIONS = frozenset([".globl", ".weak", ".hidden", ".local", ".type", ".size", ".protected"])
_PLAIN_DATA = frozenset([".ascii", ".base64", ".byte", ".string", ".value", ".zero"])
_DATA = _PLAIN_DATA | {".quad", ".long", ".cfi_lsda", ".cfi_personality"}
# Half of all lines. They name nothing, and none is the last of its definition.
_PLAIN_LINES = (
    *(".LF", ".LB", ".LE", ".LV", "\t.cfi_def", "\t.cfi_off", "\t.cfi_start", "\t.cfi_end"),
    *("\t.uleb128", "\tmovq\t%r", "\tmovq\t-", "\tleaq\t-", "\tpushq\t%", "\tpopq", "\tleave"),
)
_READ_ONLY = (".rodata", ".lrodata")


@dataclass
class Definition:
    name: str
    is_function: bool = False
    section: str = ""
    size: int = 0
    refers_to: set[str] = field(default_factory=set)
    # Those of them whose address it takes or holds. The others it only calls.
    points_to: set[str] = field(default_factory=set)
    # Where it is in `Assembly.code`, from its label up to its last instruction or datum.
    start: int = 0
    end: int = 0
    # Lines of the file itself, not of its headers, that this function has code for.
    lines: set[int] = field(default_factory=set)

    @property
    def is_variable(self) -> bool:
        is_label = self.name.startswith((".L", "DW.ref."))
        return not (self.is_function or is_label or self.section.startswith(_READ_ONLY))

    @property
    def is_thread_local(self) -> bool:
        return self.section.startswith((".tbss", ".tdata"))


class Assembly:
    def __init__(self, text: str, source: str) -> None:
        # Most of the text is debug info, which stands in one piece near the end.
        start = end = len(text)
        if _DEBUG_START in text:
            start = text.index(_DEBUG_START)
            after = _AFTER_DEBUG.search(text, text.rindex("\t.section\t.debug_"))
            end = after.start() if after else end
        self.code = (text[:start] + text[end:]).split("\n")
        self.debug = text[start:end]
        self.definitions: dict[str, Definition] = {}
        self.aliases: dict[str, str] = {}
        self.strong: set[str] = set()
        self.weak: set[str] = set()
        self.hidden: set[str] = set()
        # The functions that the loader would run.
        self.initialisers: set[str] = set()
        # Indexes into `code` of the lines that use each name, and of those that declare it.
        self.uses: dict[str, list[int]] = {}
        self.declarations: dict[str, list[int]] = {}
        self._source = source
        self._source_numbers: set[str] = set()
        self._path_labels: set[str] = set()
        self._line_at: dict[int, int] = {}
        self._read()

    def is_local(self, name: str) -> bool:
        return name not in self.strong and name not in self.weak

    def body(self, name: str) -> list[str]:
        definition = self.definitions[name]
        return self.code[definition.start + 1 : definition.end + 1]

    def located(self, name: str) -> Iterator[tuple[int, str]]:
        """A definition's instructions and data, each with its line of the file, or else 0."""
        number = 0
        for line in self.body(name):
            if line.startswith("\t.loc "):
                file, line_text = line.split(" ", 3)[1:3]
                number = int(line_text) if file in self._source_numbers else 0
            else:
                yield number, line

    def uses_in(self, definition: Definition, name: str) -> list[int]:
        uses = self.uses[name]
        return uses[bisect.bisect(uses, definition.start) : bisect.bisect(uses, definition.end)]

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)

    @functools.cached_property
    def pointed_to(self) -> set[str]:
        """Every name whose address is taken, so that it may be called from anywhere."""
        return {self.resolve(name) for each in self.definitions.values() for name in each.points_to}

    def called_from(self, roots: Iterable[str]) -> set[str]:
        """The functions that these call, and so on, with the roots themselves."""
        seen = set(roots)
        waiting = list(seen)
        while waiting:
            definition = self.definitions[waiting.pop()]
            callees = set(map(self.resolve, definition.refers_to - definition.points_to))
            further = (callees & self.definitions.keys()) - seen
            waiting += further
            seen |= further
        return seen

    def reachable(self, roots: Iterable[str], boundary: Iterable[str] = ()) -> set[str]:
        """Every name that these lead to, not following those in `boundary`."""
        closed = set(boundary)
        seen = set(roots)
        waiting = list(seen)
        while waiting:
            name = waiting.pop()
            if name in closed:
                continue
            if name in self.aliases:
                further = {self.aliases[name]}
            else:
                further = self.definitions[name].refers_to if name in self.definitions else set()
            waiting += further - seen
            seen |= further
        return seen

    def line_constants(self) -> set[int]:
        """The values of __LINE__ that the code passes along with __FILE__."""
        found = set()
        with_code = {line for each in self.definitions.values() for line in each.lines}
        for label in self._path_labels:
            for index in self.uses.get(label, []):
                for nearby in self.code[max(index - 12, 0) : index + 12]:
                    constant = int(match[1]) if (match := _CONSTANT.match(nearby)) else -99
                    # Inside a macro's argument, it may be the line of the macro.
                    if abs(constant - self._line_at.get(index, 0)) <= 30 or constant in with_code:
                        found.add(constant)
        return found

    def _read(self) -> None:
        current = Definition("")
        function = current
        section, section_index, line_number, in_code = "", 0, 0, False
        functions: set[str] = set()
        # Most lines are repeats, so each is judged once.
        plain = {
            line
            for line in set(self.code)
            if line.startswith(_PLAIN_LINES) and "@" not in line and "(%rip)" not in line
        }
        for index, line in enumerate(self.code):
            if line in plain:
                continue
            if not line.startswith("\t"):
                name = line.removesuffix(":")
                if line.endswith(":") and _NAME.fullmatch(name):
                    current = self.definitions[name] = Definition(name, name in functions, section)
                    current.start = current.end = index
                    self.declarations.setdefault(name, []).extend((section_index, index))
                    function = current if current.is_function else function
                continue
            word, _, operands = line[1:].replace("\t", " ", 1).partition(" ")
            if word == "data16":
                word, _, operands = operands.partition("\t")
            if word == ".loc":
                number, line_text = operands.split(" ", 2)[:2]
                if number in self._source_numbers:
                    line_number = int(line_text)
                    function.lines.add(line_number)
            elif word[:1] != "." or word in _DATA:
                # Exception and jump tables interrupt the function that they belong to.
                owner = function if in_code else current
                owner.end = index
                if word in _PLAIN_DATA:
                    if word == ".string" and self._names_source(operands):
                        self._path_labels.add(current.name)
                    continue
                if "%" in operands and "(%rip)" not in operands and "@" not in operands:
                    continue  # Most instructions name nothing.
                for name in _NAME.findall(operands.replace("$", " ", 1)):
                    if section.startswith(".init_array"):
                        self.initialisers.add(name)
                    owner.refers_to.add(name)
                    if word != "call" and word[0] != "j":
                        owner.points_to.add(name)
                    self.uses.setdefault(name, []).append(index)
                    if name in self._path_labels:
                        self._line_at[index] = line_number
            elif word in (".section", ".text"):
                section, section_index = operands.partition(",")[0] or word, index
                current, in_code = Definition(""), section.startswith(".text")
            elif word in _DECLARATIONS:
                name, _, detail = operands.partition(", ")
                self.declarations.setdefault(name, []).append(index)
                if detail == "@function":
                    functions.add(name)
                elif word in (".globl", ".weak", ".hidden"):
                    {".globl": self.strong, ".weak": self.weak}.get(word, self.hidden).add(name)
            elif word == ".set":
                alias, _, name = operands.partition(",")
                self.aliases[alias] = name
            elif word == ".file" and self._names_source(operands):
                self._source_numbers.add(operands.partition(" ")[0])
        self._read_sizes()

    def _read_sizes(self) -> None:
        for definition in self.definitions.values():
            for index in self.declarations[definition.name]:
                size = self.code[index].rpartition(", ")[2]
                if self.code[index].startswith("\t.size") and size.isdigit():
                    definition.size = int(size)

    def _names_source(self, operands: str) -> bool:
        if not operands.endswith(self._source[-3:] + '"'):
            return False
        quoted = operands[operands.rfind(' "') + 2 :] if operands[0] != '"' else operands[1:]
        raw = codecs.escape_decode(quoted[:-1].encode(errors="surrogateescape"))[0]
        return raw == self._source.encode(errors="surrogateescape")
