"""Runs one sample of each op_db entry, with a stop before it that says which operator to expect.

What to expect comes from a dispatch mode, which has nothing in common with the watcher.
"""

import json
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DTYPES = (torch.float32, torch.complex64, torch.int64, torch.bool, torch.float64)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        names = [each.name for each in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        shapes = {
            name: [list(t.shape) for t in tree_leaves(value) if isinstance(t, torch.Tensor)]
            for name, value in given.items()
        }
        title = f"{func._schema.name}.{func._schema.overload_name or 'default'}"
        self.calls.append((title, {name: each for name, each in shapes.items() if each}))
        return func(*args, **(kwargs or {}))


def first_sample(op):
    """The first that runs an operator, as a function that makes the call, and what it ran."""
    for dtype in filter(op.supported_dtypes("cpu").__contains__, DTYPES):
        torch.manual_seed(0)
        for index, sample in enumerate(op.sample_inputs("cpu", dtype)):
            recorder = Recorder()
            try:
                with recorder:
                    op(sample.input, *sample.args, **sample.kwargs)
            except Exception:  # noqa: BLE001
                continue
            if recorder.calls:
                # The call may have changed its arguments.
                torch.manual_seed(0)
                again = next(s for n, s in enumerate(op.sample_inputs("cpu", dtype)) if n == index)
                return again, recorder.calls
    return None, []


warnings.simplefilter("ignore")
for op in op_db:
    sample, calls = first_sample(op)
    if calls:
        own = [each for each in calls if each[0].startswith(f"aten::{op.aten_name or op.name}.")]
        # A breakpoint stops at its operator's first call.
        title = (own or calls)[-1][0]
        shapes = next(each for name, each in calls if name == title)
        print("ENTRY", json.dumps([op.full_name, title, shapes]), flush=True)
        breakpoint()
        op(sample.input, *sample.args, **sample.kwargs)
        breakpoint()
print("ENTRY null", flush=True)
breakpoint()
