"""Ways of running out of descriptors or of shared memory."""

import itertools
import resource
import sys

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

resource.setrlimit(resource.RLIMIT_NOFILE, (64 if sys.argv[1] != "memory" else 1000,) * 2)
small = TensorDataset(torch.ones(400, 2))


class Meter:
    def __init__(self):
        self.seen = {}

    def update(self, step, batch):
        self.seen[step] = {"x": batch[0].numpy()}  # as an array


class Opened(Dataset):
    def __init__(self):
        self.handles = []

    def __len__(self):
        return 400

    def __getitem__(self, i):
        self.handles.append(open(__file__))  # noqa: SIM115
        return self.handles[-1].readline()


def arrays():
    meter = Meter()
    for step, batch in enumerate(DataLoader(small, num_workers=1)):
        meter.update(step, batch)


def iterators():
    loader, previews = DataLoader(small, num_workers=1), []
    for _ in range(40):
        previews.append(itertools.islice(loader, 2))  # never finished
        next(previews[-1])


def cycle():
    endless = itertools.cycle(DataLoader(small, num_workers=1))  # saves every batch
    for _ in range(1000):
        next(endless)


def files():
    for _ in DataLoader(Opened(), batch_size=4, num_workers=1):
        pass


def memory():
    history = []
    for (images,) in DataLoader(TensorDataset(torch.ones(100, 2**17)), num_workers=1):
        history += [images]  # half a MiB each


globals()[sys.argv[1]]()
