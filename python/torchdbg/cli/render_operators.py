"""Operators as lines of text: at a stop, for `where`, and for `trace`."""

import re
from collections.abc import Iterator

from torchdbg.cli.output import style
from torchdbg.cli.render_stack import Line
from torchdbg.operators.sites import Description, Kernel, Site

_WIDEST_KEYS = 28
_KINDS = {
    "fallthrough": "(passes the call on)",
    "Python": "(in Python)",
    "generated": "(generated)",
    "registered": "(registered at)",
}


def site_text(site: Site, whole_path: bool = True) -> str:
    return site.place if whole_path else re.sub(r"\S*/", "", site.place)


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
