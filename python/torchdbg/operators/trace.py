"""The watcher's record of every call, as a tree: Python lines, operators and kernels."""

import functools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torchdbg.operators import wire
from torchdbg.operators.calls import ENGINE_PREFIX, Place, device_name, meaning, scalar
from torchdbg.operators.sites import Site, Sites
from torchdbg.operators.wire import Kind, Scope
from torchdbg.values import rtti
from torchdbg.values.model import Unavailable
from torchdbg.values.plain import Symbol
from torchdbg.values.torch_layout import TorchLayout

# Subclasses of TensorImpl, by the start of their dispatch keys, in the dispatcher's order.
_BACKENDS = {
    "NestedTensorImpl": "NestedTensor",
    "OpaqueTensorImpl": "Mkldnn",
    "SparseCsrTensorImpl": "SparseCsr",
    "SparseTensorImpl": "Sparse",
    "QTensorImpl": "Quantized",
}


@dataclass
class Traced:
    """One call. Values are as JSON has them, and a tensor is its dtype, shape and device."""

    operator: str
    kind: str
    arguments: dict[str, Any]
    # None if the process ended first.
    results: list[Any] | None = None
    kernel: Site | None = None
    cpu_kernels: list[Site] = field(default_factory=list)
    calls: list["Traced"] = field(default_factory=list)


@dataclass
class Line:
    """Calls in a row that one thread made from one place. For backward, the forward place."""

    place: Place | None
    is_backward: bool
    pid: int
    tid: int
    calls: list[Traced]


@dataclass(frozen=True)
class Trace:
    lines: list[Line]
    is_complete: bool


class TraceReader:
    def __init__(self, sites: Sites, layout: TorchLayout) -> None:
        self._layout = layout
        self._kernel = functools.cache(sites.kernel)
        self._cpu_kernel = functools.cache(sites.cpu_kernel)

    def read(self, records: Iterable[bytes], limit: int) -> Trace:
        # Each outermost call, on a line of its own for now.
        roots: list[Line] = []
        current: dict[int, tuple[Line, list[Traced]]] = {}
        counts: Counter[int] = Counter()
        is_whole = True
        for record in records:
            try:
                event, pid, tid, *rest = json.loads(record.decode(errors="surrogateescape"))
            except ValueError:
                is_whole = False  # The disk was full, say.
                break
            root, stack = current.get(tid, (None, []))
            if event == "start":
                counts[pid] += 1
                call, place = self._start(*rest)
                if root and stack:
                    stack[-1].calls.append(call)
                    stack.append(call)
                    # The engine's label comes before its node, which knows the forward place.
                    if len(stack) == 2 and call.kind == "backward":
                        root.place = place
                else:
                    roots.append(Line(place, call.kind == "backward", pid, tid, [call]))
                    current[tid] = roots[-1], [call]
            elif stack and event == "kernel":
                site = self._cpu_kernel(*rest)
                stack[-1].cpu_kernels += [site] * (site not in stack[-1].cpu_kernels)
            elif stack:
                self._end(stack.pop(), [self._value(each) for each in rest[0]])
        return Trace(_joined(roots), is_whole and max(counts.values(), default=0) < limit)

    def _start(
        self, scope: int, name: str, overload: str, names: list[str], values: list[Any], *place: Any
    ) -> tuple[Traced, Place | None]:
        labels = names or [str(index) for index in range(len(values))]
        arguments = {
            label: self._value(each, label) for label, each in zip(labels, values, strict=True)
        }
        call = Traced(
            f"{name}.{overload}" if overload else name, Scope(scope).name.lower(), arguments
        )
        if scope == Scope.OPERATOR:
            call.kernel = self._kernel(call.operator, _backend(arguments))
        return call, Place(place[1], place[0], *place[2:]) if place else None

    @staticmethod
    def _end(call: Traced, results: list[Any]) -> None:
        call.results = results
        # Autocast, a mode or a subclass has taken the call, and made it anew.
        inner = (each.operator for each in call.calls)
        if any(name == call.operator or name.startswith("Python") for name in inner):
            call.kernel = None
        call.calls = [each for each in call.calls if each.kind != "function" or each.calls]
        # The engine's own work for a node, such as summing gradients, is shown as the node's.
        if call.operator.startswith(ENGINE_PREFIX):
            call.operator = call.operator.rpartition(" ")[2]
            for node in [each for each in call.calls if each.operator == call.operator]:
                position = next(i for i, each in enumerate(call.calls) if each is node)
                call.calls[position : position + 1] = node.calls
                call.arguments = node.arguments

    def _value(self, encoded: list[Any], name: str = "") -> Any:
        match encoded:
            case [Kind.TENSOR, impl, dtype, device, shape]:
                known = self._layout.dtypes.get(dtype)
                tensor = {"dtype": known.name if known else "?", "shape": shape}
                tensor["device"] = device_name(device, self._layout)
                layout = _BACKENDS.get(rtti.unqualified(impl))
                return tensor | ({"layout": layout} if layout else {})
            case [Kind.LIST, items, total]:
                return [
                    *map(self._value, items),
                    *[f"... {total - len(items)} more"] * (total > len(items)),
                ]
            case [Kind.COMPLEX, parts, _]:
                return repr(complex(*(wire.as_real(bits) for _, bits in parts)))
            case [Kind.STRING, text]:
                return text
            case [Kind.DEVICE, bits]:
                return device_name(bits, self._layout)
        value = meaning(name, scalar(encoded[0], encoded[1], self._layout), self._layout)
        if isinstance(value, Symbol | Unavailable):
            return value.text if isinstance(value, Symbol) else "..."
        return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _joined(roots: list[Line]) -> list[Line]:
    lines: list[Line] = []
    last_lines: dict[int, Line] = {}
    for root in roots:
        last = last_lines.get(root.tid)
        same = last and last.is_backward == root.is_backward and last.place == root.place
        # A node that stores a gradient was made by no line, and belongs with the one before it.
        if last and (same or (last.is_backward and root.is_backward and not root.place)):
            last.calls += root.calls
        else:
            lines.append(root)
            last_lines[root.tid] = root
    return lines


def _tensors(values: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for value in values:
        if isinstance(value, dict):
            yield value
        elif isinstance(value, list):
            yield from _tensors(value)


def _backend(arguments: dict[str, Any]) -> str:
    """The dispatch key that the arguments choose."""
    tensors = list(_tensors(arguments.values()))
    wanted = arguments.get("device")
    devices = [*([wanted] if isinstance(wanted, str) else []), *(t["device"] for t in tensors)]
    device = next((each for each in devices if each != "cpu"), "cpu").partition(":")[0]
    layouts = {each.get("layout") for each in tensors}
    prefix = next((each for each in _BACKENDS.values() if each in layouts), "")
    prefix = prefix or "Sparse" * (arguments.get("layout") == "torch.sparse_coo")
    return prefix + ("Meta" if device == "meta" else device.upper())
