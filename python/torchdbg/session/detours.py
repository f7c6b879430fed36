"""A jump at a function's entry, where another debugger has a trap in the way. x86-64 only.

That debugger remembers the byte under its trap, and puts it back at every stop. So the byte must
stay as it is, and either be passed over or do no harm.
"""

from torchdbg import machine

# How much of a function is looked at. Its body no longer runs, so the real jump can go there.
SIZE = 64

_SHORT_JUMP = 0xEB
_IGNORED_PREFIXES = (*range(0x40, 0x50), 0xF3)
_PUSHES = range(0x50, 0x58)
_PUSH_TO_POP = 8


def around_traps(original: bytes, present: bytes, target: int) -> bytes | None:
    """What to write over a function's first bytes, if there is a way."""
    traps = {at for at, (old, new) in enumerate(zip(original, present, strict=True)) if old != new}

    def has_room(start: int) -> bool:
        end = start + machine.JUMP_SIZE
        return end <= len(present) and traps.isdisjoint(range(start, end))

    if has_room(0):
        return machine.jump(target)
    head = bytearray()
    if 0 in traps:
        if original[0] in _PUSHES:
            head += bytes([present[0], original[0] + _PUSH_TO_POP])
        elif original[0] in _IGNORED_PREFIXES:
            head.append(present[0])
        else:
            return None
    after = len(head) + 2
    aside = next(filter(has_room, range(after, len(present))), None)
    if aside is None or not traps.isdisjoint(range(1, after)):
        return None
    return bytes([*head, _SHORT_JUMP, aside - after]) + present[after:aside] + machine.jump(target)
