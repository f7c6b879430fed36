"""A small optimised library that stands in for the wheel, and its overlays."""

import shutil
import subprocess
import sys
from dataclasses import dataclass

import overlaying
from harness import PROGRAMS
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.build import overlay_for
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.recipe import Recipe
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

FUNCTIONS = """is_optimised count spend count_in_thread grow_in_thread greeting_size name_size
    use_hidden checked once catch_own use_leaf use_calls_out call_wrapped call_lambda registered"""


@dataclass(frozen=True)
class ToyRecipe(Recipe):
    original: bytes | None

    @property
    def libraries(self):
        return [self.host]

    def check_headers(self, headers, edited):
        return []

    def original_text(self):
        return self.original

    def mismatch(self, evidence):
        return TorchdbgError(f"not the toy: {evidence}")

    def advice_for_missing(self, header):
        return "no advice"


class Toy:
    def __init__(self, folder, python, *link_flags, changes=()):
        self.folder, self.source = folder, folder / "toy.cpp"
        self.torch = TorchInstall.of(Interpreter.choose(str(python)))
        self.path = folder / "libtoy.so"
        shutil.copy(PROGRAMS / "toy.h", folder)
        (folder / "other").mkdir()
        neighbour = shutil.copy(PROGRAMS / "toy_neighbour.cpp", folder / "other/toy.cpp")
        self.text = (PROGRAMS / "toy.cpp").read_text()
        self.text = self._write(changes)
        self.flags = ["-fvisibility=hidden", f"-I{folder}"]
        options = ["-O2", "-fPIC", "-shared", *self.flags, *link_flags, "-o", self.path]
        subprocess.run(["g++", neighbour, self.source, *options], check=True)

    def _write(self, changes):
        text = self.text
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        self.source.write_text(text)
        return text

    def without_symbols(self, folder, *names):
        """A copy of the library that lacks these, as if the optimiser had dropped them."""
        options = [f"--strip-symbol={name}" for name in names]
        subprocess.run(["objcopy", *options, self.path, folder / "libtoy.so"], check=True)
        return folder / "libtoy.so"

    def overlay(self, *changes, optimised=False, edited=False, known=True, host=None, gcc=None):
        self._write(changes)
        recipe = ToyRecipe(
            torch=self.torch,
            source=self.source,
            label="toy.cpp",
            host=Binary(host or self.path),
            flags=self.flags,
            unit_name="toy.cpp",
            variant="",
            built_by=gcc or Compiler.find().major,
            original=self.text.encode() if edited and known else None,
        )
        return overlay_for(recipe, optimised, edited, print)

    def run(self, overlay):
        """What each function returns, and then returns with the overlay in."""
        setup = f"import ctypes; host = ctypes.CDLL({str(overlay.host)!r})"
        calls = f"{{name: getattr(host, name)() for name in {FUNCTIONS.split()}}}"
        return overlaying.before_and_after(sys.executable, setup, calls, [overlay], self.folder)


def second_results(before, **others):
    """What a second round of calls gives, if no state is lost and no initialiser runs again."""
    moved = {name: before[name] + 1 for name in ("count", "count_in_thread", "grow_in_thread")}
    moved |= {"spend": before["spend"] - 1, "registered": before["registered"] + 1}
    return before | moved | {"is_optimised": 0} | others
