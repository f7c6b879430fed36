"""Seeding Python, NumPy and torch as each is imported. A script's own seeding comes later."""

import contextlib
import itertools
import os
import sys
import zlib
from types import ModuleType

from .recorder.core import Recorder


def start(recorder: Recorder) -> None:
    """A seed that the user did not ask for only stands in for the system's, to be repeatable."""
    given, is_asked = recorder.options["seed"], recorder.options["seed_is_asked"]
    is_first = os.environ.pop("TORCHDBG_IS_FIRST", None) is not None
    rank = os.environ.get("RANK", "") if recorder.record.is_rank and not is_first else ""
    if is_first and recorder.options["hides_hash_seed"]:
        os.environ.pop("PYTHONHASHSEED", None)
    if is_asked:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    # Processes that would draw different numbers still do: each has a seed for its place.
    place, forks = [rank] * bool(rank), itertools.count(1)
    last_fork = 0

    def before_fork() -> None:
        nonlocal last_fork
        last_fork = next(forks)

    def seed() -> int | None:
        process = sys.modules.get("multiprocessing.process")
        name = process.current_process().name if process else "MainProcess"
        path = [*place, *[name] * (name != "MainProcess")]
        if not (is_asked or is_first or place or name[-1:].isdecimal()):
            return None  # Nothing tells it from its siblings.
        return zlib.crc32(ascii((given, path, os.environ.get("RANK"))).encode()) if path else given

    def seed_python(random: ModuleType) -> None:
        random.seed(seed())

    def after_fork() -> None:
        if seed() is not None:
            place.append(f"fork {last_fork}")

    def on_python(random: ModuleType) -> None:
        seed_python(random)
        # This follows the module's own hook, which seeds a fork from the system.
        os.register_at_fork(after_in_child=lambda: seed_python(random))

    def on_torch(torch: ModuleType) -> None:
        if (number := seed()) is not None:
            torch.manual_seed(number)
        if is_asked:
            # The public function would import the compiler.
            torch._C._set_deterministic_algorithms(True, warn_only=True)
            # That mode would also fill torch.empty with NaN, which a plain run does not.
            with contextlib.suppress(AttributeError):
                torch._C._set_deterministic_fill_uninitialized_memory(False)

    os.register_at_fork(before=before_fork, after_in_child=after_fork)
    recorder.imports.after_import("random", on_python)
    recorder.imports.after_import("numpy.random", lambda module: module.seed(seed()))
    recorder.imports.after_import("torch", on_torch)
