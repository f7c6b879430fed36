"""An origin in words, for a report and for a stop."""

import math
import re

from torchdbg.agent.nans.entries import COMPUTED, CONSTANT, OUTSIDE
from torchdbg.diagnose.findings import Location, Table
from torchdbg.diagnose.nans.origins import KINDS, Operand, Origin, Story
from torchdbg.operators.calls import Place

HARMS = {
    "result": "a value that the script read",
    "saved": "what the script saved",
    "choice": "an argmax or a random draw",
    "error": "the check that ended the script",
    "loss": "the loss",
    "gradient": "a gradient",
    "parameter": "a parameter",
}
# backward(), tolist() and numpy() call these, and the script does not.
_UNSEEN = ("ones_like", "resolve_conj")
_SIGNS = {"div": "/", "true_divide": "/", "mul": "*", "add": "+", "sub": "-", "pow": "**"}


def number_text(value: complex) -> str:
    def part(real: float) -> str:
        return "NaN" if math.isnan(real) else f"{real:.6g}"

    return f"({part(value.real)} + {part(value.imag)}j)" if value.imag else part(value.real)


def kind_of(origin: Origin) -> str:
    """As "NaN" or "-inf"."""
    subject = origin.subject
    if subject.value is not None:
        parts = subject.value.real, subject.value.imag
        return number_text(next((each for each in parts if not math.isfinite(each)), math.nan))
    return next((kind for kind, count in zip(KINDS, subject.counts, strict=True) if count), "NaN")


def location(place: Place, note: str = "") -> Location:
    return Location(place.file, place.line, note)


def _at(place: Place | None) -> str:
    if place is None:
        return ""
    name = f"{place.module} ({place.module_type})" if place.module else place.module_type
    return f" at {location(place)}" + f" in module {name}" * bool(name)


def actor(origin: Origin) -> str:
    """The operator with its place, as the subject of a sentence."""
    if origin.node and not origin.place:
        forward = re.sub(r"Backward\d*$", "", origin.node)
        forward = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", forward).lower()
        return f"The backward of {forward} ({origin.node}){_at(origin.forward)}"
    text = f"{origin.name or 'An operator'}{_at(origin.place)}"
    if origin.node:
        text += (
            f", in {origin.node}"
            + f" of the call{_at(origin.forward)}" * bool(origin.forward)
            + ","
        )
    return text


def expression(origin: Origin) -> str:
    """As "0 / 0" or "log(-1.5)", where single elements are to blame."""
    if not origin.inputs or any(each.value is None for each in origin.inputs):
        return ""
    values = [number_text(each.value or 0) for each in origin.inputs]
    if origin.base_name in _SIGNS and len(values) == 2:
        return f" {_SIGNS[origin.base_name]} ".join(values)
    if origin.base_name in ("to", "to_copy", "copy", "type_as"):
        return f"{values[0]} as {origin.subject.dtype}"
    return f"{origin.base_name}({', '.join(values)})"


def _made(story: Story, when: str) -> str:
    origin, mask = story.culprit, story.mask
    made = f"{actor(origin)} made {kind_of(origin)}{when}"
    if mask:
        written = f"the {kind_of(mask)} that was put in" + (
            f" at {location(mask.line)}" if mask.line else ""
        )
        if "softmax" in origin.base_name and not origin.node:
            return f"{made}: a whole row is masked by {written}"
        return f"{made} from {written}" + f": {expression(origin)}" * bool(expression(origin))
    if text := expression(origin):
        return f"{made} from finite inputs: {text}"
    if any(0 in each.shape for each in origin.inputs):
        return f"{made} from an empty tensor"
    inner = f", in {origin.name}" * bool(origin.node and not origin.place)
    return f"{made} from finite inputs{inner}"


def beginning(story: Story, when: str = "") -> str:
    """A sentence on the culprit, without its stop. `when` starts with a space."""
    origin = story.culprit
    kind, where = kind_of(origin), _at(origin.line)
    if origin.cause == COMPUTED:
        return _made(story, when)
    if origin.cause == CONSTANT:
        return f"{kind} was given to {origin.name or 'torch'} as a number{where}{when}"
    if origin.cause != OUTSIDE:
        return f"Memory that {origin.name} left unwritten{where} held {kind}{when}"
    element = f", at {list(origin.index)}" if origin.index else ""
    if origin.base_name in ("lift_fresh", "set"):
        return f"{kind} came in with the data{where}{when}{element} of {shape_text(origin.subject)}"
    is_called = origin.name and not origin.node and origin.base_name not in _UNSEEN
    user = f" to {origin.name}" if is_called else ""
    backward = f" to {origin.node}" if origin.node else ""
    return f"{kind} came from outside the checked operators{user}{backward}{where}{when}{element}"


def consequence(story: Story, sinks: list[str]) -> str:
    """A sentence on what became of it, without its stop."""
    *others, last = (HARMS[each] for each in sinks)
    reached = f"reached {', '.join(others)}{' and ' * bool(others)}{last}"
    if turn := story.turn:
        name = turn.node if turn.node and not turn.place else turn.name
        return f"It became {kind_of(turn)} in {name}{_at(turn.line)}, and {reached}"
    return f"It {reached}"


def shape_text(operand: Operand) -> str:
    return f"{operand.dtype} {list(operand.shape)}" if operand.dtype else "number"


def _contents(operand: Operand) -> str:
    parts = [f"{n} {kind}" for kind, n in zip(KINDS, operand.counts, strict=True) if n]
    if operand.range:
        parts.append("from {} to {}".format(*map(number_text, operand.range)))
    if operand.missing == "overwritten":
        parts.append("overwritten, and too large to have been kept")
    return ", ".join(parts) or ("cannot be read" if operand.missing else "")


def values_table(origin: Origin) -> Table:
    def row(name: str, operand: Operand) -> tuple[str, ...]:
        value = "" if operand.value is None else number_text(operand.value)
        return name, shape_text(operand), value, _contents(operand)

    name = "result" if origin.cause == COMPUTED else origin.subject.name or "result"
    rows = *(row(each.name, each) for each in origin.inputs), row(name, origin.subject)
    element = f"at {list(origin.index)}" if origin.index else "value"
    return Table(f"Values in {origin.title or 'the tensor'}", ("", "", element, "in all"), rows)


def stop_text(story: Story) -> str:
    text = f"{beginning(story)}."
    return f"{text} {consequence(story, [story.sink])}." if story.sink else text
