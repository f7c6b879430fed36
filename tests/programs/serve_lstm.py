"""Runs an LSTM once for each line of input."""

import sys

import torch

torch.manual_seed(0)
model = torch.nn.LSTM(4, 8)
data = torch.rand(3, 1, 4)
print("ready", flush=True)
for round_number, _line in enumerate(sys.stdin):
    print("round", round_number, model(data)[0].sum().item(), flush=True)

import _decimal  # noqa: E402, F401 - loading a library would hit a trap left in the loader

print("done")
