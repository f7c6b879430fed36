"""Check a dataset or a DataLoader from Python, as `torchdbg run --data` does for a script.

>>> result = torchdbg.data.check(loader)
>>> assert not result.findings, result

This is the only part of torchdbg that runs in a process with torch.
"""

import contextlib
import copy
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from torchdbg.agent import dynamo
from torchdbg.agent.data.holders import lacking
from torchdbg.agent.data.notebook import Notebook
from torchdbg.agent.data.steps import Hook, Step
from torchdbg.agent.data.watching import Watch
from torchdbg.cli import output, reports
from torchdbg.cli.reports.page import as_frame
from torchdbg.cli.reports.text import report_lines
from torchdbg.diagnose.data import diagnose
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding, Report
from torchdbg.errors import UsageError
from torchdbg.process.launch import Script
from torchdbg.process.records import Records

__all__ = ["Call", "Finding", "Result", "check"]

_MOST_ERRORS = 100


@dataclass(frozen=True)
class Call:
    """One call of a transform, as a hook is told of it."""

    # The function's name, or the object's class.
    name: str
    # Where its code starts.
    file: str
    line: int
    # The sample's, or its position in a worker's stream.
    index: Any
    # The first four arguments, without `self`.
    inputs: tuple[Any, ...]


class Result:
    """What `check` found. Printing it gives the report, and a notebook shows the page."""

    def __init__(self, report: Report) -> None:
        self._report = report
        # The likeliest cause first. A healthy loader has none.
        self.findings: list[Finding] = report.findings

    def __repr__(self) -> str:
        lines = ("".join(map(output.safe, line)) for line in report_lines(self._report))
        return click.unstyle("\n".join(lines)).strip() + "\n\nNo findings" * (not self.findings)

    def _repr_html_(self) -> str:
        return as_frame(self._report)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the report to a .json or .html file."""
        try:
            reports.check_names([Path(file)])
        except UsageError as error:
            raise ValueError(str(error).removeprefix("--report ")) from None
        reports.save(self._report, Path(file))


def check(
    source: Any,
    *,
    epochs: int = 2,
    batches: int | None = None,
    before: Callable[[Call], object] | None = None,
    after: Callable[[Call, Any], object] | None = None,
) -> Result:
    """Go through a DataLoader with its own workers, or a dataset in batches of 8 without any.

    It takes at most `batches` in each epoch, and goes on past a sample that raises.
    `before(call)` and `after(call, output)` run around each transform, in the process that loads
    the sample. What they raise is reported as that sample's exception.
    """
    from torch.utils.data import DataLoader, IterableDataset, dataloader

    if epochs < 1 or (batches is not None and batches < 1):
        raise ValueError("epochs and batches must be at least 1")
    is_map = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if not (is_map or isinstance(source, DataLoader | IterableDataset)):
        raise TypeError(f"check takes a DataLoader or a dataset, not {type(source).__name__}")
    with contextlib.closing(Records()) as records:
        starter = _Starter(str(records.folder), before, after)
        with starter.watching(dataloader):
            loader = copy.copy(source) if isinstance(source, DataLoader) else DataLoader(source, 8)
            starter.worker_init_fn = loader.worker_init_fn
            # The copy has workers of its own, even if the loader's are persistent.
            loader.worker_init_fn, loader._iterator = starter, None
            errors = [each for _ in range(epochs) for each in _go_through(loader, batches)]
            loader._iterator = None
        evidence = Evidence(Script(""), None, records.folder, os.getpid(), status=0)
        for entry in records.new_entries():
            evidence.entries[entry["kind"]].append(entry)
        told = (evidence.entries[f"data.{kind}"] for kind in ("error", "collate", "lack"))
        if errors and not any(told):
            raise errors[0]
        findings = sorted(diagnose(evidence, None), key=lambda each: (each.standing, each.time))
    if len(errors) >= _MOST_ERRORS:
        evidence.notes.append(f"an epoch is given up after {_MOST_ERRORS} errors")
    words = (f"check({type(loader.dataset).__name__})",)
    return Result(Report(words, 0, findings, evidence.exhibits, evidence.notes))


def _go_through(loader: Any, batches: int | None) -> Iterator[Exception]:
    """Yield the errors of one epoch. One that is no sample's ends it."""
    iterator, errors = iter(loader), 0
    for _ in itertools.islice(itertools.count(), batches):
        try:
            next(iterator)
        except StopIteration:
            return
        except Exception as error:
            is_samples = not loader.num_workers or "in DataLoader worker process" in str(error)
            if not (is_samples or lacking(error)):
                raise
            yield error
            errors += 1
            if errors == _MOST_ERRORS or lacking(error):
                return


class _Starter:
    """As a worker_init_fn, it carries the watch into a worker that is not a fork."""

    # The one of this process, which a fork inherits.
    watch: Watch | None = None

    def __init__(self, folder: str, before: Any, after: Any) -> None:
        self._folder, self._hooks = folder, (before, after)
        self.worker_init_fn: Callable[[int], None] | None = None

    @property
    def func(self) -> object:
        """As for a partial, findings name the function inside."""
        return self.worker_init_fn

    def _start(self, dataloader: Any) -> Watch:
        if rules := sys.modules.get("torch._dynamo.trace_rules"):
            dynamo.skip_agent(rules)
        before, after = (each and functools.partial(_call_hook, each) for each in self._hooks)
        notebook = Notebook(self._folder, self._log, hooks=(before, after))
        watch = _Starter.watch = Watch(notebook, dataloader)
        return watch

    @contextlib.contextmanager
    def watching(self, dataloader: Any) -> Iterator[None]:
        if _Starter.watch:
            raise RuntimeError("another check is under way in this process")
        try:
            with contextlib.closing(self._start(dataloader)):
                yield
        finally:
            _Starter.watch = None

    def __call__(self, worker: int) -> None:
        if _Starter.watch is None:
            self._start(sys.modules["torch.utils.data.dataloader"])
        if self.worker_init_fn:
            self.worker_init_fn(worker)

    def _log(self, kind: str, **facts: object) -> None:
        entry = {"kind": kind, "pid": os.getpid(), "time": time.monotonic(), "label": "", **facts}
        with contextlib.suppress(OSError), open(Path(self._folder, "journal"), "ab", 0) as journal:
            journal.write(json.dumps(entry, default=str).encode() + b"\n")


def _call_hook(hook: Hook, step: Step, index: Any, inputs: list[Any], *result: Any) -> None:
    code = step.function.code
    hook(Call(step.name, code.co_filename, code.co_firstlineno, index, tuple(inputs)), *result)
