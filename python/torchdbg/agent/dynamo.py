"""Keeping torch.compile away from the agent, which can be called from a compiled function."""

import sys
from types import ModuleType
from typing import Any

from .plumbing import AGENT_FOLDER


def skip_agent(trace_rules: ModuleType) -> None:
    folders = getattr(trace_rules, "SKIP_DIRS", None)
    if isinstance(folders, list) and hasattr(trace_rules, "_recompile_re"):
        folders.append(AGENT_FOLDER)
        trace_rules._recompile_re()


class Paused:
    """While this lasts, nothing that the thread runs is compiled unless it asks to be."""

    def __enter__(self) -> None:
        hooks = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
        self._set_hook: Any = getattr(hooks, "set_eval_frame", None)
        self._hook = self._set_hook and self._set_hook(None)

    def __exit__(self, *_error: object) -> None:
        if self._hook is not None:
            self._set_hook(self._hook)
