"""Why a breakpoint has not been hit, going by the operators and kernels that did run."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchdbg.operators import kernels, signatures
from torchdbg.operators.catalog import Catalog, Selection
from torchdbg.operators.tally import Tally
from torchdbg.symbols.names import short_name
from torchdbg.symbols.origins import origins

_MOST_NAMED = 3


@dataclass(frozen=True)
class _Backend:
    """It takes over a family of operators, whose code goes by these words."""

    name: str
    operators: str
    family: str
    switch: str


_ONEDNN_OFF = "torch.backends.mkldnn.enabled = False"
_RECURRENT, _CONVOLUTION = r"rnn|lstm|gru", r"conv(?!ert)|im2col|unfold[23]d"
_BACKENDS = (
    _Backend("oneDNN", r"aten::mkldnn_rnn", _RECURRENT, _ONEDNN_OFF),
    _Backend("oneDNN", r"aten::mkldnn_conv", _CONVOLUTION, _ONEDNN_OFF),
    _Backend("oneDNN", r"aten::mkldnn_linear", r"linear|addmm", _ONEDNN_OFF),
    _Backend(
        "NNPACK", r"aten::_nnpack_spatial", _CONVOLUTION, "torch.backends.nnpack.set_flags(False)"
    ),
    *(
        _Backend("cuDNN", rf"aten::_?cudnn_{word}", family, "torch.backends.cudnn.enabled = False")
        for word, family in (("rnn", _RECURRENT), ("conv", _CONVOLUTION), ("batch", r"batch_norm"))
    ),
    _Backend(
        "a fused attention kernel",
        r"aten::_scaled_dot_product_(flash|efficient|cudnn)",
        r"attention|softmax|matmul|bmm",
        "with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)",
    ),
    _Backend(
        "the Transformer fast path",
        r"aten::_(transformer_encoder_layer_fwd|native_multi_head_attention)",
        r"attention|dropout",
        "torch.backends.mha.set_fastpath_enabled(False)",
    ),
)


@dataclass(frozen=True)
class Evidence:
    catalog: Catalog
    # What has run since the breakpoint was set, or None if nothing was counting; and before.
    tally: Tally | None
    earlier: Counter[str]
    # Says which processes alone can stop, if not all can.
    narrowed: str
    # The breakpoint was taken out before the end, so what ran says nothing against it.
    was_released: bool


@dataclass(frozen=True)
class Code:
    """The C++ that a breakpoint is in."""

    # Mangled.
    functions: list[str]
    files: list[str]
    variants: frozenset[str]
    line: int | None = None
    may_be_inlined: bool = False


def operator_reasons(wanted: Selection, condition: str | None, evidence: Evidence) -> list[str]:
    tally = evidence.tally
    if tally is None:
        return ["No operator has run since it was set."]
    if count := sum(n for title, n in tally.in_chosen.items() if wanted.covers(title)):
        is_conditions = condition and not evidence.was_released
        but = "its condition never held" if is_conditions else "did not stop"
        return [f"{wanted} ran {_times(count)}, but {but}."]
    if count := sum(n for title, n in evidence.earlier.items() if wanted.covers(title)):
        return [f"{wanted} ran {_times(count)}, but only before the breakpoint was set."]
    if count := sum(n for title, n in tally.in_others.items() if wanted.covers(title)):
        return [f"{wanted} ran {_times(count)}, but in another process. {evidence.narrowed}"]
    relatives = _relatives(wanted.name, tally.in_chosen)
    found = [] if relatives else list(_other_backends(wanted.name, tally))
    if relatives:
        kind = (
            "overload" if any(each.startswith(wanted.name + ".") for each in relatives) else "form"
        )
        found.append(f"Another {kind} ran: {_listed(relatives)}.")
    elif alike := Counter(
        {t: n for t, n in tally.in_chosen.items() if _stem(wanted.name) in t.lower()}
    ):
        found.append(f"It has not run, but these have: {_listed(alike)}.")
    if "::" not in wanted.name and not any("Backward" in each for each in tally.in_chosen):
        found.append("No backward pass has run.")
    return found or [f"{wanted} has not run. `torchdbg trace SCRIPT` shows what does."]


def code_reasons(code: Code, condition: str | None, evidence: Evidence) -> list[str]:
    found: list[str] = []
    if tally := evidence.tally:
        found += _other_backends(" ".join([*map(_file_words, code.files), *_names(code)]), tally)
        found += _other_variant(code, evidence.catalog, tally)
        found += _by_operators(code, evidence, tally)
        found += [] if found else _in_others(code, evidence, tally)
        before = Counter({t: evidence.earlier[t] for t in _served(code, evidence.catalog)})
        if not found and +before:
            found.append(f"{_listed(+before)} ran, but only before the breakpoint was set.")
    if evidence.was_released:
        return found
    if code.may_be_inlined and not found:
        file = PurePosixPath(code.files[0]).name if code.files else "FILE.cpp"
        found.append(
            "It is an inline or file-local function, so it may have run as inlined code in its "
            f"callers. A breakpoint on one of its lines ({file}:LINE) catches those calls too."
        )
    if condition:
        found.append("Its condition may never have held.")
    if evidence.narrowed and not found:
        found.append(f"It may have run in another process. {evidence.narrowed}")
    return found or ["Nothing that has run leads to it. `torchdbg trace SCRIPT` shows what runs."]


def _other_backends(words: str, tally: Tally) -> Iterator[str]:
    if re.search(r"mkldnn|cudnn|nnpack|flash", words, re.IGNORECASE):
        return
    for backend in _BACKENDS:
        ran = Counter({t: n for t, n in tally.in_chosen.items() if re.match(backend.operators, t)})
        if ran and re.search(backend.family, words, re.IGNORECASE):
            yield (
                f"Another backend ran: {backend.name} did the work, as {_listed(ran)}. "
                f"To turn it off: {backend.switch}"
            )


def _other_variant(code: Code, catalog: Catalog, tally: Tally) -> Iterator[str]:
    if not all(code.variants):
        return
    library = catalog.torch.main_library
    functions = filter(None, map(library.index.at, tally.kernels_in_chosen))
    ran = {(o.path, o.variant) for each in functions for o in origins(library, each) if o.variant}
    names = set(map(_file_name, code.files))
    variants = {v for path, v in ran if _file_name(path) in names} or {v for _, v in ran}
    if variants and variants.isdisjoint(code.variants):
        wanted = min(code.variants)
        yield (
            f"Another CPU variant ran: it is in the {' and '.join(sorted(code.variants))} code, "
            f"and this process chose {' and '.join(sorted(variants))}. On a CPU that has it, "
            f"ATEN_CPU_CAPABILITY={wanted.lower()} chooses {wanted}."
        )


def _by_operators(code: Code, evidence: Evidence, tally: Tally) -> Iterator[str]:
    """For an operator's implementation: whether that operator ran, and what it ran instead."""
    catalog = evidence.catalog
    served = _served(code, catalog)
    for title, keys in served.items():
        on_cpu = kernels.chosen_function(catalog.implementations[title], "CPU")
        if not (count := tally.in_chosen[title]):
            continue
        if on_cpu and _plain(on_cpu) not in _names(code):
            yield (
                f"{title} ran {_times(count)}, but this is its kernel for {', '.join(keys)} only. "
                f"Dense CPU tensors go to {on_cpu}."
            )
        elif evidence.was_released:
            yield f"Its function was called, as {title}."
        elif code.line:
            yield f"Its function was called, as {title}, but did not come by this line."
        else:
            yield f"{title} ran {_times(count)}, but on other tensors or with it not in place."
        return
    if elsewhere := Counter({t: tally.in_others[t] for t in served if tally.in_others[t]}):
        yield f"{_listed(elsewhere)} ran in another process. {evidence.narrowed}"
        return
    relatives: Counter[str] = Counter()
    for title in served:
        relatives |= _relatives(title.partition(".")[0], tally.in_chosen)
    for title, _ in relatives.most_common(1):
        function = kernels.chosen_function(catalog.implementations.get(title, {}), "CPU")
        goes = f", which goes to {function}" * bool(function)
        yield (
            f"Another overload ran: {title}{goes}. This code is for {', '.join(list(served)[:3])}. "
            f"`break {title.partition('.')[0]}` stops at every overload."
        )


