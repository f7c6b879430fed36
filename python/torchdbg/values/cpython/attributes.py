"""Attribute access by Python's rules, as far as they go without running code."""

from __future__ import annotations

from torchdbg.errors import TorchdbgError
from torchdbg.values import metadata
from torchdbg.values.cpython.classes import Class, Member
from torchdbg.values.cpython.describe import function_name
from torchdbg.values.cpython.heap import Heap, Ref
from torchdbg.values.model import Tensor, Text
from torchdbg.values.plain import NeedsPython, Symbol

_MODULE = "torch.nn.modules.module.Module"
MODULE_STORES = ("_parameters", "_buffers", "_modules")
# Classes whose behaviour `metadata` and `views` reproduce.
_TENSOR_CLASSES = (
    "torch.Tensor",
    "torch._C.TensorBase",
    "torch._C._TensorBase",
    "torch.nn.parameter.Parameter",
    "numpy.ndarray",
    "numpy.generic",
)
# PyMemberDef, which is part of the stable ABI.
_MEMBER_TYPE, _MEMBER_OFFSET = 8, 16
_OBJECT_OR_NONE, _OBJECT_OR_ERROR = 6, 16


def get_attribute(heap: Heap, value: object, name: str) -> object:
    if isinstance(value, Tensor):
        return metadata.plain_attribute(value, name)
    if isinstance(value, Symbol):
        return metadata.symbol_attribute(value, name)
    if not isinstance(value, Ref):
        raise NeedsPython(f"reading .{name} of a computed value")
    classes = heap.classes
    cls = classes.of(value.address)
    _require_ordinary_lookup(heap, cls)
    member = classes.find(cls, name)
    if member and _overrides_instance(heap, member):
        return _bind(heap, value, member, name)
    if heap.kind(value) == "type":
        if own := classes.find(classes.at(value.address), name):
            return _unbound(heap, own, name)
    elif address := classes.attributes(value.address).get(name):
        return Ref(address)
    return _bind(heap, value, member, name) if member else _missing(heap, value, name)


def tensor_for(heap: Heap, value: object, name: str) -> Tensor | None:
    """The value as a tensor, if it is one and `name` means on it what it does on any other."""
    if not isinstance(value, Ref):
        return heap.tensor(value)
    if heap.kind(value) not in ("tensor", "numpy.ndarray", "numpy.generic"):
        return None
    definer = heap.definer(value, name)
    is_numpy_scalar = heap.kind(value) == "numpy.generic" and str(definer).startswith("numpy.")
    if definer not in _TENSOR_CLASSES and not is_numpy_scalar:
        return None
    if name in heap.classes.attributes(value.address):
        return None
    if heap.definer(value, "__torch_function__") not in (None, *_TENSOR_CLASSES):
        raise NeedsPython(f"{heap.type_name(value)}.__torch_function__")
    return heap.tensor(value)


def _require_ordinary_lookup(heap: Heap, cls: Class) -> None:
    classes, slot = heap.classes, heap.objects.layout.type_getattro
    mro = classes.mro(cls)
    for base in mro:
        if classes.own_kind(base) in ("type", "module"):
            return
        if classes.slot(base, slot) == classes.slot(mro[-1], slot):
            continue
        # A `__getattr__` changes the slot too, but is asked only after the usual places.
        if "__getattribute__" in classes.namespace(base):
            raise NeedsPython(f"{base.name}.__getattribute__")


def _overrides_instance(heap: Heap, member: Member) -> bool:
    if not member.address:
        return True  # It may; `_bind` will refuse.
    layout, cls = heap.objects.layout, heap.classes.of(member.address)
    return all(heap.classes.slot(cls, n) for n in (layout.type_descr_get, layout.type_descr_set))


def _is_descriptor(heap: Heap, member: Member) -> bool:
    if not member.address:
        return True
    cls = heap.classes.of(member.address)
    return bool(heap.classes.slot(cls, heap.objects.layout.type_descr_get))


def _unbound(heap: Heap, member: Member, name: str) -> Ref:
    if _is_descriptor(heap, member) and not (
        member.address and heap.classes.kind(member.address) == "function"
    ):
        raise NeedsPython(f"reading {member.owner.name}.{name}")
    return Ref(member.address)


def _bind(heap: Heap, ref: Ref, member: Member, name: str) -> object:
    if not _is_descriptor(heap, member):
        return Ref(member.address)
    objects = heap.objects
    kind = heap.classes.kind(member.address) if member.address else ""
    if kind == "member_descriptor":
        return _slot(heap, ref, member, name)
    if kind == "tuplegetter" and heap.kind(ref) == "tuple":
        position = objects.memory.word(member.address + objects.layout.getter_index)
        if position < objects.size(ref.address):
            return heap.item(ref, position)
    if tensor := tensor_for(heap, ref, name):
        return _tensor_attribute(heap, tensor, name)
    if kind == "function":
        return Text(f"<bound method {function_name(heap, member.address)}>")
    if name == "__class__" and member.owner.c_name == "object":
        return Ref(objects.type_of(ref.address))
    if name == "__name__" and heap.classes.own_kind(member.owner) == "type":
        return heap.classes.at(ref.address).c_name.rpartition(".")[2]
    raise NeedsPython(f"reading {member.owner.name}.{name}")


def _tensor_attribute(heap: Heap, tensor: Tensor, name: str) -> object:
    if name == "grad":
        return heap.tensors().tensor(tensor.grad_impl) if tensor.has_grad else None
    if name == "grad_fn":
        return Text(f"<{tensor.grad_fn}>") if tensor.grad_fn else None
    return metadata.plain_attribute(tensor, name)


def _slot(heap: Heap, ref: Ref, member: Member, name: str) -> object:
    memory = heap.objects.memory
    definition = memory.word(member.address + heap.objects.layout.member_definition)
    member_type = memory.unsigned(definition + _MEMBER_TYPE, 4)
    if member_type not in (_OBJECT_OR_NONE, _OBJECT_OR_ERROR):
        raise NeedsPython(f"reading {member.owner.name}.{name}")
    if address := memory.word(ref.address + memory.signed(definition + _MEMBER_OFFSET)):
        return Ref(address)
    return None if member_type == _OBJECT_OR_NONE else _missing(heap, ref, name)


def _missing(heap: Heap, ref: Ref, name: str) -> Ref:
    """What happens once the usual places have been tried."""
    classes, hook = heap.classes, heap.definer(ref, "__getattr__")
    attributes = classes.attributes(ref.address)
    if hook == _MODULE:
        for store in map(Ref, filter(None, map(attributes.get, MODULE_STORES))):
            if heap.kind(store) not in ("dict", "OrderedDict"):
                raise NeedsPython(f"looking into a {heap.type_name(store)}")
            if address := classes.names_in(store.address).get(name):
                return Ref(address)
    elif hook or (heap.kind(ref) == "module" and "__getattr__" in attributes):
        raise NeedsPython(f"looking for {name!r} with {heap.type_name(ref)}.__getattr__")
    raise TorchdbgError(f"{heap.type_name(ref)!r} object has no attribute {name!r}")
