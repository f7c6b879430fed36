"""Getting between a fetcher and its dataset, for one fetch. The dataset never sees these."""

from collections.abc import Callable
from typing import Any, Protocol


class Observer(Protocol):
    def load(self, index: Any, load: Any, *arguments: Any, many: bool = False) -> Any:
        """Return load(*arguments). With `many`, the index is a batch's, which is loaded at once."""

    def next_record(self, stream: Any) -> Any: ...


class _OneByOne:
    def __init__(self, watched: Observer, load: Callable[[Any], Any]) -> None:
        self._watched, self._load = watched, load

    def __getitem__(self, index: Any) -> Any:
        return self._watched.load(index, self._load, index)


class _AllAtOnce:
    def __init__(self, watched: Observer, dataset: Any) -> None:
        self._watched, self._dataset = watched, dataset

    def __getitems__(self, indices: Any) -> Any:
        return self._watched.load(indices, self._dataset.__getitems__, indices, many=True)


class _Stream:
    def __init__(self, watched: Observer, stream: Any) -> None:
        self._watched, self._stream = watched, stream

    def __next__(self) -> Any:
        return self._watched.next_record(self._stream)


def _stand_in(watched: Observer, dataset: Any, is_batched: bool) -> object:
    if not (is_batched and getattr(dataset, "__getitems__", None)):
        return _OneByOne(watched, lambda index: dataset[index])
    inner = dataset
    while getattr(getattr(inner, "__getitems__", 0), "__qualname__", "") == "Subset.__getitems__":
        inner = inner.dataset
    if getattr(inner, "__getitems__", None):
        return _AllAtOnce(watched, dataset)
    # A Subset only hands the indices on, one by one.
    return _OneByOne(watched, lambda index: dataset.__getitems__([index])[0])


def observed_fetch(watched: Observer, fetch: Callable[..., Any], fetcher: Any, index: Any) -> Any:
    attributes = vars(fetcher)
    name = "dataset_iter" if "dataset_iter" in attributes else "dataset"
    source = attributes[name]
    if name == "dataset":
        attributes[name] = _stand_in(watched, source, fetcher.auto_collation)
    else:
        attributes[name] = _Stream(watched, source)
    try:
        return fetch(fetcher, index)
    finally:
        attributes[name] = source
