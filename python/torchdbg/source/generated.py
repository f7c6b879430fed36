"""The C++ files that PyTorch generates as it builds. The wheel's own torchgen writes them again."""

import dataclasses
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path

from torchdbg import cache
from torchdbg.process.interpreter import AGENT_FOLDER
from torchdbg.process.torch_install import TorchInstall

# Each part of torchgen, and where the build puts its files.
_PARTS = {"autograd": "torch/csrc/autograd/generated", "ATen": "aten/src/ATen"}
# From a file's name to its template's.
_TEMPLATE_NAMES = (
    (r"_\d+\.cpp$", ".cpp"),
    (r"^(Ufunc[A-Za-z]+)_\w+", r"\1"),
    (r"^Register\w+", "RegisterDispatchKey"),
)


def candidates(torch: TorchInstall, name: str, report: Callable[[str], None]) -> list[Path]:
    """The files of each part of torchgen that may write this one. Others are not generated."""
    template = Path(name).name
    for pattern, replacement in _TEMPLATE_NAMES:
        template = re.sub(pattern, replacement, template)
    parts = [
        part
        for part in _PARTS
        if template.endswith(".cpp")
        and (_packaged(torch) / part / "templates" / template).is_file()
        and Path(name).parent.name in ("", Path(_PARTS[part]).name)
    ]
    return [file for part in parts for file in _files(torch, part, report)]


def root_of(file: Path) -> Path | None:
    """For a generated file, the folder that stands for the top of the source tree."""
    top = cache.root().resolve() / "generated"
    return next((folder for folder in file.parents if folder.parent == top), None)


def _packaged(torch: TorchInstall) -> Path:
    return torch.package.parent / "torchgen" / "packaged"


def _files(torch: TorchInstall, part: str, report: Callable[[str], None]) -> list[Path]:
    def build(draft: Path) -> None:
        report(f"generating the {part} sources of torch {torch.release} ...")
        yaml = importlib.util.find_spec("yaml")
        job = {
            "TORCHDBG_PART": part,
            "TORCHDBG_TEMPLATES": str(_packaged(torch)),
            "TORCHDBG_YAML": (yaml and yaml.origin) or "",
        }
        environment = {**torch.interpreter.environment, **job}
        interpreter = dataclasses.replace(torch.interpreter, environment=environment)
        (draft / _PARTS[part]).mkdir(parents=True)
        for name, text in interpreter.probe("generated", torch.package).items():
            (draft / _PARTS[part] / Path(name).name).write_text(text, encoding="utf-8")

    probe = (AGENT_FOLDER / "probe_generated.py").read_bytes()
    name = f"{torch.release}-{part}-{cache.key(torch.main_library.identity, probe)}"
    return sorted((cache.entry("generated", name, build).resolve() / _PARTS[part]).glob("*.cpp"))
