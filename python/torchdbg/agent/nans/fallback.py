"""The check as a dispatch mode, for where csrc/nan cannot be used. It follows the same rules."""

import cmath
import contextlib
import functools
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..plumbing import AGENT_FOLDER
from ..recorder.places import callers
from ..recorder.record import Record
from . import entries
from .entries import CAUSES, COMPUTED, CONSTANT, OUTSIDE, SINKS, UNWRITTEN
from .native import Told
from .scenes import Json, Operand, Spot

_NAN, _BELOW = 0, 2
_MOST_NODES, _MOST_MARKS = 1 << 16, 4096
_OVERWRITING = re.compile(r"(copy|fill|zero|normal|uniform|bernoulli|exponential|random|set)_")
_ALLOCATING = re.compile(r"(new_)?empty.*|resize_")
_MOVING = re.compile(
    r"amax|amin|cat|stack|clone|copy_|_to_copy|where|gather|(index|masked|scatter).*"
)


def _chooses(name: str, args: Any) -> bool:
    is_over_dimension = name == "max" and type(args[-1]) in (int, bool)
    return is_over_dimension or name in ("argmax", "argmin", "multinomial", "topk")


def _is_spent_mask(operator: str, operand: Operand) -> bool:
    """Attention and the backward of a softmax take -inf in their stride."""
    if operand.kinds != {_BELOW} or not operand.is_tensor:
        return False
    if operand.name == "attn_mask":
        return "backward" in operator or not operand.value.isinf().all(-1).any()
    is_softmaxs = "softmax_backward" in operator or "nll_loss_backward" in operator
    return is_softmaxs and not operand.name.startswith("grad")


@dataclass(eq=False)
class _Origin:
    facts: Json
    kinds: set[int]
    parent: "_Origin | None"
    depends_on_scale: bool = False
    # Whether it was reported, or else found to follow from one that was.
    is_told: bool | None = None

    @property
    def is_mask(self) -> bool:
        cause = self.facts["cause"]
        is_given = cause == CONSTANT or (cause == OUTSIDE and self.kinds == {_BELOW})
        return is_given and _NAN not in self.kinds

    @property
    def culprit(self) -> "_Origin":
        return self.parent.culprit if self.parent and not self.parent.is_mask else self

    @property
    def chain(self) -> list[Json]:
        return [*(self.parent.chain if self.parent else ()), self.facts]


# An origin, and whether its values have spread to others.
_Source = tuple[_Origin, bool]


