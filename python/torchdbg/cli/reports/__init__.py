"""A report as text, as JSON and as a page."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from torchdbg.cli import output
from torchdbg.cli.destination import opened
from torchdbg.cli.reports.data import as_json
from torchdbg.cli.reports.page import as_page
from torchdbg.cli.reports.text import report_lines
from torchdbg.diagnose.findings import Report
from torchdbg.errors import UsageError

_FORMS = {".json": as_json, ".html": as_page}


def check_names(files: Sequence[Path]) -> None:
    """A slip should not cost a run."""
    for file in files:
        folder = file.resolve().parent
        if file.suffix not in _FORMS:
            raise UsageError(f"--report {file}: give a name that ends in .json or .html")
        if file.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"--report {file}: cannot write a file there. Name another place.")


def deliver(report: Report, stream: TextIO, wants_json: bool, files: Sequence[Path]) -> None:
    """The text comes first, so that a file that cannot be written loses nothing."""
    if wants_json:
        output.write(sys.stdout, as_json(report))
    else:
        for line in report_lines(report):
            output.write(stream, *line)
    for file in files:
        save(report, file)


def save(report: Report, file: Path) -> None:
    with opened(file) as destination:
        destination.write(_FORMS[file.suffix](report) + "\n")
