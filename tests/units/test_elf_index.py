"""The symbol index, against binutils."""

import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg._native import ElfIndex
from torchdbg.symbols.binary import Binary
from torchdbg.symbols.functions import find_functions, near_names

SOURCE = """
static int counter;
__attribute__((visibility("hidden"))) int hidden_NAME;
namespace outer::NAME {
static int helper() { return ++counter; }
int twin(int x) { return x + helper(); }
int twin(double) { return hidden_NAME; }
int twin_brother() { return 0; }
}
"""


@pytest.fixture(scope="module", params=["bfd", "gold"])
def library(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    files = []
    for name in ("first", "second"):
        (folder / name).mkdir()
        files.append(folder / name / "same.cpp")
        files[-1].write_text(SOURCE.replace("NAME", name))
    command = ["g++", "-std=c++17", "-shared", "-fPIC", f"-fuse-ld={request.param}", *files]
    subprocess.run([*command, "-o", folder / "lib.so"], check=True)
    return folder / "lib.so"


def test_symbols_agree_with_nm(library):
    index = ElfIndex(library)
    rows = subprocess.check_output(["nm", "-S", "--defined-only", library], text=True).splitlines()
    sized = [row.split() for row in rows if len(row.split()) == 4]
    assert len(sized) >= 12
    for address, size, kind, name in sized:
        start, end = int(address, 16), int(address, 16) + int(size, 16)
        found = {each.address: each for each in index.named([name])}[start]
        assert (found.size, found.exported) == (end - start, kind.isupper())
        assert index.at(start).name == index.at(end - 1).name == name
    assert index.at(0) is None


def test_files_of_one_name_keep_their_own_statics(library):
    index = ElfIndex(library)
    units = [{each.name for each in index.in_unit(unit)} for unit in index.units("same.cpp")]
    assert [("_ZL7counter" in each, "_ZN5outer5firstL6helperEv" in each) for each in units] == [
        (True, True),
        (True, False),
    ]
    # The two linkers file hidden symbols differently. They belong to no one file.
    assert [each.unit for each in index.named(["hidden_first", "hidden_second"])] == [0, 0]


def test_finding_functions(library):
    binary = Binary(library)
    counts = {
        "twin": 4,
        "first::twin": 2,
        "outer::first::twin(double)": 1,
        "::twin": 0,
        "irst::twin": 0,
        "helper": 2,
    }
    assert {name: len(find_functions(binary, name)) for name in counts} == counts
    assert near_names([binary], "second::twim")[0] == "outer::second::twin"


@given(data=st.data())
def test_a_damaged_file_is_an_error_and_never_a_crash(library, data):
    contents = bytearray(library.read_bytes())
    # The header, and the tables at the end.
    places = st.integers(0, 63) | st.integers(len(contents) - 4000, len(contents) - 1)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=12)):
        contents[place] = value
    cut = data.draw(st.none() | st.integers(0, len(contents) - 64))
    damaged = library.with_name("damaged.so")
    damaged.write_bytes(contents[:cut])
    with contextlib.suppress(RuntimeError):
        index = ElfIndex(damaged)
        assert all("twin" in each.name for each in index.functions_containing("twin"))
        index.function_names(), index.needed(), index.units("same.cpp"), index.at(0x1100)
