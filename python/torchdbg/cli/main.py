"""The command line. Each command imports what it needs when it runs, to keep start-up short."""

import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from torchdbg import cancel
from torchdbg.cli import output
from torchdbg.errors import Cancelled, TorchdbgError, UsageError

_python_option = click.option(
    "--python",
    metavar="PATH",
    help="The target's interpreter. Default: the active environment's.",
)
_source_option = click.option(
    "--source",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="PyTorch's source, at the installed version. Default: what `source fetch` got.",
)
_module_option = click.option(
    "-m", "module", metavar="MODULE", help="Run a module in place of a script."
)
_seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    help="Seed Python, NumPy and torch, workers included, and use deterministic algorithms.",
)
_serial_option = click.option(
    "--serial", is_flag=True, help="Run every DataLoader in the main process, with no workers."
)
_report_option = click.option(
    "--report",
    "reports",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Also write the report to a .json or .html file.",
)
_script_argument = click.argument(
    "words", metavar="[SCRIPT] [ARG]...", nargs=-1, type=click.UNPROCESSED
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchdbg-native", prog_name="torchdbg")
def cli() -> None:
    """A mixed Python/C++ debugger for PyTorch."""


class _RunsScript(click.Command):
    """As for python itself, our options end at the script or at `-m MODULE`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, click.Option))
        with_value = {name for each in options if not each.is_flag for name in each.opts}
        position = 0
        while position < len(args) and args[position].startswith("-") and args[position] != "--":
            word = args[position]
            if word.startswith("-m"):
                end = position + (2 if word == "-m" else 1)
                args = [*args[:end], "--", *args[end:]] if end < len(args) else args
                break
            position += 2 if word in with_value else 1
        return super().parse_args(ctx, args)


@cli.command(cls=_RunsScript, context_settings={"allow_interspersed_args": False})
@click.option(
    "-b",
    "--break",
    "locations",
    metavar="LOC",
    multiple=True,
    help="Stop at FILE.cpp:LINE, FILE.py:LINE, a function or an operator; ` if COND` may follow.",
)
@click.option(
    "-x",
    "commands",
    metavar="CMD",
    multiple=True,
    help="Run a prompt command, from the first pause.",
)
@click.option("--batch", is_flag=True, help="After the -x commands, let it run on. No prompt.")
@click.option(
    "--wait",
    is_flag=True,
    help="Pause and print the pid, for another debugger. -b FILE.cpp:LINE gives it that file.",
)
@click.option(
    "--optimised",
    "--optimized",
    is_flag=True,
    help="Compile C++ files for speed and the wheel's own bits, not for stepping.",
)
@click.option(
    "--sample",
    type=click.IntRange(0),
    metavar="INDEX",
    help="Stop in the dataset when a DataLoader loads this index, in whichever process.",
)
@_serial_option
@_seed_option
@click.option("--nan", is_flag=True, help="Stop at an operator that makes a NaN or inf.")
@click.option(
    "--nan-at",
    type=click.IntRange(1, 1 << 62),
    metavar="N",
    help="As --nan, but begin with the one that `run --nan` gave this number.",
)
@click.option("--pid", metavar="PID_OR_NAME", help="Attach to a running process or script.")
@click.option("--core", metavar="FILE", type=click.Path(path_type=Path), help="Open a core file.")
@click.option(
    "--rank",
    "ranks",
    type=click.IntRange(0),
    metavar="N",
    multiple=True,
    help="Have breakpoints only in this rank and its workers.",
)
@click.option(
    "--worker",
    "workers",
    type=click.IntRange(0),
    metavar="N",
    multiple=True,
    help="Have breakpoints only in this worker of each DataLoader.",
)
@_source_option
@_python_option
@_module_option
@_script_argument
def attach(
    locations: tuple[str, ...],
    commands: tuple[str, ...],
    batch: bool,
    wait: bool,
    optimised: bool,
    sample: int | None,
    serial: bool,
    seed: int | None,
    nan: bool,
    nan_at: int | None,
    pid: str | None,
    core: Path | None,
    ranks: tuple[int, ...],
    workers: tuple[int, ...],
    source: Path | None,
    python: str | None,
    module: str | None,
    words: tuple[str, ...],
) -> int:
    """Debug a script, a process that is already running, or a core file."""
    if core is not None and (words or module or wait or locations or pid is not None):
        raise UsageError("a core file cannot run, so --core takes no script, -b, --pid or --wait")
    if pid is not None and (words or module or wait):
        raise UsageError("--pid names a running process, so it takes no script and no --wait")
    if pid is None and core is None and not (words or module):
        raise UsageError("name what to debug: `torchdbg attach SCRIPT`, `-m MODULE` or `--pid PID`")
    if wait and (commands or batch):
        raise UsageError("--wait leaves the script to another debugger: drop -x and --batch")
    if (sample is not None or serial or seed is not None) and not (words or module):
        raise UsageError("--sample, --serial and --seed are for a script that torchdbg starts")
    if wait and sample is not None:
        raise UsageError("--wait leaves the stops to another debugger: drop --sample")
    nan |= nan_at is not None
    if nan and (wait or core is not None):
        raise UsageError("--nan stops a running process at our prompt: drop --wait and --core")
    if (ranks or workers) and (wait or not (words or module)):
        raise UsageError("--rank and --worker need a script that torchdbg starts, without --wait")

    from torchdbg.cli import attach as command
    from torchdbg.process.launch import Script
    from torchdbg.session.narrowing import Narrowing

    narrowing = Narrowing(ranks, workers)
    options = command.Options(
        locations,
        commands,
        batch,
        source,
        python,
        optimised,
        narrowing,
        sample,
        serial,
        seed,
        nan=nan,
        nan_at=nan_at,
    )
    if pid is not None:
        return command.debug_process(pid, options)
    if core is not None:
        return command.debug_core(core, options)
    script = Script.named(module, words)
    if wait:
        from torchdbg.cli.waiting import wait_for_debugger

        return wait_for_debugger(script, options)
    return command.debug_script(script, options)


@cli.command(cls=_RunsScript, context_settings={"allow_interspersed_args": False})
@click.option(
    "--hang",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Explain and end a job that has made no progress for this long.",
)
@click.option("--data", is_flag=True, help="Check every DataLoader's samples and transforms.")
@click.option("--data-trace", is_flag=True, help="--data, printing each transform's in and out.")
@_serial_option
@_seed_option
@click.option("--nan", is_flag=True, help="Find the operator behind the first harmful NaN or inf.")
@_report_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON; the script prints to stderr.")
@_python_option
@_module_option
@_script_argument
def run(module: str | None, words: tuple[str, ...], **options: Any) -> int:
    """Run a script at full speed, and explain what goes wrong."""
    if not (words or module):
        raise UsageError("name what to run: `torchdbg run SCRIPT` or `-m MODULE`")

    from torchdbg.cli import run as command
    from torchdbg.process.launch import Script

    return command.run_script(Script.named(module, words), command.Options(**options))


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "-a", "--all", "everything", is_flag=True, help="Also idle threads and folded frames."
)
@click.option("--python", metavar="PATH", help="Its interpreter. Default: the one that it runs.")
@click.argument("wanted", metavar="PID_OR_CORE")
def stack(as_json: bool, everything: bool, python: str | None, wanted: str) -> int:
    """Show the mixed stacks and tensors of a process and its children, or of a core file.

    A running script's name, such as train.py, stands for its pid.
    """
    from torchdbg.cli import stack as command

    return command.report(wanted, python, as_json, everything)


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@_source_option
@_python_option
@click.argument("operator", metavar="OP")
def where(as_json: bool, source: Path | None, python: str | None, operator: str) -> None:
    """Show an operator's schema, its kernels with their files, and its derivative.

    OP is a name such as aten::mul, aten::mul.Tensor, torch.softmax or SoftmaxBackward0.
    """
    from torchdbg.cli import where as command

    command.report(operator, python, source, as_json)


@cli.command(cls=_RunsScript, context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print JSON; the script prints to stderr.")
@click.option(
    "-o", "--output", "file", metavar="FILE", type=click.Path(path_type=Path), help="Write it here."
)
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Show N levels of operators.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1 << 62),
    default=100_000,
    metavar="N",
    help="Record the first N calls of each process. Default: 100000.",
)
@_source_option
@_python_option
@_module_option
@_script_argument
def trace(
    as_json: bool,
    file: Path | None,
    depth: int | None,
    limit: int,
    source: Path | None,
    python: str | None,
    module: str | None,
    words: tuple[str, ...],
) -> int:
    """Run a script, and show each Python line's operators with their shapes and kernels."""
    if not (words or module):
        raise UsageError("name what to trace: `torchdbg trace SCRIPT` or `-m MODULE`")

    from torchdbg.cli import trace as command
    from torchdbg.process.launch import Script

    as_json = as_json or (file is not None and file.suffix == ".json")
    options = command.Options(as_json, file, depth, limit, source, python)
    return command.trace_script(Script.named(module, words), options)


@cli.command(cls=_RunsScript, context_settings={"allow_interspersed_args": False})
@click.option(
    "--loader",
    metavar="[FILE:]LINE",
    help="The line that makes the loader or loops over it. Default: the one that trains.",
)
@click.option("--workers", metavar="N,N", help="Try these. Default: more, while they gain.")
@click.option("--prefetch", metavar="N,N", help="The prefetch factors to try. Default: 1,2,4.")
@click.option(
    "--repeats",
    type=click.IntRange(1, 100),
    default=3,
    metavar="N",
    help="Trials of each setting. Default: 3.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=0.5,
    metavar="S",
    help="The least that a trial is timed for. Default: 0.5.",
)
@_report_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON; the script prints to stderr.")
@_python_option
@_module_option
@_script_argument
def tune(module: str | None, words: tuple[str, ...], **options: Any) -> int:
    """Measure a script's DataLoader, and advise num_workers and prefetch_factor.

    The script runs once, for about 20 steps, and is then ended.
    """
    if not (words or module):
        raise UsageError("name what to tune: `torchdbg tune SCRIPT` or `-m MODULE`")

    from torchdbg.cli import tune as command
    from torchdbg.process.launch import Script

    return command.tune_script(Script.named(module, words), command.Options(**options))


@cli.group()
def source() -> None:
    """PyTorch's source, which C++ lines need."""


@source.command()
@click.option("--git", "by_git", is_flag=True, help="Use git, even if Debian has the release.")
@click.option("--remote", metavar="URL", help="Use git, with this repository for PyTorch's own.")
@click.option("--mirror", metavar="URL", help="A Debian mirror. Default: the one that apt uses.")
@_python_option
@click.argument("files", metavar="[FILE]...", nargs=-1)
def fetch(
    by_git: bool, remote: str | None, mirror: str | None, python: str | None, files: tuple[str, ...]
) -> None:
    """Download the source of the installed torch, and print its folder.

    Each FILE, such as native/RNN.cpp, adds the submodules whose headers it needs.
    """
    if mirror is not None and (by_git or remote is not None):
        raise UsageError("--mirror is for Debian's archive: drop it, or drop --git and --remote")

    from torchdbg.cli import source as command

    command.fetch(python, files, by_git, remote, mirror)


@cli.command()
@click.option(
    "--profile",
    type=click.Choice(["default", "minimal", "gloo"]),
    default="default",
    help="CPU only with oneDNN and FBGEMM; without those; or with torch.distributed too.",
)
@click.option(
    "--env", "variables", metavar="NAME=VALUE", multiple=True, help="Set a build variable."
)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Default: by memory and cores."
)
@click.option(
    "--dir",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path, file_okay=False),
    help="For its environment, its log and a downloaded source. Default: under XDG's data folder.",
)
@click.option("--python", metavar="PATH", help="The interpreter to make its environment from.")
@click.option("--remote", metavar="URL", help="The git repository to get a tag from.")
@click.option("--clean", is_flag=True, help="First empty the checkout's build folder.")
@click.option("--dry-run", is_flag=True, help="Check, print the variables and commands, and stop.")
@click.argument("source", metavar="[SOURCE]", required=False)
def build(source: str | None, **options: Any) -> None:
    """Make a DEBUG=1 build of PyTorch, in an environment of its own.

    SOURCE is a checkout (default: this folder), a tag such as v2.6.0, or `debian` for Debian's
    source package. After any interruption the same command goes on.
    """
    from torchdbg.cli import build as command

    command.build(source, command.Options(**options))


