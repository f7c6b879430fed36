"""Reads a line, changes a tensor, fails in C++, and then runs until it is stopped."""

import contextlib

import torch

name = input("name? ")
print("hello", name)
x = torch.arange(24.0).view(2, 3, 4)
for step in range(3):
    x.add_(100 * step)
with contextlib.suppress(RuntimeError):
    torch.dot(torch.ones(2), torch.ones(3))
print("spinning")
while True:
    x.neg_()
