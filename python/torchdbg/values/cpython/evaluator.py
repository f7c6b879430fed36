"""Evaluate the Python expressions that need no code to run in the target."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sized
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.values import metadata
from torchdbg.values.cpython import containers
from torchdbg.values.cpython.attributes import get_attribute, tensor_for
from torchdbg.values.cpython.describe import builtin_name
from torchdbg.values.cpython.heap import Heap, Ref
from torchdbg.values.cpython.scope import Scope
from torchdbg.values.elements import element
from torchdbg.values.model import Tensor
from torchdbg.values.plain import Missing, NeedsPython, Size, Symbol

_OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LARGEST_RESULT = 1 << 22  # Bits or items.


def parse(expression: str) -> ast.expr:
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except SyntaxError as error:
        raise TorchdbgError(f"not a Python expression: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise TorchdbgError(f"not a Python expression: {error}") from None


class Evaluator:
    """Results are Refs, Tensors, plain values, and tuples or lists of these."""

    def __init__(self, heap: Heap, scope: Scope | None, given: Mapping[str, object]) -> None:
        """The `given` names, an operator's, come before the scope's. With them comparisons are as
        in the watcher: false for what is missing. A number that came as a tensor is a number.
        """
        self._heap = heap
        self._scope = scope
        self._given = given

    def evaluate(self, node: ast.expr) -> object:
        try:
            return self._evaluate(node)
        except RecursionError:
            raise TorchdbgError("the expression is nested too deeply") from None

    def _evaluate(self, node: ast.expr) -> object:
        heap, evaluate = self._heap, self._evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(value, name):
                return get_attribute(heap, self._owner(value), name)
            case ast.Subscript(value, key):
                return containers.get_item(heap, self._owner(value), evaluate(key))
            case ast.Slice(lower, upper, step):
                return slice(
                    *(part and heap.plain(evaluate(part)) for part in (lower, upper, step))
                )
            case ast.Tuple(items):
                return tuple(map(evaluate, items))
            case ast.List(items):
                return list(map(evaluate, items))
            case ast.UnaryOp(ast.Not(), operand):
                return not self._truth(operand)
            case ast.UnaryOp(op, operand):
                return _apply(op, heap.plain(evaluate(operand)))
            case ast.BinOp(left, op, right):
                return _arithmetic(op, heap.plain(evaluate(left)), heap.plain(evaluate(right)))
            case ast.BoolOp(op, operands):
                for operand in operands[:-1]:
                    result = evaluate(operand)
                    if containers.truth(heap, result) == isinstance(op, ast.Or):
                        return result
                return evaluate(operands[-1])
            case ast.IfExp(test, body, otherwise):
                return evaluate(body if self._truth(test) else otherwise)
            case ast.Compare():
                try:
                    return self._chain(node)
                except Missing:
                    if self._given:
                        return False
                    raise
            case ast.Call(function, arguments, []):
                return self._call(function, arguments)
        raise NeedsPython(f"evaluating {ast.unparse(node)}")

    def _owner(self, node: ast.expr) -> object:
        if (value := self._evaluate(node)) is None:
            raise Missing(f"{ast.unparse(node)} is None")
        return value

    def _operand(self, node: ast.expr) -> object:
        value = self._evaluate(node)
        is_number = self._given and isinstance(value, Tensor) and value.shape == ()
        read = self._heap.objects.memory.read
        return element(read, value) if is_number and isinstance(value, Tensor) else value

    def _truth(self, node: ast.expr) -> bool:
        return containers.truth(self._heap, self._evaluate(node))

    def _name(self, name: str) -> object:
        if name in self._given:
            return self._given[name]
        address = self._scope.find(name) if self._scope else None
        if address is None:
            raise TorchdbgError(f"name {name!r} is not defined")
        if not address:
            raise TorchdbgError(f"{name} is not assigned yet")
        return Ref(address)

    def _chain(self, node: ast.Compare) -> bool:
        left = self._operand(node.left)
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self._operand(operand)
            if not self._compare(op, left, right):
                return False
            left = right
        return True

    def _compare(self, op: ast.cmpop, left: object, right: object) -> bool:
        if isinstance(op, ast.Is | ast.IsNot):
            return self._identical(left, right) == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            return containers.contains(self._heap, right, left) == isinstance(op, ast.In)
        for_equality = isinstance(op, ast.Eq | ast.NotEq)
        operands = (self._heap.plain(value, for_equality=for_equality) for value in (left, right))
        return bool(_apply(op, *operands))

    def _identical(self, left: object, right: object) -> bool:
        heap = self._heap
        if isinstance(left, Ref) and isinstance(right, Ref):
            return left == right
        left, right = (
            heap.plain(value) if heap.kind(value) in ("NoneType", "bool", "torch.dtype") else value
            for value in (left, right)
        )
        if any(value is None or isinstance(value, bool) for value in (left, right)):
            return left is right
        if all(isinstance(value, Symbol) and value.is_dtype for value in (left, right)):
            return left == right
        raise NeedsPython("`is` on a computed value")

    def _call(self, function: ast.expr, arguments: list[ast.expr]) -> object:
        heap = self._heap
        if isinstance(function, ast.Attribute):
            owner = self._owner(function.value)
            if tensor := tensor_for(heap, owner, function.attr):
                values = [heap.plain(self._evaluate(argument)) for argument in arguments]
                return metadata.call_method(heap.objects.memory.read, tensor, function.attr, values)
            is_text_test = isinstance(owner, str) and function.attr in ("startswith", "endswith")
            if is_text_test and len(arguments) == 1:
                part = heap.plain(self._evaluate(arguments[0]))
                return _attempt(getattr(owner, function.attr), part)
        elif len(arguments) == 1 and self._is_len(function):
            return containers.length(heap, self._evaluate(arguments[0]))
        raise NeedsPython(f"calling {ast.unparse(function)}()")

    def _is_len(self, function: ast.expr) -> bool:
        if self._scope is None:
            return ast.unparse(function) == "len"
        value = self._evaluate(function)
        return (
            isinstance(value, Ref)
            and self._heap.kind(value) == "builtin_function_or_method"
            and builtin_name(self._heap, value.address) == "len"
        )


def _arithmetic(op: ast.operator, left: object, right: object) -> object:
    if isinstance(op, ast.Mod) and isinstance(left, str | bytes):
        raise NeedsPython("formatting with %")
    if _result_size(op, left, right) > _LARGEST_RESULT:
        raise TorchdbgError("the result would be too large")
    result = _apply(op, left, right)
    if isinstance(result, tuple) and (isinstance(left, Size) or isinstance(right, Size)):
        return Size(result) if all(type(item) is int for item in result) else result
    return result


def _result_size(op: ast.operator, left: object, right: object) -> int:
    """Roughly, for the operators that can turn a slip of the hand into a hang."""
    match op, left, right:
        case ast.Pow(), int(base), int(exponent):
            return (abs(base).bit_length() - 1) * exponent if base else 0
        case ast.LShift(), int(), int(count):
            return count
        case (ast.Mult(), int(count), Sized() as items) | (
            ast.Mult(),
            Sized() as items,
            int(count),
        ):
            return len(items) * count
    return 0


def _apply(op: ast.AST, *operands: Any) -> object:
    return _attempt(_OPERATORS[type(op)], *operands)


def _attempt(function: Callable[..., object], *operands: Any) -> object:
    try:
        return function(*operands)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise TorchdbgError(str(error)) from None
