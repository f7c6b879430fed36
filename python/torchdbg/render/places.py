"""Files, frames and callers, in few words."""

import re
from pathlib import Path

from torchdbg.operators.calls import Place
from torchdbg.stack.frames import Frame


def place(frame: Frame) -> str:
    if frame.is_operator:
        return "operator" if frame.call and frame.call.schema else "autograd"
    if frame.file is None:
        return frame.library.name if frame.library else "?"
    return short_path(frame.file) + (f":{frame.line}" if frame.line else "")


def short_path(file: str) -> str:
    path = Path(file)
    if installed := re.search(r"/(?:site-packages|dist-packages)/(.*\.py)$", file):
        return installed[1]
    if path.suffix != ".py":
        return path.name
    if standard := re.search(r"/lib/python3\.\d+/(.*)", file):
        return standard[1]
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def place_text(place: Place) -> str:
    module = f"{place.module} ({place.module_type})" if place.module else place.module_type
    return f"{short_path(place.file)}:{place.line}" + f" in {module}" * bool(module)
