"""Has the native check count the bad values of random views, and compares that with torch."""

import ctypes
import json
import math
import os
import random

import torch

options = json.loads(os.environ["TORCHDBG_RECORDING"])
library = ctypes.PyDLL(options["nan"]["library"])
entries = open(os.path.join(options["folder"], "nans"))  # noqa: SIM115
random.seed(0)
kept, found = [], 0
for _ in range(1500):
    dtype = random.choice([torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat])
    shape = [random.choice([1, 2, 3, 5, 17]) for _ in range(random.randrange(4))]
    shape += [random.choice([1, 2]) for _ in range(random.choice([0, 0, 4]))]
    numbers = [random.choice([-1, 0, 1]) * torch.finfo(dtype).max for _ in range(3)]
    values = [numbers[at % 3] for at in range(math.prod(shape))]
    for _ in range(random.randrange(3)):
        bad = random.choice([math.nan, math.inf, -math.inf])
        values[random.randrange(len(values))] = complex(0, bad) if dtype.is_complex else bad
    # By way of bytes, so that no operator has seen the values.
    whole = torch.tensor(values, dtype=dtype)
    memory = bytearray(whole.view(torch.uint8).numpy())
    view = torch.frombuffer(memory, dtype=dtype).view(shape)
    view = view[tuple(slice(random.randrange(n), None, random.choice([1, 1, 2])) for n in shape)]
    view = view.permute(random.sample(range(view.dim()), view.dim()))
    view = view.expand(random.choice([1, 3]), *view.shape)
    kept.append(view)
    library.torchdbg_nan_sink(ctypes.c_void_p(view._cdata), 0)
    parts = torch.view_as_real(view) if dtype.is_complex else view
    expected = [int(test(parts).sum()) for test in (torch.isnan, torch.isposinf, torch.isneginf)]
    line = entries.readline()
    origin = json.loads(line)["origins"][0] if line else None
    assert expected == (origin["subject"]["counts"] if origin else [0, 0, 0]), view
    assert not (origin and view[tuple(origin["index"])].isfinite()), view
    found += bool(origin)
print(found, "views had bad values")
