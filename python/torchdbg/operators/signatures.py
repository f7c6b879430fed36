"""Telling C++ overloads apart by an operator's schema, and finding their definitions."""

import re
from collections.abc import Iterator

from torchdbg.symbols.names import parameter_list


def of_schema(schema: str) -> str:
    return _shape(schema.partition("(")[2].rpartition(") -> ")[0])


def of_symbol(mangled: str) -> str:
    return _shape(parameter_list(mangled)[1:-1])


def definitions(source: str, function: str) -> Iterator[tuple[int, str]]:
    """The line and shape of each definition in a file's text that may be this function's."""
    scope, _, last = function.rpartition("::")
    if structured := re.search(r"structured_(\w+)$", scope):
        # The macro joins an operator's name and overload.
        name = re.escape(structured[1]).replace("_", r"(?:_|,\s*)")
        head = rf"^TORCH_\w*{last.upper()}_FUNC2?\({name}\)\s*"
    else:
        head = rf"^(?:[\w[][^\n(;]*[ &*>])?{re.escape(last)}\s*"
    for match in re.finditer(head + r"\(((?:[^;(){}]|\([^()]*\))*)\)\s*\{", source, re.MULTILINE):
        parameters = " ".join(re.sub(r"/\*.*?\*/|//.*", "", match[1]).split())
        yield source.count("\n", 0, match.start()) + 1, _shape(parameters)


def _shape(parameters: str) -> str:
    """A letter for each, rough enough for a schema's types and C++'s to come out alike."""
    count = 1
    while count:
        parameters, count = re.subn(r"([<(\[][^<>()\[\],]*),", r"\1;", parameters)
    return "".join(_kind(each.strip()) for each in parameters.split(",") if each.strip(" *"))


def _kind(parameter: str) -> str:
    if re.search(r"TensorList|(ArrayRef|List|ListRef)<.*\bTensor\b|^Tensor\S*\[\]", parameter):
        return "L"
    if re.search(r"^Tensor\b|\bTensor ?(const|[&>])|OptionalTensorRef", parameter):
        return "T"
    if re.search(r"^Scalar\b|\bScalar ?(const|[&>])|OptionalScalarRef", parameter):
        return "S"
    return "b" if re.match(r"(const )?bool\b(?![?\[])", parameter) else "x"
