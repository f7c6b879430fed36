"""Operators as lines of text: at a stop, for `where`, and for `trace`."""

import re
from collections.abc import Iterable, Iterator

from torchdbg.cli.output import style
from torchdbg.cli.render_stack import Line, short_path
from torchdbg.operators.calls import Call, Place
from torchdbg.operators.sites import Description, Kernel, Site
from torchdbg.operators.wire import Scope
from torchdbg.session.events import Change
from torchdbg.values.model import Items, Record, Tensor, Text, Value

_MOST_ITEMS = 4
_WIDEST_KEYS = 28
_KINDS = {
    "fallthrough": "(passes the call on)",
    "Python": "(in Python)",
    "generated": "(generated)",
    "registered": "(registered at)",
}


def place_text(place: Place) -> str:
    module = f"{place.module} ({place.module_type})" if place.module else place.module_type
    return f"{short_path(place.file)}:{place.line}" + f" in {module}" * bool(module)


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


def site_text(site: Site, whole_path: bool = True) -> str:
    file = site.file if whole_path else re.sub(r"\S*/", "", site.file or "")
    place = f"{file or ''}{f':{site.line}' if site.line else ''}"
    return place + f" ({site.variant})" * bool(site.variant)


def description_lines(description: Description) -> Iterator[Line]:
    yield (style(description.schema, bold=True),)
    for kernel in description.kernels:
        yield from _kernel_lines(kernel)
    derivative = description.derivative
    label = "  " + "derivative".ljust(_WIDEST_KEYS)
    keys = {key for each in description.kernels for key in each.keys}
    if "CompositeImplicitAutograd" in keys and "CPU" not in keys:
        yield label, "that of the operators that it calls"
        label = "  " + "for other backends".ljust(_WIDEST_KEYS)
    elif not derivative:
        yield label, "no formula in derivatives.yaml"
    if derivative:
        place = f"derivatives.yaml:{derivative['line']}"
        yield label, derivative["node"] or "no backward node", "  ", style(place, dim=True)
        for name, formula in derivative["formulas"].items():
            yield (f"{' ' * len(label)}{name}: {' '.join(str(formula).split())}",)


def _kernel_lines(kernel: Kernel) -> Iterator[Line]:
    keys, margin = ", ".join(kernel.keys), " " * _WIDEST_KEYS
    if len(keys) >= _WIDEST_KEYS:
        yield (f"  {keys}",)
        keys = ""
    name = kernel.site.function or _KINDS[kernel.kind]
    place = site_text(kernel.site)
    yield f"  {keys.ljust(_WIDEST_KEYS)}", name, *(["  ", style(place, dim=True)] if place else [])
    for site in kernel.cpu_kernels:
        yield f"  {margin}may call {site.function}  ", style(site_text(site), dim=True)
