"""Evidence, from the wheel's machine code, that it was built from this file and these headers."""

import re
from collections.abc import Iterable
from pathlib import Path

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.flags import WheelBuild
from torchdbg.overlay.matching import Matching
from torchdbg.overlay.model import OverlayRefused
from torchdbg.overlay.recipe import Recipe
from torchdbg.symbols.binary import Binary

# A call's arguments are set up within this many bytes of each other.
_WINDOW = 64
_LONGEST_PATH = 512
# These only ask what the CPU can do, and have kept their meaning across oneDNN's releases.
_STABLE_ONEDNN = frozenset(["dnnl_get_effective_cpu_isa", "dnnl_get_cpu_isa_hints"])


def check_source(recipe: Recipe, matching: Matching, text: bytes) -> list[str]:
    """Refuse a file that is not the library's. Returns what the user should know of a doubt."""
    host = recipe.host
    if not matching.has_any_function():
        raise OverlayRefused(recipe.source, f"{host.path.name} has none of its functions")
    if missing := matching.missing_exports():
        raise recipe.mismatch(f"{recipe.label} defines {missing[0]}, and {host.path.name} does not")
    functions = [*matching.unit, *matching.functions.values()]
    lines = matching.assembly.line_constants()
    agreeing, total = line_evidence(host, functions, recipe.label, lines)
    # Now and then another constant is mistaken for a line number.
    if total - agreeing > max(total * 0.03, min(agreeing, 1)):
        raise recipe.mismatch(
            f"of {total} line numbers that {host.path.name} has for {recipe.label}, "
            f"{total - agreeing} are not this file's"
        )
    # Not refused, since a patched build such as conda's differs from the release too.
    if (recipe.original_text() or text).splitlines() != text.splitlines():
        return [
            f"{recipe.label} differs from that of torch {recipe.torch.release}, and your copy is "
            f"the one that runs. `reload {recipe.label}` checks that an edit takes effect."
        ]
    return []


def check_third_parties(
    recipe: Recipe, assembly: Assembly, reachable: set[str], headers: list[Path]
) -> None:
    """These keep their C++ API in headers. Another release's can crash mid-operator."""
    if any(name.startswith("dnnl_") for name in reachable - _STABLE_ONEDNN):
        wanted = WheelBuild.of(recipe.torch).find(r"MKL-DNN v(\d+\.\d+)")
        for header in (each for each in headers if each.match("dnnl/dnnl_version.h")):
            found = re.findall(r"define DNNL_VERSION_M(?:AJ|IN)OR +(\d+)", header.read_text())
            if ".".join(found) != wanted:
                advice = f" (`torchdbg source fetch --git {recipe.label}` gets its own)"
                raise OverlayRefused(
                    recipe.source,
                    f"it calls oneDNN, whose headers here are of {'.'.join(found)} while the wheel "
                    f"has {wanted}{advice * (recipe.host in recipe.torch.core_libraries)}",
                )
    # pybind11 keeps its state under a name that tells the layout.
    labels = (name for name in reachable if name.startswith(".LC") and name in assembly.definitions)
    constants = "".join(line for name in labels for line in assembly.body(name))
    for key in set(re.findall(r"__pybind11_internals_v\d+", constants)):
        data = recipe.host.section(".rodata")
        if data and key.encode() not in recipe.host.read(data.address, data.size):
            raise OverlayRefused(
                recipe.source,
                f"it uses pybind11, whose headers here are of another release than the one in "
                f"{recipe.host.path.name} (conda does not pin it: install the one of torch's time)",
            )


def line_evidence(
    host: Binary, functions: Iterable[Symbol], relative_path: str, lines: set[int]
) -> tuple[int, int]:
    """How many of the wheel's uses of the file's path lie beside one of `lines`, of how many.

    Checks and warnings pass __FILE__ and __LINE__ together, so the same source gives the same
    line numbers. An edit that moves no line cannot be seen this way.
    """
    path = re.compile(rb'[^\0"]*' + re.escape(relative_path.encode()) + rb"\0")
    is_path: dict[int, bool] = {}
    agreeing = total = 0
    for address, size in {(each.address, each.size) for each in functions if each.is_function}:
        code = host.read(address, size)
        for offset, target in machine.address_loads(code, address):
            if target not in is_path:
                is_path[target] = bool(path.match(host.read(target, _LONGEST_PATH)))
            if is_path[target]:
                nearby = code[max(offset - _WINDOW, 0) : offset + _WINDOW]
                constants = machine.small_constants(nearby)
                agrees = not lines.isdisjoint(constants)
                # With no likely line number beside it, a use says nothing: it was set far off.
                total += agrees or any(_may_be_line(each, lines) for each in constants)
                agreeing += agrees
    return agreeing, total


def _may_be_line(constant: int, lines: set[int]) -> bool:
    """Counts are small, and sizes and offsets are multiples of eight."""
    return 16 < constant < max(lines, default=0) + 1000 and constant % 8 != 0
