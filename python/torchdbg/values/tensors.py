"""Decode a c10::TensorImpl. Needs only the standard library, so gdb's Python can use it."""

from __future__ import annotations

import struct
from dataclasses import replace

from torchdbg.values import rtti
from torchdbg.values.elements import element
from torchdbg.values.memory import Memory, Read, ReadError
from torchdbg.values.metadata import attribute
from torchdbg.values.model import Items, Tensor, Text, Unavailable, Value
from torchdbg.values.torch_layout import Dtype, Flag, TorchLayout
from torchdbg.values.views import index

__all__ = ["TensorReader", "TorchLayout", "attribute", "element", "index"]

_INVALID = Unavailable("not a valid tensor (uninitialised or freed?)")
_MOST_DIMS = 1024
_MOST_REFERENCES = 1 << 28

# Subclasses of TensorImpl: the layout, and why the elements cannot be read.
_SUBCLASSES = {
    "QTensorImpl": ("strided", "it is quantized"),
    "SparseTensorImpl": ("sparse_coo", "it is sparse"),
    "SparseCsrTensorImpl": ("sparse_compressed", "it is sparse"),
    "NestedTensorImpl": ("nested", "it is nested"),
    "OpaqueTensorImpl": ("mkldnn", "its data is in a backend's own format"),
    "BatchedTensorImpl": ("strided", "it is a vmap wrapper with no storage"),
    "TensorWrapper": ("strided", "it is a functorch wrapper with no storage"),
    "FunctionalTensorWrapper": ("strided", "it is a functional wrapper with no storage"),
}


