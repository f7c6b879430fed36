import sys

import torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


@torch.compile(backend=sys.argv[1], fullgraph=True)
def loss_of(x, scale):
    return (model(x) / scale).sum()  # the fault


for step in range(3):
    loss = loss_of(torch.ones(2, 2), torch.tensor([2.0 - step]))  # the call
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
