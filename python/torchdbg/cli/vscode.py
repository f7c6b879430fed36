"""`torchdbg vscode`."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import sys
from pathlib import Path

from torchdbg.cli.output import error, say
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.mi import find_gdb
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import debug_info
from torchdbg.source.tree import SourceTree
from torchdbg.workspace import editors, elevation, launch_file
from torchdbg.workspace.configurations import LAUNCH, WAITING, Paths, configurations
from torchdbg.workspace.merge import Outcome, merge
from torchdbg.workspace.record import Record


@dataclasses.dataclass(frozen=True)
class Options:
    python: str | None
    source: Path | None
    install: bool
    editor: str | None
    reset: bool


def set_up(workspace: Path, options: Options) -> int:
    programs = editors.find(options.editor) if options.install else []
    path = launch_file.path_in(workspace)
    launch_file.read(path)  # A slip in it should not cost a wait.
    earlier = Record() if options.reset or not path.exists() else Record.load(workspace)
    choices, torch = _choose(options, earlier)
    ours = configurations(_paths(workspace, choices, torch))
    try:
        path.parent.mkdir(exist_ok=True)
    except OSError as problem:
        raise TorchdbgError(f"cannot make the folder {path.parent}: {problem.strerror}") from None
    with launch_file.edited(path) as document:
        outcome = merge(document, ours, earlier.configurations, options.reset)
    dataclasses.replace(choices, configurations=ours).save(workspace)
    _report(path, outcome)

    status = _install(programs) if options.install else 0
    say(
        f'Open a script, choose "{LAUNCH}" in Run and Debug, and press F5.\n'
        f'For cppdbg, run `torchdbg attach --wait SCRIPT`, and start "{WAITING}".'
    )
    if warning := elevation.warning():
        say(warning)
    return status


def _choose(options: Options, earlier: Record) -> tuple[Record, TorchInstall | None]:
    """The last run's options hold until others are given."""
    last = _if_there(earlier.python)
    chosen = options.python or (last if earlier.is_chosen else None)
    interpreter, package = Interpreter.choose(chosen), None
    try:
        package = interpreter.torch_package()
    except TorchdbgError as problem:
        if chosen or isinstance(problem, Cancelled):
            raise
    if last and not (chosen or package):
        interpreter = Interpreter.choose(last)
        package = interpreter.torch_package()
    python = str(interpreter.path) if chosen or package else None
    source = str(options.source.absolute()) if options.source else _if_there(earlier.source)
    torch = TorchInstall(package, interpreter) if package else None
    return Record(python, bool(chosen), source), torch


def _if_there(path: str | None) -> str | None:
    return path if path and os.path.exists(path) else None


def _paths(workspace: Path, choices: Record, torch: TorchInstall | None) -> Paths:
    gdb, program = Path(find_gdb()).absolute(), Interpreter.choose(choices.python).path
    source = Path(choices.source) if choices.source else None
    tree = SourceTree.open(source) if source else None
    if torch is None:
        editors_own = "The editor's selected one will be used, but not by cppdbg. "
        say(
            f"{program} has no torch. {editors_own * (choices.python is None)}"
            "Name the interpreter that has with `torchdbg vscode --python PATH`."
        )
    else:
        say(f"using {program} (torch {torch.version})")
        if tree:
            tree.check(torch)
        else:
            with contextlib.suppress(TorchdbgError):
                tree = SourceTree.fetched(torch)
        if tree is None:
            fetch = shlex.join(["torchdbg", "source", "fetch", "--python", str(program)])
            say(f"C++ lines need torch's source: run `{fetch}`, and then this command again.")
    python = program if choices.python else None
    root = source or (tree.root if tree else None)
    has_cuda = bool(torch and torch.library_path("libtorch_cuda.so"))
    built_in = debug_info.built_in(torch) if torch else None
    return Paths(workspace, _own_command(), gdb, program, python, source, root, has_cuda, built_in)


def _own_command() -> Path:
    # The second is for `python -m torchdbg`.
    for each in (sys.argv[0], Path(sys.executable).with_name("torchdbg"), "torchdbg"):
        if Path(each).suffix != ".py" and (found := shutil.which(each)):
            return Path(found).absolute()
    raise TorchdbgError("the editor needs the `torchdbg` command: put its folder on the PATH")


def _report(path: Path, outcome: Outcome) -> None:
    say(f"wrote {path}" if outcome.added or outcome.updated else f"{path} is unchanged")
    for verb, names in (("added", outcome.added), ("updated", outcome.updated)):
        for name in names:
            say(f'  {verb} "{name}"')
    for name, keys in outcome.kept.items():
        say(f'  kept your changes to {", ".join(keys)} in "{name}"')
    if outcome.kept:
        say("`torchdbg vscode --reset` writes torchdbg's configurations afresh, and no others.")


def _install(programs: list[str]) -> int:
    installed = False
    for program in programs:
        try:
            editors.install(program)
        except Cancelled:
            raise
        except TorchdbgError as problem:
            error(str(problem))
        else:
            installed = True
            say(f"installed the extension with {program}. Reload any window that is open.")
    if not programs:
        say(f"No editor was found ({', '.join(editors.NAMES)}); --editor PROGRAM names another.")
    if not installed:
        say(
            'To install the extension by hand, run "Extensions: Install from VSIX..." '
            f"in the editor, and pick\n  {editors.EXTENSION}"
        )
    return 1 if programs and not installed else 0
