"""Puts overlays into this very process, with no debugger, and notes which are entered."""

import ctypes
import json
import mmap
import os

# `movb $1, FLAG(%rip)` for a flag at the start of the stub's page, which changes no register.
_MARK = b"\xc6\x05%s\x01"
_STUB_SIZE = 32


def _bias(library):
    return ctypes.c_ulong.from_address(library._handle).value


class Patcher:
    """`job` is a file from overlaying.write_job. The hosts must be loaded already."""

    def __init__(self, job):
        with open(job) as file:
            self._jump, overlays = json.load(file)
        self._memory = os.open("/proc/self/mem", os.O_RDWR)
        self._stubs, self._new, self._old = {}, {}, {}
        for overlay in overlays:
            self._prepare(**overlay)

    def _prepare(self, source, library, host, redirects):
        host_bias = _bias(ctypes.CDLL(host, os.RTLD_NOLOAD))
        bias = _bias(ctypes.CDLL(library))
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        stubs = mmap.mmap(-1, mmap.PAGESIZE + _STUB_SIZE * len(redirects), prot=everything)
        self._stubs.setdefault(source, []).append(stubs)
        base = ctypes.addressof(ctypes.c_char.from_buffer(stubs))
        for number, (entry, target) in enumerate(redirects):
            start = mmap.PAGESIZE + _STUB_SIZE * number
            mark = _MARK % (-start - 7).to_bytes(4, "little", signed=True)
            code = mark + self._jump_to(bias + target)
            stubs[start : start + len(code)] = code
            place = host_bias + entry
            self._new[place] = self._jump_to(base + start)
            self._old[place] = os.pread(self._memory, len(self._new[place]), place)

    def _jump_to(self, address):
        return bytes.fromhex(self._jump) + address.to_bytes(8, "little")

    def switch(self, on):
        for place, code in (self._new if on else self._old).items():
            os.pwrite(self._memory, code, place)

    def entered(self):
        return [source for source, stubs in self._stubs.items() if any(each[0] for each in stubs)]
