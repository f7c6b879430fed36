"""What starts in a Python that torchdbg launched: the recorder, and the parts asked for."""

import importlib
import json
import os
from collections.abc import Callable

from . import dynamo
from .exceptions import Uncaught
from .hooks import ImportWatcher
from .recorder.core import Recorder
from .runtime import Runtime


def prepare() -> Callable[[], None]:
    """All our imports happen here: afterwards our modules are taken out of sys.modules."""
    options = json.loads(os.environ["TORCHDBG_RECORDING"])
    # Each part has a function start(recorder).
    names = ["recorder.loaders", "recorder.ranks", *options["parts"]]
    parts = [importlib.import_module(f".{name}", __package__) for name in names]

    def start() -> None:
        imports, runtime = ImportWatcher(), Runtime(options["runtime"])
        imports.after_import("torch._dynamo.trace_rules", dynamo.skip_agent)
        try:
            recorder = Recorder(options, imports, runtime, Uncaught(runtime, imports))
        except OSError:
            return  # torchdbg has gone, and its folder too.
        for part in parts:
            part.start(recorder)

    return start