class PythonCheck:
    def __init__(self, torch: Any, file: str, record: Record) -> None:
        self.told = Told()
        self._torch, self._file, self._record = torch, file, record
        self._weak = torch.multiprocessing.reductions.StorageWeakRef
        self._marks: dict[Any, _Source] = {}
        self._forward: dict[int, Spot | None] = {}
        # The storages of the parameters that operators have read, for updates through `.data`.
        self._parameters: set[Any] = set()
        self._written: set[object] = set()
        self._rounds = self._scaler_updates = 0
        self._harmed_round = -1
        self._suspect: tuple[_Origin, int] | None = None
        self._is_after_backward = self._has_scaler = self._is_poisoned = False
        self._install()

    @property
    def _steps(self) -> Json:
        return {"steps": max(self.told.steps, self._scaler_updates), "rounds": self._rounds}

    def _install(self) -> None:
        torch, dispatch = self._torch, self._dispatch

        class Mode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc,name-defined]
            supports_higher_order_operators = True

            def __torch_dispatch__(
                self, func: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return dispatch(func, args, kwargs or {})

        def after(action: Any, original: Any) -> Any:
            @functools.wraps(original)
            def wrapper(this: Any, *arguments: object, **options: object) -> Any:
                action(this)
                return original(this, *arguments, **options)

            return wrapper

        # torch 2.6 frees a mode as it pops it, unless someone else has it too.
        mode = self._mode = Mode()

        def enter(_: object) -> None:
            torch.utils._python_dispatch._push_mode(mode)

        def export(tensor: Any) -> None:
            if not sys._getframe(2).f_code.co_filename.startswith(AGENT_FOLDER):
                self.reached(entries.RESULT, tensor)

        enter(None)
        thread = sys.modules["threading"].Thread
        thread._bootstrap_inner = after(enter, thread._bootstrap_inner)
        for name in "item", "tolist", "numpy", "__float__":
            setattr(torch.Tensor, name, after(export, getattr(torch.Tensor, name)))

    def reached(self, sink: int, tensor: Any) -> None:
        with self._torch._C._DisableTorchDispatch(), self._torch.no_grad():
            for _, each in self._tensors("", tensor):
                if sink != entries.SENT and (operand := Operand.of("", each)).kinds:
                    self._harm(sink, self._trace(operand, None))

    def _tensors(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list | tuple):
            for at, each in enumerate(value):
                yield from self._tensors(f"{name}[{at}]", each)
        elif type(value) in (self._torch.Tensor, self._torch.nn.Parameter):
            is_plain = value.layout == self._torch.strided and not (
                value.is_meta or value.is_nested
            )
            is_packed = value.is_quantized or (
                value.is_floating_point() and value.element_size() == 1
            )
            if is_plain and not is_packed:
                yield name, value

    def _dispatch(self, func: Any, args: Any, kwargs: Json) -> Any:
        schema = getattr(func, "_schema", None)
        if self._is_poisoned or schema is None or "c10d" in schema.name:
            return func(*args, **kwargs)
        name = schema.name.partition("::")[2]
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        written = [a for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        targets = [t for a in written for t in self._tensors(a.name, given.get(a.name))]
        unread = {a.name for a in written if a.kwarg_only or _OVERWRITING.fullmatch(name)}
        read = {key: value for key, value in given.items() if key not in unread}
        self._before(name, args)
        inputs = [each for _, each in self._tensors("", list(read.values()))]
        kept = {id(each) for _, each in targets}
        copies = {id(each): each.clone() for each in inputs if id(each) in kept}
        result = func(*args, **kwargs)
        parameters = (each for each in inputs if type(each) is self._torch.nn.Parameter)
        self._parameters.update(self._weak(each.untyped_storage()) for each in parameters)
        if func.is_view and name != "lift_fresh":
            return result
        is_stepping = self.told.is_stepping or not self.told.has_optimizer
        may_update = bool(targets and self._is_after_backward and is_stepping)
        for _, each in targets or self._tensors("", result):
            subject = Operand.of("result", each)
            is_update = may_update and (
                (each.is_leaf and each.requires_grad)
                or self._weak(each.untyped_storage()) in self._parameters
            )
            if subject.kinds:
                source = self._blame(func, name, self._operands(read, copies), subject)
                self._mark(each, source)
                if is_update:
                    self._harm(entries.PARAMETER, source)
            elif is_update and self._suspect and self._suspect[1] < self._rounds:
                self._write("skipped", "skipped")
        return result

    def _operands(self, read: Json, copies: dict[int, Any]) -> list[Operand]:
        found = []
        for key, value in read.items():
            if type(value) is float or (type(value) is int and key in ("other", "exponent")):
                found.append(Operand.of(key, value))
            tensors = self._tensors(key, value)
            found += [Operand.of(name, copies.get(id(each), each), each) for name, each in tensors]
        return found

    def _before(self, name: str, args: Any) -> None:
        node = self._torch._C._current_autograd_node()
        sequence = self._torch.autograd._get_sequence_nr() - 1
        if node is not None:
            self._is_after_backward = True
            if node.name().endswith("AccumulateGrad") and not name.startswith("new_empty"):
                self.reached(entries.GRADIENT, args[name != "detach" :][:1])
        if sequence >= 0 and sequence not in self._forward:
            self._forward[sequence] = Spot.here()
            self._forward.pop(sequence - _MOST_NODES, None)
            if node is None and self._is_after_backward:
                self._rounds, self._is_after_backward = self._rounds + 1, False
        if name == "ones_like" and args[0].grad_fn and args[0].numel() == 1:
            self.reached(entries.LOSS, args[0])
        elif _chooses(name, args) and args[0].isnan().any():
            self.reached(entries.CHOICE, args[0])
        elif name.startswith("_amp_"):
            self._has_scaler = True
            self._write("scaler", "scaler")
            self._scaler_updates += name == "_amp_update_scale_"
            is_suspect_new = self._suspect and self._suspect[1] == self._rounds
            if self._suspect and is_suspect_new and name == "_amp_update_scale_" and args[0] < 1:
                self._tell("harm", entries.GRADIENT, self._suspect[0])

    # Origins.

    def _mark(self, tensor: Any, source: _Source) -> None:
        if len(self._marks) > _MOST_MARKS:
            self._marks = {key: each for key, each in self._marks.items() if not key.expired()}
        self._marks[self._weak(tensor.untyped_storage())] = source

    def _trace(self, operand: Operand, func: Any) -> _Source:
        if not operand.is_tensor:
            return self._make(CONSTANT, func, operand), False
        source = self._marks.get(self._weak(operand.original.untyped_storage()))
        if source is None:
            source = self._given(func, operand), False
            self._mark(operand.original, source)
        return source

    def _given(self, func: Any, operand: Operand) -> _Origin:
        is_number = not (operand.value.dim() or _NAN in operand.kinds)
        return self._make(CONSTANT if is_number else OUTSIDE, func, operand)

    def _blame(self, func: Any, name: str, operands: list[Operand], result: Operand) -> _Source:
        if _ALLOCATING.fullmatch(name):
            return self._make(UNWRITTEN, func, result), False
        if name in ("lift_fresh", "set_"):
            return self._given(func, result), False
        is_pointwise = self._torch.Tag.pointwise in func.tags or name in ("_to_copy", "copy_")
        bad = [each for each in operands if each.kinds and not _is_spent_mask(name, each)]
        if is_pointwise and result.narrow_to_fresh(bad):
            bad = []
        elif is_pointwise:
            bad = [each for each in bad if not cmath.isfinite(each.at(result.first_bad()))] or bad
        if not bad:
            return self._make(COMPUTED, func, result, operands, is_pointwise), True

        def score(pair: tuple[Operand, _Source]) -> tuple[bool, int]:
            is_alike = (_NAN in pair[0].kinds) == (_NAN in result.kinds)
            return is_alike, CAUSES.index(pair[1][0].culprit.facts["cause"])

        operand, (origin, is_mixed) = max(((e, self._trace(e, func)) for e in bad), key=score)
        only_passes = is_pointwise or not operand.is_tensor or bool(_MOVING.fullmatch(name))
        added = result.kinds - operand.kinds
        has_turned = _NAN in added or (added and not only_passes and origin.is_mask)
        if has_turned and not (origin.parent and _NAN in origin.kinds):
            origin = self._make(COMPUTED, func, result, operands, is_pointwise, origin)
        return origin, is_mixed or not only_passes

    def _make(
        self,
        cause: str,
        func: Any,
        subject: Operand,
        operands: list[Operand] | None = None,
        is_pointwise: bool = False,
        parent: _Origin | None = None,
    ) -> _Origin:
        node, operands = self._torch._C._current_autograd_node(), operands or []
        index = subject.first_bad() if subject.is_tensor else None
        spots = {"forward": self._forward.get(node._sequence_nr())} if node else {}
        if node is None or hasattr(node, "_forward_cls"):
            spots["place"] = Spot.here()
        facts: Json = {
            "cause": cause,
            "nanoseconds": time.monotonic_ns(),
            **self._steps,
            "record": bytes(self._record).hex(),
            "is_training": bool(self._forward),
            "is_after_backward": self._is_after_backward,
            "operator": func and [func._schema.name, func._schema.overload_name],
            "node": node and node.name(),
            "index": index,
            "subject": subject.as_json(index),
            "inputs": [each.as_json(index if is_pointwise else None) for each in operands[:24]],
            **{key: each.as_json() for key, each in spots.items() if each},
        }
        is_singular = is_pointwise and (
            _NAN in subject.kinds or any(e.is_tensor and e.at(index or []) == 0 for e in operands)
        )
        files = (each.f_code.co_filename for each in callers(sys._getframe()))
        is_scaled = node or any(each.endswith("grad_scaler.py") for each in files)
        depends_on_scale = bool(is_scaled and cause == COMPUTED and not (parent or is_singular))
        return _Origin(facts, subject.kinds, parent, depends_on_scale)

    # Harm.

    def _harm(self, sink: int, source: _Source) -> None:
        origin, is_mixed = source
        culprit = origin.culprit
        is_given = culprit.facts["cause"] != COMPUTED and not is_mixed
        if sink not in (entries.LOSS, entries.GRADIENT) and (
            culprit.is_mask or (is_given and sink != entries.PARAMETER)
        ):
            return
        if sink == entries.SAVED and origin is culprit and origin.kinds == {_BELOW}:
            return  # A mask can be computed too, as by log(0).
        is_outside = culprit.facts["cause"] == OUTSIDE and culprit.facts["is_after_backward"]
        may_be_shared = is_outside and self._has_scaler and sink != entries.LOSS
        if sink != entries.PARAMETER and (culprit.depends_on_scale or may_be_shared):
            self._suspect = origin, self._rounds
            if self._harmed_round != self._rounds:
                self._tell("suspicion", sink, origin)
            return
        if culprit.is_told is None:
            culprit.is_told = self._harmed_round != self._rounds
        if culprit.is_told:
            self._tell("harm", sink, origin)
        if sink >= entries.LOSS:
            self._harmed_round = self._rounds
        self._is_poisoned |= sink == entries.PARAMETER

    def _tell(self, kind: str, sink: int, origin: _Origin) -> None:
        facts, spot = origin.culprit.facts, Spot.here()
        place = facts.get("place") or facts.get("forward") or {}
        self._write(
            kind,
            (kind, sink, str(facts["operator"]), place.get("file"), place.get("line")),
            origins=origin.chain,
            culprit=len(origin.culprit.chain) - 1,
            sink=SINKS[sink],
            place=spot and spot.as_json(),
        )

    def _write(self, kind: str, key: object, **facts: object) -> None:
        if key not in self._written:
            self._written.add(key)
            head = {"kind": kind, "pid": os.getpid(), "has_optimizer": self.told.has_optimizer}
            with contextlib.suppress(OSError), open(self._file, "ab", buffering=0) as file:
                file.write(json.dumps(head | self._steps | facts).encode() + b"\n")