def _in_others(code: Code, evidence: Evidence, tally: Tally) -> Iterator[str]:
    library, names = evidence.catalog.torch.main_library, set(map(_file_name, code.files))
    only_there = tally.kernels_in_others - tally.kernels_in_chosen
    for kernel in filter(None, map(library.index.at, sorted(only_there))):
        if short_name(kernel.name) in _names(code) or (
            code.line and any(_file_name(each.path) in names for each in origins(library, kernel))
        ):
            yield f"{short_name(kernel.name)} ran, but in another process. {evidence.narrowed}"
            return


def _served(code: Code, catalog: Catalog) -> dict[str, list[str]]:
    """The operators that these functions implement, each with its dispatch keys."""
    names = _names(code)
    by_name = {
        title: keys
        for title, functions in catalog.implementations.items()
        if (keys := [key for key, each in functions.items() if _plain(each) in names])
    }
    # C++ overloads share a name, so their parameters must tell them apart.
    shapes = set(map(signatures.of_symbol, code.functions))
    fitting = {
        title: keys
        for title, keys in by_name.items()
        for each in catalog.operators(Selection(*title.partition(".")[::2]))
        if signatures.of_schema(each.schema) in shapes
    }
    return fitting or by_name


def _names(code: Code) -> list[str]:
    return [_plain(short_name(each)) for each in code.functions]


def _plain(function: str) -> str:
    return function.replace("_symint", "")


def _file_name(path: str) -> str:
    return PurePosixPath(path).name


def _file_words(path: str) -> str:
    return "/".join(PurePosixPath(path).parts[-2:])


def _stem(name: str) -> str:
    return re.sub(r"backward\d*$", "", name.rpartition("::")[2].strip("_").lower())


def _relatives(name: str, ran: Counter[str]) -> Counter[str]:
    """Other overloads, the in-place or foreach form, or another overload's node."""

    def family(title: str) -> str:
        return re.sub(r"_foreach_|(?<=Backward)\d+$", "", title.partition(".")[0]).rstrip("_")

    return Counter({title: n for title, n in ran.items() if family(title) == family(name)})


def _listed(ran: Counter[str]) -> str:
    return ", ".join(f"{title} ({_times(n)})" for title, n in ran.most_common(_MOST_NAMED))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
