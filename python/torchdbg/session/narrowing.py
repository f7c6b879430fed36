"""Which of a job's processes the breakpoints are for."""

from dataclasses import dataclass

from torchdbg.agent.recorder.record import Record


@dataclass(frozen=True)
class Narrowing:
    """With neither, all of them. A rank's workers count as that rank's."""

    ranks: tuple[int, ...] = ()
    workers: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ranks or self.workers)

    def __str__(self) -> str:
        kinds = (("worker", self.workers), ("rank", self.ranks))
        return " of ".join(f"{kind} {' or '.join(map(str, ids))}" for kind, ids in kinds if ids)

    def admits(self, record: Record | None) -> bool:
        if record is None:
            return not self
        has_rank = not self.ranks or record.rank in self.ranks
        return has_rank and (not self.workers or record.worker in self.workers)
