"""C++ names as people write them."""

import functools
import re

from torchdbg._native import demangle, leading_name

_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]| \[clone [^\]]*\]|^[\w -]+ thunk to ")
_TOKEN = re.compile(
    r"""\boperator(?:\(\)|\[\]|\ (?:new|delete)(?:\[\])?|<=>|<<=?|>>=?|->\*?|[-+*/%^&|~!=<>,]{1,2})
      | \boperator\ [\w: ]+[*&]*
      | \{(?:lambda|unnamed\ type)
      | \ (?:const|volatile|&&?)(?=$|::|\ )
      | ->
      | [\w.$@]+ | ::
      | .""",
    re.VERBOSE | re.DOTALL,
)


def shorten(readable: str) -> str:
    """A demangled name without its return type, template arguments and parameters."""
    name = ""
    closers: list[str] = []
    for token in _TOKEN.findall(_NOISE.sub("", readable)):
        if closers:
            if token == closers[-1]:
                closers.pop()
            elif token == "(" or (token == "<" and closers[-1] == ">"):
                # Within parentheses only they count, since < may be a comparison there.
                closers.append(")" if token == "(" else ">")
        elif token in ("(", "<"):
            closers.append(")" if token == "(" else ">")
        elif token == " ":
            if not name.endswith("<"):  # As in "operator<< <int>".
                name = ""  # That was the return type.
        elif not token.startswith(" "):
            name += token
    return name.replace("}::operator()", "}") or readable


@functools.lru_cache(maxsize=4096)
def short_name(symbol: str) -> str:
    readable = demangle(symbol)
    if readable == symbol:
        # C names, and C++ names too long for the demangler.
        return leading_name(symbol) or symbol
    return shorten(readable)


def parameter_list(symbol: str) -> str:
    """The last parameter list in a function's name, with its parentheses."""
    readable = _NOISE.sub("", demangle(symbol))
    end = readable.rfind(")")
    depth = 0
    for start in range(end, -1, -1):
        depth += {")": 1, "(": -1}.get(readable[start], 0)
        if depth == 0:
            return readable[start : end + 1]
    return ""
