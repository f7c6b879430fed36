"""Reads from two workers until a file called `enough` appears, then checks a whole epoch."""

import os

import torch
from torch.utils.data import DataLoader, Dataset


class Squares(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        square = index * index
        return torch.tensor(square)


loader = DataLoader(Squares(), batch_size=4, num_workers=2, persistent_workers=True)
epochs = 0
while True:
    last = os.path.exists("enough")
    total = sum(int(batch.sum()) for batch in loader)
    assert total == 85344
    epochs += 1
    if epochs == 1:
        print("loading", flush=True)
    if last:
        break
print("finished with", total)
