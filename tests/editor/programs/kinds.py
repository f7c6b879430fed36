"""Tensors of each kind that the view treats in its own way."""

import torch

scalar = torch.tensor(2.5)
empty = torch.zeros(3, 0)
mask = torch.tensor([True, False])
longs = torch.arange(100) + (2**62 + 1)
brain = torch.tensor([1.5, float("inf")], dtype=torch.bfloat16)
waves = torch.tensor([3 + 4j, -1 + 0j])
meta = torch.zeros(2, device="meta")
large = torch.zeros(3, 2000, 1000)
large[2, 1999, 0] = float("nan")
odd = {"<img src=x>": scalar}
print("ready")
