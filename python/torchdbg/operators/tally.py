"""How often each operator and per-CPU kernel has run, as the watcher counted."""

from collections import Counter
from dataclasses import dataclass, field

from torchdbg.operators import wire

SIZE = wire.TALLY_SLOTS * wire.TALLY.size


@dataclass
class Tally:
    # By name and overload, as in "aten::mul.Tensor". Autograd's nodes are among them.
    in_chosen: Counter[str] = field(default_factory=Counter)
    # In the processes that --rank or --worker leaves out.
    in_others: Counter[str] = field(default_factory=Counter)
    # Addresses in the main library's file.
    kernels_in_chosen: set[int] = field(default_factory=set)
    kernels_in_others: set[int] = field(default_factory=set)

    @classmethod
    def decode(cls, data: bytes) -> "Tally":
        tally = cls()
        for owner, in_chosen, in_others, raw in wire.TALLY.iter_unpack(data):
            name = raw.partition(b"\0")[0].decode(errors="replace") if owner else ""
            if name.startswith("@") and len(name) > 1:
                tally.kernels_in_chosen.update([int(name[1:], 16)] * bool(in_chosen))
                tally.kernels_in_others.update([int(name[1:], 16)] * bool(in_others))
            elif name:
                tally.in_chosen.update({name: in_chosen} if in_chosen else {})
                tally.in_others.update({name: in_others} if in_others else {})
        return tally
