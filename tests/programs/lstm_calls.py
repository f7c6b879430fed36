"""LSTM calls that loop, fail, and call back into Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

torch.backends.mkldnn.enabled = False
torch.manual_seed(0)
model = torch.nn.LSTM(4, 8)


class Spy(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        spied = str(function)
        return function(*arguments, **(options or {})) if spied else None


for length in (2, 3, 4):
    data = torch.rand(length, 1, 4)
    model(data)

try:
    torch.lstm(data, [torch.zeros(1, 1, 8)], [], True, 1, 0.0, False, False, False)
except RuntimeError as error:
    print("refused:", error)

with Spy():
    model(data)
print("the end")
