"""One line for each of the operators that people step into most."""

import torch
import torch.nn.functional as F


def own(value):
    return value + 0


torch.manual_seed(0)
x, y = torch.full((2, 3), 2.0), torch.full((2, 3), 4.0)
weight, image, kernel = torch.rand(5, 3), torch.rand(1, 2, 6, 6), torch.rand(4, 2, 3, 3)
indices = torch.tensor([0, 4, 1, 1])

product = x * y
projected = F.linear(x, weight)
weights = torch.softmax(projected, 1)
features = F.conv2d(image, kernel)
normal = F.layer_norm(projected, (5,))
rows = F.embedding(indices, weight)
joined = torch.cat([x, y, weight])
twice = F.softmax(projected, dim=1) * 3
entered = own(x * y)
print([round(each.sum().item(), 3) for each in (product, weights, features, rows, joined)])
