"""The finished draft as `.pkm` text."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from pkdsl.language.lowering.scope import STANDARD_COLUMNS
from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.printer import Printer, show
from pkdsl.language.syntax.tree import (
    Body,
    Bracket,
    Expression,
    Number,
)
from pkdsl.model.priors import Prior, Quantity, prior_lines
from pkdsl.nonmem.stream.parameters import Block, Parameter, Theta
from pkdsl.nonmem.translation.draft import CLASS, DOSE_TERMS, Draft
from pkdsl.nonmem.translation.naming import Names

Text = tuple[str, int]
"""A line of the model, and the line of the control stream that it comes from, or 0."""
WIDTH = 96
_INDENT = "  "


def write_model(draft: Draft, names: Names, settings: dict[str, str]) -> list[Text]:
    return _Writer(draft, names).lines(settings)


class _Writer:
    def __init__(self, draft: Draft, names: Names) -> None:
        self.draft, self.names = draft, names
        self.labels = {parameter.comment for parameter in draft.parameters}
        self.special: dict[str, dict[str, Expression]] = {}
        """The values of `LAG(1)`, `TABLE(CL)` and the like, by subscript and kind."""
        for statement, _ in dataflow.assignments(draft.statements):
            kind, _, subscript = statement.target[:-1].partition("(")
            if kind in (*DOSE_TERMS, "TABLE", "SHARE") and subscript:
                self.special.setdefault(subscript, {})[kind] = statement.value

    def lines(self, settings: dict[str, str]) -> list[Text]:
        draft, parameters = self.draft, self.draft.parameters
        listed = [self._show(kinds["TABLE"]) for kinds in self.special.values() if "TABLE" in kinds]
        entries = " ".join(f"{key} = {value}" for key, value in settings.items())
        hidden = {f"{k}({subscript})" for subscript, kinds in self.special.items() for k in kinds}
        ending = [*_wrapped("$TABLE", list(dict.fromkeys(listed))), f"$ESTIMATION {entries}"]
        sections = [
            [(text, 0) for text in self._heading()],
            self._section(self._inputs(), "INPUT", "DATA"),
            self._section(self._structure(), "SUBROUTINES", "MODEL", "ABBREVIATED"),
            self._section(self._thetas(parameters.thetas), "THETA"),
            self._section(self._blocks("OMEGA", parameters.omegas), "OMEGA"),
            self._section(self._blocks("SIGMA", parameters.sigmas), "SIGMA"),
            self._section(self._priors(), "PRIOR"),
            self._section(self._mixture(), "CONTR"),
            *(self._block(*item) for item in dataflow.without(draft.code, hidden).items()),
            self._section(ending, "ESTIMATION", "COVARIANCE", "SIMULATION", "TABLE"),
        ]
        return [line for section in sections if section for line in (*section, ("", 0))]

    def _show(self, expression: Expression) -> str:
        return show(expression, self.names)

    def _heading(self) -> list[str]:
        stream = self.draft.stream
        title, *more = [line.text.strip() for line in stream.lines_of("PROBLEM")] or [""]
        return [
            *(f";{line.comment}" for line in stream.preamble if line.comment),
            *(f"; {line.text.strip()}" for line in stream.preamble if line.text.strip()),
            f"$PROBLEM {title.strip('$&')}".rstrip(),
            *(f"; {text}" for text in more if text),
            *self._comments("PROBLEM"),
        ]

    def _section(self, lines: Iterable[str], *records: str) -> list[Text]:
        """The lines, below the comments of the records that they stand for."""
        comments = [text for name in records for text in self._comments(name)]
        return [(text, 0) for text in (*dict.fromkeys(comments), *lines)]

    def _comments(self, name: str) -> Iterator[str]:
        """Those that are not already the labels of parameters."""
        for record in self.draft.stream.named(name):
            for text in (*record.above, *(line.comment for line in record.lines)):
                if text and text.strip("; ") not in self.labels:
                    yield f";{text}"

    def _inputs(self) -> list[str]:
        draft, names = self.draft, self.names
        occasions = {b.per for b in (*draft.parameters.omegas, *draft.parameters.sigmas)}
        used, ruled = dataflow.reads(draft.statements) | occasions, draft.between_records()
        plain, derived = [], []
        for key in draft.data.columns:
            entry = names(key) + " NOCB" * (key in ruled)
            if key in draft.derived and key in used:
                if sources := sorted(map(names, draft.sources.get(key, ()))):
                    entry += f" FROM = ({', '.join(sources)})"
                derived.append((f"$INPUT {entry}", draft.derived[key]))
            elif key in ruled or (key in used and names(key) not in STANDARD_COLUMNS):
                plain.append(entry)
        return _wrapped("$INPUT", plain) + _aligned(derived)

    def _structure(self) -> list[str]:
        draft = self.draft
        compartments = [self.names(f"A({k})") for k in range(1, len(draft.compartments) + 1)]
        dosing = {
            subscript: {kind: value for kind, value in kinds.items() if kind in DOSE_TERMS}
            for subscript, kinds in self.special.items()
        }
        routed, lines = any(dosing.values()), []
        for number, name in enumerate(compartments, start=1):
            terms = dosing.get(str(number), {})
            if terms or (number == draft.default_dose and (number > 1 or routed)):
                listed = ", ".join(f"{kind} = {self._show(value)}" for kind, value in terms.items())
                lines.append(f"$DOSE {name} {listed}".rstrip())
        return _wrapped("$COMPARTMENTS", compartments) + lines

    def _priors(self) -> list[str]:
        priors = [
            Prior(
                p.distribution, tuple(Quantity(self.names(m.key)) for m in p.members), p.arguments
            )
            for p in self.draft.priors
        ]
        return ["$PRIOR", *(_INDENT + line for line in prior_lines(priors))] if priors else []

    def _mixture(self) -> list[str]:
        shares = [
            f"pop{k} = {self._show(self.special[str(k)]['SHARE'])}"
            for k in range(1, self.draft.classes + 1)
        ]
        return [f"$MIXTURE {self.names(CLASS)}  {', '.join(shares)}"] if shares else []

    def _thetas(self, thetas: list[Theta]) -> list[str]:
        return ["$THETA", *self._entries([(t, _theta(t)) for t in thetas])] if thetas else []

    def _blocks(self, record: str, blocks: list[Block]) -> Iterator[str]:
        """Single variances that follow each other share a record."""

        def heading(block: Block) -> tuple[str, int]:
            full = len(block.members) > 1
            per = f" PER {self.names(block.per)}" if block.per else ""
            words = " BLOCK" * full + per + " FIX" * (full and block.fixed)
            return f"${record}{words}", id(block) if full else 0

        for (text, _), group in groupby(blocks, heading):
            yield text
            yield from self._entries([entry for block in group for entry in _rows(block)])

    def _entries(self, entries: list[tuple[Parameter, str]]) -> list[str]:
        names = [self.names(parameter.key) for parameter, _ in entries]
        width = max(map(len, names))
        return _aligned(
            (f"{_INDENT}{name:{width}} = {values}", _label(p, name))
            for name, (p, values) in zip(names, entries, strict=True)
        )

    def _block(self, name: str, body: Body) -> list[Text]:
        records = [r for r in self.draft.stream.records if r.name.replace("PRED", "ERROR") == name]
        above = [(f";{text}", 0) for record in records for text in record.above]
        lines = [(f"${name}", 0)]
        for line in self._code(body):
            if line[0] or (lines[-1][0] and lines[1:]):
                lines.append(line)
        if not lines[-1][0]:
            lines.pop()
        return above + (lines if lines[1:] else [])

    def _code(self, body: Body) -> Iterator[Text]:
        for text, line in Printer(self.names).lines(body, _INDENT):
            code = text.removeprefix("\n")
            yield ("" if code.strip() == ";" else code.removesuffix("  ;")), line


def _label(parameter: Parameter, name: str) -> str:
    """The parameter's comments, less one that only repeats its name."""
    comments = dict.fromkeys([parameter.comment, parameter.remark])
    return "; ".join(text for text in comments if text and text != name)


