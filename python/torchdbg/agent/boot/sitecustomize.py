"""Starts the agent in a Python that torchdbg launched, then runs the user's own sitecustomize.

Every Python below the script inherits this through PYTHONPATH, so its syntax suits them all.
"""

import os
import sys


def _start_agent(package):
    # type: (str) -> None
    known = set(sys.modules)
    try:
        import importlib.util

        name = "_torchdbg_agent"
        spec = importlib.util.spec_from_file_location(name, os.path.join(package, "__init__.py"))
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        start = importlib.import_module(name + ".start").prepare()
    finally:
        # The script's folder is not on the path yet, and may have a `json` or `token` of its own.
        for module in set(sys.modules) - known:
            del sys.modules[module]
    start()


def _main():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        # The import that brought us here expects to find a module under this name.
        sys.modules.setdefault("sitecustomize", ours)
        launched = os.environ.get("TORCHDBG_LAUNCHER") == str(os.getppid())
        if launched:
            os.environ["TORCHDBG_PYTHON"] = sys.prefix + sys.version
        if os.environ.get("TORCHDBG_PYTHON") == sys.prefix + sys.version:
            os.environ.pop("TORCHDBG_LAUNCHER", None)
            _start_agent(os.path.dirname(here))


_main()
