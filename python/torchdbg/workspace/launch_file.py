"""A workspace's launch.json, and the configurations in it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.workspace import files
from torchdbg.workspace.document import Document
from torchdbg.workspace.jsonc import Malformed

LIST = "configurations"


def path_in(workspace: Path) -> Path:
    return workspace / ".vscode" / "launch.json"


def index_of(document: Document, name: str) -> int | None:
    for index, each in enumerate(document.root.value.get(LIST, [])):
        if isinstance(each, dict) and each.get("name") == name:
            return index
    return None


def read(path: Path) -> Document:
    with _explained(path, "read"):
        return _checked(files.read(path)[0])


@contextlib.contextmanager
def edited(path: Path) -> Iterator[Document]:
    """The file is written only if the document has changed."""
    with _explained(path, "update"), files.locked(path):
        text, encoding = files.read(path)
        document = _checked(text)
        yield document
        if document.text != text:
            files.write(path, document.text, encoding)


def _checked(text: str) -> Document:
    document = Document(text)
    if not isinstance(document.root.value, dict):
        raise Malformed(text, document.root.start, f'expected an object that has "{LIST}"')
    listed = document.root.get(LIST)
    if listed and not isinstance(listed.value, list):
        raise Malformed(text, listed.start, f'"{LIST}" must be an array')
    return document


@contextlib.contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except (Malformed, UnicodeError) as error:
        raise TorchdbgError(
            f"{path}, {error}. The file was left alone: mend it, and run the command again."
        ) from error
    except OSError as error:
        raise TorchdbgError(f"cannot {verb} {path}: {error.strerror}") from error
