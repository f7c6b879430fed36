"""Values as lines of text."""

import contextlib
import re
import sys
from collections.abc import Iterator

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.values.memory import Read
from torchdbg.values.model import Items, Record, Tensor, Text, Unavailable, Value

# A tensor this small is shown with its values, unasked.
_FEW_ELEMENTS = 32
_MOST_PRINTED = 1_000_000
_WIDTH = 100
_LONGEST_LINE = 1000


class ValueRenderer:
    def __init__(
        self,
        read: Read,
        details: bool = False,
        all_values: bool = False,
        most_scanned: int = 1 << 26,
    ) -> None:
        self._most_scanned = most_scanned
        self._read = read
        self._details = details
        self._all_values = all_values

    def lines(self, value: Value) -> list[str]:
        if isinstance(value, Tensor):
            return list(self._tensor(value, _FEW_ELEMENTS))
        return self.nested(value)

    def one_line(self, value: Value) -> str:
        """Tensors inside a container get only their dtype and shape."""
        if isinstance(value, Tensor):
            return next(self._tensor(value, 1))
        return re.sub(r"\s*\n\s*", " ", _compact(value, _LONGEST_LINE))

    def in_a_sentence(self, value: Value) -> str:
        """A tensor with no dimensions is just its number."""
        if isinstance(value, Tensor) and value.has_shape and not (value.shape or value.unreadable):
            with contextlib.suppress(TorchdbgError):
                return self._only_value(value)
        return self.one_line(value)

    def nested(self, value: Value) -> list[str]:
        """As part of something else, where a tensor gets only its summary."""
        match value:
            case Text(text):
                return text.split("\n")
            case Unavailable(reason):
                return [f"<{reason}>"]
            case Items(brackets, items, total, label):
                labels = [f"[{index}] " for index in range(len(items))]
                return self._container(label, brackets, labels, list(items), total, False)
            case Record(label, fields, total):
                labels = [f"{name}: " for name, _ in fields]
                return self._container(label, "{}", labels, [v for _, v in fields], total, True)
        return list(self._tensor(value, 1))

    def _container(
        self,
        name: str,
        brackets: str,
        labels: list[str],
        values: list[Value],
        total: int,
        keyed: bool,
    ) -> list[str]:
        rendered = [self.nested(value) for value in values]
        more = [f"... {total - len(values)} more"] * (total > len(values))
        opening, closing = f"{name}{' ' * (keyed and bool(name))}{brackets[0]}", brackets[1]
        if name and not keyed:
            opening, closing = f"{name}({brackets[0]}", f"{brackets[1]})"

        has_tensor = any(isinstance(value, Tensor) for value in values)
        simple = not has_tensor and all(len(each) == 1 for each in rendered)
        items = [label * keyed + each[0] for label, each in zip(labels, rendered, strict=True)]
        comma = "," * (brackets == "()" and total == 1)
        one_line = opening + ", ".join([*items, *more]) + comma + closing
        if simple and (len(one_line) <= _WIDTH or all(len(each) < 24 for each in items)):
            return [one_line]
        body = []
        for label, (first, *rest) in zip(labels, rendered, strict=True):
            body += [label + first, *rest]
        return [opening, *(f"  {line}" for line in (*body, *more)), closing]

    def _tensor(self, tensor: Tensor, few: int) -> Iterator[str]:
        shape = str(list(tensor.shape)) if tensor.has_shape else "[?]"
        layout = "" if tensor.layout == "strided" else f" {tensor.layout}"
        head = f"{tensor.dtype} {shape} {tensor.device}{layout}"
        head += f"  {tensor.facts}" * bool(tensor.facts)
        values: list[str] = []
        try:
            if tensor.unreadable:
                summary = f"<{tensor.unreadable}>"
            elif tensor.numel == 0:
                summary = "empty"
            elif tensor.numel == 1:
                summary = f"value {self._only_value(tensor)}"
            else:
                wanted = self._all_values or tensor.numel <= few
                summary = self._summary(tensor)
                values = self._values(tensor).split("\n") if wanted else []
        except Cancelled:
            raise
        except TorchdbgError as error:
            summary = f"<{error}>"
        yield f"{head}  {summary}"
        if self._details:
            yield from _details(tensor)
        yield from values

    def _summary(self, tensor: Tensor) -> str:
        from torchdbg.values.arrays import summarise  # numpy is slow to import.

        found = summarise(self._read, tensor, self._most_scanned)
        figures = {"min": found.minimum, "max": found.maximum, "mean": found.mean}
        parts = [f"{name} {_number(each)}" for name, each in figures.items() if each is not None]
        text = (
            ("magnitude " * found.of_magnitudes + " ".join(parts)) if parts else "no finite values"
        )
        if "float" in tensor.dtype or "complex" in tensor.dtype:
            text += f"  nan {found.nans} inf {found.infs}"
        if found.scanned < found.total:
            text += f"  (of the first {found.scanned} elements only)"
        return text

    def _only_value(self, tensor: Tensor) -> str:
        from torchdbg.values.arrays import to_numpy

        return str(to_numpy(self._read, tensor).flat[0])

    def _values(self, tensor: Tensor) -> str:
        import numpy

        from torchdbg.values.arrays import to_numpy

        if tensor.numel > _MOST_PRINTED:
            return f"<{tensor.numel} values are too many to print: take a slice, or use `save`>"
        # Unless all digits were asked for, enough to compare by eye.
        digits = None if self._all_values else 6
        return numpy.array2string(
            to_numpy(self._read, tensor),
            max_line_width=_WIDTH,
            precision=digits,
            floatmode="maxprec" if digits else "unique",
            separator=", ",
            threshold=sys.maxsize,
        )


def _compact(value: Value, room: int) -> str:
    match value:
        case Text(text):
            return text if len(text) <= room else f"{text[:room]}..."
        case Unavailable(reason):
            return f"<{reason}>"
        case Items(brackets, items, total, label):
            parts = [("", each) for each in items]
        case Record(label, fields, total):
            brackets, parts = "{}", [(f"{name}: ", each) for name, each in fields]
        case _:
            return f"{value.dtype}{list(value.shape) if value.has_shape else '[?]'}"
    shown: list[str] = []
    for lead, each in parts:
        if sum(map(len, shown)) > room // 4:
            break
        shown.append(lead + _compact(each, room // 4))
    shown += [f"... {total - len(shown)} more"] * (total > len(shown))
    comma = "," * (brackets == "()" and total == 1)
    text = f"{brackets[0]}{', '.join(shown)}{comma}{brackets[1]}"
    return f"{label}({text})" if label and isinstance(value, Items) else f"{label} {text}".lstrip()


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def _details(tensor: Tensor) -> Iterator[str]:
    marks = ["conjugate view"] * tensor.is_conj + ["negative view"] * tensor.is_neg
    place = f"strides {list(tensor.strides)}, storage offset {tensor.storage_offset}"
    yield "  " + ", ".join([place, f"data at {tensor.address:#x}", *marks])
    if tensor.device != "numpy":
        yield (
            f"  requires_grad {tensor.requires_grad}, grad_fn {tensor.grad_fn}, "
            f"{'has a' if tensor.has_grad else 'no'} grad"
        )