def _theta(theta: Theta) -> str:
    numbers = [theta.lower, theta.value, theta.upper]
    while math.isinf(numbers[-1]):
        numbers.pop()
    is_free = numbers == [-math.inf, theta.value]
    value = Number(theta.value) if is_free else Bracket(tuple(map(Number, numbers)))
    return show(value) + " FIX" * theta.fixed


def _rows(block: Block) -> Iterator[tuple[Parameter, str]]:
    """NONMEM keeps a covariance that starts at 0 there."""
    alone = len(block.members) == 1
    for member, row in zip(block.members, block.rows, strict=True):
        fixed = [block.fixed if alone else not (value or block.fixed) for value in row]
        pairs = zip(row, fixed, strict=True)
        yield member, ", ".join(show(Number(value)) + " FIX" * fix for value, fix in pairs)


def _aligned(lines: Iterable[tuple[str, str]]) -> list[str]:
    pairs = list(lines)
    width = max((len(text) for text, _ in pairs), default=0)
    return [f"{text:{width}}  ; {comment}" if comment else text for text, comment in pairs]


def _wrapped(record: str, entries: list[str]) -> list[str]:
    """A list of names, broken between its entries."""
    text = ", ".join(entry.replace(" ", "\0") for entry in entries)
    lines = textwrap.wrap(
        text, WIDTH, initial_indent=f"{record} ", subsequent_indent=_INDENT, break_long_words=False
    )
    return [line.replace("\0", " ") for line in lines]
