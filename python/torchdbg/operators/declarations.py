"""What the wheel's own native_functions.yaml and derivatives.yaml say of each ATen operator."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torchdbg import cache
from torchdbg.process.torch_install import TorchInstall

_FUNCTIONS = "ATen/native/native_functions.yaml"
_DERIVATIVES = "autograd/derivatives.yaml"
# The keys for which a structured operator's kernel is the impl() of a class.
_STRUCTURED_KEYS = ("CPU", "CUDA", "MPS", "XPU", "MTIA")

Entry = dict[str, Any]


def implementations(torch: TorchInstall) -> dict[str, dict[str, str]]:
    """For each operator, such as "aten::mul.Tensor", the C++ function of each dispatch key."""
    found: dict[str, dict[str, str]] = _remembered(torch, _FUNCTIONS, _implementations)
    return found


def derivatives(torch: TorchInstall) -> dict[str, Entry]:
    """For each operator that has formulas: its "node", its "formulas" and their "line"."""
    found: dict[str, Entry] = _remembered(torch, _DERIVATIVES, _derivatives)
    return found


def derivatives_file(torch: TorchInstall) -> Path:
    return _path(torch, _DERIVATIVES)


def _path(torch: TorchInstall, name: str) -> Path:
    packaged = torch.package.parent / "torchgen/packaged" / name
    # A torch that was built in place has them only where they were written.
    top = "aten/src" if name == _FUNCTIONS else "tools"
    return packaged if packaged.is_file() else torch.package.parent / top / name


def _remembered(torch: TorchInstall, name: str, digest: Callable[[list[Entry], str], Any]) -> Any:
    path = _path(torch, name)

    def compute() -> Any:
        import yaml  # Slow to import.

        text = path.read_text(encoding="utf-8")
        return digest(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), text)

    if not path.is_file():
        return {}
    key = cache.key(cache.file_identity(path), Path(__file__).read_bytes())
    return cache.remembered("probes", f"{path.stem}-{key}", compute)


def _implementations(entries: list[Entry], _text: str) -> dict[str, dict[str, str]]:
    by_name = {entry["func"].partition("(")[0]: entry for entry in entries}
    # A structured operator's classes are named after its form that makes a new result.
    functional = {
        entry["structured_delegate"]: name.replace(".", "_")
        for name, entry in by_name.items()
        if "structured_delegate" in entry and "!" not in entry["func"]
    }
    found = {}
    for name, entry in by_name.items():
        functions = dict(_own_functions(name, entry, functional.get(name, name)))
        if delegate := entry.get("structured_delegate"):
            inherited = _own_functions(delegate, by_name[delegate], functional.get(delegate, name))
            functions = {
                key: each for key, each in inherited if "::structured_" in each
            } | functions
        found[f"aten::{name}"] = functions
        for generated in filter(None, map(str.strip, entry.get("autogen", "").split(","))):
            base, _, overload = generated.partition(".")
            function = f"at::native::{base}" + f"_{overload}" * overload.endswith("out")
            found[f"aten::{generated}"] = {"CompositeExplicitAutograd": function}
    return found


def _own_functions(name: str, entry: Entry, functional: str) -> Iterator[tuple[str, str]]:
    base, is_structured = name.partition(".")[0], entry.get("structured")
    if is_structured:
        yield "Meta", f"at::meta::structured_{functional}::meta"
    for key in ("CPU", "CUDA") if "ufunc_inner_loop" in entry else ():
        yield key, f"at::native::structured_ufunc_{base}_{key}::impl"
    for keys, function in (entry.get("dispatch") or {}).items():
        for key in map(str.strip, keys.split(",")):
            is_class = is_structured and key in _STRUCTURED_KEYS
            yield key, "at::native::" + (f"structured_{function}::impl" if is_class else function)
    if not (entry.keys() & {"dispatch", "structured_delegate", "ufunc_inner_loop"}):
        writes_out = re.search(r"\*,.*\(\w+!\).*\) ->", entry["func"])
        yield "CompositeImplicitAutograd", f"at::native::{base}{'_out' if writes_out else ''}"


def _derivatives(entries: list[Entry], text: str) -> dict[str, Entry]:
    lines = {
        match[1]: number
        for number, line in enumerate(text.split("\n"), 1)
        if (match := re.match(r'- name: "?([^(]+)\(', line))
    }
    found: dict[str, Entry] = {}
    counts: dict[str, int] = {}
    for entry in entries:
        name = entry["name"].partition("(")[0]
        formulas = entry.get("dispatch", {}).get("Default", entry)
        formulas = {
            key: formula
            for key, formula in formulas.items()
            if key not in ("name", "output_differentiability", "dispatch")
        }
        # Nodes are numbered in the file's order, among overloads that have a backward formula.
        node = None
        arguments = set(
            re.findall(r"(\w+)(?:=[^,]*)?[,)]", entry["name"].partition(") ->")[0] + ")")
        )
        if any(
            key.split(",")[0] in arguments and formula != "non_differentiable"
            for key, formula in formulas.items()
        ):
            camel = "".join(part.title() for part in name.partition(".")[0].split("_"))
            prefix = f"{camel}Backward".replace("ForwardBackward", "Backward")
            counts[prefix] = counts.get(prefix, -1) + 1
            node = f"{prefix}{counts[prefix]}"
        found[f"aten::{name}"] = {"node": node, "formulas": formulas, "line": lines.get(name)}
    return found
