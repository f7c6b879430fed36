"""All that must be known of one source file and its library before an overlay can be built."""

import abc
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary


@dataclass(frozen=True)
class Recipe(abc.ABC):
    torch: TorchInstall
    source: Path
    # The end of the file's path, as it is in the library's error messages.
    label: str
    host: Binary
    # As in the library's own build, without those for optimising and debugging.
    flags: list[str]
    # The file's name in the library's symbol table.
    unit_name: str
    variant: str
    # The major version of the GCC that built the library, or 0 for another compiler.
    built_by: int

    @property
    def libraries(self) -> list[Binary]:
        """The host and those that it shares names with, in the loader's order."""
        core = self.torch.core_libraries
        return core if self.host in core else [self.host, *core]

    def names_lambdas_like(self, gcc: int) -> bool:
        """GCC 13 changed how lambdas are numbered, so one name can mean two different ones."""
        pinned = any(flag.startswith("-fabi-version=") for flag in self.flags)
        return bool(self.built_by) and (pinned or (self.built_by >= 13) == (gcc >= 13))

    @abc.abstractmethod
    def check_headers(self, headers: list[Path], edited: bool) -> list[Path]:
        """Refuse a header that is not the library's. Returns the other files that this read."""

    @abc.abstractmethod
    def original_text(self) -> bytes | None:
        """The file as the library was built from it, if there is a record apart from the file."""

    @abc.abstractmethod
    def mismatch(self, evidence: str) -> TorchdbgError:
        """The error for a file that is not the one that the library was built from."""

    @abc.abstractmethod
    def advice_for_missing(self, header: str) -> str:
        """How to get a header that the file needs."""
