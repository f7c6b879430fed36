"""`torchdbg where`, and the prompt's."""

import contextlib
import dataclasses
import json
from pathlib import Path

from torchdbg.cli.output import say
from torchdbg.cli.render_operators import description_lines
from torchdbg.errors import TorchdbgError
from torchdbg.operators import declarations, python_names
from torchdbg.operators.catalog import Catalog, Operator, Selection, spelled_out
from torchdbg.operators.sites import Sites
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall


def report(name: str, python: str | None, source: Path | None, as_json: bool) -> None:
    torch = TorchInstall.of(Interpreter.choose(python))
    catalog, workshop = Catalog(torch), Workshop(lambda: torch, source, say)
    if as_json:
        found = map(sites_of(catalog, workshop).describe, _operators(catalog, name))
        answer = {"format": 1, "findings": [], "torch": torch.version}
        say(json.dumps(answer | {"operators": list(map(dataclasses.asdict, found))}, indent=2))
    else:
        show(name, catalog, workshop)


def show(name: str, catalog: Catalog, workshop: Workshop) -> None:
    sites = sites_of(catalog, workshop)
    for index, operator in enumerate(_operators(catalog, name)):
        for line in [()] * bool(index) + list(description_lines(sites.describe(operator))):
            say(*line)


def sites_of(catalog: Catalog, workshop: Workshop) -> Sites:
    """With lines, if the source is at hand."""
    with contextlib.suppress(TorchdbgError):
        return Sites(catalog, workshop.tree)
    return Sites(catalog, None)


def _operators(catalog: Catalog, name: str) -> list[Operator]:
    selection = catalog.select(name) or catalog.select(
        f"aten::{name}" * (not python_names.in_full(name))
    )
    if selection and "::" not in selection.name:
        derived = declarations.derivatives(catalog.torch).items()
        titles = [title for title, each in derived if each["node"] == selection.name]
        selection = Selection(*titles[0].partition(".")[::2]) if titles else None
    full = None if selection else python_names.in_full(name)
    if full and (written := python_names.definition(catalog.torch.package, full)):
        raise TorchdbgError(
            f"{name} is no operator, but Python: {written.file}:{written.node.lineno}. "
            "`torchdbg trace SCRIPT` shows the operators that it calls."
        )
    if not (found := catalog.operators(selection) if selection else []):
        spelled = spelled_out(name)
        if (
            spelled
            and "::" in spelled.name
            and not catalog.has_namespace(spelled.name.partition("::")[0])
        ):
            raise TorchdbgError(f"{name} is not one of the operators that `import torch` defines")
        raise catalog.no_such(name, "aten::" + name.rpartition(".")[2])
    # The forms that write into `out` are seldom the ones meant.
    return sorted(
        found, key=lambda each: ("!" in each.schema, ".Tensor" not in each.title, each.title)
    )
