"""What we know of x86-64 machine code. Its twins are call_stub.S and overlay/binding.py."""

import os
import re
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from torchdbg import _native
from torchdbg.errors import TorchdbgError

PAGE_SIZE = 4096
ELF_MACHINE = 62
# Where glibc keeps a thread's id, from its pthread_self().
TID_OFFSET = 720
JUMP_SIZE = 14
RESULT_REGISTER = "rax"
ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
# Each watches one aligned word.
DEBUG_REGISTERS = 4
WORD_SIZE = 8

_VARIANT_FEATURES = {
    "DEFAULT": (),
    "AVX2": ("avx2", "fma"),
    "AVX512": ("avx512vl", "avx512bw", "avx512dq", "fma"),
}

# Callees may use this much below the stack pointer without moving it.
_RED_ZONE = 128
_STUB_FRAME = 4608
_STUB_RESULTS = 40
_STUB_TEXT = 56

_RELATIVE_CALL = re.compile(rb"(?=\xe8(....))", re.DOTALL)
_NEAR_JUMP = re.compile(rb"(?=(?:\xe9|\x0f[\x80-\x8f])(....))", re.DOTALL)
_SHORT_JUMP = re.compile(rb"(?=[\xeb\x70-\x7f](.))", re.DOTALL)
_ADDRESS_LOAD = re.compile(rb"(?=[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x2d\x35\x3d](....))", re.DOTALL)
_POINTER_LOAD = re.compile(rb"(?=[\x48\x4c]\x8b[\x05\x0d\x15\x1d\x2d\x35\x3d](....))", re.DOTALL)
_CALL_THROUGH = re.compile(rb"(?=\xff[\x15\x25](....))", re.DOTALL)
_CONSTANT_LOAD = re.compile(rb"(?=(?:[\x68\xb8-\xbf]|\xc7.{1,6}?)(..\x00\x00))", re.DOTALL)


def require_supported() -> None:
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        raise TorchdbgError("torchdbg runs on Linux x86-64 only")


def supported_variants() -> list[str]:
    """Those of ATen's kernels that this CPU can run, the best last."""
    # Not torch's own answer, since that is remembered, perhaps from another machine.
    with open("/proc/cpuinfo") as cpus:
        features = set(next((line for line in cpus if line.startswith("flags")), "").split())
    return [name for name, needed in _VARIANT_FEATURES.items() if features.issuperset(needed)]


def cpu_capability(environment: Mapping[str, str]) -> str:
    """The best variant of ATen's kernels that a process with this environment may choose."""
    chosen = environment.get("ATEN_CPU_CAPABILITY", "").upper()
    return chosen if chosen in _VARIANT_FEATURES else supported_variants()[-1]


def is_in_system_call(read: Callable[[int, int], bytes], pc: int) -> bool:
    """A stopped thread is just past the instruction, or back on it for a restart."""
    code = read(pc - 2, 4)
    return b"\x0f\x05" in (code[:2], code[2:])


def jump(target: int) -> bytes:
    """A jump that reaches anywhere and changes no register: `jmp *0(%rip)`, then the target."""
    return b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)


# These scan bytes without decoding instructions. They can report too much, and never too little.


def _targets(pattern: re.Pattern[bytes], code: bytes, address: int) -> Iterator[tuple[int, int]]:
    for match in pattern.finditer(code):
        distance = int.from_bytes(match[1], "little", signed=True)
        yield match.start(), address + match.end(1) + distance


def call_targets(code: bytes, address: int) -> set[int]:
    return {target for _, target in _targets(_RELATIVE_CALL, code, address)}


def jump_targets(code: bytes, address: int) -> set[int]:
    return {
        target
        for pattern in (_NEAR_JUMP, _SHORT_JUMP)
        for _, target in _targets(pattern, code, address)
    }


def address_loads(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    """The offset of each instruction that takes the address of something, and that address."""
    return _targets(_ADDRESS_LOAD, code, address)


def pointer_loads(code: bytes, address: int) -> set[int]:
    """The fixed addresses from which the code loads a word."""
    return {target for _, target in _targets(_POINTER_LOAD, code, address)}


def call_slots(code: bytes, address: int) -> list[int]:
    """The fixed addresses that hold where the code calls or jumps to, as in a linkage table."""
    return [target for _, target in _targets(_CALL_THROUGH, code, address)]


def small_constants(code: bytes) -> set[int]:
    """Constants below 65536 that the code moves or pushes."""
    return {int.from_bytes(match[1], "little") for match in _CONSTANT_LOAD.finditer(code)}


@dataclass(frozen=True)
class StubCall:
    """One use of csrc/runtime/call_stub.S by a thread stopped at `pc` with this `sp`."""

    pc: int
    sp: int

    CODE = _native.CALL_STUB
    RETURN_OFFSET = _native.CALL_STUB_RETURN

    @property
    def stub_sp(self) -> int:
        """The stack pointer on entering the stub, and again at its last instruction."""
        return self.sp - _STUB_FRAME - 8

    @property
    def results_address(self) -> int:
        return self.stub_sp + _STUB_RESULTS

    def frame(self, function: int, text: bytes, number: int, on_zero: int) -> bytes:
        """What goes at `stub_sp` to call `function(text, number)`, and `on_zero()` if it fails."""
        if _STUB_TEXT + len(text) >= _STUB_FRAME - _RED_ZONE:
            raise TorchdbgError("the path is too long to pass to the target")
        text_address = self.stub_sp + _STUB_TEXT
        words = struct.pack("<7Q", self.pc, function, text_address, number, on_zero, 0, 0)
        return words + text + b"\0"


# The system calls in which threads wait, by number: what for, and which argument is the timeout.
WAITING_CALLS: dict[int, tuple[str, int | None]] = {
    **dict.fromkeys((0, 1, 19, 20, 42, 43, 44, 45, 46, 47, 72, 73, 288), ("file", None)),
    **dict.fromkeys((35, 230), ("sleep", None)),
    **dict.fromkeys((34, 130), ("signal", None)),
    **dict.fromkeys((61, 247), ("child", None)),
    **dict.fromkeys((23, 270), ("select", 4)),
    **dict.fromkeys((232, 281), ("select", 3)),
    **dict.fromkeys((7, 271), ("poll", 2)),
    202: ("futex", 3),
    219: ("restart", None),
    441: ("select", 3),
}
# Where a thread that is in a signal handler has the address that faulted, from the frame's start.
FAULT_ADDRESS_OFFSET = 216
# In a pthread_mutex_t: its state, a count, and then the id of its owner.
MUTEX_OWNER_OFFSET = 8
