"""Conditions on an operator's call: Python expressions, compiled for csrc/watcher/condition.cpp.

What the watcher cannot work out becomes UNKNOWN. If the outcome then hangs on it, the watcher
stops, and the debugger evaluates the same expression from memory.
"""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from torchdbg.operators.calls import ENUMS, Call
from torchdbg.operators.wire import Op, Scope
from torchdbg.values.cpython.evaluator import parse
from torchdbg.values.metadata import plain_attribute
from torchdbg.values.model import Tensor
from torchdbg.values.plain import Listed, Symbol
from torchdbg.values.torch_layout import TorchLayout

# These are about the first tensor, unless the operator is given an argument of that name.
_SHORTHANDS = ("shape", "dtype", "device", "ndim", "is_cpu", "is_cuda", "is_meta")
# Python's API says `input` where a schema says `self`.
_ALIASES = {"input": "self", "self": "input"}
_FACTS = {"hits": Op.HITS, "module": Op.MODULE, "module_type": Op.MODULE_TYPE}
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_DTYPE_ALIASES |= {"int": "int32", "short": "int16", "cfloat": "complex64", "cdouble": "complex128"}
_CPP_METHODS = {"sizes": "shape", "sym_sizes": "shape", "scalar_type": "dtype", "dtype": "dtype"}
_CPP_METHODS |= {name: name for name in ("device", "is_cpu", "is_cuda", "requires_grad")}
_CPP_WORDS = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}
_CPP_WORD = re.compile(r"""'[^']*'|"[^"]*"|&&|\|\||!(?!=)|\b(?:true|false)\b""")
_DTYPE_PREFIX, _ENUM_PREFIX, _DEVICE_PREFIX = "__dtype_", "__enum_", "__device_"
_ENUM_CODES = {name: code for names in ENUMS.values() for code, name in enumerate(names.split())}

_BINARY: dict[type[ast.AST], Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUBTRACT,
    ast.Mult: Op.MULTIPLY,
    ast.FloorDiv: Op.DIVIDE,
    ast.Mod: Op.REMAINDER,
    ast.Eq: Op.EQUAL,
    ast.NotEq: Op.UNEQUAL,
    ast.Lt: Op.LESS,
    ast.LtE: Op.LESS_OR_EQUAL,
    ast.In: Op.IN,
    ast.NotIn: Op.NOT_IN,
}
_MIRRORED: dict[type[ast.AST], Op] = {ast.Gt: Op.LESS, ast.GtE: Op.LESS_OR_EQUAL}


@dataclass(frozen=True)
class Node:
    op: Op
    value: int | float | str = 0
    operands: tuple["Node", ...] = ()


_UNKNOWN = Node(Op.UNKNOWN)


def _of(op: Op, *operands: Node) -> Node:
    return Node(op, operands=operands)


def read_expression(text: str, layout: TorchLayout) -> ast.expr:
    """With one spelling for each thing that users have several for, C++'s among them."""
    python = _CPP_WORD.sub(lambda word: _CPP_WORDS.get(word[0], word[0]), text)
    tree: ast.expr = _Respeller({each.name for each in layout.dtypes.values()}).visit(parse(python))
    return tree


