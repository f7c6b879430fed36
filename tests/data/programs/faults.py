"""Many broken loaders, one after another. Each has a dataset class of its own."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import random
import sys
import time
import warnings

import numpy as np
import torch
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    get_worker_info,
)

warnings.simplefilter("ignore")


class Compose:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, value):
        for each in self.transforms:
            value = each(value)
        return value


class Sixteen(Dataset):
    def __len__(self):
        return 16


def consume(dataset, epochs=1, work=0, **options):
    loader = DataLoader(dataset, **{"batch_size": 4, "num_workers": 2, **options})
    for _ in range(epochs):
        batches = iter(loader)
        while True:
            with contextlib.suppress(RuntimeError, KeyError, TypeError, ValueError, IndexError):
                if next(batches, None) is None:
                    break
            time.sleep(work)


# Exceptions.


def read_frames(i):
    return torch.ones(5 + i, 7 if i == 6 else 8)  # narrow frames


class Project(nn.Module):
    def forward(self, frames):
        return frames @ torch.ones(8, 2)  # needs eight


class Audio(Sixteen):
    chain = nn.Sequential(nn.ReLU(), Project())

    def __getitem__(self, i):
        return self.chain(read_frames(i)).mean(0)


def parse(line):
    return [float(each) for each in line.split(",")]  # parses


class Lines(IterableDataset):
    def __iter__(self):
        for line in ["1,2", "3,4", "5,6", "7,8", "9,<b>x</b>"]:
            yield torch.tensor(parse(line))


class Labelled(Sixteen):
    def __getitem__(self, i):
        with contextlib.suppress(ValueError):
            parse("caught")
        return {"cat": 0}["dog" if i == 3 else "cat"]  # unknown label


class Behind(Subset):
    pass


class Batched(Sixteen):
    def __getitems__(self, indices):
        return [self[each] for each in indices]

    def __getitem__(self, i):
        return parse("?" if i == 9 else "1")


# Collation.

Target = collections.namedtuple("Target", "boxes area")


def decode(i):
    return np.zeros((20 + i, 24, 4 if i == 13 else 3), np.uint8)  # keeps alpha


def shrink(sample):
    sample["input"]["pixels"] = sample["input"]["pixels"][:16, :16]
    return sample


def channels_first(sample):
    sample["input"]["pixels"] = torch.from_numpy(sample["input"]["pixels"]).permute(2, 0, 1)
    return sample


class Nested(Sixteen):
    transform = Compose(shrink, channels_first)

    def __getitem__(self, i):
        return self.transform({"input": {"pixels": decode(i)}, "target": Target(1, 2.0)})


def annotate(sample):
    if sample["id"] != 5:
        sample["weight"] = 1.0
    return sample  # leaves it out


class Weighted(Sixteen):
    def __getitem__(self, i):
        return annotate({"id": i})


def tokenize(text):
    return torch.tensor([len(each) for each in text.split()])  # no padding


class Sentences(Sixteen):
    def __getitem__(self, i):
        return tokenize("word " * (i + 1)), i


@dataclasses.dataclass
class Box:
    side: int


def boxed(i):
    return Box(i)  # cannot be stacked


class Boxes(Sixteen):
    def __getitem__(self, i):
        return {"id": i, "box": boxed(i)}


def squeezed(frames):
    return frames.squeeze()  # drops a lone frame


def pack(samples):
    return torch.cat(samples)  # packs


class Clips(Sixteen):
    def __getitem__(self, i):
        return squeezed(torch.ones(1 if i == 10 else 2 + i, 6))


# NaN and inf.


def standardize(x):
    centred = x - x.mean()
    scaled = centred / x.std()  # zero spread
    return scaled.float()


class Flat(Sixteen):
    transform = Compose(torch.Tensor.double, standardize, lambda x: x.mul_(2), nn.Tanh())

    def __getitem__(self, i):
        return self.transform(torch.arange(100.0).view(10, 10) * (i != 7)), i


def decibels(power):
    np.log10(power, out=power)  # silence
    return power


def louder(level):
    level *= 10
    return level


class Spectra(IterableDataset):
    def __iter__(self):
        for i in range(80):
            yield {"level": louder(decibels(np.array([2.0, i != 70])))}


class Late(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, i):
        return halve(root(torch.tensor([1.0, 1 - 2 * (i == 150)])))


def root(x):
    return x.sqrt()  # negative


def halve(x):
    return x / 2


class InPlace(Dataset):
    transform = Compose(halve, lambda x: x.log_(), lambda x: x.mul_(2))  # overwrites

    def __len__(self):
        return 100

    def __getitem__(self, i):
        return self.transform(torch.tensor([5.0, i != 77]))


class Prices(Sixteen):
    def __getitem__(self, i):
        return torch.ones(2), float("nan" if i == 2 else i)  # a missing price


# Slowness.


def download(i):  # stalls
    time.sleep(0.6 * (i == 4))
    return i


class Remote(Sixteen):
    def __getitem__(self, i):
        return halve(torch.tensor(download(i)))


class Spin:
    def __call__(self, i):  # spins
        end = time.thread_time() + 0.4 * (i == 14)
        while time.thread_time() < end:
            Spin.idle()
        return i

    @staticmethod
    def idle():
        pass


class Busy(Sixteen):
    transform = Compose(Spin(), functools.partial(halve))

    def __getitem__(self, i):
        return self.transform(i)


def fetch(i):  # always slow
    time.sleep(0.18)
    return i


class Starving(Sixteen):
    def __getitem__(self, i):
        return halve(fetch(i))


# Streams.


class Shuffled(IterableDataset):
    def __iter__(self):  # shuffles it all
        yield from ({"text": f"row {i}"} for i in random.sample(range(40), 40))


class Augmented(IterableDataset):
    def __iter__(self):  # augments it all
        return ({"id": i, "x": torch.rand(3)} for i in range(20))


class Overlapping(IterableDataset):
    def __iter__(self):  # shuffles before sharding
        info, order = get_worker_info(), list(range(400))
        random.Random(info.id).shuffle(order)
        return iter(order[info.id :: info.num_workers])


class Spent(IterableDataset):
    def __init__(self):
        self.rows = (i for i in range(10))

    def __iter__(self):  # one generator
        return self.rows


class Unwound(IterableDataset):
    def __init__(self):
        self.file = io.StringIO("a\nb\nc\n")

    def __iter__(self):  # never seeks
        while line := self.file.readline():
            yield line


class Filtered(IterableDataset):
    def __len__(self):  # before the filter
        return 30

    def __iter__(self):
        info = get_worker_info()
        return itertools.islice(filter(lambda i: i % 3, range(30)), info.id, None, info.num_workers)


class Header(IterableDataset):
    def __len__(self):  # leaves one out
        return 9

    def __iter__(self):
        return iter(range(10))


# Generators.


class Jitter:
    def __init__(self):
        self.dice = random.Random(1)  # own dice

    def __call__(self, x):
        return x + self.dice.random()  # throws


class Jittered(Sixteen):
    def __init__(self):
        self.transform = Compose(halve, Jitter())

    def __getitem__(self, i):
        return self.transform(i)


NOISE = torch.Generator().manual_seed(3)  # one for the module


def noisy(i):
    return i + torch.rand(2, generator=NOISE)


class Noisy(Sixteen):
    def __getitem__(self, i):
        return noisy(i)


def seed_by_number(worker):
    np.random.seed(worker)  # the same each epoch


class Reseeded(Sixteen):
    def __getitem__(self, i):
        return np.random.rand()


class Persistent(Sixteen):
    def __init__(self):
        self.state = np.random.RandomState(0)  # kept by each

    def __getitem__(self, i):
        return self.state.rand()


def anywhere(**how):
    """These are tried under each start method."""
    consume(Nested(), **how)
    consume(Jittered(), epochs=2, **how)
    consume(Shuffled(), **how)


if __name__ == "__main__":
    if sys.argv[1:]:
        anywhere(multiprocessing_context=sys.argv[1])
        sys.exit()
    anywhere()
    consume(Audio())
    consume(Lines(), num_workers=1)
    consume(Behind(ConcatDataset([Prices(), Labelled()]), [16, 17, 18, 20, 19]), num_workers=0)
    consume(Batched(), num_workers=0)
    consume(Weighted())
    consume(Sentences(), num_workers=0)
    consume(Boxes(), num_workers=0)
    consume(Clips(), collate_fn=pack)
    consume(Flat(), shuffle=True)
    consume(Spectra(), num_workers=0)
    consume(Late(), num_workers=0)
    consume(InPlace(), num_workers=0)
    consume(Prices(), num_workers=0)
    consume(Remote())
    consume(Busy(), num_workers=0)
    consume(Starving(), batch_size=1, num_workers=0, work=0.005)
    consume(Augmented(), num_workers=3)
    consume(Overlapping(), batch_size=50)
    consume(Spent(), epochs=2, num_workers=0)
    consume(Unwound(), epochs=2, num_workers=1, persistent_workers=True)
    consume(Filtered())
    consume(Header(), num_workers=0, batch_size=None)
    consume(Noisy())
    consume(Reseeded(), epochs=2, worker_init_fn=seed_by_number)
    consume(Persistent(), epochs=2, persistent_workers=True)
