"""Where the functions behind an operator are: `where`'s answer, and `trace`'s kernels."""

import functools
import re
from dataclasses import dataclass
from typing import Any

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.operators import declarations, kernels, signatures
from torchdbg.operators.catalog import Catalog, Operator, Selection
from torchdbg.source.tree import SourceTree
from torchdbg.symbols.binary import Binary, open_binary
from torchdbg.symbols.names import short_name
from torchdbg.symbols.origins import origins

# The generated layers above the backends name their functions after the operator.
_LAYERS = {
    "Autograd": "torch::autograd::VariableType",
    "ADInplaceOrView": "torch::ADInplaceOrView",
    "Tracer": "torch::TraceType",
}
_BUILD_FOLDER = re.compile(r"^.*?/(?=(?:aten/src|torch/csrc|c10)/)|^.*-packages/")


@dataclass(frozen=True)
class Site:
    function: str | None
    # From the top of the source tree where that is known, and else a bare name.
    file: str | None = None
    line: int | None = None
    variant: str | None = None

    @property
    def place(self) -> str:
        line, variant = f":{self.line}" * bool(self.line), f" ({self.variant})" * bool(self.variant)
        return f"{self.file or ''}{line}{variant}"


@dataclass(frozen=True)
class Kernel:
    keys: tuple[str, ...]
    site: Site
    # What to say where there is no function to name: "fallthrough", "Python" or "generated".
    kind: str
    # The per-CPU kernels that it may call.
    cpu_kernels: tuple[Site, ...] = ()


@dataclass(frozen=True)
class Description:
    operator: str
    schema: str
    kernels: tuple[Kernel, ...]
    # Its "node", "formulas", "file" and "line"; None if it has no formulas of its own.
    derivative: dict[str, Any] | None


class Sites:
    def __init__(self, catalog: Catalog, tree: SourceTree | None) -> None:
        self._catalog = catalog
        self._torch = catalog.torch
        self._tree = tree

    def describe(self, operator: Operator) -> Description:
        groups: dict[tuple[Site, str], list[str]] = {}
        for key in sorted(operator.registrations, key=_importance):
            groups.setdefault(self._registered(operator, key), []).append(key)
        found = (
            Kernel(tuple(keys), site, kind, self._cpu_kernels(operator, keys, site))
            for (site, kind), keys in groups.items()
        )
        derivative = self._derivatives.get(operator.title)
        if derivative:
            derivative = {**derivative, "file": str(declarations.derivatives_file(self._torch))}
        return Description(operator.title, operator.schema, tuple(found), derivative)

    @functools.cached_property
    def _derivatives(self) -> dict[str, dict[str, Any]]:
        return declarations.derivatives(self._torch)

    def _registered(self, operator: Operator, key: str) -> tuple[Site, str]:
        registration = operator.registrations[key]
        if registration.is_fallthrough:
            return Site(None), "fallthrough"
        file, _, line = _BUILD_FOLDER.sub("", registration.origin).rpartition(":")
        if registration.is_python:
            return Site(None, file if file.endswith(".py") else None), "Python"
        if function := self._catalog.implementations.get(operator.title, {}).get(key):
            return self.implementation(function, operator.schema), "function"
        if key in _LAYERS and "/generated/" in file:
            name = operator.title.partition("::")[2].replace(".", "_")
            return Site(f"{_LAYERS[key]}::{name}", file), "function"
        kind = "generated" if re.search(r"/Register\w+\.cpp$", file) else "registered"
        return Site(None, file or None, int(line) if line.isdecimal() else None), kind

    def _functions(self, name: str, schema: str | None) -> list[tuple[Binary, Symbol]]:
        found = kernels.functions_named([self._torch.main_library], name)
        for path in () if found else self._torch.other_library_paths:
            if path.name.startswith("libtorch_") and not found:
                found = kernels.functions_named([open_binary(path)], name)
        shape = schema and signatures.of_schema(schema)
        fitting = [each for each in found if signatures.of_symbol(each[1].name) == shape]
        # Where both are there, the plain form only converts its sizes for the other.
        is_symbolic = "_symint" in name
        return sorted(fitting or found, key=lambda f: ("_symint" in f[1].name) != is_symbolic)

    def kernel(self, title: str, backend: str) -> Site | None:
        """The function that an operator runs for a backend, unless that is Python."""
        function = kernels.chosen_function(self._catalog.implementations.get(title, {}), backend)
        operators = self._catalog.operators(Selection(*title.partition(".")[::2]))
        schema = operators[0].schema if operators else None
        registration = operators[0].registrations.get(backend) if operators else None
        if registration and registration.is_python:
            return None
        return self.implementation(function, schema) if function else None

    def cpu_kernel(self, address: int) -> Site:
        library = self._torch.main_library
        function = library.index.at(address) if address > 0 else None
        return self.site(library, function) if function else Site(None)

    def implementation(self, name: str, schema: str | None) -> Site:
        found = self._functions(name, schema)
        return self.site(*found[0]) if found else Site(name)

    def site(self, library: Binary, function: Symbol) -> Site:
        name, places = short_name(function.name), origins(library, function)
        for origin in places if self._tree else ():
            assert self._tree is not None
            for file in self._tree.files_ending(origin.path):
                found = list(signatures.definitions(file.read_text(errors="replace"), name))
                shape = signatures.of_symbol(function.name)
                lines = [line for line, each in found if each == shape or len(found) == 1]
                # Of two that an #if chooses between, the first is commonly a stub.
                if found or ("/" in origin.path and len(places) == 1):
                    relative = str(file.relative_to(self._tree.root))
                    return Site(name, relative, max(lines, default=None), origin.variant or None)
        variant = places[0].variant if places else None
        # A file with no local symbols leaves no trace, so between two others it could be a third.
        guess = "perhaps " * (len(places) > 1) + " or ".join(each.path for each in places)
        return Site(name, guess or None, None, variant or None)

    def _cpu_kernels(self, operator: Operator, keys: list[str], site: Site) -> tuple[Site, ...]:
        if not (site.function and any(re.match(r"(Quantized)?CPU|Composite", key) for key in keys)):
            return ()
        library = self._torch.main_library
        functions = [
            f for each, f in self._functions(site.function, operator.schema) if each is library
        ]
        capability = machine.cpu_capability(self._torch.interpreter.environment)
        found = kernels.cpu_kernels(library, functions[:1], capability)
        return tuple(self.site(library, each) for each in found)


def _importance(key: str) -> tuple[int, str]:
    ranks = ("CPU$", "Composite(Im|Ex)plicitAutograd$", "CUDA$", "Autograd", ".*(CPU|CUDA)$", "")
    return next(rank for rank, each in enumerate(ranks) if re.match(each, key)), key