class _Respeller(ast.NodeTransformer):
    def __init__(self, dtypes: set[str]) -> None:
        self._dtypes = dtypes

    def _dtype(self, name: str) -> ast.expr | None:
        name = name.removeprefix("torch.")
        name = _DTYPE_ALIASES.get(name, name)
        return ast.Name(_DTYPE_PREFIX + name) if name in self._dtypes else None

    def visit_List(self, node: ast.List) -> ast.expr:
        return ast.Tuple([self.visit(each) for each in node.elts])

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return (self._dtype(node.id) if node.id in self._dtypes else None) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_torchs = ast.unparse(node.value) == "torch"
        if is_torchs and node.attr in _ENUM_CODES:
            return ast.Name(_ENUM_PREFIX + node.attr)
        return (self._dtype(node.attr) if is_torchs else None) or self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(ast.Name("torch"), "Size"), [ast.Tuple() as sizes]):
                return sizes
            case ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant(str(name))]):
                if re.fullmatch(r"[a-z]+(:\d+)?", name):
                    return ast.Name(_DEVICE_PREFIX + name.replace(":", "_"))
            case ast.Call(ast.Attribute(tensor, name), []) if name in _CPP_METHODS:
                return ast.Attribute(tensor, _CPP_METHODS[name])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        subject = ast.unparse(node.left)
        if re.search(r"dtype$", subject):
            node.comparators = list(map(self._as_dtype, node.comparators))
        device = re.fullmatch(r"(.*\.)?device(?:\.type)?", subject)
        match node.ops, node.comparators:
            case [ast.Eq() | ast.NotEq() as op], [ast.Constant("cpu" | "cuda" | "meta" as kind)]:
                if device:
                    test = parse(f"{device[1] or ''}is_{kind}")
                    return test if isinstance(op, ast.Eq) else ast.UnaryOp(ast.Not(), test)
        return node

    def _as_dtype(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(str(name)) | ast.Name(name):
                return self._dtype(name) or node
            case ast.Tuple(items):
                return ast.Tuple(list(map(self._as_dtype, items)))
        return node


def names_for(call: Call, arguments: Mapping[str, object]) -> dict[str, object]:
    """What names mean in an expression about the call, apart from `hits` and constants."""
    names = {_ALIASES[name]: arguments[name] for name in _ALIASES if name in arguments}
    names |= arguments
    if call.scope is Scope.BACKWARD:
        grads = names.setdefault("grads", Listed([names.get("grad")]))
        names.setdefault("grad", grads[0] if isinstance(grads, tuple) and grads else None)
    flat = (each for v in arguments.values() for each in (v if isinstance(v, tuple) else [v]))
    first = next((each for each in flat if isinstance(each, Tensor)), None)
    for name in _SHORTHANDS:
        if first and first.has_shape and names.get(name) is None:
            names[name] = plain_attribute(first, name)
    names["module"] = call.place and call.place.module
    names["module_type"] = call.place and call.place.module_type
    return names


def constants(tree: ast.expr) -> dict[str, object]:
    """What the names mean that stand for torch's constants."""
    found: dict[str, object] = {}
    for name in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
        if name.startswith(_DTYPE_PREFIX):
            found[name] = Symbol.dtype(name.removeprefix(_DTYPE_PREFIX))
        elif name.startswith(_ENUM_PREFIX):
            found[name] = Symbol(f"torch.{name.removeprefix(_ENUM_PREFIX)}")
        elif name.startswith(_DEVICE_PREFIX):
            found[name] = Symbol.device(name.removeprefix(_DEVICE_PREFIX).replace("_", ":"))
    return found


class Compiler:
    """`known` has the argument names of all the overloads. Another name may be Python's."""

    def __init__(self, layout: TorchLayout, known: Collection[str]) -> None:
        self._codes = {_DTYPE_PREFIX + each.name: code for code, each in layout.dtypes.items()}
        self._codes |= {_ENUM_PREFIX + name: code for name, code in _ENUM_CODES.items()}
        self._devices = {f"is_{name}": code for code, name in layout.devices.items()}
        self._known = known

    def test(self, node: ast.expr) -> Node:
        """`and` and `or` are compiled only here, where no more than their truth is wanted."""
        match node:
            case ast.BoolOp(op, [first, *rest]):
                others = ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                kind = Op.AND if isinstance(op, ast.And) else Op.OR
                return _of(kind, self.test(first), self.test(others))
        return self._value(node)

    def _value(self, node: ast.expr) -> Node:
        value = self._value
        match node:
            case ast.Constant(None):
                return Node(Op.NONE)
            case ast.Constant(int(number)) if abs(number) < 1 << 63:
                return Node(Op.INTEGER, int(number))
            case ast.Constant(float(real)):
                return Node(Op.REAL, real)
            case ast.Constant(str(text)) if text.isprintable():
                return Node(Op.STRING, text)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return value(ast.Constant(-number))
            case ast.UnaryOp(ast.Not(), operand):
                return _of(Op.NOT, self.test(operand))
            case ast.Tuple(items):
                return Node(Op.TUPLE, len(items), tuple(map(value, items)))
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(owner, name):
                return self._property(value(owner), name)
            case ast.Subscript(owner, key):
                return _of(Op.INDEX, value(owner), value(key))
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return _of(_BINARY[type(op)], value(left), value(right))
            case ast.Compare(left, [op, *ops], [right, *rest]):
                first = self._comparison(value(left), op, value(right))
                return _of(Op.AND, first, value(ast.Compare(right, ops, rest))) if ops else first
            case ast.Call(ast.Name("len"), [argument], []):
                return _of(Op.LENGTH, value(argument))
            case ast.Call(ast.Attribute(owner, name), arguments, []):
                return self._method(value(owner), name, list(map(value, arguments)))
        return _UNKNOWN

    def _name(self, name: str) -> Node:
        if name in _FACTS:
            return Node(_FACTS[name])
        if name in self._codes:
            return Node(Op.INTEGER, self._codes[name])
        is_known = name in self._known or _ALIASES.get(name) in self._known
        otherwise = Node(Op.ABSENT) if is_known else _UNKNOWN
        if name in _SHORTHANDS:
            otherwise = self._property(Node(Op.FIRST_TENSOR), name)
        elif name in _ALIASES:
            otherwise = Node(Op.ARGUMENT, _ALIASES[name], (otherwise,))
        return Node(Op.ARGUMENT, name, (otherwise,))

    def _property(self, tensor: Node, name: str) -> Node:
        if name in ("shape", "dtype"):
            return _of(Op.SHAPE if name == "shape" else Op.DTYPE, tensor)
        if name in _SHORTHANDS and name in self._devices:
            return _of(Op.EQUAL, _of(Op.DEVICE, tensor), Node(Op.INTEGER, self._devices[name]))
        return _of(Op.LENGTH, _of(Op.SHAPE, tensor)) if name == "ndim" else _UNKNOWN

    def _method(self, owner: Node, name: str, arguments: list[Node]) -> Node:
        match name, arguments:
            case "size", []:
                return _of(Op.SHAPE, owner)
            case "size", [dim]:
                return _of(Op.INDEX, _of(Op.SHAPE, owner), dim)
            case "dim" | "ndimension", []:
                return self._property(owner, "ndim")
            case "numel" | "nelement", []:
                return _of(Op.NUMEL, owner)
            case "startswith" | "endswith", [part]:
                return _of(Op.STARTS_WITH if name == "startswith" else Op.ENDS_WITH, owner, part)
        return _UNKNOWN

    @staticmethod
    def _comparison(left: Node, op: ast.cmpop, right: Node) -> Node:
        if type(op) in _MIRRORED:
            return _of(_MIRRORED[type(op)], right, left)
        if type(op) in _BINARY:
            return _of(_BINARY[type(op)], left, right)
        if right.op is Op.NONE or left.op is Op.DTYPE:
            return _of(Op.EQUAL if isinstance(op, ast.Is) else Op.UNEQUAL, left, right)
        return _UNKNOWN
