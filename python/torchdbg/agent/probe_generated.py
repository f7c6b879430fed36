"""Run alone in the target's interpreter: gives the C++ files that its torchgen writes.

They come back as text, since this may run as a user who cannot write to our cache.
"""

import contextlib
import importlib
import importlib.util
import io
import json
import os
import sys
import tempfile
from pathlib import Path


def borrow_yaml(origin: str) -> None:
    """That one package of torchdbg's, and no other: they may be for another Python."""
    spec = importlib.util.spec_from_file_location("yaml", origin)
    assert spec and spec.loader
    sys.modules["yaml"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["yaml"])


def write_aten(packaged: Path, out: Path) -> None:
    sys.argv[1:] = [
        *("--source-path", str(packaged / "ATen"), "--install-dir", str(out)),
        *("--aoti-install-dir", str(out / "aoti"), "--generate", "sources"),
        "--per-operator-headers",
    ]
    importlib.import_module("torchgen.gen").main()


def write_autograd(packaged: Path, out: Path) -> None:
    generator = importlib.import_module("torchgen.packaged.autograd.gen_autograd")
    selector = importlib.import_module("torchgen.selective_build.selector").SelectiveBuilder
    native = packaged / "ATen" / "native"
    paths = native / "native_functions.yaml", native / "tags.yaml", out, packaged / "autograd"
    generator.gen_autograd(*map(str, paths), selector.get_nop_selector())
    generator.gen_autograd_python(*map(str, paths))


def main() -> None:
    sys.dont_write_bytecode = True
    if importlib.util.find_spec("yaml") is None:
        if not os.environ["TORCHDBG_YAML"]:
            raise SystemExit("its torchgen needs PyYAML: `pip install pyyaml`")
        borrow_yaml(os.environ["TORCHDBG_YAML"])
    packaged = Path(os.environ["TORCHDBG_TEMPLATES"])
    write = {"ATen": write_aten, "autograd": write_autograd}[os.environ["TORCHDBG_PART"]]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        write(packaged, Path(folder))
        files = {
            path.name: path.read_text(encoding="utf-8")
            for path in Path(folder).iterdir()
            # Each sharded file also comes in one piece, which is never compiled.
            if path.suffix in (".cpp", ".h") and "Everything" not in path.name
        }
    print(json.dumps(files))


if __name__ == "__main__":
    main()
