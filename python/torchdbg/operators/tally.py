"""How often each operator and per-CPU kernel has run, as the watcher counted."""

from collections import Counter
from dataclasses import dataclass, field

from torchdbg.operators import wire

SIZE = wire.TALLY_SLOTS * wire.TALLY.size


@dataclass
class Tally:
    # By name and overload, as in "aten::mul.Tensor". Autograd's nodes are among them.
    in_main: Counter[str] = field(default_factory=Counter)
    in_children: Counter[str] = field(default_factory=Counter)
    # Addresses in the main library's file.
    kernels_in_main: set[int] = field(default_factory=set)
    kernels_in_children: set[int] = field(default_factory=set)

    @classmethod
    def decode(cls, data: bytes) -> "Tally":
        tally = cls()
        for owner, in_main, in_children, raw in wire.TALLY.iter_unpack(data):
            name = raw.partition(b"\0")[0].decode(errors="replace") if owner else ""
            if name.startswith("@") and len(name) > 1:
                tally.kernels_in_main.update([int(name[1:], 16)] * bool(in_main))
                tally.kernels_in_children.update([int(name[1:], 16)] * bool(in_children))
            elif name:
                tally.in_main.update({name: in_main} if in_main else {})
                tally.in_children.update({name: in_children} if in_children else {})
        return tally
