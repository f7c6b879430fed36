import io
import json
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchdbg.errors import TorchdbgError
from torchdbg.values.arrays import summarise, to_numpy
from torchdbg.values.model import Items, Tensor, Text, Unavailable
from torchdbg.values.tensors import TensorReader, TorchLayout, attribute, element, index
from values.target import probed

INVALID = Unavailable("not a valid tensor (uninitialised or freed?)")
seeded = settings(derandomize=True, database=None, deadline=None)


@st.composite
def views(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 2, 3, 4, 1, 2, 0]), max_size=7))
    strides = [draw(st.sampled_from([1, 0, 2, 3, 7, 12, 100, 1000])) for _ in shape]
    flags = draw(st.booleans()), draw(st.booleans())
    return shape, strides, draw(st.integers(0, 20)), *flags, draw(st.integers(0, 999))


def assert_facts(tensor, facts):
    assert json.loads(json.dumps({name: getattr(tensor, name) for name in facts})) == facts


def assert_values(target, tensor, npy):
    expected = np.load(io.BytesIO(bytes.fromhex(npy)))
    actual = to_numpy(target.read, tensor)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for part in np.real, np.imag:
        np.testing.assert_array_equal(part(actual), part(expected))
    if expected.size == 1:
        number = element(target.read, tensor)
        assert type(number) is type(expected.item())
        np.testing.assert_equal(number + 0, expected.item() + 0)


def test_random_views_of_every_dense_dtype_equal_torchs_values(torch_target):
    dtypes = torch_target.eval("DENSE")
    assert {"bfloat16", "complex32", "float8_e4m3fn", "uint64", "bits16", "uint3"} < set(dtypes)

    def check(dtype, view):
        tensor = torch_target.tensor(f"make({dtype!r}, *{view})")
        assert_facts(tensor, torch_target.eval("facts(kept)"))
        assert_values(torch_target, tensor, torch_target.eval("values(kept)"))

    @settings(seeded, max_examples=60)
    @given(views())
    def random_views(view):
        for dtype in dtypes:
            check(dtype, view)

    random_views()
    for dtype in dtypes:
        check(dtype, ([], [], 3, True, True, 1))
        check(dtype, ([2, 1, 2, 3, 2, 2, 2], [1, 5, 0, 100, 2, 3, 7], 3, True, True, 1))
        check(dtype, ([4096], [1], 0, False, False, 1))


def test_index_agrees_with_torch(torch_target):
    bound = st.none() | st.integers(-7, 7)
    slices = st.builds(slice, bound, bound, st.sampled_from([None, 1, 2, 3, 9, 0, -1]))
    parts = st.lists(st.integers(-4, 4) | slices | st.none(), max_size=5)

    @settings(seeded, max_examples=300)
    @given(st.lists(st.integers(1, 6), max_size=4), parts, st.none() | st.integers(0, 5))
    def check(shape, subscript, ellipsis):
        if ellipsis is not None:
            subscript.insert(ellipsis, ...)
        subscript = subscript[0] if len(subscript) == 1 else tuple(subscript)
        strides = [31, 1, 200, 6][: len(shape)]
        tensor = torch_target.tensor(f"make('int32', {shape}, {strides}, 5, False, False, 0)")
        expected = torch_target.eval(f"try_index(kept, {subscript!r})")
        if expected is None:
            with pytest.raises(TorchdbgError):
                index(tensor, subscript)
        else:
            assert_facts(index(tensor, subscript), expected[0])
            assert_values(torch_target, index(tensor, subscript), expected[1])

    check()


@pytest.mark.parametrize(
    ("subscript", "message"),
    [
        ((0, 3), "index 3 is out of bounds for dimension 1 with size 3"),
        ((0, 0, 0), "too many indices"),
        (slice(None, None, -1), "greater than zero"),
        (slice(0.5), "must be integers"),
        ((..., ...), "one ellipsis"),
        ([0, 1], "needs a Python stop"),
        (True, "needs a Python stop"),
    ],
)
def test_bad_subscripts_are_explained(subscript, message):
    with pytest.raises(TorchdbgError, match=message):
        index(Tensor("int8", 1, (2, 3), (3, 1), 0, "cpu", 4096), subscript)


@pytest.mark.parametrize(
    "expression",
    [
        "leaf()",
        "leaf().requires_grad_(False)",
        "leaf() * 2",
        "leaf()[0]",
        "leaf().detach()",
        "torch.no_grad()(lambda t: t[0])(leaf())",
        "torch.ones(2, 3)[0]",
        "with_grad()",
        "Doubler.apply(leaf())",
        "nn.Parameter(torch.ones(2))",
        "torch.ones(2).as_subclass(Subclass)",
        "torch.inference_mode()(torch.ones)(3)",
        "torch.from_numpy(np.arange(5.0))",
        "torch.arange(4).share_memory_()",
    ],
)
def test_autograd_state_and_origins(torch_target, expression):
    tensor = torch_target.tensor(expression)
    assert_facts(tensor, torch_target.eval("facts(kept)"))
    assert tensor.address == torch_target.eval("kept.data_ptr()")
    assert torch_target.tensors.impl_of(torch_target.eval("id(kept)")) == torch_target.eval(
        "kept._cdata"
    )


