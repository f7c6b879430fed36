"""The part that `run --data` starts: our way into torch's loaders."""

import _thread
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..exceptions import PASSED
from ..recorder.core import Recorder
from ..texts import error_text
from .epochs import Loaders, places_of_caller, tell_lack
from .notebook import Notebook, Tag
from .passes import Pass, Worker
from .stand_ins import observed_fetch

# Under `run`, a script that calls torchdbg.data has two copies of this module.
_OURS = "_" + __name__.replace(".", "_")


def start(recorder: Recorder) -> None:
    def begin(dataloader: ModuleType) -> None:
        notebook = Notebook(recorder.folder, recorder.log, recorder.options["data_trace"])
        Watch(notebook, dataloader)
        recorder.uncaught.listen(functools.partial(_on_uncaught, notebook))

    recorder.imports.after_import("torch.utils.data.dataloader", begin)


def _on_uncaught(notebook: Notebook, error: BaseException, fate: str) -> None:
    if fate == PASSED:
        return
    chain: list[BaseException] = [error]
    while len(chain) < 8 and (earlier := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(earlier)
    for each in chain:
        tell_lack(notebook, Tag(), each)
    if notebook.claim(64, "uncaught"):
        notebook.log("uncaught", Tag(), texts=[error_text(each)[-20_000:] for each in chain])


class Watch:
    """While it is open, every loader of this process and of its forks is watched."""

    def __init__(self, notebook: Notebook, dataloader: ModuleType) -> None:
        self._notebook = notebook
        self._loaders = Loaders(notebook)
        self._utils = utils = dataloader._utils
        self._making = _thread._local()
        self._worker_passes = 0
        self._asked: set[str] = set()
        self._replaced: list[tuple[type, str, Any]] = []
        self._wrap(dataloader.DataLoader, "__init__", self._make_loader)
        self._wrap(dataloader.DataLoader, "__iter__", self._begin_epoch)
        self._wrap(dataloader._BaseDataLoaderIter, "__next__", self._next)
        self._wrap(utils.fetch._BaseDatasetFetcher, "__init__", self._make_fetcher)
        self._wrap(utils.fetch._MapDatasetFetcher, "fetch", self._fetch)
        self._wrap(utils.fetch._IterableDatasetFetcher, "fetch", self._fetch)
        self._wrap(utils.worker.WorkerInfo, "__getattribute__", self._ask)

    def _wrap(self, kind: type, name: str, around: Callable[..., Any]) -> None:
        original = getattr(kind, name)

        @functools.wraps(original)
        def method(*arguments: Any, **options: Any) -> Any:
            return around(original, *arguments, **options)

        self._replaced.append((kind, name, vars(kind).get(name)))
        setattr(kind, name, method)

    def close(self) -> None:
        for kind, name, original in reversed(self._replaced):
            setattr(kind, name, original) if original else delattr(kind, name)
        self._notebook.close()

    def _ask(self, original: Any, info: Any, name: str) -> Any:
        if name in ("id", "num_workers", "dataset"):
            self._asked.add(name)
        return original(info, name)

    def _make_loader(self, original: Any, loader: Any, /, *arguments: Any, **options: Any) -> None:
        original(loader, *arguments, **options)
        vars(loader)[_OURS] = places_of_caller()

    def _begin_epoch(self, original: Any, loader: Any) -> Any:
        epoch = None
        with self._notebook.harmless():
            epoch = self._loaders.begin(loader, vars(loader).get(_OURS) or places_of_caller())
        if epoch is None:
            return original(loader)
        # A process is given a copy of its parent's config, however it is started.
        config, outer = _config(), getattr(self._making, "tag", None)
        inherited = config.get(_OURS)
        self._making.tag = config[_OURS] = tuple(epoch.tag)
        try:
            iterator = original(loader)
        except Exception as error:
            tell_lack(self._notebook, epoch.tag, error)
            raise
        finally:
            self._making.tag, config[_OURS] = outer, inherited
        vars(iterator)[_OURS] = epoch
        epoch.started()
        return iterator

    def _next(self, original: Any, iterator: Any) -> Any:
        epoch = vars(iterator).get(_OURS)
        return epoch.next(original, iterator) if epoch else original(iterator)

    def _make_fetcher(
        self, original: Any, fetcher: Any, /, *arguments: Any, **options: Any
    ) -> None:
        original(fetcher, *arguments, **options)
        with self._notebook.harmless():
            tag = Tag(*(getattr(self._making, "tag", None) or _config().get(_OURS) or ()))
            info, worker = self._utils.worker._worker_info, None
            # Past our own hook, which notes what the script asks.
            read = functools.partial(object.__getattribute__, info)
            if info is not None and read("dataset") is fetcher.dataset:
                worker = Worker(read("id"), read("num_workers"), read("seed"), self._asked)
                # A persistent worker makes a fetcher for each epoch.
                tag = tag._replace(epoch=tag.epoch + self._worker_passes)
                self._worker_passes += 1
            vars(fetcher)[_OURS] = Pass(self._notebook, tag, fetcher, worker)

    def _fetch(self, original: Any, fetcher: Any, possibly_batched_index: Any) -> Any:
        watched, collate = vars(fetcher).get(_OURS), fetcher.collate_fn
        if watched is None:
            return original(fetcher, possibly_batched_index)
        fetcher.collate_fn = functools.partial(watched.collate, collate)
        try:
            return observed_fetch(watched, original, fetcher, possibly_batched_index)
        finally:
            fetcher.collate_fn = collate
            watched.end_batch()


def _config() -> dict[str, Any]:
    config: dict[str, Any] = sys.modules["multiprocessing"].current_process()._config
    return config
