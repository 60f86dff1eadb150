"""A control stream cut into records, and the one place that its errors and notes come from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pkdsl.errors import ModelError, PlacedError

LARGEST_STREAM = 1_000_000
"""Bytes. Control streams with a thousand lines of code are a twentieth of this."""
MOST_REFUSALS = 50
TRANSLATED = """PROBLEM INPUT DATA SUBROUTINES MODEL ABBREVIATED PK PRED DES ERROR THETA OMEGA SIGMA
    ESTIMATION COVARIANCE SIMULATION TABLE BIND MIXTURE INFN CONTR PRIOR THETAP THETAPV OMEGAP
    OMEGAPD SIGMAP SIGMAPD"""
SKIPPED = "SIZES SCATTERPLOT TOL ETAS PHIS ANNEAL CHAIN WARNINGS DEFAULT FORMAT"
"""They steer NONMEM's search, or concern its arrays and its output."""
REFUSED = {
    "AES": "algebraic equations",
    "AESINITIAL": "algebraic equations",
    "MSFI": "estimates from a model specification file; write them in $THETA, $OMEGA and $SIGMA",
    "LEVEL": "levels of random effects above the subject",
    "DESIGN": "optimal design",
    "SUPERPROBLEM": "superproblems",
    "INCLUDE": "included files; paste the file's text in its place",
    "OMIT": "template matching",
    "INDEX": "index arrays",
    "RCOV": "a covariance matrix from a file",
    **dict.fromkeys(["THETAI", "THETAR"], "transformed thetas"),
    **dict.fromkeys(["OLKJDF", "OVARF", "SLKJDF", "SVARF", "TTDF"], "priors other than NWPRI's"),
}
_NAMES = (*TRANSLATED.split(), *SKIPPED.split(), "NONPARAMETRIC", *REFUSED)
_ALIASES = {
    "INFILE": "DATA",
    "SUBS": "SUBROUTINES",
    "ESTM": "ESTIMATION",
    "ESTIMATE": "ESTIMATION",
    "COVR": "COVARIANCE",
    "SIML": "SIMULATION",
    "SIMULATE": "SIMULATION",
    "THTA": "THETA",
    "THETAS": "THETA",
    "OMEGAS": "OMEGA",
    "SIGMAS": "SIGMA",
    "TABLES": "TABLE",
    "SCATTERGRAMS": "SCATTERPLOT",
    "SCATTERPLOTS": "SCATTERPLOT",
    "SCATTERS": "SCATTERPLOT",
    "PK": "PK",
    "THI": "THETAI",
    "THR": "THETAR",
}
_START = re.compile(r"\s*\$([A-Za-z]*)")


class Line(NamedTuple):
    number: int
    text: str
    comment: str | None
    """What follows the first `;`."""


class Record(NamedTuple):
    name: str
    """In full and in upper case, without the `$`."""
    lines: list[Line]
    above: tuple[str, ...] = ()
    """The comments that head the record."""

    @property
    def line(self) -> int:
        return self.lines[0].number


