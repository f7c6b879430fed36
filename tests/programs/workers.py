"""One loader for each start method that is named. "persistent" is fork, for two epochs."""

import sys

import torch
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, method):
        self.method = method

    def __len__(self):
        return 8

    def __getitem__(self, index):
        row = torch.full((1, index + 1), 2.0)
        total = torch.nn.functional.linear(row, row)
        return total.flip(0)


def load(method):
    is_persistent = method == "persistent"
    loader = DataLoader(
        Rows(method),
        batch_size=2,
        num_workers=2,
        multiprocessing_context="fork" if is_persistent else method,
        persistent_workers=is_persistent,
    )
    for epoch in range(1 + is_persistent):
        print(method, epoch, "gave", sum(int(batch.sum()) for batch in loader), flush=True)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        load(each)
