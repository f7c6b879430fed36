"""A few steps of a small model, with a Function of its own."""

import torch
from torch import nn


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value / 2

    @staticmethod
    def backward(context, grad):
        return grad / 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 4), nn.Sequential(nn.Tanh(), nn.Linear(4, 5))])

    def forward(self, value):
        for layer in self.layers:
            value = layer(value)
        scores = torch.softmax(value, dim=1)
        return Halve.apply(scores)


torch.manual_seed(0)
model = Net()
for step, size in enumerate([2, 6, 2, 7]):  # noqa: B007 - conditions use it
    loss = (model(torch.rand(size, 3)) * 3).square().sum()
    loss.backward()
print("loss", loss.item())