@pytest.mark.parametrize(
    ("expression", "layout", "shape", "reason"),
    [
        ("torch.ones(4, 3, device='meta')", "strided", (4, 3), "meta tensors have no data"),
        ("torch.eye(3).to_sparse()", "sparse_coo", (3, 3), "sparse"),
        ("torch.eye(3).to_sparse_csr()", "sparse_csr", (3, 3), "sparse"),
        ("torch.eye(4).to_sparse_bsc((2, 2))", "sparse_bsc", (4, 4), "sparse"),
        ("torch.eye(3).to_mkldnn()", "mkldnn", (3, 3), "own format"),
        ("torch.nested.nested_tensor([torch.ones(2)])", "nested", None, "nested"),
        ("torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8)", "strided", (2,), "quant"),
        ("inside(torch.vmap)", "strided", (3,), "vmap"),
        ("inside(torch.func.grad)", "strided", (4, 3), "functorch"),
        ("torch._to_functional_tensor(torch.ones(2))", "strided", None, "functional"),
        ("torch.Tensor._make_wrapper_subclass(Wrapper, (5,))", "strided", (5,), "wrapper"),
        ("symbolic()", "strided", None, "symbolic"),
        ("shrunk()", "strided", (100,), "has 8 bytes, and it needs 400"),
    ],
)
def test_unreadable_tensors_say_why(torch_target, expression, layout, shape, reason):
    tensor = torch_target.tensor(expression)
    assert (tensor.layout, tensor.shape if tensor.has_shape else None) == (layout, shape)
    assert reason in tensor.unreadable
    for read in to_numpy, summarise, element:
        with pytest.raises(TorchdbgError, match=reason):
            read(torch_target.read, tensor)


def test_zero_tensor_has_values_without_memory(torch_target):
    tensor = torch_target.tensor("torch._efficientzerotensor((2, 3))")
    assert to_numpy(torch_target.read, tensor).tolist() == [[0, 0, 0]] * 2
    assert element(torch_target.read, index(tensor, (1, 2))) == 0


def test_undefined_tensor(torch_target):
    layout = probed(torch_target.python, "torch")
    address = torch_target.eval("(kept := leaf())._cdata") + layout["autograd"]
    for offset in layout["grad"], 0:  # A leaf's gradient starts out undefined.
        address = struct.unpack("Q", torch_target.read(address, 8))[0] + offset
    assert torch_target.tensors.tensor(address) == Text("undefined tensor")


def test_garbage_pointers_are_rejected_cheaply(torch_target):
    reader = torch_target.tensors
    impl, *others = torch_target.eval(
        "[(kept := torch.rand(999))._cdata, id(kept), kept.data_ptr(),"
        " kept.untyped_storage()._cdata]"
    )
    generator = random.Random(0)
    addresses = [0, 1, -8, 2**63, 2**64 - 8, impl + 1, impl + 8, impl + 16, *others]
    addresses += [generator.getrandbits(bits) for bits in (16, 32, 47, 64) for _ in range(50)]
    for address in addresses + torch_target.eval("freed()"):
        before = torch_target.bytes_read
        assert reader.tensor(address) == INVALID
        assert torch_target.bytes_read - before < 10_000


def patched_reader(target, impl, offset, patch):
    def read(address, size):
        data = target.read(address, size)
        if address != impl or size < offset + len(patch):
            return data
        return data[:offset] + patch + data[offset + len(patch) :]

    return TensorReader(read, TorchLayout.from_json(probed(target.python, "torch")))


@pytest.mark.parametrize(
    ("field", "value"),
    [("refcount", 0), ("ndim", 2**40), ("ndim", 6), ("sizes", -1), ("sizes", 2**50), ("numel", 5)],
)
def test_damaged_tensors_are_rejected(torch_target, field, value):
    impl = torch_target.eval("(kept := torch.ones(2, 3))._cdata")
    offset = probed(torch_target.python, "torch")[field]
    assert (
        patched_reader(torch_target, impl, offset, struct.pack("q", value)).tensor(impl) == INVALID
    )


def test_data_on_a_gpu_is_not_read(torch_target):
    impl = torch_target.eval("(kept := torch.ones(2))._cdata")
    offset = probed(torch_target.python, "torch")["device"]
    tensor = patched_reader(torch_target, impl, offset, bytes([1, 3])).tensor(impl)
    assert (tensor.device, tensor.unreadable) == ("cuda:3", "its data is on cuda:3")


def test_attribute():
    tensor = Tensor("int8", 1, (2, 3), (3, 1), 0, "cpu", 4096)
    assert attribute(tensor, "shape") == Items("[]", (Text("2"), Text("3")), 2, "torch.Size")
    assert attribute(tensor, "T").strides == (1, 3)


def test_only_arrays_imports_numpy():
    code = "import sys, torchdbg.values.tensors, torchdbg.values.cpython; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torchdbg.values.tensors" in modules
    assert "numpy" not in modules