@cli.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the cache's folder and what it holds, or clear it."""
    from torchdbg.cli import cache as command

    if context.invoked_subcommand is None:
        command.show(as_json)
    elif as_json:
        raise UsageError("--json is for showing the cache: run `torchdbg cache --json` afterwards")


@cache.command()
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
def clear(kinds: tuple[str, ...]) -> None:
    """Remove the entries that no session is using. Source stays unless `source` is named."""
    from torchdbg.cli import cache as command

    command.clear(kinds)


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@_source_option
@_python_option
def doctor(as_json: bool, source: Path | None, python: str | None) -> int:
    """Check gdb, ptrace, the compiler, torch and its source, and print each fix."""
    from torchdbg.cli import doctor as command

    return command.report(python, source, as_json)


@cli.command()
@click.option("--no-install", is_flag=True, help="Only write launch.json.")
@click.option(
    "--editor",
    metavar="PROGRAM",
    help="Install with this. Default: each of code, code-server and codium that is found.",
)
@click.option(
    "--reset", is_flag=True, help="Write torchdbg's configurations afresh, without your changes."
)
@_source_option
@_python_option
def vscode(
    no_install: bool, editor: str | None, reset: bool, source: Path | None, python: str | None
) -> int:
    """Install the VS Code extension, and add configurations to .vscode/launch.json here."""
    if no_install and editor is not None:
        raise UsageError("--editor is what installs the extension: drop it, or drop --no-install")

    from torchdbg.cli import vscode as command

    options = command.Options(python, source, not no_install, editor, reset)
    return command.set_up(Path.cwd(), options)


