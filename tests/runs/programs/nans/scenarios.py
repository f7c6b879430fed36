"""Running each of a script's scenarios in a fork of its own, so that torch is imported once."""

import os
import sys
import traceback

import torch

_all = {}


def scenario(function):
    _all[function.__name__] = function
    return function


def train(model, loss_of, steps=3, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        loss = loss_of(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def run_all():
    torch.set_num_threads(1)
    torch.optim.SGD([torch.ones(1)])  # The first optimizer imports much.
    for name in sys.argv[1:] or _all:
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0, name
            continue
        try:
            torch.manual_seed(0)
            _all[name]()
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
