"""Makes one call for each line of input, through the real watcher, and prints its verdicts.

The debugger's trap is stood in for by a jump from torchdbg_stop to a function here.
"""

import ctypes
import json
import os
import struct
import sys

import torch

job = json.loads(sys.stdin.readline())
watcher = ctypes.CDLL(job["library"])
assert watcher.torchdbg_watch(job["setup"].encode())
control = ctypes.addressof(ctypes.c_char.in_dll(watcher, "torchdbg_control"))
print(control, flush=True)
torch.ones(1)
thread = ctypes.c_uint64.from_address(control + job["threads"]).value

hits = []


@ctypes.CFUNCTYPE(None)
def on_stop():
    count = ctypes.c_uint64.from_address(thread + 32).value
    hits.extend(struct.unpack(f"{count}q", ctypes.string_at(thread + 40, 8 * count)))


jump = bytes.fromhex(job["jump"]) + struct.pack("Q", ctypes.cast(on_stop, ctypes.c_void_p).value)
stop = ctypes.cast(watcher.torchdbg_stop, ctypes.c_void_p).value
os.pwrite(os.open("/proc/self/mem", os.O_RDWR), jump, stop)

torch.library.define("test::op", "(Tensor x, Tensor? y, int n, float r, int[] ns, str s) -> ()")
torch.library.impl("test::op", "cpu", lambda *_: None)
for line in sys.stdin:
    orders, shape, dtype, other, *rest = json.loads(line)
    ctypes.memmove(control + job["arena"], bytes.fromhex(orders), len(orders) // 2)
    ctypes.c_uint64.from_address(control).value = control + job["arena"]
    hits.clear()
    x = torch.empty(shape, dtype=getattr(torch, dtype))
    torch.ops.test.op(x, None if other is None else torch.empty(other), *rest)
    print(json.dumps(hits), flush=True)
