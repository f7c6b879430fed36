"""Comparing what a variable starts as in assembly with what it starts as in a library's file."""

from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.matching import Original

_WIDTHS = {".byte": 1, ".value": 2, ".long": 4, ".quad": 8}
_SECTION_WITHOUT_BYTES = 8


def differ(assembly: Assembly, name: str, original: Original) -> bool:
    """False if it cannot be told: for an address, or for a value that code computes."""
    ours = _in_assembly(assembly, name)
    is_computed = "_ZGV" + name.removeprefix("_Z") in assembly.definitions
    return ours is not None and not is_computed and ours != _in_library(original)


def _in_assembly(assembly: Assembly, name: str) -> bytes | None:
    data = b""
    for line in assembly.body(name):
        word, _, operand = line.strip().partition("\t")
        if not operand.removeprefix("-").isdigit():
            return None
        if word == ".zero":
            data += bytes(int(operand))
        elif word in _WIDTHS:
            data += (int(operand) % 2**64).to_bytes(8, "little")[: _WIDTHS[word]]
    return data


def _in_library(original: Original) -> bytes:
    binary, symbol = original.binary, original.symbol
    address = symbol.address
    if symbol.is_thread_local:
        image = binary.section(".tdata")
        if image is None or address >= image.size:
            return bytes(symbol.size)
        with open(binary.path, "rb") as file:
            file.seek(image.offset + address)
            return file.read(symbol.size)
    section = binary.section_at(address)
    if section is None or section.type == _SECTION_WITHOUT_BYTES:
        return bytes(symbol.size)
    return binary.read(address, symbol.size)
