"""Noticing imports without causing them: importing torch early would change the script."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


class ImportWatcher:
    """A meta path finder that leaves the finding to the others."""

    def __init__(self) -> None:
        self._on_torch: list[Callable[[], None]] = []
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        sys.meta_path.insert(0, self)

    @property
    def torch_is_loaded(self) -> bool:
        return "_C" in getattr(sys.modules.get("torch"), "__dict__", ())

    def after_torch_loads(self, action: Callable[[], None]) -> None:
        """Its libraries are then loaded, and most of its Python is not."""
        self._on_torch.append(action)

    def after_import(self, name: str, action: Callable[[ModuleType], None]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(action)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # torch imports hundreds of modules after its libraries, and before it runs an operator.
        while self._on_torch and self.torch_is_loaded:
            self._on_torch.pop(0)()
        if name not in self._waiting:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        # Frozen and built-in modules share one loader, which is a class.
        if spec and spec.loader and not isinstance(spec.loader, type):
            run = spec.loader.exec_module

            def run_and_tell(module: ModuleType) -> None:
                run(module)
                for action in self._waiting.get(module.__name__, ()):
                    # A torch that lacks what we hook must still run.
                    with contextlib.suppress(AttributeError):
                        action(module)

            spec.loader.exec_module = run_and_tell  # type: ignore[method-assign]
        return spec
