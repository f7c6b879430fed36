"""Building overlays and running them, for the tests that go below the command line."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import PROGRAMS, batch
from torchdbg import cache, machine
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall

_DRIVER = """
import json, sys
exec(sys.argv[1])
from toy_patcher import Patcher
before = eval(sys.argv[2])
patcher = Patcher(sys.argv[3])
patcher.switch(True)
print(json.dumps([before, eval(sys.argv[2]), patcher.entered()]))
"""


def workshop(python, source=None, report=print):
    torch = TorchInstall.of(Interpreter.choose(str(python)))
    return Workshop(lambda: torch, source, report)


def empty_cache(python, folder):
    """One with no source and no overlays. It shares the probes, which take a while."""
    TorchInstall.of(Interpreter.choose(str(python))).probe("build")
    (folder / "cache").mkdir(mode=0o700)
    (folder / "cache/probes").symlink_to(cache.folder("probes"))
    return folder / "cache"


def write_job(path, overlays):
    described = [
        {
            "source": str(each.source),
            "library": str(each.library),
            "host": str(each.host),
            "redirects": [(redirect.entry, redirect.target) for redirect in each.redirects],
        }
        for each in overlays
    ]
    Path(path).write_text(json.dumps([machine.jump(0)[:-8].hex(), described]))
    return path


def patcher_environment():
    return os.environ | {"PYTHONPATH": str(PROGRAMS)}


def before_and_after(python, setup, expression, overlays, folder):
    """The expression's value in a fresh process, and then again with the overlays in."""
    command = [python, "-c", _DRIVER, setup, expression, write_job(folder / "job.json", overlays)]
    output = subprocess.check_output(command, env=patcher_environment(), timeout=120)
    before, after, entered = json.loads(output.splitlines()[-1])
    assert set(entered) == {str(each.source) for each in overlays}
    return before, after


def working_copy(source, folder):
    """Its files are links, so change them only with `edit`."""
    return Path(shutil.copytree(source, folder / "pytorch", copy_function=os.link))


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.unlink()
    file.write_text(text.replace(old, new, 1))


def line_after(file, *texts):
    """The number of the line with the last text, each being sought after the one before."""
    whole, position = file.read_text(), 0
    for text in texts:
        position = whole.index(text, position)
    return whole.count("\n", 0, position) + 1


def stop_at_each(python, script, places, *commands, **options):
    """Stops at each place in turn, and checks that the script then prints what it always does.

    A place is a file's name with the texts that lead to a line. The commands run at each stop.
    """
    finder = workshop(python)
    lines = [(name, line_after(finder.files(name)[0], *texts)) for name, *texts in places]
    Path("main.py").write_text(script)
    steps = [step for n, _ in enumerate(lines, 1) for step in ("c", *commands, f"delete {n}")]
    result = batch(python, "main.py", *steps, breaks=[f"{a}:{b}" for a, b in lines], **options)
    assert result.status == 0, result
    for (name, line), reply in zip(lines, result.replies("c"), strict=True):
        assert f"{Path(name).name}:{line}" in reply
    plain = subprocess.check_output([python, "main.py"], text=True)
    assert plain.strip()
    assert result["#"] == plain.rstrip("\n")
    return result
