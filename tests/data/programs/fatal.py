"""An unseeded script that dies of a sample which is bad only after a random crop."""

import random

import torch
from torch.utils.data import DataLoader, Dataset, Subset


def crop(row):
    start = random.randrange(40)
    return row[start : start + 4]  # may run off the end


class Rows(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, i):  # loads
        row = torch.arange(42.0) + i
        return {"row": crop(row)}


for batch in DataLoader(Subset(Rows(), range(1000, 4000)), 4, shuffle=True, num_workers=2):
    assert batch["row"].shape == (4, 4)
