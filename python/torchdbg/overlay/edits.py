"""Which parts of an edit can take effect in a process that has already started."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cache
from torchdbg._native import Symbol
from torchdbg.errors import TorchdbgError
from torchdbg.overlay import initial_values, members, store
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.fingerprints import Fingerprint, LineMoves, fingerprints, stable_name
from torchdbg.overlay.matching import GUARD_PREFIX, LAMBDA, Matching, Original
from torchdbg.overlay.recipe import Recipe
from torchdbg.overlay.translation import Translation
from torchdbg.symbols.names import short_name

_REGISTERS = re.compile(
    r"_GLOBAL__sub_I_|__static_initialization_and|TORCH_LIBRARY\w*_init_|PyInit_|pybind11_init_"
)
_PYBIND_DEF = re.compile(r"_ZN8pybind11(7module_|6class_)\w*\d(def|def_[a-z_]+)I")
_MOST_NAMED = 8


class EditRefused(TorchdbgError):
    def __init__(self, recipe: Recipe, reason: str) -> None:
        super().__init__(
            f"cannot reload {recipe.label}: {reason}. "
            f"Undo that part of the edit, or rebuild {recipe.host.path.name} and start again."
        )


@dataclass(frozen=True)
class Baseline:
    """The file before the edit."""

    text: bytes
    fingerprints: dict[str, Fingerprint]
    public_functions: list[str]

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        compiler: Compiler,
        text: bytes,
        scratch: Path,
        report: Callable[[str], None],
    ) -> "Baseline":
        def compute() -> object:
            report(f"compiling the unedited {recipe.label}, once, to compare ...")
            assembly = Translation(recipe, compiler, text, False, scratch).assemble()
            strong = (assembly.definitions.get(name) for name in assembly.strong)
            return fingerprints(assembly), [e.name for e in strong if e and e.is_function]

        inputs = recipe.source, text, recipe.flags, recipe.host.identity, compiler
        prints, public = cache.remembered("baselines", cache.key(inputs, store.own_code()), compute)
        return cls(text, {name: Fingerprint(*each) for name, each in prints.items()}, public)


class Edit:
    """With no baseline, anything in the file may have changed."""

    def __init__(
        self, recipe: Recipe, matching: Matching, text: bytes, baseline: Baseline | None
    ) -> None:
        self._recipe, self._matching, self._baseline = recipe, matching, baseline
        self._assembly = assembly = matching.assembly
        self._definitions = definitions = assembly.definitions
        self._own = {name for name, each in definitions.items() if each.lines}
        self._start_up = assembly.initialisers | set(filter(self._registers, self._own))
        # What differs from its namesake before the edit, or has none.
        self._differing: set[str] = set()
        self._changed = self._own
        if baseline:
            for name in members.changed_classes(baseline.text, text):
                reason = f"the members of {name} have changed, and objects may have the old ones"
                raise EditRefused(recipe, reason)
            self._compare(baseline, LineMoves(baseline.text, text, assembly.line_constants()))
        # Lambdas are named by number, and laid out by the function that makes them.
        plain = (n for n, each in definitions.items() if each.is_function and not LAMBDA.search(n))
        made = {name for each in self._changed for name in definitions[each].refers_to}
        self._unsure = set(filter(LAMBDA.search, assembly.reachable(made, boundary=plain)))

    def _registers(self, name: str) -> bool:
        uses_def = any(map(_PYBIND_DEF.match, self._definitions[name].refers_to))
        return not LAMBDA.search(name) and bool(_REGISTERS.search(name) or uses_def)

    def _compare(self, baseline: Baseline, moves: LineMoves) -> None:
        before: dict[str, list[Fingerprint]] = {}
        for name, each in baseline.fingerprints.items():
            before.setdefault(stable_name(name), []).append(each)
        after = fingerprints(self._assembly)
        self._differing = {
            name
            for name, new in after.items()
            if not any(moves.same(old, new) for old in before.get(stable_name(name), []))
        }
        kept = self._differing & baseline.fingerprints.keys()
        data = {name for name in kept if not self._definitions[name].is_function}
        readers = {name for name in self._own if self._definitions[name].refers_to & data}
        self._changed = self._own & after.keys() & (self._differing | readers)

        reason = "it ran once at start-up, and registrations and initialisers cannot run again"
        for name in self._changed & self._start_up:
            lines = self._definitions[name].lines
            line = min(lines, key=lambda n: (min(abs(n - e) for e in moves.touched or {0}), n))
            raise EditRefused(self._recipe, f"the code near line {line} has changed, but {reason}")
        for name in before.keys() - set(map(stable_name, after)):
            if _REGISTERS.search(name) and not LAMBDA.search(name):
                raise EditRefused(self._recipe, f"some code is gone, but {reason}")

    def safe_redirects(self, redirects: dict[str, Symbol]) -> dict[str, Symbol]:
        """A closure that the old code made must not meet the new code's idea of it."""
        return {name: each for name, each in redirects.items() if name not in self._unsure}

    def is_private(self, variable: str) -> bool:
        """Whether the overlay keeps its own copy, though the library has one of that name."""
        if not self._assembly.is_local(variable):
            return False
        is_new = variable in self._differing or self._baseline is None
        # Types are told apart by their tables' addresses, and code sets what starts as zeros.
        has_value = not self._definitions[variable].section.startswith((".lbss", ".bss"))
        is_table = has_value and not variable.startswith("_ZT")
        return variable in self._unsure or (
            is_new and is_table and self._matching.is_constant(variable)
        )

    def check(self, redirected: set[str], bound: dict[str, Original], live: set[str]) -> list[str]:
        """Refuse what cannot take effect. Returns what stays as it was, in sentences."""
        self._check_data()
        old_entries = self._old_entries(redirected)
        at_start_up = self._assembly.called_from(self._start_up) & self._changed - self._start_up
        guards = {
            "_Z" + name.removeprefix(GUARD_PREFIX)
            for function in self._changed & live
            for name in self._definitions[function].refers_to & bound.keys()
            if name.startswith(GUARD_PREFIX) and "torch_warn_once" not in name
        }
        notes = [
            self._note("calls from outside the file still run the old code of", old_entries),
            self._note("these statics keep their values, if they have been made already:", guards),
        ]
        if self._baseline is None:
            notes.append(
                f"there is no unedited copy of {self._recipe.label} to compare with. Whatever "
                "you changed in them, its registrations and start-up initialisers stay as they were"
            )
        else:
            gone = set(self._baseline.public_functions) - self._assembly.strong
            notes += [
                self._note("these ran at start-up, and what they set up then stays:", at_start_up),
                self._note(
                    "nothing that can be redirected leads to the new code of",
                    self._changed - live - at_start_up,
                ),
                self._note("other files still call the old code of what you removed:", gone),
            ]
        return [each for each in notes if each]

    def _check_data(self) -> None:
        """Even a variable that no new code uses may be in use: a table of methods, say."""
        made_by_code = self._matching.set_at_start_up()
        for name, definition in self._definitions.items():
            original = self._matching.original(name)
            if definition.is_function or original is None:
                continue
            if self._baseline:
                has_changed = name in self._differing and name in self._baseline.fingerprints
            else:
                has_changed = name not in made_by_code and definition.is_variable
                has_changed = has_changed and initial_values.differ(self._assembly, name, original)
            if has_changed and name.startswith("_ZTV"):
                reason = f"the virtual functions of {short_name(name)} have changed"
                raise EditRefused(self._recipe, reason)
            is_shared = definition.is_variable and not self.is_private(name)
            if has_changed and (is_shared or name in self._assembly.strong):
                raise EditRefused(
                    self._recipe,
                    f"the initial value of {short_name(name)} has changed, "
                    "but the process keeps the copy that it already has",
                )

    def _old_entries(self, redirected: set[str]) -> set[str]:
        """The edited functions that can still be reached through the library's own code."""
        assembly, definitions = self._assembly, self._definitions
        in_library = self._matching.functions
        entries = {name for name in in_library if not LAMBDA.search(name)}
        entries = set(filter(self._matching.is_entry, entries))
        for name in assembly.called_from(self._start_up):
            entries |= set(map(assembly.resolve, definitions[name].points_to))
        entries = {
            name for name in entries if name in definitions and definitions[name].is_function
        }
        # The library's calls to an exported function always come to its entry.
        sure = {name for name in redirected if in_library[name].exported}
        old = assembly.reachable(entries - redirected - self._start_up, boundary=sure) - sure
        return old & self._changed - self._start_up

    def _note(self, text: str, names: Iterable[str]) -> str:
        described = sorted({self._describe(name) for name in names})
        more = len(described) - _MOST_NAMED
        listed = ", ".join(described[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
        return f"{self._recipe.label}: {text} {listed}" if described else ""

    def _describe(self, name: str) -> str:
        lines = self._definitions[name].lines if name in self._definitions else None
        return short_name(name) + (f" (line {min(lines)})" if lines else "")
