"""A job whose processes all wait at known lines, until its input ends."""

import os
import subprocess
import sys
import threading

import numpy
import torch
from torch.utils.data import DataLoader, Dataset, Subset


def wait(*_):
    os.write(1, b"waiting\n")
    threading.Event().wait()


class Samples(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        sample = {"image": torch.full((3, 4), float(index)), "mask": numpy.ones(2)}
        if index == 5:
            sample["image"][0, 0] = float("nan")
        if index % 2:
            wait()  # in a sample
        return sample


class Whole(Samples):
    def __getitems__(self, indices):
        wait()


def rank_main(_number):
    weight = torch.ones(2, requires_grad=True)
    weight.register_hook(wait)
    weight.sum().backward()  # in a rank


def started(dataset, **options):
    return iter(DataLoader(dataset, **{"batch_size": 2, "num_workers": 1} | options))


def main():
    if sys.argv[1:] == ["spawn"]:
        kept = [started(Samples(), num_workers=2, multiprocessing_context="spawn")]
    else:
        kept = [
            started(Samples(), num_workers=3),
            started(Subset(Samples(), range(10, 20)), sampler=numpy.array([2, 7])),
            started(Whole()),
            started(Samples(), sampler=[40, 42], collate_fn=wait),
            started(Samples(), sampler=[61], batch_size=None),
            torch.multiprocessing.start_processes(rank_main, (), 2, False, start_method="fork"),
            subprocess.Popen(["sleep", "1000"]),
            subprocess.Popen(["true"]),
        ]
        os.waitid(os.P_PID, kept[-1].pid, os.WEXITED | os.WNOWAIT)
    os.write(1, b"waiting\n")
    for _ in sys.stdin:  # in the parent
        print("alive", flush=True)
    os.killpg(0, 9)


if __name__ == "__main__":
    main()
