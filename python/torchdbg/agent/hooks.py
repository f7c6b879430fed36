"""Noticing imports without causing them: importing torch early would change the script."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class ImportWatcher:
    """A meta path finder that leaves the finding to the others."""

    def __init__(self, on_torch: Callable[[], None]) -> None:
        self._on_torch: Callable[[], None] | None = on_torch
        self._waiting: dict[str, Callable[[ModuleType], None]] = {}
        sys.meta_path.insert(0, self)

    @property
    def torch_is_loaded(self) -> bool:
        return "_C" in getattr(sys.modules.get("torch"), "__dict__", ())

    def after_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._waiting[name] = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # torch imports hundreds of modules after its libraries, and before it runs an operator.
        if self._on_torch and self.torch_is_loaded:
            on_torch, self._on_torch = self._on_torch, None
            on_torch()
        if name not in self._waiting:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        # Frozen and built-in modules share one loader, which is a class.
        if spec and spec.loader and not isinstance(spec.loader, type):
            run = spec.loader.exec_module

            def run_and_tell(module: ModuleType) -> None:
                run(module)
                self._waiting[name](module)

            spec.loader.exec_module = run_and_tell  # type: ignore[method-assign]
        return spec
