"""Each detour is run, once its debugger has put the old byte back."""

import ctypes
import mmap

import pytest

from torchdbg.session import detours

RETURN_SEVEN = bytes.fromhex("b807000000c3")
TRAP = b"\xcc"


@pytest.mark.parametrize("first", ["55", "53", "4157", "4883ec08", "f30f1efa"])
@pytest.mark.parametrize("offsets", [[0], [4], [8], [13], [14], [20], [0, 4, 20]])
def test_it_reaches_its_target_and_spares_the_traps(first, offsets):
    original = bytes.fromhex(first).ljust(detours.SIZE, b"\x90")
    present = bytearray(original)
    for at in offsets:
        present[at : at + 1] = TRAP
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    start = ctypes.addressof(ctypes.c_char.from_buffer(page))
    page[: detours.SIZE + len(RETURN_SEVEN) + 1] = present + b"\xc3" + RETURN_SEVEN
    page.write(detours.around_traps(original, bytes(present), start + detours.SIZE + 1))
    for at in offsets:
        assert page[at : at + 1] == TRAP
        page[at] = original[at]
    assert ctypes.CFUNCTYPE(ctypes.c_int)(start)() == 7


@pytest.mark.parametrize(("code", "at"), [("8b07" * 20, 0), ("55" * 40, 1), ("55" * 16, 4)])
def test_where_there_is_no_way(code, at):
    original = bytes.fromhex(code)
    assert detours.around_traps(original, original[:at] + TRAP + original[at + 1 :], 1) is None
