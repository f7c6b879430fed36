"""Keeping a job's timeouts from firing while one of its processes is stopped.

A wait in Python is tried again if a stop fell within it, so a real timeout still fires. A group's
waits are in C++, and can only be made long from the start.
"""

import functools
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from .hooks import ImportWatcher
from .texts import message_of

# The store counts milliseconds in 32 bits, which ends at 24 days.
_DAYS = 7
_POLL = 0.1
_GROUPS_NOTE = "The timeouts of process groups and stores are lengthened, to outlast any stop."
_LOADER_NOTE = "The DataLoader's timeout is lengthened by every stop."
_GROUP_MAKERS = ("init_process_group", "_new_process_group_helper", "monitored_barrier")
_TAKE_TIMEOUTS = ("barrier", "_set_pg_timeout", "_store_based_barrier")
_STORE_TIMEOUT = 5  # Its place among the arguments of TCPStore.__init__.


class Debugger(Protocol):
    @property
    def may_stop(self) -> bool: ...

    def has_held(self, since: float | None = None, pid: int | None = None) -> bool: ...

    def say_once(self, text: str) -> None: ...


def _long() -> Any:
    return sys.modules["datetime"].timedelta(days=_DAYS)


def _replace(owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
    """Not every torch has every function."""
    if original := getattr(owner, name, None):
        setattr(owner, name, functools.wraps(original)(wrap(original)))


class Timeouts:
    def __init__(self, debugger: Debugger, imports: ImportWatcher) -> None:
        self._debugger = debugger
        imports.after_import("torch.utils.data.dataloader", self._follow_loaders)
        imports.after_import("torch.distributed.distributed_c10d", self._follow_groups)
        imports.after_import("multiprocessing.popen_fork", self._follow_processes)
        elastic = "torch.distributed.elastic"
        imports.after_import(f"{elastic}.multiprocessing.api", self._follow_ranks)
        imports.after_import(f"{elastic}.agent.server.api", self._follow_nodes)

    # Loaders.

    def _follow_loaders(self, module: ModuleType) -> None:
        iterator = module._MultiProcessingDataLoaderIter
        _replace(iterator, "_try_get_data", self._waits_for_batch)
        _replace(iterator, "_shutdown_workers", self._waits_for_workers)

    def _waits_for_batch(self, original: Any) -> Any:
        def wait(iterator: Any, *arguments: Any, **options: Any) -> Any:
            has_timeout = getattr(iterator, "_timeout", 0) and self._debugger.may_stop
            if has_timeout:
                self._debugger.say_once(_LOADER_NOTE)
            while True:
                since = time.monotonic()
                result = original(iterator, *arguments, **options)
                if result[0] or not (has_timeout and self._debugger.has_held(since)):
                    return result

        return wait

    def _waits_for_workers(self, original: Any) -> Any:
        def join(worker: Any, timeout: float | None = None) -> None:
            while True:
                since = time.monotonic()
                type(worker).join(worker, timeout)
                if not (worker.is_alive() and self._debugger.has_held(since)):
                    return

        def shut_down(iterator: Any) -> None:
            workers = list(getattr(iterator, "_workers", ()))
            for each in workers:
                each.join = functools.partial(join, each)
            try:
                original(iterator)
            finally:
                for each in workers:
                    vars(each).pop("join", None)

        return shut_down

    # Ending other processes.

    def _follow_processes(self, module: ModuleType) -> None:
        # Under terminate() and kill() for every start method, and under the cull at exit.
        _replace(module.Popen, "_send_signal", self._spares(lambda child: child.pid))

    def _follow_ranks(self, module: ModuleType) -> None:
        # It signals each rank's whole group, with the workers.
        _replace(module.PContext, "close", self._spares(lambda _: None))

    def _spares(self, pid_of: Callable[[Any], int | None]) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def end(owner: Any, *arguments: Any, **options: Any) -> Any:
                while self._debugger.has_held(pid=pid_of(owner)):
                    time.sleep(_POLL)
                return original(owner, *arguments, **options)

            return end

        return wrap

    def _follow_nodes(self, module: ModuleType) -> None:
        def wrap(original: Any) -> Any:
            def wait(agent: Any) -> Any:
                if self._debugger.may_stop:
                    agent._exit_barrier_timeout = _long().total_seconds()
                return original(agent)

            return wait

        _replace(module.SimpleElasticAgent, "_exit_barrier", wrap)

    # Groups and stores.

    def _follow_groups(self, c10d: ModuleType) -> None:
        for name in (*_GROUP_MAKERS, *_TAKE_TIMEOUTS):
            _replace(c10d, name, functools.partial(self._lengthens, name in _GROUP_MAKERS))
        for name in ("get", "wait"):
            _replace(c10d.Store, name, self._waits_for_key)
        _replace(sys.modules["torch._C._distributed_c10d"].TCPStore, "__init__", self._connects)

    def _lengthens(self, also_default: bool, original: Any) -> Any:
        inner = original
        while hasattr(inner, "__wrapped__"):
            inner = inner.__wrapped__
        names = inner.__code__.co_varnames[: inner.__code__.co_argcount]

        def call(*given: Any, **options: Any) -> Any:
            if not (self._debugger.may_stop and "timeout" in names):
                return original(*given, **options)
            named = dict(zip(names, given, strict=False)) | options
            timeout, arguments = named.get("timeout"), list(given)
            # Anything else is for torch to refuse.
            if (timeout is None and also_default) or (
                type(timeout) is type(_long()) and timeout < _long()
            ):
                if names.index("timeout") < len(given):
                    arguments[names.index("timeout")] = _long()
                else:
                    options["timeout"] = _long()
                self._prepare_group(named.get("store"))
            return original(*arguments, **options)

        return call

    def _prepare_group(self, store: Any) -> None:
        if isinstance(store, sys.modules["torch._C._distributed_c10d"].Store):
            store.set_timeout(_long())
        if hasattr(sys.modules["torch._C._distributed_c10d"], "ProcessGroupNCCL"):
            # It ends a process whose watchdog thread has stood still, as in a C++ stop.
            os.environ.setdefault("TORCH_NCCL_ENABLE_MONITORING", "0")
        self._debugger.say_once(_GROUPS_NOTE)

    def _waits_for_key(self, original: Any) -> Any:
        def wait(*arguments: Any, **options: Any) -> Any:
            while True:
                since = time.monotonic()
                try:
                    return original(*arguments, **options)
                except RuntimeError as error:
                    text = message_of(error).lower()
                    is_timeout = "timeout" in text or "timed out" in text
                    if not (is_timeout and self._debugger.has_held(since)):
                        raise
                self._debugger.say_once(_GROUPS_NOTE)

        return wait

    def _connects(self, original: Any) -> Any:
        """A store waits for its peers as it is made, and cannot be made twice."""

        def make(*given: Any, **options: Any) -> None:
            arguments, default = list(given), type(_long())(seconds=300)
            is_positional = len(given) > _STORE_TIMEOUT
            timeout = given[_STORE_TIMEOUT] if is_positional else options.get("timeout", default)
            if not (self._debugger.may_stop and type(timeout) is type(default)):
                original(*given, **options)
                return
            if is_positional:
                arguments[_STORE_TIMEOUT] = _long()
            else:
                options["timeout"] = _long()
            self._debugger.say_once(_GROUPS_NOTE)
            original(*arguments, **options)
            given[0].set_timeout(timeout)

        return make
