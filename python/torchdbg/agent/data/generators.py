"""The states of a worker's random generators, for comparing with other workers and epochs."""

import sys
import zlib
from typing import Any

from .reach import Way, reached
from .roles import OWN
from .steps import Trail

_KINDS = (
    ("numpy.random", "Generator"),
    ("numpy.random", "RandomState"),
    ("random", "Random"),
    ("torch", "Generator"),
)
# Those that torch seeds in each worker, and that a worker_init_fn can seed again.
_GLOBAL = (
    ("random", "random", "_inst"),
    ("numpy.random", "numpy.random.mtrand", "_rand"),
    ("torch", "torch", "default_generator"),
)
_SEEDING = {"seed", "manual_seed", "set_state", "setstate", "bit_generator", "seed_everything"}
_MOST_CHANGES = 3


def _kind(value: Any) -> str:
    for module, name in _KINDS:
        if issubclass(type(value), getattr(sys.modules.get(module), name, ())):
            return "" if type(value).__name__ == "SystemRandom" else f"{module}.{name}"
    return ""


def _state(generator: Any) -> int:
    kind = _kind(generator)
    if kind == "random.Random":
        return hash(generator.getstate()[1])
    if kind == "torch.Generator":
        return hash(tuple(generator.get_state().tolist()))
    is_old = kind == "numpy.random.RandomState"
    state = generator.get_state(legacy=False) if is_old else generator.bit_generator.state
    parts = [v.tolist() if hasattr(v, "tolist") else v for v in state["state"].values()]
    rest = [state.get(name) for name in ("has_uint32", "has_gauss", "buffer_pos")]
    return zlib.crc32(repr((parts, rest)).encode())


class Generators:
    """Made after worker_init_fn, and before the first sample."""

    def __init__(self, dataset: Any, collate: Any) -> None:
        shared = [(name, getattr(sys.modules.get(m), a, None)) for name, m, a in _GLOBAL]
        found = [(Way(name, ""), each, True) for name, each in shared if each is not None]
        roots = [(Way("", ""), dataset), (Way("", ""), collate)]
        for way, each in reached(
            roots, lambda value: bool(_kind(value)), 200, 3000, data_last=True
        ):
            if len(found) < 32 and all(each is not other for _, other in shared):
                found.append((way, each, False))
        self._watched = [(*each, [_state(each[1])]) for each in found]
        self._reseeds = False
        self._functions: set[tuple[str, int]] = set()

    def changes(self, trail: Trail) -> list[dict[str, Any]]:
        """Of those that have been drawn from since the last call."""
        for step in trail.steps:
            if step.function.role == OWN:
                code = step.function.code
                self._functions.add((code.co_filename, code.co_firstlineno))
                self._reseeds |= not _SEEDING.isdisjoint(code.co_names)
        told = []
        for number, (way, generator, is_global, states) in enumerate(self._watched):
            if len(states) <= _MOST_CHANGES and (state := _state(generator)) != states[-1]:
                states.append(state)
                told.append(
                    {
                        **way._asdict(),
                        "number": 0 if is_global else number,
                        "type": _kind(generator),
                        "is_global": is_global,
                        "states": states,
                        "reseeds": self._reseeds,
                        "functions": sorted(self._functions),
                    }
                )
        return told
