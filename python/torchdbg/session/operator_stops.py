"""Operator breakpoints in one process, and expressions about an operator's arguments."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchdbg.operators import conditions
from torchdbg.operators.calls import Call
from torchdbg.operators.orders import BreakOrder
from torchdbg.session.breakpoints import Breakpoint, OperatorCall
from torchdbg.values.torch_layout import TorchLayout

if TYPE_CHECKING:
    from torchdbg.session.process import Process


def break_orders(breakpoint: Breakpoint, layout: TorchLayout) -> list[BreakOrder]:
    target, condition = breakpoint.target, None
    assert isinstance(target, OperatorCall)
    if breakpoint.condition:
        tree = conditions.read_expression(breakpoint.condition, layout)
        condition = conditions.Compiler(layout, target.argument_names).test(tree)
    names, overload = target.selection.names, target.selection.overload
    return [BreakOrder(breakpoint.number, name, overload, condition) for name in names]


class AboutCall:
    """An expression as the evaluator takes it, with the names in it that the call gives."""

    def __init__(self, process: Process, call: Call, text: str, number: int | None = None) -> None:
        watcher = process.placement.watcher
        tree = conditions.read_expression(text, process.context.layout)
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        names = conditions.names_for(call, watcher.reader.arguments(call))
        target = process.breakpoints.get(number).target if number else None
        if number and isinstance(target, OperatorCall):
            names = (
                dict.fromkeys(target.argument_names) | names | {"hits": watcher.calls_of(number)}
            )
        self.text = ast.unparse(tree)
        self.uses_call = not used.isdisjoint(names)
        self.given = {name: names[name] for name in used & names.keys()}
        self.given |= conditions.constants(tree)
        self.other_names = used - self.given.keys()
