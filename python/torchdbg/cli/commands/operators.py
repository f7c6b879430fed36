"""Commands about operators and torch's C++ files."""

from torchdbg.cli.commands.registry import command, number
from torchdbg.cli.output import say, style
from torchdbg.cli.view import View
from torchdbg.errors import UsageError
from torchdbg.operators.wire import Scope
from torchdbg.process.core_file import require_live
from torchdbg.render import places
from torchdbg.render.calls import signature
from torchdbg.session import reloading
from torchdbg.session.breakpoints import describe


@command("watch", "EXPRESSION", takes="expression")
def _watch(view: View, expression: str) -> None:
    """Stop when an element of a tensor changes, and name what wrote it.

      watch x[0, 3]    a few elements: it stops at the very instruction, whoever writes
      watch x          more: it stops as the operator that wrote them ends

    It is the memory that is watched, so writes through any view count. `delete` ends it.
    """
    if not expression:
        raise UsageError("use `watch EXPRESSION`, as in `watch x` or `watch x[0, 3]`")
    made = view.session.add_watch(expression, view.evaluate(expression).value, view.pid)
    by_operator = made.number in view.process.placement.watches.by_operator
    say(describe(made), ", checked around each operator that is given it" * by_operator)


@command("why", "[NUMBER]")
def _why(view: View, text: str) -> None:
    """Say why a breakpoint has not been hit so far, or each that has not."""
    session = view.session
    table = session.breakpoints
    chosen = [table.get(number(text, "the breakpoint"))] if text else table.all
    for each in chosen:
        if not each.hits:
            say(session.explainer.so_far(each, session.main))
        elif text:
            say(f"{describe(each)} has been hit {each.hits} time{'s' * (each.hits > 1)}.")
    if not text and all(each.hits for each in chosen):
        say("Every breakpoint has been hit." if chosen else "There are no breakpoints.")


@command("reload", "[FILE]", takes="location")
def _reload(view: View, name: str) -> None:
    """Compile the C++ files that you have edited, and run them from their next call on.

    They are in the working copy that --source names, or belong to your own extension. If one does
    not compile, its old code goes on running. A header cannot be reloaded.
    """
    session = view.session
    require_live(session.main.pid)
    files = [session.resolver.find_file(name.strip("'\""), view.pid)] if name else []
    for file in reloading.reload(session.processes[view.pid], files):
        say(f"reloaded {file.name}: its next call runs the edit")


def show_calls(view: View) -> None:
    inspector = view.process.inspector
    calls = view.process.placement.watcher.activity(inspector.ident(view.tid)).calls
    calls = tuple(each for each in calls if each.scope is Scope.OPERATOR or each.is_node)
    for call in reversed(calls):
        say(signature(call.title, view.process.values.arguments(call)))
    if calls and (place := calls[0].place):
        say(style(f"({places.place_text(place)})", dim=True))
    if not calls:
        say("This thread is in no operator that began after the first breakpoint was set.")
