import re

import pytest

from torchdbg.errors import TorchdbgError
from torchdbg.values.arrays import to_numpy
from torchdbg.values.model import Text, Unavailable
from values.target import as_repr

PLAIN = """
x.shape; x.shape[-1]; x.shape[1:]; x.dtype; x.device; x.ndim; x.requires_grad; x.grad; x.is_cuda
x.size(); x.size(-2); x.dim(); x.numel(); x.stride(); x.T.stride(0); x[1, 2, 3].item(); len(x)
x.shape == (2, 3, 4); x.dtype == torch.float32; x.dtype is torch.int64; x.device == device
size; size[:2]; size + (1,); dtype; device; derived.shape; loss.item() > 11; not loss; x.grad_fn
graded.data.requires_grad; graded.grad is None; self.training; self.lstm.hidden_size
self.layers[0].bias; len(self.stack); len(self.heads); 'left' in self.heads; state[self.steps]
array.shape; array.dtype; array.size; len(array); array[1, 2].item(); mean * 2 == 0.5; single.item()
"""
TENSORS = """
x; hx[1]; x[0, :2]; x[..., None, ::2]; x.T; derived; graded.grad; graded.data; best.indices
self.lstm.weight_ih_l0; self.steps; self.stack[0].bias; self.stack.a.weight[1]
self.layers[-1].weight; self.heads['left'].bias; array; array[::-2, 1]; array.T; single
"""
NEEDS_PYTHON = """
x.sum(); x + 1; loss > 1; x[hx[0]]; x.mT; hooked.shape; self.stack[:1]; array.dtype == 'int16'
"""


def split(text):
    return re.split("; |\n", text.strip())


@pytest.fixture(scope="module")
def thread(torch_target):
    return torch_target.park("network")


def test_metadata_is_what_eval_gives(thread):
    ours = {expression: as_repr(thread.evaluate(expression)) for expression in split(PLAIN)}
    real = {expression: thread.real(expression) for expression in ours}
    assert ours == real | {"mean * 2 == 0.5": "True"}  # numpy has a bool of its own.


@pytest.mark.parametrize("expression", split(TENSORS))
def test_values_are_what_eval_gives(thread, expression):
    array = to_numpy(thread.target.read, thread.evaluate(expression))
    assert repr(array.tolist()) == thread.real(f"{expression}.tolist()")


@pytest.mark.parametrize("expression", split(NEEDS_PYTHON))
def test_operators_need_a_python_stop(thread, expression):
    with pytest.raises(TorchdbgError, match="needs a Python stop"):
        thread.evaluate(expression)


def test_mistakes_are_explained(thread):
    with pytest.raises(TorchdbgError, match="'Net' object has no attribute 'weight'"):
        thread.evaluate("self.weight")
    with pytest.raises(TorchdbgError, match="24 elements"):
        thread.interpreter.test(thread.frame, "x")


def test_odd_arrays_are_not_misread(thread):
    assert "big-endian" in thread.evaluate("swapped").unreadable
    assert thread.evaluate("words").text.startswith("<ndarray object at")


def test_other_locals_survive_a_failed_torch_probe(thread):
    def fail():
        raise TorchdbgError("no layout")

    variables = dict(thread.target.interpreter(tensors=fail).locals(thread.frame))
    assert (variables["x"], variables["mean"]) == (Unavailable("no layout"), Text("0.25"))
