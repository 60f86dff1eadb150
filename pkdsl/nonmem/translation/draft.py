"""The model as it is being translated. Each step of `importer.py` changes it in place."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import Body, Name, Statement
from pkdsl.nonmem.stream.dataset import Dataset
from pkdsl.nonmem.stream.parameters import Parameters
from pkdsl.nonmem.stream.priors import Prior
from pkdsl.nonmem.stream.records import Stream

DOSE_TERMS = {"F": "F", "LAG": "ALAG", "RATE": "R", "DURATION": "D"}
"""The terms of `$DOSE`, and NONMEM's names for them. The code assigns `LAG(1)` and so on."""
REPLICATE = "REPLICATE()"
"""The key of IREP in a simulation. Nothing defines it."""
LOOP = "LOOP()"
"""What a variable is given after a DO WHILE that assigns it. Nothing defines it."""
CLASS = "CLASS()"
"""The key of a mixture. Its classes are `CLASS(1)` and so on, with the shares `SHARE(1)`."""
_OUTPUT = re.compile(rf"Y|YLO|YUP|F_FLAG|(DADT|A_0|SHARE|{'|'.join(DOSE_TERMS)})\(\d+\)")


def kind_of(key: str) -> str:
    """`THETA` for `THETA(2)`; empty for a plain name."""
    return key.partition("(")[0] if "(" in key else ""


class Recursion(NamedTuple):
    """The code before its recursive variables were written out."""

    code: Code
    variables: set[str]
    columns: set[str]
    """Those of the variables that became columns."""


@dataclass
class Draft:
    stream: Stream
    parameters: Parameters
    data: Dataset
    code: Code
    """Besides the user's statements, `TABLE(X) = X` for each variable of `$TABLE`."""
    spellings: dict[str, str]
    compartments: list[str] = field(default_factory=list)
    default_dose: int = 1
    calling: dict[str, int] = field(default_factory=dict)
    """CALLFL, by block."""
    derived: dict[str, str] = field(default_factory=dict)
    """The columns that the translation added, each with what it holds."""
    dose_record_columns: set[str] = field(default_factory=set)
    """The columns that `$DOSE` reads from the dose's own record."""
    assumed_constant: set[str] = field(default_factory=set)
    """Columns that would need another translation if they changed within a subject."""
    sampled: list[int] = field(default_factory=list)
    """The compartments for which F is written, where the data can name one."""
    boluses: set[int] = field(default_factory=set)
    """The compartments with a modelled rate or duration that not every dose uses."""
    sources: dict[str, set[str]] = field(default_factory=dict)
    """For each added column that holds a kept value, the columns that it was worked out from."""
    held: dict[str, str] = field(default_factory=dict)
    """For each column that CALLFL added, the one whose value it holds."""
    entries: set[str] = field(default_factory=set)
    """The columns for what one subject leaves to the next."""
    recursion: Recursion | None = None
    classes: int = 0
    """How many a mixture has."""
    priors: list[Prior] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)

    @property
    def statements(self) -> Body:
        return dataflow.everything(self.code)

    @property
    def outputs(self) -> list[str]:
        """The assigned keys that the fit depends on directly."""
        return [key for key in dataflow.targets(self.statements) if _OUTPUT.fullmatch(key)]

    def live(self) -> set[str]:
        """The keys that the fit depends on."""
        return dataflow.upstream(self.outputs, dataflow.dependencies(self.statements))

    def fresh(self, wish: str) -> str:
        """A key that nothing has yet."""
        key, count = wish, 1
        while key in self.taken or key in self.spellings or key in self.data.columns:
            count += 1
            key = f"{wish}_{count}"
        self.taken.add(key)
        return key

    def derive(self, wish: str, values: NDArray, meaning: str) -> Name:
        return self.add_column(self.fresh(wish), values, meaning)

    def add_column(self, key: str, values: NDArray, meaning: str) -> Name:
        self.data.columns[key] = np.asarray(values, float)
        self.derived[key] = meaning
        return Name(key)

    def prepend(self, block: str, *statements: Statement) -> None:
        self.code[block] = (*statements, *self.code[block])

    def append(self, block: str, *statements: Statement) -> None:
        self.code[block] = (*self.code[block], *statements)

    def line_reading(self, key: str, among: set[str] | None = None) -> int:
        """The first line where a statement (that assigns one of `among`) reads the key."""
        lines = (
            statement.line
            for statement, guards in dataflow.assignments(self.statements)
            if key in tree.names(statement.value, *guards)
            and (among is None or statement.target in among)
        )
        return next(filter(None, lines), 0) or dataflow.targets(self.statements).get(key, 0)

    def give_up(self, reasons: Mapping[str, str]) -> None:
        """Refuse keys that the fit depends on; leave out the others, and all that reads them."""
        if not reasons:
            return
        live, edges = self.live(), dataflow.dependencies(self.statements)
        for key in live & reasons.keys():
            self.stream.refuse(self.line_reading(key, live), reasons[key])
        reasons = {key: reason for key, reason in reasons.items() if key not in live}
        lost = dataflow.downstream(reasons, edges)
        names = sorted({key.removeprefix("TABLE(").rstrip(")") for key in lost & edges.keys()})
        if names:
            self.stream.note(
                self.line_reading(next(iter(reasons))),
                f"left out, since the fit does not depend on them: {', '.join(names)}; pkdsl "
                f"cannot translate {'; '.join(dict.fromkeys(reasons.values()))}",
            )
        self.code = dataflow.without(self.code, lost)

    def between_records(self) -> set[str]:
        """The columns whose value between records matters: NONMEM takes the next one's."""
        edges = dataflow.dependencies(self.statements)
        for block in self.parameters.omegas:
            edges |= {member.key: {block.per} for member in block.members if block.per}

        def reaching(*kinds: str) -> set[str]:
            found = dataflow.upstream([key for key in edges if kind_of(key) in kinds], edges)
            # A column that is constant here is marked too, since it may change in other data.
            free = set() if self.dose_record_columns else found - self.assumed_constant
            return set(filter(self.data.changes, found)) | (free & self.data.columns.keys())

        dosed = reaching(*DOSE_TERMS)
        if dosed <= self.dose_record_columns:
            return reaching("DADT")
        if own := sorted(reaching("F", "RATE", "DURATION") & self.dose_record_columns):
            what = f"a dose that takes {own[0]} from its own record and other data from the next"
            raise self.stream.refusal(self.line_reading(own[0]), f"{what} (CALLFL=-2)")
        return reaching("DADT") | dosed
