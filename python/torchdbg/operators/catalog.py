"""The operators of one installed torch, by the names that users know them by."""

import difflib
import functools
import re
from dataclasses import dataclass

from torchdbg.errors import TorchdbgError
from torchdbg.operators import declarations
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

# Python's modules of operators, and what the dispatcher puts before their functions' names.
_MODULES = {
    **dict.fromkeys(("torch", "torch.Tensor", "Tensor", "torch._C._nn"), ""),
    **dict.fromkeys(("torch.nn.functional", "nn.functional", "F"), ""),
    **{f"torch.{name}": f"{name}_" for name in ("linalg", "special", "fft")},
    "torch.sparse": "_sparse_",
}
_RENAMED = {"logsigmoid": "log_sigmoid", "cross_entropy": "cross_entropy_loss", "truediv": "div"}
_NODE = re.compile(r"\w+Backward\d*|AccumulateGrad|CopySlices|CopyBackwards")
_SCHEMA_ARGUMENT = re.compile(r"(\w+)(?:=(?:\[[^\]]*\]|\"[^\"]*\"|[^,)])*)?(?:, |\)$)")
# The dispatcher tells nobody of these, since they are called so often.
_UNOBSERVED = ("size", "is_leaf", "output_nr", "_version", "is_complex")


@dataclass(frozen=True)
class Selection:
    """An operator with one overload or, if that is None, all. Or an autograd node."""

    name: str
    overload: str | None = None

    def __str__(self) -> str:
        return self.name if self.overload is None else f"{self.name}.{self.overload or 'default'}"

    def covers(self, title: str) -> bool:
        name, _, overload = title.partition(".")
        return name == self.name and self.overload in (None, overload)


@dataclass(frozen=True)
class Registration:
    # "file:line" as torch's own build saw it.
    origin: str
    is_fallthrough: bool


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
        overloads = self._table.get(selection.name, {})
        return [each for title, each in overloads.items() if selection.covers(title)]

    def has_namespace(self, namespace: str) -> bool:
        return any(name.startswith(namespace + "::") for name in self._table)

    def select(self, text: str) -> Selection | None:
        """None if the text does not name one of torch's own. A near miss is an error."""
        if _NODE.fullmatch(text.rpartition("::")[2]) and "." not in text:
            return self._node(text)
        selection = spelled_out(text) or self._from_python(text)
        if selection is None or not self.has_namespace(selection.name.partition("::")[0]):
            return None
        if selection.name.removeprefix("aten::") in _UNOBSERVED:
            raise TorchdbgError(f"{selection.name} only reads a tensor's metadata, and is not run")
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
        module, _, function = text.rpartition(".")
        if module not in _MODULES:
            return None
        plain = re.sub(r"^__r?(\w+)__$", r"\1", function)
        names = (_MODULES[module] + each for each in (function, plain, _RENAMED.get(plain, plain)))
        return next((Selection(f"aten::{n}") for n in names if f"aten::{n}" in self._table), None)

    def _node(self, text: str) -> Selection | None:
        name = text.rpartition("::")[2]
        if text not in (name, f"torch::autograd::{name}"):
            return None
        nodes = _nodes(self.torch.main_library)
        if name in nodes:
            return Selection(nodes[name])
        if close := [each for each in nodes if each.rstrip("0123456789") == name]:
            return Selection(close[0]) if len(close) == 1 else _ambiguous(name, close)
        if name[-1].isdigit() and nodes:
            close = difflib.get_close_matches(name, nodes)
            hint = f" Did you mean {' or '.join(close)}?" * bool(close)
            raise TorchdbgError(f"torch {self.torch.version} has no autograd node {name}.{hint}")
        return None


def _ambiguous(name: str, nodes: list[str]) -> Selection:
    raise TorchdbgError(f"{name} has a node for each overload: {', '.join(sorted(nodes))}.")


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
    return bool(
        is_node or text.rpartition(".")[0] in _MODULES or (spelled_out(text) and not is_cpp)
    )


def spelled_out(text: str) -> Selection | None:
    """The forms that name an operator outright: aten::mul.Tensor and torch.ops.aten.mul.Tensor."""
    match = re.fullmatch(r"(?:(\w+)::|(?:torch\.ops\.(\w+)|(aten))\.)(\w+)(?:\.(\w+))?", text)
    if match is None:
        return None
    name = f"{match[1] or match[2] or match[3]}::{match[4]}"
    return Selection(name, "" if match[5] == "default" else match[5])