class TensorReader:
    """Keeps nothing between calls, so it stays right when the process runs on."""

    def __init__(self, read: Read, layout: TorchLayout) -> None:
        self._memory = Memory(read)
        self._layout = layout

    def impl_of(self, pyobject_address: int) -> int:
        """The TensorImpl of a Python tensor."""
        return self._memory.word(pyobject_address + self._layout.python_impl)

    def is_alive(self, value: Value) -> bool:
        """Whether the tensors in a value that was read earlier are still what they were."""
        match value:
            case Items(items=items):
                return all(map(self.is_alive, items))
            case Tensor(impl=impl) if impl:
                now = self.tensor(impl)
                return isinstance(now, Tensor) and (now.address, now.shape) == (
                    value.address,
                    value.shape,
                )
        return True

    def dtype_of(self, pyobject_address: int) -> str:
        """The name of a Python torch.dtype."""
        return self._dtype(
            self._memory.read(pyobject_address + self._layout.python_dtype, 1)[0]
        ).name

    def device_of(self, pyobject_address: int) -> str:
        """The name of a Python torch.device."""
        return self._device(self._memory.read(pyobject_address + self._layout.python_device, 2))

    def tensor(self, impl_address: int) -> Value:
        try:
            kind = self._kind(impl_address)
            if kind == "UndefinedTensorImpl":
                return Text("undefined tensor")
            return self._with_autograd(self._decode(impl_address, kind), impl_address)
        except ReadError:
            return _INVALID

    def _kind(self, impl: int) -> str:
        """The object's class, which must be TensorImpl or derive from it."""
        _require(impl % 8 == 0)
        _require("TensorImpl" in rtti.class_names(self._memory, impl))
        return rtti.class_name(self._memory, impl)

    def _decode(self, impl: int, kind: str) -> Tensor:
        layout = self._layout
        data = self._memory.read(impl, layout.impl_size)
        _require(0 < struct.unpack_from("I", data, layout.refcount)[0] < _MOST_REFERENCES)
        dtype = self._dtype(data[layout.dtype])
        has_device = data[layout.device + 2]
        has_shape = not _is_set(data, layout.custom_sizes)
        shape, strides = self._geometry(data) if has_shape else ((), ())
        tensor = Tensor(
            dtype=dtype.name,
            itemsize=dtype.itemsize,
            byte_values=dtype.byte_values,
            shape=shape,
            strides=strides,
            has_shape=has_shape,
            storage_offset=_int64(data, layout.storage_offset),
            device=self._device(data[layout.device :]) if has_device else "unknown",
            address=0,
            impl=impl,
            is_conj=_is_set(data, layout.conj),
            is_neg=_is_set(data, layout.neg),
            is_zero=_is_set(data, layout.zero),
        )
        if kind != "TensorImpl":
            name, reason = _SUBCLASSES.get(kind, ("unknown", f"it is a {kind}"))
            if kind == "SparseCsrTensorImpl":
                code = self._memory.unsigned(impl + layout.compressed, 1)
                name = layout.compressed_names.get(code, name)
            if name != "strided":
                tensor = replace(tensor, strides=())
            return replace(tensor, layout=name, unreadable=reason, facts=self._facts(impl, kind))
        if not has_shape:
            return replace(tensor, unreadable="its sizes are symbolic or computed in Python")
        _require(tensor.numel == _int64(data, layout.numel))
        _require(min((tensor.storage_offset, *strides)) >= 0)
        return self._with_storage(tensor, _int64(data, layout.storage))

    def _facts(self, impl: int, kind: str) -> str:
        layout, memory = self._layout, self._memory
        if kind == "QTensorImpl" and layout.quantizer:
            quantizer = memory.word(impl + layout.quantizer)
            scheme = rtti.class_name(memory, quantizer)
            if scheme != "PerTensorAffineQuantizer":
                return "per channel" if scheme.startswith("PerChannel") else ""
            (scale,) = struct.unpack("d", memory.read(quantizer + layout.scale, 8))
            return f"scale {scale:.6g} zero_point {memory.signed(quantizer + layout.zero_point)}"
        offsets = {
            "SparseTensorImpl": layout.coo_values,
            "SparseCsrTensorImpl": layout.compressed_values,
        }
        if offset := offsets.get(kind):
            values = self.tensor(memory.word(impl + offset))
            return f"values {list(values.shape)}" if isinstance(values, Tensor) else ""
        return ""

    def span_of(self, storage: int) -> range:
        """The addresses that a storage's data has now."""
        start = self._memory.word(storage + self._layout.storage_data)
        return range(start, start + self._memory.signed(storage + self._layout.storage_bytes))

    def _geometry(self, data: bytes) -> tuple[tuple[int, ...], tuple[int, ...]]:
        layout = self._layout
        ndim = _int64(data, layout.ndim)
        _require(0 <= ndim <= _MOST_DIMS)
        if ndim <= layout.inline_dims:
            room = layout.inline_dims
            numbers = struct.unpack_from(f"{2 * room}q", data, layout.sizes)
        else:
            room = ndim
            numbers = self._memory.array(_int64(data, layout.sizes), 2 * ndim, "q")
        shape = numbers[:ndim]
        _require(min(shape, default=0) >= 0)
        return shape, numbers[room : room + ndim]

    def _with_storage(self, tensor: Tensor, storage: int) -> Tensor:
        if tensor.device == "meta":
            return replace(tensor, unreadable="meta tensors have no data")
        if tensor.is_zero or tensor.numel == 0:
            return tensor
        if not storage:
            return replace(tensor, unreadable="it has no storage")
        start = self._memory.word(storage + self._layout.storage_data)
        have = self._memory.signed(storage + self._layout.storage_bytes)
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True))
        need = (tensor.storage_offset + last + 1) * tensor.itemsize
        if need > have:
            return replace(tensor, unreadable=f"its storage has {have} bytes, and it needs {need}")
        if not start:
            return replace(tensor, unreadable="it is a wrapper with no data of its own")
        on_cpu = tensor.device.partition(":")[0] == "cpu"
        return replace(
            tensor,
            address=start + tensor.storage_offset * tensor.itemsize,
            storage=storage,
            unreadable=None if on_cpu else f"its data is on {tensor.device}",
        )

    def _with_autograd(self, tensor: Tensor, impl: int) -> Tensor:
        meta = self._memory.word(impl + self._layout.autograd)
        if not meta:
            return tensor
        grad = self._memory.word(meta + self._layout.grad)
        has_grad = self._kind(grad) != "UndefinedTensorImpl"
        node = self._memory.word(meta + self._layout.grad_fn)
        return replace(
            tensor,
            requires_grad=self._requires_grad(meta) or self._base_requires_grad(meta),
            grad_fn=self._node_name(node) if node else None,
            has_grad=has_grad,
            grad_impl=grad if has_grad else 0,
        )

    def _requires_grad(self, meta: int) -> bool:
        offset, mask = self._layout.requires_grad
        flagged = self._memory.unsigned(meta + offset, 1) & mask
        return bool(flagged or self._memory.word(meta + self._layout.grad_fn))

    def _base_requires_grad(self, meta: int) -> bool:
        """A view follows its base, even if it was made under no_grad."""
        if rtti.class_name(self._memory, meta) != "DifferentiableViewMeta":
            return False
        try:
            base = self._memory.word(meta + self._layout.view_base)
            self._kind(base)
            base_meta = self._memory.word(base + self._layout.autograd)
            return bool(base_meta) and self._requires_grad(base_meta)
        except ReadError:  # A view for forward-mode gradients alone has no such base.
            return False

    def _node_name(self, node: int) -> str:
        memory, layout = self._memory, self._layout
        name = rtti.class_name(memory, node)
        if name == "PyNode" and layout.node_object is not None:
            # An autograd.Function goes by the name of its Python class.
            function = memory.word(node + layout.node_object)
            if function:
                cls = memory.word(function + layout.python_type)
                return memory.c_string(memory.word(cls + layout.python_type_name))
        return name

    def _dtype(self, code: int) -> Dtype:
        _require(code in self._layout.dtypes)
        return self._layout.dtypes[code]

    def _device(self, data: bytes) -> str:
        code, number = struct.unpack_from("bb", data)
        _require(code >= 0 and number >= -1)
        name = self._layout.devices.get(code, f"device type {code}")
        return name if number < 0 else f"{name}:{number}"


def _require(condition: bool) -> None:
    if not condition:
        raise ReadError(_INVALID.reason)


def _int64(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little", signed=True)


def _is_set(data: bytes, flag: Flag) -> bool:
    return bool(data[flag.offset] & flag.mask)
