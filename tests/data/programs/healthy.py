"""Loaders that look like the broken ones, and are in order."""

import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import random
import time

import numpy as np
import torch
from faults import Sentences, Sixteen
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info


def consume(dataset, **options):
    loader = DataLoader(dataset, **{"batch_size": 4, "num_workers": 2, **options})
    return [len(list(loader)) for _ in range(2)]


class Optional(Sixteen):
    def __getitem__(self, i):
        return {"x": torch.ones(i), **({"caption": None} if i % 3 else {})}


class Masked(Sixteen):
    def __getitem__(self, i):
        return torch.full((4, 4), -torch.inf).triu(1), torch.full((9,), 3e38)


class Mended(Sixteen):
    def __getitem__(self, i):
        with contextlib.suppress(ZeroDivisionError):
            self.invert(i % 2)
        return self.invert(torch.zeros(2)).nan_to_num(posinf=0)

    def invert(self, x):
        return 1 / x


class Gappy(Sixteen):
    def __getitem__(self, i):
        return torch.tensor([1.0, torch.nan if i % 5 else 0])


class Sharded(IterableDataset):
    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __iter__(self):
        info = get_worker_info()
        return itertools.islice(self.records, info.id, None, info.num_workers)


class ShardedByInit(IterableDataset):
    records = (1, 1, 2, 2, 3, 3)

    def __iter__(self):
        return iter(self.records)


def take_share(worker):
    dataset = get_worker_info().dataset
    dataset.records = dataset.records[worker::2]


class Synthetic(IterableDataset):
    def __iter__(self):
        return ((torch.randn(3), i % 2) for i in range(20))


class Coins(IterableDataset):
    def __iter__(self):
        return (random.randrange(3) for _ in range(60))


class ShuffledAlike(IterableDataset):
    def __init__(self):
        self.order = random.Random(0)

    def __iter__(self):
        info, records = get_worker_info(), list(range(40))
        self.order.shuffle(records)
        yield from records[info.id :: info.num_workers]


class OwnGenerator(Sixteen):
    def __init__(self):
        self.rng, self.unused = np.random.default_rng(0), random.Random(0)

    def __getitem__(self, i):
        return self.rng.random() + random.random() + np.random.rand() + torch.rand(1)


def reseed(_worker):
    info = get_worker_info()
    info.dataset.rng = np.random.default_rng(info.seed)


class SeededPerSample(Sixteen):
    def __init__(self):
        self.generator = torch.Generator()

    def __getitem__(self, i):
        return torch.rand(2, generator=self.generator.manual_seed(i))


@functools.cache
def vocabulary():
    time.sleep(0.3)


class Warming(Sixteen):
    def __getitem__(self, i):
        vocabulary()
        if i == 9:
            gc.collect()
        return i


def spin(until):
    while not until.is_set():
        pass


class Crowded(Sixteen):
    def __getitem__(self, i):
        end = time.thread_time() + 0.02 * (i == 9)
        while time.thread_time() < end:
            pass
        return i


def crowded():
    """Its worker gets a small part of a core, so a short sample takes long by the clock."""
    os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
    done = multiprocessing.Event()
    rival = multiprocessing.Process(target=spin, args=[done])
    rival.start()
    loader = DataLoader(Crowded(), 16, num_workers=1, worker_init_fn=lambda _: os.nice(9))
    list(loader)
    done.set()
    rival.join()


if __name__ == "__main__":
    consume(Sentences(), collate_fn=lambda samples: pad_sequence([each for each, _ in samples]))
    consume(Optional(), collate_fn=list)
    consume(Masked(), num_workers=0)
    consume(Mended(), num_workers=0)
    consume(Gappy(), num_workers=0, collate_fn=lambda samples: torch.stack(samples).nan_to_num())
    consume(Sharded(list(range(41))), drop_last=True)
    consume(Sharded([i // 2 for i in range(40)]))
    consume(Sharded([i % 5 for i in range(40)]), persistent_workers=True)
    consume(ShardedByInit(), worker_init_fn=take_share)
    consume(Synthetic())
    consume(Coins())
    consume(ShuffledAlike(), persistent_workers=True)
    consume(OwnGenerator(), worker_init_fn=reseed)
    consume(OwnGenerator(), num_workers=0)
    consume(SeededPerSample())
    consume(Warming())
    consume(TensorDataset(torch.ones(100, 2)))
    crowded()
