"""Prints all that watching must leave alone. With an argument, it seeds nothing."""

import random
import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info, random_split


def jitter(x):
    return np.array(x) + np.random.rand() + random.random()


def longer(x):
    x = duplicate(x)
    x.resize(3)  # This fails if anything else refers to the array.
    return x


def duplicate(x):
    return x.copy()


class Points(Dataset):
    calls = 0

    def __len__(self):
        return 24

    def __getitem__(self, i):
        Points.calls += 1
        x = longer(jitter([i, 1.0]))
        info = get_worker_info()
        assert info is None or type(info.dataset).__name__ == "Subset"
        return torch.from_numpy(x).float().add_(torch.rand(3)), Points.calls, bool(info)


class Walk(IterableDataset):
    def __iter__(self):
        return ((torch.randn(3), i % 2, bool(get_worker_info())) for i in range(6))


if not sys.argv[1:]:
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)
model = torch.nn.Linear(3, 1)
points = random_split(Points(), [20, 4])[0]
for loader in (
    DataLoader(points, 4, shuffle=True, num_workers=2),
    DataLoader(points, 4, shuffle=True, num_workers=2, persistent_workers=True, timeout=100),
    DataLoader(points, 4, shuffle=True),
    DataLoader(Walk(), 4, num_workers=2),
):
    for _ in range(2):
        for x, calls, in_worker in loader:
            loss = model(x).square().mean()
            (slope,) = torch.autograd.grad(loss, model.weight)
            model.weight.data -= 0.001 * slope
            print("batch", x.tolist(), calls.tolist(), loss.item(), f"worker={in_worker[0]}")
print("batch", random.random(), np.random.rand(), torch.rand(1).item(), sys.gettrace())
if sys.argv[1:]:
    print("batch", list({"a", "b", "c", "d", "e", "f"}))
    print("deterministic", torch.are_deterministic_algorithms_enabled())
