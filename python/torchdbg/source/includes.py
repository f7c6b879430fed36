"""Which headers a file includes that cannot be found, without running a compiler."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from torchdbg import cancel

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


def missing(files: Iterable[Path], folders: Sequence[Path]) -> set[str]:
    """The names that none of the folders has, in these files and all that they include."""
    absent = set()
    search = [str(folder) for folder in folders]
    seen = {str(file) for file in files}
    waiting = list(seen)
    while waiting:
        cancel.check()
        file = waiting.pop()
        for name, quoted in parse(Path(file).read_text(encoding="utf-8-sig", errors="replace")):
            places = [os.path.dirname(file), *search] if quoted else search
            paths = (os.path.normpath(os.path.join(place, name)) for place in places)
            found = next(filter(os.path.isfile, paths), None)
            if found is None:
                absent.add(name)
            elif found not in seen:
                seen.add(found)
                waiting.append(found)
    return absent
