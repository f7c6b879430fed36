"""What --data, --data-trace, --serial and --seed add to a job."""

import functools

from torchdbg.diagnose import data
from torchdbg.process.repeating import add_seed
from torchdbg.supervise.job import Job


def equip(job: Job, watches: bool, prints: bool, is_serial: bool, seed: int | None) -> None:
    if watches or prints:
        repeat = data.Repeat(add_seed(job.records, seed), is_serial)
        job.records.add_part("data.watching", data_trace=prints)
        job.diagnosers.append(functools.partial(data.diagnose, repeat=repeat))
    elif seed is not None:
        add_seed(job.records, seed)
    # Its hook is then the outer one, so the watch sees a loader that has no workers.
    if is_serial:
        job.records.add_part("serial")
