import sys

import torch

harmless = torch.zeros(2).log()


def check(scores):
    if sys.argv[1] == "unrelated":
        raise KeyError("information")
    assert scores.isfinite().all()


def harmful():
    return torch.ones(2).neg().sqrt()  # the fault


check(harmless if sys.argv[1] == "unrelated" else harmful())
