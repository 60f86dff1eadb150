"""`$ABBREVIATED`: replacements in the code, and names for subscripts."""

import re
from dataclasses import dataclass, field

from pkdsl.nonmem.stream.code import LONGEST_STATEMENT
from pkdsl.nonmem.stream.listing import MOST_PARAMETERS
from pkdsl.nonmem.stream.options import Option, note_unused, record_options
from pkdsl.nonmem.stream.records import Stream

MOST_REPLACEMENTS = 1000
_SIDE = r"""(?:"[^"]*"|'[^']*'|[^\s=(]+(?:\s*\([^()]*\))?)"""
_REPLACE = re.compile(rf"\bREPL\w*\s+({_SIDE})\s*=\s*({_SIDE})", re.IGNORECASE)
_INTEGER = re.compile(r"\b(?:INTEGER|DOWHILE)\s+([A-Z]\w*)", re.IGNORECASE)
_SUBSCRIPTS = re.compile(r"(THETA|ETA|EPS|ERR)\s*\((.*)\)", re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,4})(?:(?:TO|:)(\d{1,4})(?:BY(-?[1-9]\d{0,3}))?)?", re.ASCII)


@dataclass
class Abbreviations:
    stream: Stream
    labels: dict[str, str] = field(default_factory=dict)
    """`THETA(CL)`, as written, to `THETA(4)`."""
    selections: dict[str, list[str | None]] = field(default_factory=dict)
    """`ETA(OCC_CL)` to the key that each value of the data item selects, from 1."""
    texts: list[tuple[re.Pattern[str], str]] = field(default_factory=list)
    integers: set[str] = field(default_factory=set)
    protect: bool = False

    def replace(self, text: str, line: int) -> str:
        for pattern, replacement in self.texts:
            if len(pattern.findall(text)) * len(replacement) + len(text) > 2 * LONGEST_STATEMENT:
                raise self.stream.error(line, "$ABBR REPLACE makes this statement too long")
            text = pattern.sub(replacement.replace("\\", r"\\"), text)
        return text

    def add(self, left: str, right: str, line: int) -> None:
        written, meant = _SUBSCRIPTS.fullmatch(left), _SUBSCRIPTS.fullmatch(right)
        if not (written and meant):
            ending = r"(?!\w)" if re.search(r"\w$", left) else ""
            pattern = re.compile(rf"(?<!\w){re.escape(left)}{ending}", re.IGNORECASE)
            self.texts.append((pattern, right))
            return
        kind = written[1].upper().replace("ERR", "EPS")
        labels = written[2].replace(" ", "").split(",")
        target = meant[1].upper().replace("ERR", "EPS")
        keys = [f"{target}({n})" if n else None for n in self._numbers(meant[2], line)]
        if len(labels) == len(keys) and None not in keys:
            pairs = zip(labels, keys, strict=True)
            self.labels.update({f"{kind}({label})": str(key) for label, key in pairs})
        elif len(labels) == 1:
            self.selections[f"{kind}({labels[0].upper()})"] = keys
        else:
            raise self.stream.error(line, "the two sides of REPLACE have different lengths")

    def _numbers(self, text: str, line: int) -> list[int]:
        numbers: list[int] = []
        for part in filter(None, text.replace(" ", "").upper().split(",")):
            if not (match := _RANGE.fullmatch(part)) or len(numbers) > MOST_PARAMETERS:
                raise self.stream.error(line, f"{part[:40]!r} is not a subscript or a range")
            first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
            if step < 0:
                first, last = max(first, last), min(first, last)
            direction = 1 if last >= first else -1
            numbers += range(first, last + direction, direction * abs(step))
        return numbers


def read_abbreviations(stream: Stream) -> Abbreviations:
    abbreviations = Abbreviations(stream)
    options: list[Option] = []
    count = 0
    for record in stream.named("ABBREVIATED"):
        rest = []
        for line in record.lines:
            if len(line.text) > LONGEST_STATEMENT // 10 or count > MOST_REPLACEMENTS:
                raise stream.error(line.number, "$ABBR is too long")
            for left, right in _REPLACE.findall(line.text):
                abbreviations.add(left.strip("'\""), right.strip("'\""), line.number)
                count += 1
            abbreviations.integers.update(_INTEGER.findall(line.text.upper()))
            rest.append(line._replace(text=_REPLACE.sub("", line.text)))
        options += record_options(stream, record._replace(lines=rest))
    for option in options:
        if any(option.key.means(word) for word in ("REPLACE", "FUNCTION", "VECTOR")):
            stream.refuse(option.key.line, f"$ABBR {option.key.upper}")
    abbreviations.protect = any(option.key.means("PROTECT") for option in options)
    unused = [option for option in options if not option.key.means("PROTECT")]
    note_unused(stream, "ABBREVIATED", unused)
    return abbreviations
