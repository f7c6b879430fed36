"""Looking at a quiet job. Only `add_native_frames` stops anything."""

import collections
import contextlib
from pathlib import Path

from torchdbg.diagnose.places import own_part
from torchdbg.diagnose.scene import Process, Scene, Thread
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.process import ptrace
from torchdbg.process.mappings import mapping_at, mappings
from torchdbg.process.threads import thread_names
from torchdbg.process.waits import Kind, file_of, wait_of
from torchdbg.stack.frames import Stack
from torchdbg.stack.reader import Reader
from torchdbg.stack.snapshot import Holder, python_stacks
from torchdbg.stack.survey import name_of
from torchdbg.supervise.activity import Activity
from torchdbg.supervise.job import Job
from torchdbg.supervise.locks import Ties
from torchdbg.values.memory import Memory


def look(job: Job, activity: Activity, seconds: float) -> Scene:
    since = activity.sampled - seconds
    scene = Scene(seconds, has_written=activity.wrote > since)
    tids = collections.defaultdict(list)
    for tid, seen in activity.threads.items():
        tids[seen.pid].append(tid)
    for pid in sorted(tids.keys() | job.family.living.keys()):
        process = _process(pid, job)
        scene.processes.append(process)
        reader = None
        with contextlib.suppress(TorchdbgError):
            reader = Reader(pid, job.interpreter)
        for tid, name in thread_names(pid).items():
            known = activity.threads.get(tid)
            wait = wait_of(pid, tid, Memory(reader.read) if reader else None)
            worked, woke = (known.worked > since, known.woke > since) if known else (True, True)
            process.threads.append(Thread(process, tid, name, wait, Stack(()), worked, woke))
            if wait.kind is Kind.FILE and wait.subject is not None:
                process.threads[-1].file = file_of(pid, wait.subject)
        if reader:
            with contextlib.closing(reader):
                _read_python(process, reader)
    return scene


def _process(pid: int, job: Job) -> Process:
    is_main = pid == job.evidence.pid
    if member := job.family.living.get(pid):
        record, name = member.record, job.evidence.name_of(pid)
        return Process(pid, name, is_main, True, record.doing, record.index, member.fork)
    return Process(pid, f"{ptrace.status(pid).get('Name', 'process')} (pid {pid})", is_main, False)


def _read_python(process: Process, reader: Reader) -> None:
    if not process.is_python:
        return
    try:
        stacks = {each.tid: each for each in python_stacks(reader, thread_names(process.pid))}
        python = reader.python()
    except Cancelled:
        raise
    except TorchdbgError:
        process.is_python = False  # It may have run another program since.
        return
    mapped = mappings(process.pid)
    ties = Ties(python, mapped, {each.ident: each.tid for each in stacks.values()})
    for thread in process.threads:
        thread.library = Path(getattr(mapping_at(mapped, thread.wait.pc), "path", "")).name
        whole = stacks[thread.tid].stack if thread.tid in stacks else Stack(())
        frames = [each.python for each in whole.frames if each.python]
        thread.stack = own_part(whole)
        thread.name = name_of(stacks[thread.tid], python) if thread.tid in stacks else thread.name
        ties.fill_in(thread, frames)


def add_native_frames(job: Job, threads: list[Thread]) -> None:
    processes = dict.fromkeys(each.process for each in threads if each.process.is_python)
    with contextlib.closing(Holder()) as holder:
        for process in processes:
            try:
                with (
                    contextlib.closing(Reader(process.pid, job.interpreter)) as reader,
                    holder.held(reader, launched=True) as held,
                ):
                    stacks = {each.tid: each.stack for each in held}
            except Cancelled:
                raise
            except TorchdbgError as error:
                job.evidence.notes.append(
                    f"{process.name} is shown without its C++ frames: {error}"
                )
                continue
            for thread in process.threads:
                thread.stack = own_part(stacks.get(thread.tid, thread.stack))
