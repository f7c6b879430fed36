"""A two-layer LSTM, checked against the same arithmetic in NumPy.

With --no-onednn it runs ATen's own cell code in RNN.cpp, and not oneDNN's.
"""

import sys

import numpy as np
import torch
from torch import nn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def numpy_lstm(model, inputs, h0, c0):
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    sequence = inputs.numpy().transpose(1, 0, 2)
    last_h, last_c = [], []
    for layer in range(model.num_layers):
        w_ih, w_hh = weights[f"weight_ih_l{layer}"], weights[f"weight_hh_l{layer}"]
        bias = weights[f"bias_ih_l{layer}"] + weights[f"bias_hh_l{layer}"]
        h, c = h0[layer].numpy(), c0[layer].numpy()
        outputs = []
        for x in sequence:
            gates = x @ w_ih.T + h @ w_hh.T + bias
            i, f, g, o = np.split(gates, 4, axis=1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            outputs.append(h)
        sequence = np.stack(outputs)
        last_h.append(h)
        last_c.append(c)
    return sequence.transpose(1, 0, 2), np.stack(last_h), np.stack(last_c)


if "--no-onednn" in sys.argv[1:]:
    torch.backends.mkldnn.enabled = False

torch.manual_seed(1)
model = nn.LSTM(input_size=16, hidden_size=32, num_layers=2, batch_first=True)
input_data = torch.rand(1, 32, 16)
h0 = torch.rand(2, 1, 32)
c0 = torch.rand(2, 1, 32)

output, (hn, cn) = model(input_data, (h0, c0))

expected = numpy_lstm(model, input_data, h0, c0)
for name, actual, wanted in zip(("output", "hn", "cn"), (output, hn, cn), expected, strict=True):
    np.testing.assert_allclose(actual.detach().numpy(), wanted, atol=1e-5)
    print(f"{name} {list(actual.shape)} sum {actual.sum().item()!r}")
print("torch and NumPy agree")
