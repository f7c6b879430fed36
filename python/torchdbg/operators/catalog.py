"""The operators of one installed torch, by the names that users know them by."""

import difflib
import functools
import re
from dataclasses import dataclass

from torchdbg.errors import TorchdbgError
from torchdbg.operators import declarations, python_names
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

_RENAMED = {"logsigmoid": "log_sigmoid", "truediv": "div"}
_NODE = re.compile(r"\w+Backward\d*|AccumulateGrad|CopySlices|CopyBackwards")
_SCHEMA_ARGUMENT = re.compile(r"(\w+)(?:=(?:\[[^\]]*\]|\"[^\"]*\"|[^,)])*)?(?:, |\)$)")
# These bypass the dispatcher, or it tells nobody of them, since they are called so often.
_UNOBSERVED = "size|stride|numel|dim|is_leaf|output_nr|_version|is_complex|is_contiguous"


@dataclass(frozen=True)
class Selection:
    """An operator with one overload or, if that is None, all. Or an autograd node."""

    name: str
    overload: str | None = None
    # Other operators that the same Python function may call, such as its in-place form.
    siblings: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.siblings

    def __str__(self) -> str:
        return (
            " and ".join(self.names)
            if self.overload is None
            else f"{self.name}.{self.overload or 'default'}"
        )

    def covers(self, title: str) -> bool:
        name, _, overload = title.partition(".")
        return name in self.names and self.overload in (None, overload)


@dataclass(frozen=True)
class Registration:
    # "file:line" as torch's own build saw it.
    origin: str
    is_fallthrough: bool

    @property
    def is_python(self) -> bool:
        return self.origin.rpartition(":")[0].endswith((".py", "/dev/null"))


@dataclass(frozen=True)
class Operator:
    title: str
    schema: str
    registrations: dict[str, Registration]

    @property
    def argument_names(self) -> list[str]:
        return _SCHEMA_ARGUMENT.findall(self.schema.partition("(")[2].rpartition(" -> ")[0])


class Catalog:
    def __init__(self, torch: TorchInstall) -> None:
        self.torch = torch

    @functools.cached_property
    def _table(self) -> dict[str, dict[str, Operator]]:
        table: dict[str, dict[str, Operator]] = {}
        for title, found in self.torch.probe("operators").items():
            entries = {key: Registration(*each) for key, each in found["entries"].items()}
            operator = Operator(title, found["schema"], entries)
            table.setdefault(title.partition(".")[0], {})[title] = operator
        return table

    @functools.cached_property
    def implementations(self) -> dict[str, dict[str, str]]:
        return declarations.implementations(self.torch)

    def operators(self, selection: Selection) -> list[Operator]:
        overloads = (
            each for name in selection.names for each in self._table.get(name, {}).values()
        )
        return [each for each in overloads if selection.covers(each.title)]

    def has_namespace(self, namespace: str) -> bool:
        return any(name.startswith(namespace + "::") for name in self._table)

    def select(self, text: str) -> Selection | None:
        """None if the text does not name one of torch's own. A near miss is an error."""
        if _NODE.fullmatch(text.rpartition("::")[2]) and "." not in text:
            return self._node(text)
        if re.fullmatch(rf"(aten::|torch\.|(torch\.)?Tensor\.)({_UNOBSERVED})", text):
            raise TorchdbgError(
                f"{text} only reads a tensor's metadata, and is not run as an operator"
            )
        selection = spelled_out(text) or self._from_python(text)
        if selection is None or not self.has_namespace(selection.name.partition("::")[0]):
            return None
        if self.operators(selection):
            return selection
        if overloads := self._table.get(selection.name):
            raise TorchdbgError(
                f"there is no {selection}. Its overloads are {', '.join(overloads)}."
            )
        raise self.no_such(text, selection.name)

    def no_such(self, text: str, name: str) -> TorchdbgError:
        namespace, _, wanted = name.rpartition("::")
        known = {
            each.partition("::")[2]: each for each in self._table if each.startswith(namespace)
        }
        close = [known[each] for each in difflib.get_close_matches(wanted, known)]
        hint = f"Did you mean {' or '.join(close)}?" if close else ""
        hint = hint or "`torchdbg trace SCRIPT` shows those that a script runs."
        return TorchdbgError(f"torch {self.torch.version} has no operator {text}. {hint}")

    def names(self) -> list[str]:
        return list(self._table)

    def _from_python(self, text: str) -> Selection | None:
        full = python_names.in_full(text) or ""
        module, _, function = full.rpartition(".")
        if module not in python_names.PREFIXES:
            return None
        plain = re.sub(r"^__r?(\w+)__$", r"\1", function)
        spellings = [function, plain, _RENAMED.get(plain, plain)]
        names = [python_names.PREFIXES[module] + each for each in spellings]
        names = [each for each in names if f"aten::{each}" in self._table][:1]
        if written := python_names.definition(self.torch.package, full):
            # Spelling misleads: F.unfold is im2col. One that does more gets a Python breakpoint.
            names = sorted(each for each in written.called() if f"aten::{each}" in self._table)
            is_thin = len(names) == 1 or all(each.startswith(function) for each in names)
            names = names if is_thin else []
        elif names and f"aten::{names[0]}_with_indices" in self._table:
            names.append(f"{names[0]}_with_indices")
        first, *others = [f"aten::{each}" for each in names] or [""]
        return Selection(first, None, tuple(others)) if first else None

    def _node(self, text: str) -> Selection | None:
        name = text.rpartition("::")[2]
        if text not in (name, f"torch::autograd::{name}"):
            return None
        nodes = _nodes(self.torch.main_library)
        if name in nodes:
            return Selection(nodes[name])
        if close := [each for each in nodes if each.rstrip("0123456789") == name]:
            if len(close) > 1:
                listed = ", ".join(sorted(close))
                raise TorchdbgError(f"{name} has a node for each overload: {listed}.")
            return Selection(close[0])
        if name[-1].isdigit() and nodes:
            close = difflib.get_close_matches(name, nodes)
            hint = f" Did you mean {' or '.join(close)}?" * bool(close)
            raise TorchdbgError(f"torch {self.torch.version} has no autograd node {name}.{hint}")
        return None


@functools.cache
def _nodes(library: Binary) -> dict[str, str]:
    """The built-in nodes, with the names that they report themselves by."""
    prefix = "_ZN5torch8autograd9generated"
    pattern = re.compile(rf"{prefix}\d+(\w+Backward\d+)5applyE")
    matches = (pattern.match(each.name) for each in library.index.functions_containing(prefix))
    plain = ("AccumulateGrad", "CopySlices", "CopyBackwards")
    return {m[1]: m[1] for m in matches if m} | {name: f"torch::autograd::{name}" for name in plain}


def could_name_operator(text: str) -> bool:
    is_cpp = text.startswith(("at::", "c10::", "std::"))
    is_node = _NODE.fullmatch(text.rpartition("::")[2])
    return bool(is_node or python_names.in_full(text) or (spelled_out(text) and not is_cpp))


def spelled_out(text: str) -> Selection | None:
    """The forms that name an operator outright: aten::mul.Tensor and torch.ops.aten.mul.Tensor."""
    match = re.fullmatch(r"(?:(\w+)::|(?:torch\.ops\.(\w+)|(aten))\.)(\w+)(?:\.(\w+))?", text)
    if match is None:
        return None
    name = f"{match[1] or match[2] or match[3]}::{match[4]}"
    return Selection(name, "" if match[5] == "default" else match[5])
