"""Operators whose arguments are of many kinds."""

import torch

torch.library.define("mine::shift", "(Tensor values, int by) -> Tensor")
torch.library.impl("mine::shift", "cpu", lambda values, by: values.roll(by))

x = torch.eye(3)
sparse, compressed = x.to_sparse(), x.to_sparse_csr()
quantized = torch.quantize_per_tensor(x, 0.25, 3, torch.qint8)
ready = True
x.view(9, -1)
torch.full((2,), 1.5 + 2j, dtype=torch.complex128, device="meta")
torch.nn.functional.gelu(x, approximate="tanh")
torch.stack([x, x * 2])
sparse.clone(), compressed.clone(), quantized.clone(), x.to("meta").clone()
torch.ops.aten.add.Scalar(x, 4)
torch.ops.mine.shift(x, 1)
