"""From a file's text to its assembly, compiled as its library was but for debugging."""

import functools
from dataclasses import dataclass
from pathlib import Path

from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.compiler import CompileError, Compiler, MissingHeader, Preprocessed
from torchdbg.overlay.macro_lines import LINE_MARKER
from torchdbg.overlay.model import OverlayRefused
from torchdbg.overlay.recipe import Recipe

_ALWAYS = (
    "-g",
    "-w",
    "-fPIC",
    "-ffunction-sections",
    "-fdata-sections",
    # Without it, classes such as TensorImpl have no members in the debugger.
    "-femit-class-debug-always",
    # See binding.py.
    "-mcmodel=medium",
    "-mlarge-data-threshold=0",
)
UNOPTIMISED = ("-O0", *_ALWAYS)
# A function stays in one piece, so that all that it refers to is seen.
OPTIMISED = ("-O2", "-fno-reorder-blocks-and-partition", *_ALWAYS)
# Even at -O0 these are inlined, and a line that only calls one is then left with no code.
_PRELUDE = """
#if __has_include(<c10/macros/Macros.h>)
#include <c10/macros/Macros.h>
#undef C10_ALWAYS_INLINE
#undef C10_ALWAYS_INLINE_ATTRIBUTE
#define C10_ALWAYS_INLINE inline
#define C10_ALWAYS_INLINE_ATTRIBUTE
#endif
"""


@dataclass
class Translation:
    """Preprocessing comes first and apart, so that the headers can be checked before the wait."""

    recipe: Recipe
    compiler: Compiler
    text: bytes
    optimised: bool
    scratch: Path

    def __post_init__(self) -> None:
        self._flags = [*self.recipe.flags, *(OPTIMISED if self.optimised else UNOPTIMISED)]
        if not self.optimised:
            (self.scratch / "prelude.h").write_text(_PRELUDE)
            self._flags += ["-include", str(self.scratch / "prelude.h")]
        try:
            self._expanded = self._preprocess(self._flags)
        except MissingHeader as missing:
            self._expanded = self._without_missing_libraries(missing)

    @functools.cached_property
    def headers(self) -> list[Path]:
        return [each for each in self._expanded.headers if each.parent != self.scratch]

    def assemble(self) -> Assembly:
        text = self.compiler.assemble(self._flags, self._expanded, self.scratch)
        return Assembly(text, str(self.recipe.source))

    def _preprocess(self, flags: list[str]) -> Preprocessed:
        return self.compiler.preprocess(flags, self.recipe.source, self.text, self.scratch)

    def _without_missing_libraries(self, first: MissingHeader) -> Preprocessed:
        """Drop the defines that ask for missing headers, if the file's own code stays the same.

        Without USE_FBGEMM, say, a file may well compile, and then run another path.
        """
        flags, missing, reduced = self._flags, [first], None
        optional = [flag for flag in flags if flag.startswith("-DUSE_")]
        while optional and reduced is None:
            # Try first the define that is named like the header.
            name = missing[-1].name.lower()
            optional.sort(key=lambda flag: flag.rpartition("_")[2].lower() in name)
            define = optional.pop()
            trial = [flag for flag in flags if flag != define]
            try:
                reduced = self._preprocess(trial)
            except MissingHeader as further:
                if further.name != missing[-1].name:
                    flags, missing = trial, [*missing, further]
            except CompileError:
                continue
        refusal = self._refusal(missing)
        if reduced is None:
            raise refusal
        try:
            as_built = self._with_blank_headers()
        except CompileError as error:
            raise refusal from error
        if _own_code(as_built) != _own_code(reduced):
            raise refusal
        return reduced

    def _refusal(self, missing: list[MissingHeader]) -> OverlayRefused:
        """It names them all, since the first may be one that the file could do without."""
        first, *others = missing
        advice = self.recipe.advice_for_missing
        further = {advice(each.name): each.name for each in others}
        further.pop(advice(first.name), None)
        return OverlayRefused(
            self.recipe.source,
            f"it needs the header {first.name}, which {first.place} includes and which is not "
            f"here ({advice(first.name)})"
            + "".join(f"; {name} is missing too ({how})" for how, name in further.items()),
        )

    def _with_blank_headers(self) -> Preprocessed:
        blanks = self.scratch / "blank-headers"
        source = self.recipe.source
        for name in self.compiler.missing_headers(self._flags, source, self.text, self.scratch):
            if ".." not in Path(name).parts:
                (blanks / name).parent.mkdir(parents=True, exist_ok=True)
                (blanks / name).touch()
        return self._preprocess([*self._flags, f"-I{blanks}"])


def _own_code(expanded: Preprocessed) -> list[str]:
    """The words of the file itself, without those of its headers."""
    pieces = LINE_MARKER.split(expanded.text)
    names, texts = pieces[2::3], pieces[3::3]
    own = (text for name, text in zip(names, texts, strict=True) if name == names[0])
    return " ".join(own).split()
