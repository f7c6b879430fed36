"""The C++ that made a NaN, from the operators and kernels that were seen to run."""

import re

from torchdbg.diagnose.nans.origins import Origin
from torchdbg.operators.sites import Site, Sites

# These prepare or pass on a result, and compute nothing.
_HELPING = re.compile(
    r"aten::_?(empty|as_strided|view|unsafe_view|reshape|expand|t$|transpose|permute|select|slice"
    r"|narrow|(un)?squeeze|flatten|unbind|detach|alias|resolve_|resize|result_type|to$|to_copy|copy_"
    r"|clone|contiguous|fill_|zero|item|local_scalar|broadcast_|new_|ones|scalar_tensor)"
)
_HELPING_KERNEL = re.compile(r"copy_kernel|fill_kernel")


def kernels_of(origin: Origin, sites: Sites) -> tuple[Site | None, list[tuple[str, Site]]]:
    """The innermost function that is sure to have made it, and all that ran, by operator."""
    titles = [each for each in origin.inner if isinstance(each, str)]
    titles = [each for each in titles if not _HELPING.match(each.partition(".")[0])]
    found = ((each, sites.kernel(each, "CPU")) for each in dict.fromkeys([origin.title, *titles]))
    functions = [(title, site) for title, site in found if site]
    addresses = dict.fromkeys(each for each in origin.inner if isinstance(each, int))
    loops = [site for site in map(sites.cpu_kernel, addresses) if site.function]
    if titles or not _HELPING.match(origin.name or ""):
        loops = [each for each in loops if not _HELPING_KERNEL.search(each.function or "")]
    surest = functions[0][1] if functions else None
    if len(functions) <= 3 and len(loops) <= 1:
        surest = [surest, *(site for _, site in functions), *loops][-1]
    return surest, [*functions, *(("CPU kernel", each) for each in loops)]
