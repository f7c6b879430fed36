"""Operators' calls, and what they did."""

from collections.abc import Iterable

from torchdbg.operators.calls import Call
from torchdbg.operators.wire import Scope
from torchdbg.session.events import Change
from torchdbg.values.model import Items, Record, Tensor, Text, Value

_MOST_ITEMS = 4


def call_chain(calls: Iterable[Call]) -> str:
    """Innermost first."""
    named = [each.title for each in calls if each.scope is Scope.OPERATOR or each.is_node]
    return " inside ".join(named[::-1] if len(named) < 4 else [named[-1], "...", named[0]])


def signature(title: str, arguments: Iterable[tuple[str, Value]]) -> str:
    return f"{title}({', '.join(f'{name}={_brief(value)}' for name, value in arguments)})"


def _brief(value: Value) -> str:
    match value:
        case Tensor():
            return f"{value.dtype}{list(value.shape) if value.has_shape else '[?]'}"
        case Items(_, items, total):
            shown = items if all(isinstance(each, Text) for each in items) else items[:_MOST_ITEMS]
            return f"[{', '.join([*map(_brief, shown), *['...'] * (total > len(shown))])}]"
        case Text(text):
            return text
    return "{...}" if isinstance(value, Record) else f"<{value.reason}>"


def change_text(change: Change) -> str:
    index = f"[{', '.join(map(str, change.index))}]" if change.index else ""
    is_subscript = index and change.expression.endswith("]")
    name = f"({change.expression}){index}" if is_subscript else change.expression + index
    others = f", and {change.count - 1} more" * (change.count > 1)
    return f"{name} changed from {change.old} to {change.new}{others}"
