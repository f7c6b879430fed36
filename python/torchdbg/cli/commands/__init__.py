"""The prompt's commands. Importing a module of them registers its commands."""

from torchdbg.cli.commands import breaking, data, general, navigation, operators, processes, running
from torchdbg.cli.commands.registry import find, split
from torchdbg.cli.output import error, say, unexpected
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError
from torchdbg.session.python_stops import StoppedMeanwhile

__all__ = [
    "breaking",
    "data",
    "execute",
    "general",
    "navigation",
    "operators",
    "processes",
    "running",
]


def execute(view: View, line: str) -> bool:
    """Run one line, show what came of it, and return whether it succeeded."""
    try:
        word, argument = split(line)
        try:
            if line.strip() and not word.startswith("#"):
                command = find(word)
                if argument and not command.usage:
                    raise TorchdbgError(f"{command.names[0]} takes no argument")
                command.run(view, argument)
        except StoppedMeanwhile as stopped:
            say(f"({stopped})")
        finally:
            view.follow()
    except TorchdbgError as problem:
        error(str(problem))
        return False
    except BrokenPipeError:
        raise
    except Exception as problem:  # noqa: BLE001 - a fault of ours should not cost the session
        unexpected(problem)
        return False
    return True