@dataclass
class Stream:
    """The first problem of a control stream, and the notes gathered while translating it."""

    path: Path
    records: list[Record] = field(default_factory=list)
    preamble: list[Line] = field(default_factory=list)
    source: list[str] = field(default_factory=list)
    notes: dict[tuple[int, str], None] = field(default_factory=dict)
    """Each with its line, or 0."""
    unused: dict[str, dict[str, None]] = field(default_factory=dict)
    """By record, what only steers NONMEM's search or its output."""
    refusals: set[tuple[int, str]] = field(default_factory=set)
    """Each with its line. The translation goes on where it can, to find them all."""

    def named(self, name: str) -> list[Record]:
        return [record for record in self.records if record.name == name]

    def lines_of(self, name: str) -> Iterator[Line]:
        return (line for record in self.named(name) for line in record.lines)

    def note(self, line: int, message: str) -> None:
        self.notes[line, message] = None

    def skip(self, record: str, *options: str) -> None:
        self.unused.setdefault(record, {}).update(dict.fromkeys(options))

    def all_notes(self) -> tuple[str, ...]:
        """Each with its place, and last a single one for all that is not used."""
        notes = sorted(self.notes, key=lambda note: note[0])
        if self.unused:
            listed = "; ".join(" ".join([name, *words]) for name, words in self.unused.items())
            notes.append((0, f"not used, since pkdsl has its own search and output: {listed}"))
        return tuple(f"{self.place(line)}: {message}" for line, message in notes)

    def place(self, line: int) -> str:
        return f"{self.path}:{line}" if line else str(self.path)

    def error(self, line: int, cause: str, advice: str = "") -> PlacedError:
        parts = [f"{self.place(line)}: error: {cause}"]
        if line:
            parts.append(f"{line:5} | {self.source[line - 1].strip()[:160]}")
        return PlacedError("\n".join([*parts, f"help: {advice}"] if advice else parts), line, cause)

    def refuse(self, line: int, what: str) -> None:
        self.refusals.add((line, what))

    def refusal(self, line: int, what: str) -> ModelError:
        """For what the translation cannot go on from."""
        self.refuse(line, what)
        return self.refused()

    def refused(self) -> ModelError:
        """The error that lists all refusals so far."""
        errors = [self.error(n, f"pkdsl cannot translate {x}") for n, x in sorted(self.refusals)]
        them = "them" if errors[1:] else "it"
        advice = f"leaving {them} out would change the numbers; rewrite the model without {them}"
        message = "\n".join([*map(str, errors[:MOST_REFUSALS]), f"help: {advice}"])
        return PlacedError(message, errors[0].line, errors[0].cause)


def read_stream(path: Path) -> Stream:
    stream = Stream(path)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(LARGEST_STREAM + 1)
    except (OSError, ValueError) as error:
        raise stream.error(0, f"cannot read the control stream: {error}") from None
    if len(text) > LARGEST_STREAM:
        raise stream.error(0, f"a control stream may have at most {LARGEST_STREAM:,} characters")
    stream.source = re.sub(r"[\x00-\x09\x0b-\x1f\x85\u2028\u2029]", " ", text).split("\n")
    _cut(stream)
    for record in stream.records:
        # A byte that is not UTF-8 was read as U+FFFD. It is harmless in a comment or the title.
        for line in record.lines if record.name != "PROBLEM" else ():
            if "\ufffd" in line.text:
                raise stream.error(line.number, "this is not UTF-8 text", "save it as UTF-8")
        if record.name in REFUSED:
            stream.refuse(record.line, f"${record.name} ({REFUSED[record.name]})")
        if record.name in SKIPPED.split():
            stream.skip(f"${record.name}")
        if record.name == "NONPARAMETRIC":
            stream.note(record.line, "$NONPARAMETRIC is skipped: pkdsl has no such step")
    return stream


def _cut(stream: Stream) -> None:
    lines = stream.preamble
    for number, text in enumerate(stream.source, start=1):
        if start := _START.match(text):
            name = _full_name(stream, start[1].upper(), number)
            if name == "PROBLEM" and stream.named(name):
                stream.note(number, "only the first $PROBLEM is translated; the rest is skipped")
                return
            above = _take_heading(lines) if stream.records else ()
            lines, text = [], text[start.end() :]
            stream.records.append(Record(name, lines, above))
        code, semicolon, comment = text.partition(";")
        lines.append(Line(number, code, comment.rstrip() if semicolon else None))


def _take_heading(lines: list[Line]) -> tuple[str, ...]:
    """Remove the comments that stand directly above a record from the lines of the one before."""
    comments = []
    while len(lines) > 1 and not lines[-1].text.strip() and lines[-1].comment is not None:
        comments.append(lines.pop().comment or "")
    return tuple(filter(None, reversed(comments)))


def _full_name(stream: Stream, written: str, line: int) -> str:
    """A record's name may be cut short to three letters."""
    if written in _ALIASES:
        return _ALIASES[written]
    for name in _NAMES:
        if len(written) >= 3 and name.startswith(written):
            return name
    raise stream.error(line, f"${written[:40]} is not a NONMEM record", "check its spelling")