@cli.command()
def printers() -> None:
    """Print the gdb command that loads the tensor printers, as for ~/.gdbinit."""
    from torchdbg.printers import load_command

    click.echo(os.fsencode(load_command()))


@cli.command()
@click.option(
    "--log",
    metavar="FILE",
    envvar="TORCHDBG_DAP_LOG",
    type=click.Path(path_type=Path),
    help="Append every message to this file, as a line of JSON.",
)
def dap(log: Path | None) -> None:
    """Serve the Debug Adapter Protocol on standard input and output, for an editor."""
    if os.isatty(0):
        raise UsageError(
            "`torchdbg dap` is for an editor to start. Run `torchdbg vscode` to set one up, "
            "or `torchdbg attach SCRIPT` to debug here."
        )

    from torchdbg.dap.server import serve

    serve(log, output.unexpected)


def _exit_on(number: int, _frame: object) -> NoReturn:
    sys.exit(128 + number)


def main() -> NoReturn:
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: cancel.request())
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _exit_on)
    try:
        status = cli.main(prog_name="torchdbg", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except Cancelled:
        status = 128 + signal.SIGINT
    except TorchdbgError as error:
        output.error(str(error))
        status = error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python would fail again as it exits.
        status = 128 + signal.SIGPIPE
    except Exception as error:  # noqa: BLE001 - the last resort
        output.unexpected(error)
        status = 1
    sys.exit(status)
