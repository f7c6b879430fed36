"""Faults that hide behind something else, and one look-alike. The last one is fatal."""

import random
import resource
import time

import numpy as np
import torch
from faults import Compose, Sixteen, consume
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset


def decibels(clip):
    return clip.log()  # all silence


class Silent(Sixteen):
    def __getitem__(self, i):
        return decibels(torch.full((4,), 2.0) * (i != 3))


def scale(x):
    return x / x.max()  # divides by nothing


def padding(x):
    return x != 0


class Masked(Sixteen):
    def __getitem__(self, i):
        x = scale(torch.ones(4) * (i != 5))
        return x, padding(x)


class Boxed(Sixteen):
    def __getitem__(self, i):
        return [np.float64("nan" if i == 2 else 1)] * 9  # numpy's own numbers


class Padded(Sixteen):
    def __getitem__(self, i):
        row = torch.empty(1 << 20)  # So large that its pages are new, and hold zeros.
        return row[:8].clone()


class Peeked(IterableDataset):
    def __iter__(self):  # is peeked at
        return iter(random.sample(range(400), 400))


class Shift:
    def __init__(self):
        self.dice = np.random.default_rng(0)  # lies behind the annotations

    def __call__(self, x):
        return x + self.dice.random()


class Annotated(Sixteen):
    def __init__(self):
        self.notes = [[{"box": [0]} for _ in range(16)] for _ in range(200)]
        self.transform = Compose(Shift())

    def __getitem__(self, i):
        return self.transform(i)


def pad_slowly(samples):  # collates slowly
    time.sleep(0.2)
    return samples


class Cheap(Sixteen):
    def __getitem__(self, i):
        return i


consume(Padded(), num_workers=0)
consume(Subset(Silent(), torch.arange(16).flip(0)), num_workers=0)
consume(Masked(), num_workers=0)
consume(Boxed(), num_workers=0)
peeked = DataLoader(Peeked(), 4, num_workers=2)
next(iter(peeked))
sum(map(len, peeked))
consume(Annotated())
consume(Cheap(), batch_size=1, num_workers=0, collate_fn=pad_slowly, work=0.005)
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
numbers = DataLoader(TensorDataset(torch.arange(400)), num_workers=1)
labels = [label for (label,) in numbers]  # collects them
