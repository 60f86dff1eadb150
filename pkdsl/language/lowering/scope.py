"""The names of a model: what each stands for, and how its data columns are used."""

from dataclasses import dataclass, replace
from enum import StrEnum

from sympy import Symbol

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, Report, nearest, suggestion
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Expression,
    Number,
)
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Column

_YIELDING_COLUMNS = ("RATE", "DUR", "II", "SS", "LIMIT")
"""Standard columns whose names are also natural for a parameter, which then hides the column."""

STANDARD_COLUMNS = (
    *("ID", "TIME", "DV", "AMT", "EVID", "MDV", "CMT", "ADDL", "DVID", "CENS"),
    *_YIELDING_COLUMNS,
)

BUILT_IN_NAMES = {
    "T": "the clock",
    "TAD": "the time since the latest dose",
    "Y": "the observation",
    "LIKELIHOOD": "a row's likelihood",
    "LOGLIKELIHOOD": "a row's log likelihood",
}


class Role(StrEnum):
    COLUMN = "a data column"
    COMPARTMENT = "a compartment"
    THETA = "a theta"
    ETA = "an eta"
    ERROR = "a residual error"
    VARIABLE = "a variable"
    MIXTURE = "the mixture"


@dataclass(frozen=True, slots=True)
class Declared:
    role: Role
    spelling: str
    place: Expression

    @property
    def symbol(self) -> Symbol:
        return symbol(self.spelling)


class Scope:
    """Keys are names in upper case."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.names: dict[str, Declared] = {}
        self.columns: dict[str, Column] = {}
        self.levels: dict[str, dict[str, int]] = {}
        self.compartments: dict[str, int] = {}
        self.classes: list[str] = []
        self._first_uses: dict[str, tuple[bool, Expression]] = {}

    def declare(self, node: Expression, role: Role) -> str:
        """Adds a name and returns its spelling. A name that is taken is reported."""
        key = node.word
        spelling = key if role is Role.COLUMN and key in STANDARD_COLUMNS else one_line(node)
        with self.report.catching():
            self._check_free(node, role)
            self.names[key] = Declared(role, spelling, node)
        return spelling

    def _check_free(self, node: Expression, role: Role) -> None:
        key, remedy = node.word, "choose another name (upper and lower case are the same)"
        if key in BUILT_IN_NAMES:
            if role is Role.COLUMN:
                remedy = f"read the column under another name: $INPUT {key}OBS = {one_line(node)}"
            raise Fault(node, f"{one_line(node)} is built in: it is {BUILT_IN_NAMES[key]}", remedy)
        if earlier := self.names.get(key):
            line = self.report.line(earlier.place)
            raise Fault(node, f"{one_line(node)} is already {earlier.role} (line {line})", remedy)
        if role is not Role.COLUMN and key in STANDARD_COLUMNS and key not in _YIELDING_COLUMNS:
            raise Fault(node, f"{one_line(node)} is a standard data column", "choose another name")

    def spellings(self, role: Role) -> list[str]:
        return [name.spelling for name in self.names.values() if name.role is role]

    def role(self, node: Expression) -> Role | None:
        if name := self.names.get(node.word):
            return name.role
        return Role.COLUMN if node.word in STANDARD_COLUMNS else None

    def column(self, node: Expression) -> Column:
        """The column of this name, which the model reads from now on."""
        key = node.word
        if key not in self.columns:
            if self.role(node) is not Role.COLUMN:
                self._check_free(node, Role.COLUMN)
            spelling = key if key in STANDARD_COLUMNS else one_line(node)
            self.columns[key] = Column(spelling, spelling)
        return self.columns[key]

    def numeric_column(self, node: Expression) -> Symbol:
        return symbol(self._use(node, as_text=False).name)

    def level(self, node: Expression, text: str) -> tuple[Symbol, int]:
        """A text column, and the number that it reads as where it holds `text`."""
        column = self._use(node, as_text=True)
        levels = self.levels.setdefault(node.word, {})
        return symbol(column.name), levels.setdefault(text, len(levels))

    def all_columns(self) -> tuple[Column, ...]:
        return tuple(
            replace(column, levels=tuple(self.levels.get(key, ())))
            for key, column in self.columns.items()
        )

    def forget_text_dv(self) -> None:
        """Once `$IGNORE` has dropped rows such as `DV == "BLQ"`, code may read the numbers."""
        self._first_uses.pop("DV", None)

    def _use(self, node: Expression, as_text: bool) -> Column:
        column = self.column(node)
        was_text, first = self._first_uses.setdefault(node.word, (as_text, node))
        if was_text != as_text:
            here, there = ("text", "a number") if as_text else ("a number", "text")
            line = self.report.line(first)
            message = f"{one_line(node)} is used as {here} here, but as {there} on line {line}"
            raise Fault(node, message, "compare it with quoted strings everywhere, or nowhere")
        return column

    def compartment(self, node: Expression) -> int:
        """The index of the compartment that a name, or a quoted name, stands for."""
        written = one_line(node).strip("\"'")
        if written.upper() in self.compartments:
            return self.compartments[written.upper()]
        names = self.spellings(Role.COMPARTMENT)
        if isinstance(node, Number):
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            meant = numbered.get(written, "its name from $COMPARTMENTS")
            raise Fault(node, "compartments go by name, not by number", f"write {meant}")
        remedy = suggestion(written, names) if names else "declare it in $COMPARTMENTS"
        raise Fault(node, f"{written} is not a compartment", remedy)

    def class_of(self, string: Expression) -> int:
        """The index of the mixture's class that a quoted name stands for."""
        written, keys = one_line(string)[1:-1], [name.upper() for name in self.classes]
        if written.upper() not in keys:
            raise Fault(string, f"{written} is not a class", suggestion(written, self.classes))
        return keys.index(written.upper())

    def report_undefined(self, node: Expression) -> None:
        """Reports a name once, unless a line that was not understood may have defined it."""
        if node.word in self.report.excused:
            return
        self.report.excused.add(node.word)
        known = [*(name.spelling for name in self.names.values()), *STANDARD_COLUMNS, "TAD"]
        match = nearest(one_line(node), known)
        if node.word in hints.NAMES:
            remedy = hints.NAMES[node.word]
        elif match and node.word not in self.columns:
            name = self.names.get(match.upper())
            where = f" (line {self.report.line(name.place)})" if name else ""
            remedy = f"did you mean {match}{where}? If it is a data column, list it in $INPUT"
        else:
            remedy = "assign it first or declare it; a data column is listed in $INPUT"
        self.report.add(node, f"{one_line(node)} is not defined", remedy)
