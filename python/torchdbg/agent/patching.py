"""Changing this process's own code, while another debugger is its tracer."""

import os


def patch(changes: list[tuple[int, str, str]]) -> list[tuple[int, str]]:
    """Each is an address, with the bytes that should be there and the new ones, in hex.

    Return the addresses that held other bytes, with those.
    """
    left = []
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        for address, old, new in changes:
            present = os.pread(memory.fileno(), len(old) // 2, address).hex()
            if present == old:
                os.pwrite(memory.fileno(), bytes.fromhex(new), address)
            else:
                left.append((address, present))
    return left
