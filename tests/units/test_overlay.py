"""The overlay's machinery on a small library, which is loaded and patched in a fresh process."""

import json
import subprocess
import sys

import pytest

from harness import PROGRAMS
from torchdbg import machine
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.binding import Binder
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.flags import FOR_DEBUGGING
from torchdbg.overlay.link import link
from torchdbg.overlay.matching import Matching
from torchdbg.overlay.model import OverlayRefused
from torchdbg.symbols.binary import Binary

SOURCE = PROGRAMS / "toy.cpp"
NEIGHBOUR = """
int hidden_number = 30;
int hidden_neighbour() { return 12; }
int registrations() { static int made; return ++made; }
extern "C" __attribute__((visibility("default"))) long registered() { return registrations(); }
namespace toy {
__attribute__((visibility("default"))) thread_local int other_thread_local;
__attribute__((visibility("default"))) int other_anchor() { return other_thread_local; }
}
namespace { long counter = 5000; }
long touch_counter() { return ++counter; }
"""
DRIVER = """
import ctypes, json, os, sys
host_path, overlay_path, jumps = json.loads(sys.argv[1])
names = "is_optimised count count_in_thread greeting_size use_hidden once catch_own registered"
def call_all():
    return {name: getattr(host, name)() for name in names.split()}
def bias(library):
    return ctypes.c_ulong.from_address(library._handle).value
host = ctypes.CDLL(host_path)
before = call_all()
overlay = ctypes.CDLL(overlay_path)
memory = os.open("/proc/self/mem", os.O_RDWR)
for entry, prefix, target in jumps:
    jump = bytes.fromhex(prefix) + (bias(overlay) + target).to_bytes(8, "little")
    os.pwrite(memory, jump, bias(host) + entry)
print(json.dumps([before, call_all()]))
"""


@pytest.fixture(scope="module", params=["bfd", "gold"])
def host(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    # It has the same name, and a static of the same name.
    (folder / "toy.cpp").write_text(NEIGHBOUR)
    flags = ["-O2", "-fPIC", "-shared", "-fvisibility=hidden", f"-fuse-ld={request.param}"]
    subprocess.run(
        ["g++", *flags, folder / "toy.cpp", SOURCE, "-o", folder / "libtoy.so"], check=True
    )
    return Binary(folder / "libtoy.so")


def match(host, source):
    text = Compiler.find().run([*FOR_DEBUGGING, "-S", source, "-o", "-"])
    return Matching(source, source.name, Assembly(text, str(source)), host, [host])


def test_overlay_runs_on_the_wheels_own_state(host, tmp_path):
    matching = match(host, SOURCE)
    redirects = matching.redirects(same_lambda_names=True)
    bound, _ = matching.bindings(set(redirects))
    text = Binder(SOURCE, matching.assembly, [host]).rewrite(bound, redirects)
    overlay = link(Compiler.find(), text, [host.path], tmp_path, tmp_path / "overlay.so")
    prefix = machine.jump(0)[:-8].hex()
    jumps = [(each.address, prefix, overlay.address_of(name)) for name, each in redirects.items()]
    job = json.dumps([str(host.path), str(overlay.path), jumps])
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", DRIVER, job]))

    assert (before["is_optimised"], before["use_hidden"], before["registered"]) == (1, 42, 3)
    # One more call of each, and no initialiser run again.
    assert after == before | {
        "is_optimised": 0,
        "count": 2,
        "count_in_thread": 102,
        "registered": 4,
    }
    assert set(before) - {"registered"} <= set(redirects)


def test_a_function_whose_callers_count_on_its_registers_is_left_alone(host):
    matching = match(host, SOURCE)
    assert "_ZL4leafl" in matching.functions()
    assert "_ZL4leafl" not in matching.redirects(same_lambda_names=True)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("long counter;", "int counter;", "takes 8 bytes in the wheel and 4"),
        ("greeting", "renamed", "is set at start-up, and the wheel has no copy"),
    ],
)
def test_state_that_cannot_be_shared_is_refused(host, tmp_path, old, new, reason):
    (tmp_path / "toy.cpp").write_text(SOURCE.read_text().replace(old, new))
    matching = match(host, tmp_path / "toy.cpp")
    with pytest.raises(OverlayRefused, match=reason):
        matching.bindings(set(matching.redirects(same_lambda_names=True)))
