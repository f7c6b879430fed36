"""Help, settings, listings, and the way out to gdb."""

from collections.abc import Callable

from torchdbg.cli.commands import breaking, data, navigation, operators, processes
from torchdbg.cli.commands.registry import COMMANDS, command, find
from torchdbg.cli.output import say, style
from torchdbg.cli.view import View
from torchdbg.errors import UsageError
from torchdbg.session.events import Catch


def _show_displays(view: View) -> None:
    say("\n".join(f"{key}: {text}" for key, text in view.displays.items()) or "There are none.")


_LISTINGS: dict[str, Callable[[View], None]] = {
    "args": lambda view: data.show_variables(view, arguments=True),
    "breakpoints": breaking.show_all,
    "display": _show_displays,
    "locals": lambda view: data.show_variables(view, arguments=False),
    "operators": operators.show_calls,
    "processes": processes.show_processes,
    "threads": navigation.show_threads,
}


@command("info i", "|".join(_LISTINGS), takes=tuple(_LISTINGS))
def _info(view: View, topic: str) -> None:
    """List the selected frame's variables, or breakpoints, threads, processes and the like."""
    matching = [name for name in _LISTINGS if name.startswith(topic)]
    if len(matching) != 1:
        raise UsageError(f"info takes one of: {', '.join(_LISTINGS)}. For gdb's, `gdb info ...`.")
    _LISTINGS[matching[0]](view)


@command(
    "set", "NAME VALUE", takes=("skip-libraries", "overlays", "uncaught", "on", "off", "optimised")
)
def _set(view: View, text: str) -> None:
    """Change a setting.

    set skip-libraries on|off            whether `step` passes over libraries' Python; on at first
    set overlays optimised|unoptimised   how C++ files are compiled from now on
    set uncaught on|off                  whether an uncaught exception stops; on at first
    """
    match text.split():
        case ["skip-libraries", "on" | "off" as value]:
            view.session.settings.skip_libraries = value == "on"
            view.session.update_breakpoints()
        case ["overlays", "optimised" | "optimized" | "unoptimised" | "unoptimized" as value]:
            view.session.context.lines.optimised = value.startswith("optimi")
        case ["uncaught", "on" | "off" as value]:
            others = view.session.settings.catches - {Catch.UNCAUGHT}
            view.session.settings.catches = others.union([Catch.UNCAUGHT] * (value == "on"))
            view.session.update_breakpoints()
        case _:
            raise UsageError(
                "use `set skip-libraries on|off`, `set overlays optimised|unoptimised` "
                "or `set uncaught on|off`. To assign in Python, `!name = value`."
            )


@command("gdb", "COMMAND")
def _gdb(view: View, text: str) -> None:
    """Give a command to gdb, in the selected thread and frame: `gdb info registers`.

    gdb has no names for torch's functions until `gdb sharedlibrary libtorch_cpu`, which is slow.
    """
    if not text:
        raise UsageError("use `gdb COMMAND`, as in `gdb info registers`")
    with view.running():
        process = view.process
        answer = process.run_gdb_command(text, view.tid, view.index)
        if answer:
            say(answer.removesuffix("\n"))
        view.await_step(process)


@command("help h ?", "[COMMAND]", takes="command")
def _help(_view: View, word: str) -> None:
    """List the commands, or explain one."""
    if word:
        chosen = find(word)
        say(style(f"{chosen.names[0]} {chosen.usage}".strip(), bold=True), "\n", chosen.help)
        if chosen.names[1:]:
            say(f"\nAlso called: {', '.join(chosen.names[1:])}")
        return
    for each in COMMANDS:
        short = min(each.names, key=len)
        name = each.names[0] + f", {short}" * (short != each.names[0])
        say(
            style(f"{name:<13}", bold=True),
            each.help.partition("\n")[0].partition(". ")[0].rstrip("."),
        )
    say("\n`help COMMAND` says more. An empty line repeats a step.")
