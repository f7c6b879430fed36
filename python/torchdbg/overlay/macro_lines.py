"""Giving the statements inside AT_DISPATCH lambdas their own lines.

GCC counts all that a macro expands to as the line of its call, and most kernels are written
inside one. So each line of such code gets a mark before preprocessing, and afterwards each mark
becomes a line directive. The tokens that are compiled stay exactly the same.
"""

import functools
import re

_STRING = r"""R"(?P<fence>\w*)\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'"""
_SOURCE_TOKEN = re.compile(
    rf"""(?P<ignored>//[^\n]*|/\*.*?\*/|^[ \t]*\#(?:\\\n|[^\n])*)
       | {_STRING}
       | (?P<macro>\b_?[A-Z][A-Z0-9_]+\s*\()
       | \w+ | \S""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_MARK = "__TORCHDBG_LINE_{}__ "
_MARK_OR_STRING = re.compile(rf"__TORCHDBG_LINE_(?P<line>\d+)__|{_STRING}")
_QUOTED_MARK = re.compile(r"__TORCHDBG_LINE_\d+__ ?")
# splitlines would also break inside a string, at a form feed or U+2028.
_LINE = re.compile(r".*\n|.+")
# With its number and its quoted file. A literal in front is found many times faster than `^`.
LINE_MARKER = re.compile(r'#(?<![^\n]#) (\d+) ("[^\n]*")[ \d]*\n')


def tokens(source: str) -> list[str]:
    """Without comments and directives. A macro's name comes with its opening bracket."""
    return [token[0] for token in _SOURCE_TOKEN.finditer(source) if not token["ignored"]]


@functools.lru_cache(maxsize=1)
def mark(source: str) -> str:
    """The source with marks. No line moves, so __LINE__ means what it did."""
    pieces: list[str] = []
    # Each open bracket: "(", "{", a macro's name, or for a dispatch macro the line of its call.
    opened: list[str | int] = []
    copied, line, previous_line = 0, 1, 0
    for token in _SOURCE_TOKEN.finditer(source):
        if token["ignored"]:
            continue
        pieces.append(source[copied : token.start()])
        line += pieces[-1].count("\n")
        text, copied = token[0], token.end()
        # A mark would come between a macro and its arguments.
        if line > previous_line and text != "(" and _in_dispatched_code(opened):
            pieces.append(_MARK.format(line))
        pieces.append(text)
        if token["macro"] or text in "({":
            opened.append(line if "DISPATCH" in text else text)
        elif text in ")}" and opened:
            opened.pop()
            # What follows the lambda is the macro's own code again.
            if text == "}" and opened and isinstance(opened[-1], int):
                pieces.append(_MARK.format(opened[-1]))
        line = previous_line = line + text.count("\n")
    return "".join(pieces) + source[copied:]


def _in_dispatched_code(opened: list[str | int]) -> bool:
    """Inside a dispatch macro's lambda, but not among any macro's own arguments."""
    innermost = next((each for each in reversed(opened) if each != "("), None)
    return innermost == "{" and any(isinstance(each, int) for each in opened)


def expand_marks(preprocessed: str) -> str:
    """Preprocessed text with its marks turned into line directives."""
    markers = list(LINE_MARKER.finditer(preprocessed))
    ends = [each.start() for each in markers[1:]] + [len(preprocessed)]
    pieces: list[str] = []
    for marker, end in zip(markers, ends, strict=True):
        body = preprocessed[marker.end() : end]
        if "__TORCHDBG_LINE_" in body:
            lines = enumerate(_LINE.findall(body), int(marker[1]))
            body = "".join(_expand_line(text, number, marker[2]) for number, text in lines)
        pieces += marker[0], body
    return "".join(pieces)


def _expand_line(text: str, number: int, quoted_file: str) -> str:
    def replace(match: re.Match[str]) -> str:
        # A macro may have made a string of its argument.
        return (
            f"\n# {match['line']} {quoted_file}\n"
            if match["line"]
            else _QUOTED_MARK.sub("", match[0])
        )

    if "__TORCHDBG_LINE_" not in text:
        return text
    return f"{_MARK_OR_STRING.sub(replace, text)}# {number + 1} {quoted_file}\n"
