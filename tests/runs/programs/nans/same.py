"""Prints all that a check could disturb, to the last bit."""

import hashlib
import math
import random

import numpy as np
import torch
from torch import nn


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.randn(6, 64) + random.random(), torch.tensor(math.nan if index % 2 else 1)


def digest(*tensors):
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in tensors)).hexdigest()


random.seed(0), np.random.seed(0), torch.manual_seed(0)
model = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
optimizer = torch.optim.AdamW(model.parameters())
mask = nn.Transformer.generate_square_subsequent_mask(6)
for x, label in torch.utils.data.DataLoader(Noise(), batch_size=2, shuffle=True, num_workers=1):
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(x, mask).float().std() * label.nan_to_num(2).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("=", loss.item().hex(), digest(x), digest(*model.parameters()))
with torch.no_grad():
    print("=", digest(model.eval()(x)))
print("=", digest(torch.get_rng_state()), random.random(), np.random.rand())
