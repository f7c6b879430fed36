"""Which rank of a distributed job this process is."""

import functools
import os
from types import ModuleType
from typing import Any

from .core import Recorder
from .record import NOBODY


def start(recorder: Recorder) -> None:
    given = os.environ.get("RANK", "")
    # A rank's children inherit the variable.
    if recorder.record.rank == NOBODY and given.isdecimal() and "WORLD_SIZE" in os.environ:
        recorder.take_role(rank=int(given), is_rank=True)
        if os.environ["WORLD_SIZE"].isdecimal():
            recorder.log("world", size=int(os.environ["WORLD_SIZE"]))
    after_import = recorder.imports.after_import
    after_import("torch.multiprocessing.spawn", functools.partial(_spawned, recorder))
    after_import("torch.distributed.distributed_c10d", functools.partial(_grouped, recorder))
    after_import(
        "torch.distributed.elastic.agent.server.api", functools.partial(_launcher, recorder)
    )


def _launcher(recorder: Recorder, api: ModuleType) -> None:
    """Some schedulers set RANK for torchrun itself."""
    original = api.SimpleElasticAgent.run

    @functools.wraps(original)
    def run(*arguments: Any, **options: Any) -> Any:
        recorder.take_role(rank=NOBODY, is_rank=False)
        return original(*arguments, **options)

    api.SimpleElasticAgent.run = run


def _spawned(recorder: Recorder, spawn: ModuleType) -> None:
    """Until it joins a group, a process of torch.multiprocessing.spawn goes by its number."""
    original = spawn._wrap

    @functools.wraps(original)
    def _wrap(fn: Any, i: int, *rest: Any) -> Any:
        if recorder.record.rank == NOBODY:
            recorder.take_role(rank=i, is_rank=True)
        return original(recorder.uncaught.reporting(fn), i, *rest)

    vars(spawn)["_wrap"] = _wrap


def _grouped(recorder: Recorder, c10d: ModuleType) -> None:
    original = c10d._update_default_pg

    def _update_default_pg(group: Any) -> None:
        original(group)
        if group is None:
            for action in recorder.on_leaving:
                action()
        elif hasattr(group, "rank"):
            recorder.take_role(rank=group.rank(), is_rank=True)
            recorder.log("world", size=group.size())

    vars(c10d)["_update_default_pg"] = _update_default_pg
