"""Calls whose C++ arguments are of many kinds."""

import torch

x = torch.arange(6.0).reshape(2, 3)
x[1, 1] = float("nan")
x[1, 2] = float("inf")
weight = torch.ones(4, 3, requires_grad=True)
y = x * x
after = "the product"
torch.nn.functional.linear(x, weight)
torch.nn.functional.linear(x, weight, torch.ones(4))
torch.nn.functional.linear(torch.empty(0, 3), weight)
torch.nn.functional.linear(torch.empty(2, 3, device="meta"), weight.to("meta"))
print(torch.nn.functional.pad(x, (1, 2), value=1.5).shape)
