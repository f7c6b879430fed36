"""C++ expressions. gdb evaluates them, apart from what follows a tensor: `x[0, :n].sizes()`."""

import ast
import re
from collections.abc import Callable

from torchdbg.errors import TorchdbgError
from torchdbg.values.memory import Read
from torchdbg.values.metadata import call_method
from torchdbg.values.model import Items, Tensor, Text, Unavailable, Value
from torchdbg.values.plain import show
from torchdbg.values.tensors import attribute, index

_MEMBER = re.compile(r"(.+)(?:\.|->)(\w+)(?:\(([^()]*)\))?", re.DOTALL)
_OF_DIMENSION = ("size", "stride")
# Only then does a suffix apply to all that stands before it, rather than to an operand.
_ONE_OPERAND = re.compile(r"(?:[\w$.]|::|->)*")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|<\w+>")


def evaluate_native(expression: str, in_gdb: Callable[[str], Value], read: Read) -> Value:
    def evaluate(text: str) -> Value:
        text = text.strip()
        if _is_one_operand(text):
            if (start := _subscript_start(text)) > 0:
                base = evaluate(text[:start])
                if isinstance(base, Tensor):
                    return index(base, _subscript(text[start + 1 : -1], number))
                # gdb knows no [] for a std::tuple, nor for what sizes() gave.
                if isinstance(base, Items) and (base.brackets == "()" or text[start - 1] == ")"):
                    return _item(base, number(text[start + 1 : -1]))
                if isinstance(base, Unavailable):
                    return base
            elif member := _MEMBER.fullmatch(text):
                base = evaluate(member[1])
                if isinstance(base, Tensor):
                    given = [number(member[3])] if member[2] in _OF_DIMENSION and member[3] else []
                    if found := _member(base, member[2], given, read):
                        return found
        # An optional or a MaybeOwned already shows as the tensor that it holds.
        is_dereference = text.startswith("*") and _is_one_operand(text[1:])
        if is_dereference and isinstance(held := evaluate(text[1:]), Tensor):
            return held
        return in_gdb(text)

    def number(text: str) -> int:
        value = None if re.fullmatch(r"\s*-?\d+\s*", text) else evaluate(text)
        try:
            return int(text if value is None else value.text if isinstance(value, Text) else "")
        except ValueError:
            raise TorchdbgError(f"{text.strip()} is not an integer") from None

    return evaluate(expression)


def _is_one_operand(text: str) -> bool:
    count = 1
    while count:
        text, count = _BRACKETED.subn("", text)
    return _ONE_OPERAND.fullmatch(text) is not None


def _subscript_start(text: str) -> int:
    depth = 0
    for position in range(len(text) - 1, -1, -1):
        depth += {"]": 1, "[": -1}.get(text[position], 0)
        if depth == 0:
            return position if text[position] == "[" else -1
    return -1


def _subscript(text: str, number: Callable[[str], int]) -> object:
    def convert(node: ast.expr | None) -> object:
        match node:
            case None:
                return None
            case ast.Tuple(parts):
                return tuple(map(convert, parts))
            case ast.Slice(start, stop, step):
                return slice(convert(start), convert(stop), convert(step))
            case ast.Constant(value):
                return value
        return number(ast.unparse(node))

    try:
        match ast.parse(f"_[{text}]", mode="eval").body:
            case ast.Subscript(ast.Name(), parts):
                return convert(parts)
    except SyntaxError:
        pass
    raise TorchdbgError(f"cannot read the index [{text}]. Write it as in Python: x[0, :4].")


def _item(items: Items, position: int) -> Value:
    if not 0 <= position < len(items.items):
        raise TorchdbgError(f"index {position} is out of range for {items.total} items")
    return items.items[position]


def _member(tensor: Tensor, name: str, arguments: list[int], read: Read) -> Value | None:
    match name:
        case "sizes" | "sym_sizes" | "shape" | "strides" if tensor.has_shape:
            numbers = tensor.strides if name == "strides" else tensor.shape
            return Items("[]", tuple(Text(str(each)) for each in numbers), len(numbers))
        case "dtype" | "scalar_type":
            return Text(tensor.dtype)
        case "device":
            return Text(tensor.device)
        case "item" | "dim" | "numel" | "size" | "stride":
            return show(call_method(read, tensor, name, arguments))
        case "T" | "is_cpu" | "is_cuda" | "is_meta":
            return attribute(tensor, name)
    return None
