"""Finding the first real error in a build's output, and its likely fix."""

import collections
import re

_ERROR = re.compile(
    r"(: (fatal )?error:|: undefined reference to|internal compiler error|No space left on device"
    r"|virtual memory exhausted|out of memory allocating|Disk quota exceeded"
    r"|^(CMake Error|ninja: (error|fatal)|ERROR: |\w*(Error|Exception): |Killed$))"
)
_MEMORY = re.compile(
    r"Killed signal terminated program|virtual memory exhausted|out of memory|std::bad_alloc"
    r"|terminated with signal 9|unable to execute command: Killed|FAILED: \[code=137\]|^Killed$",
    re.MULTILINE,
)
_NEXT_STEP = re.compile(r"\[\d+/\d+\] |FAILED: |ninja: build stopped|-- ")
_FIXES = (
    (r"No space left on device|Disk quota exceeded", "The disk is full. Make room."),
    (_MEMORY.pattern, "A compiler ran out of memory, even alone. Close programs or add swap."),
    (
        r"\[-Werror|all warnings being treated as errors",
        "This compiler warns of more than the checkout expects. Use an older one with --env CC=... "
        "--env CXX=..., or add --env CXXFLAGS=-Wno-error=THAT_WARNING.",
    ),
    (
        r"Compatibility with CMake < 3\.5",
        "A submodule is too old for this CMake. Add --env CMAKE_POLICY_VERSION_MINIMUM=3.5.",
    ),
    (
        r"does not contain a CMakeLists\.txt|third_party/\S*: No such file|Cannot find source file",
        "A submodule may be missing or stale. Run `git submodule update --init --recursive`.",
    ),
    (
        r"No matching distribution|Could not find a version|Max retries exceeded",
        "pip could not get a requirement. Check the network, or name another Python with --python.",
    ),
    (
        r"No module named",
        "Install that module with the build's own Python: {python} -m pip install NAME.",
    ),
    (
        r"fatal error: \S+: No such file|Could NOT find|cannot find -l",
        "A library is missing. Install its -dev package, or turn off what needs it with "
        "--env USE_NAME=0.",
    ),
    (
        r"relocation truncated|relocation \S+ out of range",
        "The library is too large for this linker. Install mold or lld, or use --profile minimal.",
    ),
    (
        r"internal compiler error",
        "The compiler itself failed. Name another with --env CC=... --env CXX=....",
    ),
    (r": (fatal )?error:|undefined reference", "Correct that code, if it is your edit."),
)
_MOST_LINES = 12
_LONGEST_LINE = 400


class Failure:
    """It is fed every line, since the log cannot be written when the disk is full."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._is_growing = False
        self._last: collections.deque[str] = collections.deque(maxlen=_MOST_LINES)
        self.is_for_memory = False

    def feed(self, line: str) -> None:
        text = line.strip()
        self.is_for_memory |= bool(_MEMORY.search(text))
        if text:
            self._last.append(line[:_LONGEST_LINE])
        if text.startswith("-- Configuring done"):
            self._first = []  # What looked like errors until now were only its trials.
        elif not self._first and _ERROR.search(text):
            self._first, self._is_growing = [line[:_LONGEST_LINE]], True
        elif self._is_growing and self._first and text:
            self._is_growing = len(self._first) < _MOST_LINES and not _NEXT_STEP.match(text)
            self._first += [line[:_LONGEST_LINE]] * self._is_growing

    @property
    def excerpt(self) -> str:
        return "\n".join(self._first or self._last)

    def fix(self, python: str) -> str | None:
        text = "\n".join(map(str.strip, self.excerpt.split("\n")))
        fitting = (fix for pattern, fix in _FIXES if re.search(pattern, text, re.MULTILINE))
        return next((each.replace("{python}", python) for each in fitting), None)
