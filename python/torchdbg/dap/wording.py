"""Advice that names the prompt's commands or options, as an editor's user can follow it."""

import re

# Whole phrases, so that the script's own words pass unchanged.
PHRASES = {
    "`continue` lets it finish": "Continue lets it finish",
    "`finish` leads to one": "Step Out leads to one",
    "`step` goes on to": "Step Into goes on to",
    "Use `finish`, or `break FILE.cpp:LINE`": "Use Step Out, or a breakpoint on a C++ line",
    "Try `break FILE.cpp:LINE`": "Try a breakpoint on one of its lines",
    " (`break FILE.cpp:LINE`)": "",
    "still work: `break NAME`": "still work: use Add Function Breakpoint",
    "`help print` lists what is read from memory": "Members and tensors' sizes can be read",
    "take a slice, or use `save`": "take a slice",
    "`!importlib.reload(module)`": "`importlib.reload(module)`",
    "use `torchdbg attach SCRIPT`": "launch the script instead",
    "Start it with `torchdbg attach SCRIPT`": "Launch it instead",
    "interpreter with --python PATH": 'interpreter as "python"',
    "interpreter with --python": 'interpreter as "python"',
    "Name another with --python": 'Name another as "python"',
    "`set overlays optimised`, or --optimised,": '"optimised": true',
    "pass that with --source DIR": 'give that as "source"',
    "or pass --source DIR": 'or give a checkout as "source"',
    "and drop --source": 'and drop "source"',
}
_PATTERNS = {
    r"`reload (FILE|[^`]+\.\w+)`": r"`%reload \1`",
    r"`break ([^`]+)` stops at": r"A function breakpoint on \1 stops at",
    r"`torchdbg attach [^`]+` would start it": "Launch it instead",
}


def for_editor(text: str) -> str:
    for phrase, instead in PHRASES.items():
        text = text.replace(phrase, instead)
    for pattern, instead in _PATTERNS.items():
        text = re.sub(pattern, instead, text)
    return text
