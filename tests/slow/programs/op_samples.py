"""Runs seeded samples of every CPU entry of PyTorch's op_db.

op_samples.py record FOLDER         saves the plain wheel's results
op_samples.py compare FOLDER JOB    compares them with the overlays', and writes FOLDER/found.json
op_samples.py judge FOLDER          compares those that differ again, with this plain run

ONLY_OPS, a regular expression, narrows the entries down when one differs.
"""

import faulthandler
import json
import os
import pickle
import re
import sys
import warnings
from pathlib import Path

import torch
from torch.testing._internal import common_device_type
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves
from toy_patcher import Patcher

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.int64, torch.bool)
SAMPLES_PER_DTYPE = 8
# Switching the overlays on and off takes a while.
ENTRIES_AT_ONCE = 25
# Their results are whatever the memory held.
UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize_(as_)?")


def samples(op, dtype):
    wants_grad = dtype == torch.float32 and op.supports_autograd
    wants_grad = wants_grad and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    every = list(op.sample_inputs("cpu", dtype, requires_grad=wants_grad))
    stride = max(len(every) / SAMPLES_PER_DTYPE, 1)
    return [every[int(n * stride)] for n in range(min(len(every), SAMPLES_PER_DTYPE))]


def tensors(*trees):
    return [each for each in tree_leaves(trees) if isinstance(each, torch.Tensor)]


def inputs_of(sample):
    return tensors(sample.input, sample.args, sample.kwargs)


def run(op, sample):
    """The outputs and then the gradients. An error is a result too."""
    torch.manual_seed(1)
    results = []
    try:
        output = op(sample.input, *sample.args, **sample.kwargs)
        results += tree_leaves(tuple(output) if isinstance(output, tuple) else output)
        inputs = [each for each in inputs_of(sample) if each.requires_grad]
        outputs = tensors(sample.output_process_fn_grad(output)) if inputs else []
        if outputs := [each for each in outputs if each.requires_grad]:
            weights = [torch.ones_like(each) for each in outputs]
            results += torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    except Exception as error:  # noqa: BLE001
        results.append(f"raised {type(error).__name__}")
    return results


def storable(value):
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, int | float | complex) else repr(value)
    # An efficient zero tensor has no memory until it is cloned.
    dense = value.detach().clone().to_dense().resolve_conj().resolve_neg()
    wide = {torch.complex32: torch.complex64, torch.bfloat16: torch.float32}.get(dense.dtype)
    return dense.dtype, dense.to(wide or dense.dtype).numpy().copy()


def tolerance(op, dtype):
    """torch.testing's own for the type, or the widest that the entry gives for the CPU."""
    rtol, atol = torch.testing._comparison.default_tolerances(dtype)
    for each in op.decorators:
        if getattr(each, "device_type", None) not in (None, "cpu"):
            continue
        for decorator in getattr(each, "decorators", [each]):
            if isinstance(decorator, common_device_type.precisionOverride):
                atol = max(atol, decorator.d.get(dtype, 0))
            elif (
                isinstance(decorator, common_device_type.toleranceOverride) and dtype in decorator.d
            ):
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
    return {"rtol": rtol, "atol": atol}


def difference(op, plain, overlaid):
    if len(plain) != len(overlaid):
        return f"{len(plain)} results became {len(overlaid)}, the last {overlaid[-1:]!r:.200}"
    for theirs, ours in zip(plain, overlaid, strict=True):
        if not (isinstance(theirs, tuple) and isinstance(ours, tuple)):
            if repr(theirs) != repr(ours):
                return f"{theirs!r:.200} became {ours!r:.200}"
        elif (theirs[0], theirs[1].shape) != (ours[0], ours[1].shape):
            return f"{theirs[0]} {theirs[1].shape} became {ours[0]} {ours[1].shape}"
        elif not UNINITIALISED.fullmatch(op.name):
            try:
                limits = tolerance(op, theirs[0])
                torch.testing.assert_close(ours[1], theirs[1], equal_nan=True, **limits)
            except AssertionError as error:
                return " ".join(str(error).split())
    return None


def cases(op):
    supported = op.supported_dtypes("cpu")
    dtypes = [each for each in DTYPES if each in supported] or sorted(supported, key=str)[:1]
    return [(op, dtype, *each) for dtype in dtypes for each in enumerate(samples(op, dtype))]


def run_all(batch, patcher):
    if patcher:
        patcher.switch(True)
    results = []
    for op, _, _, sample in batch:
        print(op.full_name, flush=True)
        results.append(run(op, sample))
    if patcher:
        patcher.switch(False)
    return [list(map(storable, each)) for each in results]


def judge(folder):
    """Another CPU variant draws slightly other numbers, so the inputs are the saved ones."""
    verdicts = {}
    for text, (index, dtype, number, inputs, ours) in torch.load(
        Path(folder, "differing.pt"), weights_only=False
    ).items():
        op = op_db[index]
        sample = samples(op, dtype)[number]
        for tensor, saved in zip(inputs_of(sample), inputs, strict=True):
            tensor.data = saved
        verdicts[text] = difference(op, list(map(storable, run(op, sample))), ours)
    Path(folder, "verdicts.json").write_text(json.dumps(verdicts))


def survey(mode, folder, job=None):
    differing = {}
    patcher = Patcher(job) if mode == "compare" else None
    ops = [op for op in op_db if op.supported_dtypes("cpu")]
    found = {"cpu_entries": len(ops), "entries": 0, "samples": 0, "raised": 0}
    ops = [op for op in ops if re.search(os.environ.get("ONLY_OPS", ""), op.full_name)]
    for start in range(0, len(ops), ENTRIES_AT_ONCE):
        # Both runs make their inputs with the plain wheel, so that they are the very same.
        batch = [case for op in ops[start : start + ENTRIES_AT_ONCE] for case in cases(op)]
        results = run_all(batch, patcher)
        saved = Path(folder, f"{start}.pickle")
        if not patcher:
            saved.write_bytes(pickle.dumps(results))
            continue
        found["entries"] += len({id(op) for op, *_ in batch})
        found["samples"] += len(batch)
        for case, plain, ours in zip(batch, pickle.loads(saved.read_bytes()), results, strict=True):
            op, dtype, number, sample = case
            found["raised"] += any(isinstance(e, str) and "raised" in e for e in plain)
            if text := difference(op, plain, ours):
                index = next(n for n, each in enumerate(op_db) if each is op)
                inputs = [each.detach() for each in inputs_of(sample)]
                title = f"{op.full_name} {dtype} #{number}: {text}"
                differing[title] = index, dtype, number, inputs, ours
    if patcher:
        torch.save(differing, Path(folder, "differing.pt"))
        Path(folder, "found.json").write_text(json.dumps(found | {"entered": patcher.entered()}))


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    if sys.argv[1] == "judge":
        judge(sys.argv[2])
    else:
        survey(*sys.argv[1:])
