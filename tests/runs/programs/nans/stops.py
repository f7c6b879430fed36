"""A guarded logarithm, and a division whose inf is left out of the loss until step 2."""

import torch

weight = torch.ones(2, requires_grad=True)
for step in range(3):
    offset = torch.zeros(1).log().clamp(min=-1)
    ratios = torch.full((2,), max(step, 1.0)) / torch.tensor([1.0, 0.0])  # the fault
    (weight + offset + ratios)[: 1 + step // 2].sum().backward()
