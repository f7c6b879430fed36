"""How the common C++ and c10 containers are laid out, by their members' names."""

from collections.abc import Iterator

import gdb

SEQUENCES = (
    *("c10::ArrayRef", "c10::HeaderOnlyArrayRef", "c10::SmallVector", "c10::IListRef", "c10::List"),
    "std::vector",
)
OPTIONALS = ("std::optional",)


def plain(value: gdb.Value) -> gdb.Value:
    """The value behind a reference."""
    while value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    is_wrapper = class_name(value.type) == "std::reference_wrapper"
    return value["_M_data"].dereference() if is_wrapper else value


def class_name(kind: gdb.Type) -> str:
    """Without template arguments. Empty for what is not a class, or is nested in a template."""
    tag = kind.strip_typedefs().tag or ""
    if "<" in tag and not tag.endswith(">"):
        return ""
    return tag.partition("<")[0].replace("__cxx11::", "")


def lineage(kind: gdb.Type) -> Iterator[str]:
    kind = kind.strip_typedefs()
    yield class_name(kind)
    if kind.code == gdb.TYPE_CODE_STRUCT:
        for field in kind.fields():
            if field.is_base_class and field.type:
                yield from lineage(field.type)


def is_tensor(kind: gdb.Type) -> bool:
    return any(name in ("at::Tensor", "at::TensorBase") for name in lineage(kind))


def tensor_impl(value: gdb.Value) -> int:
    if value.type.strip_typedefs().fields() or value.address is None:
        return int(value["impl_"]["target_"])
    # A file that only passes tensors along has just the class's name. It is one pointer.
    return int(value.address.cast(gdb.lookup_type("long").pointer()).dereference())


def is_sequence(kind: gdb.Type) -> bool:
    name = class_name(kind)
    # vector<bool> packs its elements into bits.
    return name in SEQUENCES and not str(kind.strip_typedefs().tag).startswith("std::vector<bool")


def item_type(container: gdb.Type) -> gdb.Type:
    kind = container.strip_typedefs().template_argument(0)
    assert isinstance(kind, gdb.Type)
    return kind


def span(value: gdb.Value) -> tuple[gdb.Value, int]:
    """A sequence's first element, as a pointer, and its length."""
    name = class_name(value.type)
    if name == "std::vector":
        first = value["_M_impl"]["_M_start"]
        return first, int(value["_M_impl"]["_M_finish"] - first)
    if name == "c10::SmallVector":
        return value["BeginX"].cast(item_type(value.type).pointer()), int(value["Size"])
    if name == "c10::List":
        return span(value["impl_"]["target_"].dereference()["list"])
    if name == "c10::IListRef":
        form = str(value["tag_"]).rpartition(":")[2].lower()
        held = value["payload_"][form]
        return span(held if form == "unboxed" else held.dereference())
    return value["Data"], int(value["Length"])


def contained(optional: gdb.Value) -> gdb.Value | None:
    payload = optional["_M_payload"]
    return payload["_M_payload"]["_M_value"] if payload["_M_engaged"] else None


def tuple_items(value: gdb.Value) -> Iterator[gdb.Value]:
    """std::tuple holds each item in a base class of its own."""
    bases = [field for field in value.type.strip_typedefs().fields() if field.is_base_class]
    for field in reversed(bases):
        assert field.type is not None
        base = value.cast(field.type)
        if class_name(field.type) != "std::_Head_base":
            yield from tuple_items(base)
        elif any(each.name == "_M_head_impl" for each in field.type.fields()):
            yield base["_M_head_impl"]
        else:
            yield base
