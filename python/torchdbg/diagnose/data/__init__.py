"""Findings about DataLoaders, from what agent/data has written down."""

from collections.abc import Iterator

from torchdbg.diagnose.data import (
    collation,
    exceptions,
    generators,
    resources,
    spoilt,
    streams,
    timing,
)
from torchdbg.diagnose.data.seen import Repeat, Seen
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding

__all__ = ["Repeat", "diagnose"]

_KINDS = (resources, exceptions, collation, spoilt, streams, generators, timing)


def diagnose(evidence: Evidence, repeat: Repeat | None) -> Iterator[Finding]:
    """It also adds each loader's pipeline and times to the evidence's exhibits."""
    seen = Seen(evidence, repeat)
    for kind in _KINDS:
        yield from kind.findings(seen)
    for loader in seen.loaders.values():
        evidence.exhibits += timing.overview(seen, loader)
    if not seen.loaders:
        evidence.notes.append("--data saw no DataLoader being iterated")
    for error in dict.fromkeys(each["error"] for each in seen.entries("trouble")):
        evidence.notes.append(f"some data went unchecked, because a check failed with {error}")
