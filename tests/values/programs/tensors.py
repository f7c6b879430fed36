"""Tensors made to order, and what torch itself says about them."""
# ruff: noqa: F841

import collections
import io
import warnings

import numpy as np
import torch
from torch import nn

from __main__ import pause

warnings.simplefilter("ignore")
DTYPES = {str(d)[6:]: d for d in vars(torch).values() if isinstance(d, torch.dtype)}
DENSE = sorted(name for name in DTYPES if not name.startswith("q"))


def make(dtype, shape, strides, offset, conj, neg, seed):
    """Any view of random bits."""
    dtype = DTYPES[dtype]
    count = offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    generator = torch.Generator().manual_seed(seed)
    top = 2 if dtype == torch.bool else 256
    raw = torch.randint(top, [count * dtype.itemsize], dtype=torch.uint8, generator=generator)
    tensor = raw.view(dtype).as_strided(shape, strides, offset)
    if conj and dtype.is_complex:
        tensor = tensor.conj()
    return torch._neg_view(tensor) if neg and can_negate(dtype) else tensor


def can_negate(dtype):
    try:
        torch.empty(1, dtype=dtype).neg()
    except RuntimeError:
        return False
    return True


def facts(t):
    return {
        "dtype": str(t.dtype)[6:],
        "itemsize": t.element_size(),
        "shape": t.shape,
        "strides": t.stride(),
        "storage_offset": t.storage_offset(),
        "device": str(t.device),
        "is_conj": t.is_conj(),
        "is_neg": t.is_neg(),
        "requires_grad": t.requires_grad,
        "grad_fn": t.grad_fn and type(t.grad_fn).__name__,
        "has_grad": t.grad is not None,
    }


def values(t):
    """As a .npy file, in hex."""
    t = t.detach()
    if t.dtype == torch.complex32:
        # torch cannot convert one of these with both bits set.
        t = torch._neg_view(torch._neg_view(t).cfloat()) if t.is_neg() else t.cfloat()
    elif str(t.dtype).startswith(("torch.bfloat", "torch.float8")):
        t = t.to(torch.float32)
    try:
        array = t.resolve_conj().resolve_neg().numpy()
    except TypeError:  # Bits and packed types.
        array = t.view({1: torch.uint8, 2: torch.uint16}[t.element_size()]).numpy()
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue().hex()


def try_index(t, subscript):
    try:
        view = t[subscript]
    except (IndexError, ValueError):
        return None
    return facts(view), values(view)


class Doubler(torch.autograd.Function):
    @staticmethod
    def forward(context, t):
        return t * 2


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        return NotImplemented


class Subclass(torch.Tensor):
    pass


class Hooked(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *args, **kwargs):
        return super().__torch_function__(*args, **kwargs)


def leaf():
    return torch.ones(2, 3, requires_grad=True)


def with_grad():
    t = leaf()
    (t * 3).sum().backward()
    return t


def shrunk():
    t = torch.ones(100)
    t.untyped_storage().resize_(8)
    return t


def inside(transform):
    """The tensor that a transformed function is given."""
    seen = []
    transform(lambda t: seen.append(t) or t.sum())(torch.ones(4, 3))
    return seen[0]


def symbolic():
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(4, 3), static_shapes=False)


def freed():
    tensors = [torch.ones(3) for _ in range(50)]
    return [t._cdata for t in tensors]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8)
        self.stack = nn.Sequential(collections.OrderedDict(a=nn.Linear(4, 2), b=nn.ReLU()))
        self.layers = nn.ModuleList([nn.Linear(1, n, bias=False) for n in (1, 2, 3)])
        self.heads = nn.ModuleDict({"left": nn.Linear(5, 6)})
        self.register_buffer("steps", torch.tensor(41))

    def forward(self, x, hx):
        graded, loss, hooked = with_grad(), (leaf() * 2).sum(), x.as_subclass(Hooked)
        derived, state = x.as_subclass(Subclass), {self.steps: "by identity"}
        size, dtype, device, best = x.shape, x.dtype, torch.device("cuda", 1), x.max(0)
        array = np.arange(24, dtype=np.int16).reshape(4, 6)[::-1, ::2]
        swapped, words = np.ones(2, ">f4"), np.array(["a"])
        mean, single = np.float64(0.25), np.float32(1.5)
        pause()


def network():
    Net()(torch.arange(24.0).reshape(2, 3, 4), (torch.zeros(1, 8), torch.ones(1, 8)))
