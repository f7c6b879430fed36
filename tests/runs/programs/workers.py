"""Faults in a loader's workers, and in a training loop."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

guard = threading.Lock()


class Samples(Dataset):
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.load(index)


def epoch(load, method="fork"):
    dataset = Subset(Samples(load), range(64))
    return list(DataLoader(dataset, 2, num_workers=2, multiprocessing_context=method))  # loads


def look_up(index):
    table = torch.ones(5, 3)
    ids = torch.tensor([1, index if index == 7 else 0])  # makes the ids
    return torch.nn.functional.embedding(ids, table)  # looks them up


def bad_id():
    epoch(look_up, sys.argv[2])


def bad_shapes():
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(6, 2))
    batch = torch.zeros(3, 4)
    try:
        torch.ones(2) + torch.ones(3)
    except RuntimeError:
        print("that one was caught")
    model(batch)  # calls the model


def read_far(index):
    row = torch.ones(4)  # makes the row
    if index == 11:
        ctypes.memset(row.data_ptr() + (1 << 45), 0, 4)  # writes far away
    return row


def crash():
    epoch(read_far)


class Stream(IterableDataset):
    def __iter__(self):
        yield from range(3)
        sys.exit(3)  # gives up


def exits():
    list(DataLoader(Stream(), 2, num_workers=1))


def cut_under_openmp():
    torch.set_num_threads(2)
    values = torch.from_file("values", shared=True, size=1 << 20)
    os.truncate("values", 3 << 20)
    values.sum()  # sums the file


def skips_one():
    batches = iter(DataLoader(Samples(lambda index: 1 / (index % 3)), num_workers=1))
    with contextlib.suppress(ZeroDivisionError):
        next(batches)
    list(batches)


def leak():
    history = []

    def load(index):
        image = torch.ones(2_000_000)
        history.append(image)  # keeps the image
        time.sleep(0.1)
        if len(history) == 25:
            ctypes.CDLL(None).kill(os.getpid(), signal.SIGKILL)
        return index

    list(DataLoader(Samples(load), num_workers=1))


def graphs():
    weight, total = torch.ones(2_000_000, requires_grad=True), 0
    for _ in range(60):
        total += (weight + 1).square().sum()  # keeps the graph
        time.sleep(0.1)
    ctypes.CDLL(None).kill(os.getpid(), signal.SIGKILL)


def locked():
    taken, forked = threading.Event(), threading.Event()

    def update():
        with guard:  # updater holds it
            taken.set()
            forked.wait()

    def load(index):
        with guard:  # worker wants it
            return index

    threading.Thread(target=update, daemon=True).start()
    taken.wait()
    os.register_at_fork(after_in_parent=forked.set)
    epoch(load)


def parallel():
    return torch.ones(1 << 20).exp()  # uses OpenMP


def openmp():
    torch.set_num_threads(2)
    torch.zeros(1 << 20).add(1)  # parent uses it
    with multiprocessing.get_context("fork").Pool(1) as pool:  # forks a pool
        pool.apply(parallel)


def openmp_in_worker():
    def load(_):
        torch.set_num_threads(2)
        return parallel()

    torch.set_num_threads(2)
    torch.zeros(1 << 20).add(1)  # loop uses it
    epoch(load)


def openmp_by_hand():
    torch.set_num_threads(2)
    torch.randn(1 << 20).sum()  # script uses it
    if os.fork() == 0:  # forks by hand
        parallel()
    os.wait()


def healthy():
    def load(index):
        time.sleep(1.5 * (index == 3))
        return torch.full((2,), index)

    print(sum(batch.sum().item() for batch in epoch(load)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
