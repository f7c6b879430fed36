"""Which headers a file includes that cannot be found, without running a compiler."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchdbg import cache, cancel

# Comments and literals are matched only to step over them.
_PIECES = re.compile(
    r"""^[ \t]*\#[ \t]*include[ \t]*(?:<(?P<angled>[^>\n]+)>|"(?P<quoted>[^"\n]+)")"""
    r"""|//[^\n]*|/\*.*?\*/|R"(?P<mark>\w*)\(.*?\)(?P=mark)"|"(?:\\.|[^"\\\n])*"|'\\?"'""",
    re.MULTILINE | re.DOTALL,
)


def parse(text: str) -> Iterator[tuple[str, bool]]:
    """Each included name, and whether it is in quotes. Both sides of an #if count."""
    for match in _PIECES.finditer(text.replace("\\\n", "")):
        if name := match["angled"] or match["quoted"]:
            yield name, bool(match["quoted"])


def missing(names: Iterable[str | Path], folders: Sequence[Path]) -> set[str]:
    """The names that none of the folders has, among these and all that they include.

    As in an #include, an absolute path stands for itself.
    """
    absent, seen = set(), set()
    search = [str(folder) for folder in folders]
    waiting = [(str(name), search) for name in names]
    while waiting:
        name, places = waiting.pop()
        paths = (os.path.normpath(os.path.join(place, name)) for place in places)
        found = next(filter(os.path.isfile, paths), None)
        if found is None:
            absent.add(name)
        elif found not in seen:
            cancel.check()
            seen.add(found)
            nearby = [os.path.dirname(found), *search]
            included = _included_by(*cache.file_identity(found))
            waiting += [(each, nearby if quoted else search) for each, quoted in included]
    return absent


@functools.cache
def _included_by(path: str, *_version: int) -> list[tuple[str, bool]]:
    return list(parse(Path(path).read_text(encoding="utf-8-sig", errors="replace")))
