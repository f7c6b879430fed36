"""Operators' names, from the C++ names that PyTorch generates for them."""

import functools
import re
from pathlib import Path


@functools.cache
def operator_of(include: Path, function: str) -> str | None:
    """ "aten::lstm.input" for at::_ops::lstm_input::call, going by the wheel's headers."""
    match = re.fullmatch(r"at::_ops::(\w+)::(?:call|redispatch)", function)
    if match is None:
        return None
    struct = match[1]
    declaration = re.compile(rf'struct TORCH_API {struct} {{[^"]*"([^"]*)"[^"]*"([^"]*)"')
    # The struct joins name and overload with an underscore, and either may hold more of them.
    for length in range(len(struct), 0, -1):
        if struct[length : length + 1] in ("", "_"):
            header = include / "ATen/ops" / f"{struct[:length]}_ops.h"
            if header.is_file() and (found := declaration.search(header.read_text())):
                return ".".join(filter(None, found.groups()))
    return None
