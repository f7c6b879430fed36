"""A report as one HTML page, with no script and nothing to fetch."""

import base64
import html
import itertools
import linecache
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchdbg.diagnose.findings import (
    Bars,
    Exhibit,
    Finding,
    Frames,
    Location,
    Picture,
    Quote,
    Report,
    Table,
)
from torchdbg.render.places import place
from torchdbg.render.text import amount, escaped
from torchdbg.stack.folding import INTERPRETER
from torchdbg.stack.frames import Frame, Stack

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CONTEXT = 2
_SHORT = 26


class _Markup(str):
    """Our own HTML. Any other text is escaped on its way into a tag."""


def _tag(name: str, *inside: str, **attributes: str) -> _Markup:
    opening = "".join(f' {k.strip("_")}="{html.escape(escaped(v))}"' for k, v in attributes.items())
    body = "".join(e if isinstance(e, _Markup) else html.escape(escaped(e)) for e in inside)
    return _Markup(f"<{name}{opening}>" + f"{body}</{name}>" * (name not in ("img", "meta")))


def as_page(report: Report) -> str:
    command, count = shlex.join(report.command), len(report.findings)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        _Markup('<meta name="viewport" content="width=device-width">'),
        _tag("title", f"torchdbg: {command}"),
        _tag("style", _Markup(Path(__file__).with_name("page.css").read_text())),
    )
    body = _tag(
        "body",
        _tag("h1", f"{count or 'No'} finding{'s' * (count != 1)}"),
        _tag("p", _tag("code", command), f" ended with status {report.status}"),
        *(_tag("p", note, class_="note") for note in report.notes),
        *map(_finding, report.findings),
        *(_tag("section", *_exhibit(each)) for each in report.exhibits),
    )
    return "<!doctype html>\n" + _tag("html", head, body, lang="en")


def as_frame(report: Report) -> str:
    """For a notebook, whose own styles the page must not change."""
    style = "width:100%;height:40rem;border:0"
    return _tag("iframe", srcdoc=as_page(report), sandbox="", style=style, title="torchdbg")


def _finding(finding: Finding) -> _Markup:
    return _tag(
        "article",
        _tag("span", finding.kind, class_="kind"),
        _tag("h2", finding.summary),
        _tag("p", _tag("b", "Try: "), finding.advice),
        *([_tag("pre", finding.command)] if finding.command else []),
        *(part for each in finding.locations for part in _location(each)),
        *(part for each in finding.exhibits for part in _exhibit(each)),
    )


def _location(location: Location) -> Iterator[_Markup]:
    yield _tag("h3", _tag("code", f"{location.file}:{location.line}"), " ", location.note)
    numbers = range(max(location.line - _CONTEXT, 1), location.line + _CONTEXT + 1)
    lines = [
        _tag("mark" if number == location.line else "span", f"{number:5}  {text[:300].rstrip()}\n")
        for number in numbers
        if (text := linecache.getline(location.file, number))
    ]
    if lines:
        yield _tag("pre", *lines)


def _exhibit(exhibit: Exhibit) -> Iterator[_Markup]:
    yield _tag("h3", exhibit.title)
    match exhibit:
        case Frames(_, stack):
            yield _tag("div", *_stack(stack), class_="stack")
        case Table(_, columns, rows):
            head = [_row("th", columns)] if any(columns) else []
            yield _tag("table", *head, *(_row("td", row) for row in rows))
        case Bars(_, unit, bars):
            most = max((value for _, value in bars), default=0) or 1
            drawn = (
                (label, f"{amount(value)} {unit}", _tag("div", style=f"width:{value / most:.1%}"))
                for label, value in bars
            )
            yield _tag("table", *(_row("td", each) for each in drawn), class_="bars")
        case Quote(_, text):
            yield _tag("pre", text)
        case Picture(title, png):
            data = base64.b64encode(png).decode()
            yield _tag("img", src=f"data:image/png;base64,{data}", alt=title)


def _row(cell: str, texts: Iterable[str]) -> _Markup:
    """Only long cells wrap."""
    cells = (_tag(cell, text, class_="short" * (len(text) <= _SHORT)) for text in texts)
    return _tag("tr", *cells)


def _stack(stack: Stack) -> Iterator[_Markup]:
    frames = [each for each in stack.frames if each.fold != INTERPRETER]
    for is_folded, group in itertools.groupby(frames, lambda frame: bool(frame.fold)):
        run = list(group)
        if is_folded:
            kinds = ", ".join(dict.fromkeys(str(each.fold) for each in run))
            yield _tag("details", _tag("summary", f"{kinds}: {len(run)}"), *map(_frame, run))
        else:
            yield from map(_frame, run)
    yield from (_tag("p", problem, class_="note") for problem in stack.problems)


def _frame(frame: Frame) -> _Markup:
    language = _tag("span", "py" if frame.is_python else "C++", class_="language")
    return _tag("div", language, frame.function, " ", _tag("span", place(frame), class_="place"))
