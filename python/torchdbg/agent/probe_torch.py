"""Print, as JSON, where this torch keeps the parts of a tensor.

A standalone script, run by the target's interpreter. It makes tensors with known contents and
searches their memory; an offset counts only if it is the one place that fits every sample.
"""

from __future__ import annotations

import contextlib
import json
import struct
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from .probe_memory import NotFound, class_name, find, offsets, only, peek, word

_WINDOW = 256
_META_WINDOW = 512
_SHAPES = [(2, 3), (5, 4), (3, 7), (6, 2), (1, 9), (4, 4), (8, 3), (2, 11)]

torch: Any


def find_flag(what: str, on: Iterable[bytes], off: Iterable[bytes], start: int = 0) -> list[int]:
    """[offset, mask] of the bit that is set in every `on` sample and in no `off` sample."""
    bits = -1
    for data in on:
        bits &= int.from_bytes(data, "little")
    for data in off:
        bits &= ~int.from_bytes(data, "little")
    bit = only(what, (n for n in range(start * 8, bits.bit_length()) if bits >> n & 1))
    return [bit // 8, 1 << bit % 8]


def find_switch(what: str, addresses: list[int], switch: Callable[[bool], object]) -> list[int]:
    """A flag that can be changed in place, so that padding and neighbours stay as they are."""
    states = []
    for state in True, False:
        switch(state)
        states.append([peek(address, _WINDOW) for address in addresses])
    return find_flag(what, states[0], states[1])


def find_enum(what: str, groups: dict[str, list[Any]], size: int) -> tuple[int, dict[str, int]]:
    """The byte that is the same within each group of tensors and differs between groups."""
    memory = {name: [peek(t._cdata, size) for t in group] for name, group in groups.items()}
    found = []
    for offset in range(size):
        seen = {name: {data[offset] for data in group} for name, group in memory.items()}
        codes = {name: min(values) for name, values in seen.items() if len(values) == 1}
        if len(set(codes.values())) == len(groups):
            found.append((offset, codes))
    offset, codes = only(what, found)
    return offset, codes


def many(make: Callable[[Any], Any]) -> list[Any]:
    return [make(torch.ones(shape)) for shape in _SHAPES]


def probe_geometry() -> dict[str, Any]:
    views = [
        torch.empty(9000 + n).as_strided((3 + n, 5, 7, 2, 4), (211, 37 + n, 3, 19, 23), 101 + n)
        for n in range(4)
    ]
    storages = [t.untyped_storage() for t in views]
    sizes = only("sizes", offsets([(t._cdata, struct.pack("5q", *t.shape)) for t in views], 256))
    strides = only(
        "strides", offsets([(t._cdata, struct.pack("5q", *t.stride())) for t in views], 256)
    )
    inline_dims = (strides - sizes) // 8
    deep = torch.empty([2, 3] + [1] * inline_dims)
    expected = struct.pack(f"{2 * deep.dim()}q", *deep.shape, *deep.stride())
    if peek(word(deep._cdata + sizes), len(expected)) != expected:
        raise NotFound("sizes of a tensor with many dimensions")

    base = torch.ones(3)
    before = struct.unpack("8I", peek(base._cdata, 32))
    holders = [base.view(-1) for _ in range(7)]
    after = struct.unpack("8I", peek(base._cdata, 32))
    grown = (4 * i for i in range(8) if after[i] - before[i] == len(holders))

    pairs = list(zip(views, storages, strict=True))
    return {
        "refcount": only("reference count", grown),
        "python_impl": find("TensorImpl pointer", ((id(t), t._cdata) for t in views), 40),
        "ndim": find("dimension count", ((t._cdata, t.dim()) for t in [*views, deep, base])),
        "sizes": sizes,
        "inline_dims": inline_dims,
        "storage_offset": find("storage offset", ((t._cdata, t.storage_offset()) for t in views)),
        "numel": find("element count", ((t._cdata, t.numel()) for t in views)),
        "storage": find("storage", ((t._cdata, s._cdata) for t, s in pairs), sizes),
        # The pointer is followed by its deleter's context, which is often the same number.
        "storage_data": min(
            offsets([(s._cdata, struct.pack("Q", s.data_ptr())) for s in storages], 64)
        ),
        "storage_bytes": find("storage size", ((s._cdata, s.nbytes()) for s in storages), 96),
    }


def probe_flags(device: int) -> dict[str, Any]:
    class Wrapper(torch.Tensor):  # type: ignore[misc]
        @classmethod
        def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
            return NotImplemented

    def wrap(t: Any, **options: str) -> Any:
        return torch.Tensor._make_wrapper_subclass(Wrapper, t.shape, **options)

    plain = many(lambda t: t) + many(lambda t: t.t()) + many(lambda t: t.cfloat()[0])
    plain += many(lambda t: t.to("meta")) + many(lambda t: t.requires_grad_() * 2)
    wrappers = many(wrap)
    # Symbolic sizes set the same policy bit as these two, and take seconds to import.
    custom = many(lambda t: wrap(t, dispatch_sizes_strides_policy="sizes"))
    custom += many(lambda t: torch.nested.nested_tensor([t, t]))

    def key(what: str, setter: Callable[[Any, bool], object]) -> list[int]:
        tensors = many(lambda t: t.cfloat())
        addresses = [t._cdata for t in tensors]
        return find_switch(what, addresses, lambda state: [setter(t, state) for t in tensors])

    conj = key("conjugate bit", torch._C._set_conj)
    key_set = conj[0] // 8 * 8

    def memory(tensors: list[Any]) -> list[bytes]:
        return [peek(t._cdata, key_set + 8) for t in tensors]

    zeros = many(lambda t: torch._efficientzerotensor(t.shape))
    return {
        "conj": conj,
        "neg": key("negative bit", torch._C._set_neg),
        "zero": find_flag("zero bit", memory(zeros), memory(plain), key_set),
        "custom_sizes": find_flag("size policy", memory(custom), memory(plain + wrappers), device),
        "impl_size": key_set + 8,
    }


def byte_values(dtype: Any) -> list[str] | None:
    if not dtype.is_floating_point:
        return None
    try:
        values = torch.arange(256, dtype=torch.uint8).view(dtype).to(torch.float32)
    except RuntimeError:  # Packed pairs have no one value.
        return None
    return [repr(value) for value in values.tolist()]  # JSON has no NaN.


def probe_dtypes(impl_size: int) -> dict[str, Any]:
    groups = {}
    for dtype in {value for value in vars(torch).values() if isinstance(value, torch.dtype)}:
        try:
            group = [torch.empty(shape, dtype=dtype) for shape in _SHAPES]
        except RuntimeError:  # Then the target cannot make one either.
            continue
        groups[str(dtype).removeprefix("torch.")] = group
    offset, codes = find_enum("dtype", groups, impl_size)
    dtypes = {}
    for name in sorted(groups):
        sample = groups[name][0]
        itemsize = sample.element_size()
        table = byte_values(sample.dtype) if itemsize == 1 else None
        dtypes[codes[name]] = {"name": name, "itemsize": itemsize, "byte_values": table}
    objects = [(id(group[0].dtype), bytes([codes[name]])) for name, group in groups.items()]
    return {
        "dtype": offset,
        "dtypes": dtypes,
        "python_dtype": only("torch.dtype", offsets(objects, 32)),
    }


def probe_devices() -> dict[str, Any]:
    members = torch._C._autograd.DeviceType.__members__
    codes = {name.lower(): int(value) for name, value in members.items()}
    tensors = many(lambda t: t) + many(lambda t: t.to("meta"))
    # A type, an index of -1, and the flag of the std::optional around them.
    samples = [(t._cdata, bytes([codes[t.device.type], 0xFF, 1])) for t in tensors]
    devices = [torch.device("cuda", 3), torch.device("cpu", 0)]
    objects = [(id(d), bytes([codes[d.type], d.index])) for d in devices]
    return {
        "device": only("device", offsets(samples, _WINDOW, step=1)),
        "devices": {code: name for name, code in codes.items()},
        "python_device": only("torch.device", offsets(objects, 24)),
    }


def probe_compressed() -> dict[str, Any]:
    groups = {
        "sparse_csr": many(lambda t: t.to_sparse_csr()),
        "sparse_csc": many(lambda t: t.to_sparse_csc()),
        "sparse_bsr": many(lambda t: t.to_sparse_bsr((1, 1))),
        "sparse_bsc": many(lambda t: t.to_sparse_bsc((1, 1))),
    }
    offset, codes = find_enum("sparse layout", groups, _WINDOW)
    return {"compressed": offset, "compressed_names": {code: name for name, code in codes.items()}}


def probe_parts(storage: int) -> dict[str, Any]:
    """Where sparse and quantized tensors keep their parts. A tensor is of use without these."""
    found: dict[str, Any] = {}
    with contextlib.suppress(NotFound, AttributeError, RuntimeError):
        for name, tensors in (
            ("coo_values", many(lambda t: t.to_sparse())),
            ("compressed_values", many(lambda t: t.to_sparse_csr())),
        ):
            pairs = [(t._cdata, t.values().untyped_storage()._cdata) for t in tensors]
            fits = (
                offset
                for offset in range(0, _WINDOW, 8)
                if all(word(word(impl + offset) + storage) == held for impl, held in pairs)
            )
            found[name] = only(name, fits)
    with contextlib.suppress(NotFound, AttributeError, RuntimeError):
        tensors = [
            torch.quantize_per_tensor(torch.ones(2), n / 7, n, torch.qint8) for n in range(31, 39)
        ]
        offset = pointer_to("quantizer", [t._cdata for t in tensors], b"AffineQuantizerE", _WINDOW)
        held = [(word(t._cdata + offset), t) for t in tensors]
        scales = offsets([(at, struct.pack("d", t.q_scale())) for at, t in held], 64)
        zero_point = find("zero point", ((at, t.q_zero_point()) for at, t in held), 64)
        found |= {"quantizer": offset, "scale": only("scale", scales), "zero_point": zero_point}
    return found


def pointer_to(what: str, owners: list[int], name: bytes, size: int) -> int:
    fits = (
        offset
        for offset in range(0, size, 8)
        if all(class_name(word(owner + offset)).endswith(name) for owner in owners)
    )
    return int(only(what, fits))


def probe_autograd(limit: int) -> dict[str, Any]:
    class Custom(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, t: Any) -> Any:
            return t.clone()

    leaves = many(lambda t: t.requires_grad_())
    autograd = pointer_to(
        "autograd state", [t._cdata for t in leaves], b"autograd12AutogradMetaE", limit
    )

    def meta(t: Any) -> int:
        return word(t._cdata + autograd)

    switched = many(lambda t: t.requires_grad_())
    products = [t * 2 for t in leaves]
    views = [t[0] for t in leaves]
    customs = [Custom.apply(t) for t in leaves]
    for t in leaves:
        t.grad = torch.ones_like(t)
    grad_fn = pointer_to("grad_fn", [meta(t) for t in products], b"generated12MulBackward0E", 96)
    nodes = [(word(meta(t) + grad_fn), struct.pack("Q", id(t.grad_fn))) for t in customs]
    return {
        "autograd": autograd,
        "grad": find("grad", ((meta(t), t.grad._cdata) for t in leaves), 96),
        "grad_fn": grad_fn,
        "requires_grad": find_switch(
            "requires_grad",
            [meta(t) for t in switched],
            lambda state: [t.requires_grad_(state) for t in switched],
        ),
        "view_base": find("view base", ((meta(t), t._base._cdata) for t in views), _META_WINDOW),
        # Any of several pointers to the same Python object will do.
        "node_object": min(offsets(nodes, _META_WINDOW), default=None),
        "python_type": find("ob_type", [(id(Custom), id(type(Custom)))], 32),
        "python_type_name": only(
            "tp_name",
            (n for n in range(0, 64, 8) if peek(word(id(Custom) + n), 7) == b"Custom\0"),
        ),
    }


def main() -> None:
    global torch
    warnings.simplefilter("ignore")
    try:
        torch = __import__("torch")
    except (ImportError, OSError) as error:
        sys.exit(f"{sys.executable} cannot import torch: {' '.join(str(error).split())}")
    try:
        layout = probe_geometry() | probe_devices() | probe_compressed()
        layout |= probe_flags(layout["device"])
        layout |= probe_dtypes(layout["impl_size"])
        layout |= probe_autograd(layout["sizes"]) | probe_parts(layout["storage"])
    except (NotFound, AttributeError, RuntimeError, TypeError, ValueError) as error:
        version = getattr(torch, "__version__", "of unknown version")
        reason = " ".join(str(error).split())
        sys.exit(f"cannot work out how torch {version} lays out its tensors: {reason}")
    print(json.dumps(layout))


if __name__ == "__main__":
    main()
