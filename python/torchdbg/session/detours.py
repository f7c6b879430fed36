"""A jump at a function's entry, where another debugger has a trap in the way. x86-64 only.

That debugger remembers the byte under its trap, and puts it back at every stop. So the byte must
stay as it is, and either be passed over or do no harm.
"""

from torchdbg import machine

# The real jump goes here, in the function's body, which no longer runs.
_ASIDE = 16
SIZE = _ASIDE + machine.JUMP_SIZE

_SHORT_JUMP = 0xEB
_IGNORED_PREFIXES = (*range(0x40, 0x50), 0xF3)
_PUSHES = range(0x50, 0x58)
_PUSH_TO_POP = 8


def around_traps(original: bytes, present: bytes, target: int) -> bytes | None:
    """What to write over a function's first bytes, if there is a way."""
    if min(len(original), len(present)) < SIZE:
        return None
    traps = {at for at in range(SIZE) if present[at] != original[at]}
    head = bytearray()
    if 0 in traps:
        if original[0] in _PUSHES:
            head += bytes([present[0], original[0] + _PUSH_TO_POP])
        elif original[0] in _IGNORED_PREFIXES:
            head.append(present[0])
        else:
            return None
    head += bytes([_SHORT_JUMP, _ASIDE - len(head) - 2])
    if not all(at == 0 or len(head) <= at < _ASIDE for at in traps):
        return None
    return bytes(head) + present[len(head) : _ASIDE] + machine.jump(target)
