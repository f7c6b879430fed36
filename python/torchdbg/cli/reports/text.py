"""A report for the terminal."""

import linecache
from collections.abc import Iterator

from torchdbg.cli.output import safe, style
from torchdbg.cli.render_stack import Line, stack_lines
from torchdbg.diagnose.findings import Bars, Exhibit, Finding, Frames, Quote, Report, Table
from torchdbg.render.places import short_path
from torchdbg.render.text import amount, one_line

_INDENT = "   "
_BAR_WIDTH = 30
_MOST_LINES = 40


def report_lines(report: Report) -> Iterator[Line]:
    """There are none for a healthy run that has nothing to show."""
    for exhibit in report.exhibits:
        yield ("",)
        yield from exhibit_lines(exhibit)
    if count := len(report.findings):
        yield ("",)
        yield (style(f"torchdbg: {count} finding{'s' * (count > 1)}", bold=True),)
    for number, finding in enumerate(report.findings, 1):
        yield ("",)
        yield style(f"{number}. ", bold=True), style(one_line(finding.summary), fg="red", bold=True)
        yield from ((_INDENT, *line) if any(line) else line for line in _body(finding))
    for note in report.notes:
        yield (style(f"torchdbg: {note}", fg="yellow"),)


def _body(finding: Finding) -> Iterator[Line]:
    places = [one_line(f"{short_path(each.file)}:{each.line}") for each in finding.locations]
    for place, each in zip(places, finding.locations, strict=True):
        code = linecache.getline(each.file, each.line).strip()[:120]
        note = style(f"  <- {one_line(each.note)}" * bool(each.note), fg="yellow")
        yield style(place.ljust(max(map(len, places))), fg="cyan"), "  ", code, note
    for exhibit in finding.exhibits:
        if lines := list(exhibit_lines(exhibit)):
            yield ("",)
            yield from lines
    yield ("",)
    yield style("Try: ", bold=True), finding.advice
    if finding.command:
        yield "     ", finding.command


def exhibit_lines(exhibit: Exhibit) -> Iterator[Line]:
    match exhibit:
        case Frames(_, stack):
            lines = list(stack_lines(stack, False, lambda _: None))
        case Table(_, columns, rows):
            lines = _table(columns, rows)
        case Bars(_, unit, bars):
            most = max((value for _, value in bars), default=0) or 1
            drawn = [
                (label, f"{amount(value)} {unit}", "#" * round(_BAR_WIDTH * value / most))
                for label, value in bars
            ]
            lines = _table((), tuple(drawn))
        case Quote(_, text):
            lines = [(line,) for line in text.splitlines()]
        case _:
            return
    if len(lines) > _MOST_LINES + 1:
        gap = style(f"... {len(lines) - _MOST_LINES} more lines, which --report keeps", dim=True)
        lines[_MOST_LINES * 3 // 4 : -_MOST_LINES // 4] = [(gap,)]
    yield (style(one_line(exhibit.title), bold=True),)
    yield from (("  ", *line) for line in lines)


def _table(columns: tuple[str, ...], rows: tuple[tuple[str, ...], ...]) -> list[Line]:
    cells = [[safe(one_line(cell)) for cell in row] for row in (columns, *rows) if any(row)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return [(style(line, dim=any(columns) and not at),) for at, line in enumerate(lines)]
