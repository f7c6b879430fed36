"""Iterable datasets: records that each worker repeats, an empty epoch, and a wrong length."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from torchdbg.diagnose.data.seen import Loader, Seen, counted, grouped
from torchdbg.diagnose.data.trails import key_fact, key_name
from torchdbg.diagnose.findings import Finding, Location, Standing, Table
from torchdbg.process.records import Entry

Key = tuple[Any, ...]
# Fewer records than this can be the same by chance.
_ENOUGH = 8
_SHARD = (
    "Have __iter__ take only its worker's share: with info = torch.utils.data.get_worker_info(), "
    "itertools.islice(records, info.id, None, info.num_workers)."
)


class _Stream:
    """One worker's, in one epoch."""

    def __init__(self, entries: list[Entry]) -> None:
        self.last = entries[-1]
        self.asked = set(self.last["asked"])
        self.digests: dict[Key, list[int]] = collections.defaultdict(list)
        for record in (each for entry in entries for each in entry["digests"]):
            for key, digest in record:
                self.digests[tuple(key)].append(digest)


def findings(seen: Seen) -> Iterator[Finding]:
    for loader in seen.loaders.values():
        epochs = [
            list(map(_Stream, grouped(sorted(epoch, key=_worker), _worker)))
            for epoch in grouped(seen.entries("stream", loader), _epoch)
        ]
        found = (
            _repeated(seen, loader, each) or _miscounted(seen, loader, each) for each in epochs
        )
        yield from itertools.islice(filter(None, found), 1)
        yield from (_empty(seen, loader, each) for each in seen.entries("empty", loader))


def _worker(entry: Entry) -> int:
    return entry["worker"] or 0


def _epoch(entry: Entry) -> tuple[int, int, int]:
    return entry["owner"], entry["dataset"], entry["epoch"]


def _iter_at(loader: Loader, note: str) -> tuple[Location | None, str]:
    place = loader.place("iter", note)
    return place, f"{loader.name}.__iter__" + f" ({place})" * bool(place)


def _overlap(one: list[int], other: list[int]) -> tuple[bool, bool, float]:
    """Whether they begin alike, whether neither repeats itself, and the share that both have."""
    length = min(len(one), len(other))
    is_same = one[:length] == other[:length] and len(set(one[:length])) > 1
    is_distinct = all(len(set(each)) == len(each) for each in (one, other))
    return is_same, is_distinct, len(set(one) & set(other)) / max(length, 1)


def _repeats(one: _Stream, other: _Stream, key: Key) -> bool:
    mine, theirs = one.digests[key], other.digests[key]
    is_same, is_distinct, share = _overlap(mine, theirs)
    is_telling = is_distinct and share * min(len(mine), len(theirs)) >= _ENOUGH
    asked = one.asked | other.asked
    if not asked:
        return (is_same and (not key or is_telling)) or (
            is_telling and share > 0.2 + 0.7 * bool(key)
        )
    # It knows of workers. What comes out twice may well have been there twice.
    knows_both = {"id", "num_workers"} <= asked or "dataset" in asked
    if not (key or knows_both) and is_same and is_distinct:
        return True
    return not key and is_telling and share > 0.2 and (share < 1 or not knows_both)


def _repeated(seen: Seen, loader: Loader, streams: list[_Stream]) -> Finding | None:
    first = streams[0]
    for key in list(first.digests):
        if same := [each for each in streams[1:] if _repeats(first, each, key)]:
            break
    else:
        if len(streams) > 1 and _overlap(first.digests[()], streams[1].digests[()]) == (1, 1, 1):
            note = (
                f"workers 0 and 1 of {loader.title} yield the same records. The dataset does "
                "read get_worker_info(), so its source may hold each record twice."
            )
            seen.evidence.notes += [note] * (note not in seen.evidence.notes)
        return None
    place, name = _iter_at(loader, "runs in every worker")
    is_same, _, share = _overlap(first.digests[key], same[0].digests[key])
    factor, is_whole = len(same) + 1, is_same or share == 1
    if is_whole:
        what = f"records with the same {key_name(key).removeprefix('key ')}" if key else ""
        has_ended = all(each.last["has_ended"] for each in streams)
        what = what or "the same " + (f"{first.last['count']:,} " * has_ended) + "records"
        summary = f"{name} is not sharded: {factor} workers yield {what}, "
        summary += f"so an epoch has each record {factor} times."
    else:
        summary = f"The workers' shares of {name} overlap: {share:.0%} of the records of worker "
        summary += f"{first.last['worker']} also come from worker {same[0].last['worker']}."
    advice = _SHARD + " Any shuffle before that must be the same in all workers." * (not is_whole)
    return seen.finding(
        first.last,
        "repeated-records",
        summary,
        [place],
        advice,
        [_counts(streams)],
        seen.wrong_result,
        factor=factor if is_whole else None,
        key=key_fact(key),
    )


def _counts(streams: list[_Stream]) -> Table:
    rows = []
    for each in (stream.last for stream in streams):
        who = "the main process" if each["worker"] is None else f"worker {each['worker']}"
        rows.append((who, "at least " * (not each["has_ended"]) + f"{each['count']:,}"))
    return Table("Records in one epoch", ("", ""), tuple(rows))


def _miscounted(seen: Seen, loader: Loader, streams: list[_Stream]) -> Finding | None:
    epoch = _epoch(streams[0].last)
    entry = next((each for each in seen.entries("length", loader) if _epoch(each) == epoch), None)
    if entry is None or sum(each.last["has_ended"] for each in streams) != max(entry["workers"], 1):
        return None
    count, length, ranks = (
        sum(each.last["count"] for each in streams),
        entry["length"],
        entry["ranks"],
    )
    # It may give the length of all ranks' shares together.
    if count == length or (ranks > 1 and abs(count * ranks - length) <= max(ranks, length // 4)):
        return None
    promise = loader.place("len", f"says {length:,}")
    place, name = _iter_at(loader, f"yields {count:,}")
    summary = (
        f"{loader.name}.__len__{f' ({promise})' * bool(promise)} says {length:,}, but in epoch "
        f"{entry['epoch']} {name} yielded {counted(count, 'record')}."
    )
    advice = "Make the two agree: len(loader), and any schedule that is built on it, is wrong."
    if entry["workers"] > 1 and count == length * entry["workers"]:
        summary += f" That is the whole length from each of {entry['workers']} workers."
        advice = _SHARD
    return seen.finding(
        entry,
        "wrong-length",
        summary,
        [promise, place],
        advice,
        [_counts(streams)],
        seen.wrong_result,
        length=length,
        records=count,
    )


def _empty(seen: Seen, loader: Loader, entry: Entry) -> Finding:
    place, name = _iter_at(loader, "has nothing left")
    full, batches = entry["last_full"]
    summary = (
        f"{name} gave nothing in epoch {entry['epoch']}, after {counted(batches, 'batch')} "
        f"in epoch {full}. It does not start again from the beginning."
    )
    advice = (
        "Make the iterator, or open the file, inside __iter__: one made in __init__ is used up."
    )
    return seen.finding(
        entry, "empty-epoch", summary, [place], advice, (), Standing.CAUSE, epoch=entry["epoch"]
    )
