"""Cuts a model's text into blocks, and each block into logical lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pkdsl.language import hints
from pkdsl.language.diagnostics import Report, Span, suggestion

REPEATABLE = ("INPUT", "IGNORE", "DOSE", "THETA", "OMEGA", "SIGMA", "PRIOR", "UNITS")
SINGLE = (
    *("PROBLEM", "COMPARTMENTS", "MIXTURE", "PK", "DES", "ERROR"),
    *("TABLE", "ESTIMATION", "WEIGHTS"),
)

_TYPOGRAPHY = str.maketrans("\u2212\u2013\u201c\u201d\u2018\u2019", "--\"\"''")
_STRING = r""""[^"\n]*"|'[^'\n]*'"""
_QUOTED_OR_COMMENT = re.compile(rf"{_STRING}|[\u201c\u2018][^\n;]{{0,200}}?[\u201d\u2019]|(;.*)")
_HEADER = re.compile(r"^[^\S\n]*(\$(\w*))", re.MULTILINE)
_OPEN_END = re.compile(r"([-+*/^=<>,&~]|\b(and|or|not)|\.[a-z]{2,3}\.)$", re.IGNORECASE)
_NEW_STATEMENT = re.compile(
    r"(if|else|elseif|endif|end\s+if)\b|(?!(hidden|act)\b)\w+\s*(\(\s*\w+\s*\)\s*)?=(?!=)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Line(Span):
    """A statement, with comments and continuation marks turned into as many spaces."""

    code: str


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    header: Span
    lines: tuple[Line, ...]


def split(report: Report) -> list[Section]:
    """The blocks of `report.text`, in the text's order."""
    text = report.text
    headers = list(_HEADER.finditer(text))
    starts = [*(header.start() for header in headers), len(text)]
    stray = next(_physical_lines(text, 0, starts[0]), None)
    if stray:
        remedy = "a block starts with $NAME, such as $PROBLEM, and a comment with ;"
        report.add(stray, "this line is in no block", remedy)
        report.excuse(text[: starts[0]])
    sections = []
    first: dict[str, Span] = {}
    for header, end in zip(headers, starts[1:], strict=True):
        place = Span(*header.span(1))
        name = _block_name(header[2], place, report)
        if name is None:
            report.excuse(text[place.start : end])
            continue
        if first.setdefault(name, place) != place and name in SINGLE:
            remedy = f"join it to the one on line {report.line(first[name])}"
            report.add(place, f"a model has only one ${name}", remedy)
        lines = list(_physical_lines(text, place.end, end))
        joined = lines if name == "PROBLEM" else _logical_lines(lines)
        sections.append(Section(name, place, tuple(joined)))
    return sections


def _block_name(word: str, place: Span, report: Report) -> str | None:
    """The block that is meant, even where its name is cut short."""
    name = word.upper()
    if name in REPEATABLE + SINGLE:
        return name

    def resembles(block: str) -> bool:
        return len(name) >= 3 and (block.startswith(name) or name.startswith(block))

    meant = next(filter(resembles, REPEATABLE + SINGLE), None)
    foreign = next(filter(resembles, hints.BLOCKS), None)
    if meant:
        remedy = f"write ${meant}"
    elif foreign:
        remedy = f"{hints.BLOCKS[foreign]} (pkdsl import converts a NONMEM control stream)"
    else:
        remedy = suggestion(f"${name}", (f"${block}" for block in REPEATABLE + SINGLE))
    report.add(place, f"${word} is not a block", remedy)
    return meant


def blanked(text: str) -> str:
    """The text as the grammar reads it: with spaces for comments and continuation marks."""
    return "\n".join(
        _plain_signs(_without_comment(raw)).removesuffix("&").ljust(len(raw))
        for raw in text.split("\n")
    )


def _without_comment(raw: str) -> str:
    comments = (match.start() for match in _QUOTED_OR_COMMENT.finditer(raw) if match[1])
    return raw[: next(comments, len(raw))].rstrip()


def _physical_lines(text: str, start: int, end: int) -> Iterator[Line]:
    for raw in text[start:end].split("\n"):
        kept = _without_comment(raw)
        if code := kept.lstrip():
            yield Line(start + len(kept) - len(code), start + len(kept), code)
        start += len(raw) + 1


def _logical_lines(lines: list[Line]) -> Iterator[Line]:
    pending: list[Line] = []
    depth = 0
    for line in lines:
        code = _plain_signs(line.code)
        if depth > 0 and _NEW_STATEMENT.match(code):
            # A bracket that was left open must not swallow the statements below it.
            yield _joined(pending)
            pending, depth = [], 0
        pending.append(Line(line.start, line.end, code))
        bare = re.sub(_STRING, "", code)
        depth += bare.count("(") - bare.count(")")
        if depth <= 0 and not _OPEN_END.search(code[-6:]):
            yield _joined(pending)
            pending, depth = [], 0
    if pending:
        yield _joined(pending)


def _plain_signs(code: str) -> str:
    """Undoes a word processor's minus signs and quotes, outside plain strings."""
    return re.sub(rf"({_STRING})|[^\x00-\x7f]", lambda m: m[1] or m[0].translate(_TYPOGRAPHY), code)


def _joined(lines: list[Line]) -> Line:
    ends = [*(line.start for line in lines[1:]), lines[-1].end]
    pieces = (
        line.code.removesuffix("&").ljust(end - line.start)
        for line, end in zip(lines, ends, strict=True)
    )
    return Line(lines[0].start, lines[-1].end, "".join(pieces))
