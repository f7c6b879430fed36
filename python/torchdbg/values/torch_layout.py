"""Where one build of torch keeps the parts of a tensor, as `agent/probe_torch.py` found it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchdbg.errors import TorchdbgError


class Flag(NamedTuple):
    offset: int
    mask: int


class Dtype(NamedTuple):
    name: str
    itemsize: int
    byte_values: tuple[float, ...] | None


@dataclass(frozen=True)
class TorchLayout:
    """Numbers are offsets in bytes, unless a comment says otherwise."""

    # TensorImpl
    impl_size: int  # Bytes that cover the fields below.
    refcount: int
    storage: int
    autograd: int
    ndim: int
    sizes: int
    inline_dims: int  # With more dimensions, `sizes` holds a pointer.
    storage_offset: int
    numel: int
    dtype: int
    device: int
    custom_sizes: Flag
    conj: Flag
    neg: Flag
    zero: Flag
    # SparseCsrTensorImpl
    compressed: int
    # StorageImpl
    storage_data: int
    storage_bytes: int
    # AutogradMeta, DifferentiableViewMeta and PyNode
    grad: int
    grad_fn: int
    requires_grad: Flag
    view_base: int
    node_object: int | None
    # Python objects: a tensor, a dtype, a device, any object, and a type
    python_impl: int
    python_dtype: int
    python_device: int
    python_type: int
    python_type_name: int
    # What the codes in memory stand for
    dtypes: Mapping[int, Dtype]
    devices: Mapping[int, str]
    compressed_names: Mapping[int, str]
    # SparseTensorImpl, SparseCsrTensorImpl, QTensorImpl and its quantizer, where they were found
    coo_values: int | None = None
    compressed_values: int | None = None
    quantizer: int | None = None
    scale: int = 0
    zero_point: int = 0

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> TorchLayout:
        """From the probe's output, already parsed."""
        try:
            fields = dict(data)
            for name in "custom_sizes", "conj", "neg", "zero", "requires_grad":
                fields[name] = Flag(*data[name])
            for name in "devices", "compressed_names":
                fields[name] = {int(code): text for code, text in data[name].items()}
            fields["dtypes"] = {int(code): _dtype(**d) for code, d in data["dtypes"].items()}
            return cls(**fields)
        except (KeyError, TypeError, ValueError) as error:
            raise TorchdbgError(f"not a torch layout from this torchdbg: {error}") from None


def _dtype(name: str, itemsize: int, byte_values: list[str] | None) -> Dtype:
    return Dtype(name, itemsize, tuple(map(float, byte_values)) if byte_values else None)
