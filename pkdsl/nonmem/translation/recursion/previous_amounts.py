"""Amounts that code keeps from an earlier record, such as the cumulative hazard at the last event.

The previous amount is the present one less its increase since then. That increase is the amount in
an added compartment with the same rate, which is emptied on each record where the code stores the
amount. Two added records do that: one switches the compartment off, and one switches it on.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import Assign, Expression, Name, assign
from pkdsl.nonmem.translation.draft import Draft
from pkdsl.nonmem.translation.trace import Term

Kept = Mapping[int, Expression]
"""For each row that reads a kept value, its formula. There `A(2)@7` is the amount on row 7."""


def amounts_on(draft: Draft, row: int) -> dict[str, Term]:
    numbers = range(1, len(draft.compartments) + 1)
    return {f"A({number})": Term(Name(f"A({number})@{row}")) for number in numbers}


def dated(formula: Expression) -> Iterator[tuple[int, int]]:
    """The compartment and the row of each earlier amount in a formula."""
    for amount, _, row in (key.partition("@") for key in tree.names(formula)):
        if row:
            yield int(amount[2:-1]), int(row)


def undated(formula: Expression) -> Expression:
    """With `A(2)` for `A(2)@7`."""
    keys = {key: Name(key.partition("@")[0]) for key in tree.names(formula)}
    return tree.substitute(formula, keys)


def _readings(kept: Kept) -> dict[int, list[tuple[int, int]]]:
    """For each compartment, pairs of a row that stores its amount and a row that reads that."""
    readings: dict[int, list[tuple[int, int]]] = {}
    for row, formula in kept.items():
        for number, earlier in dated(formula):
            readings.setdefault(number, []).append((earlier, row))
    return readings


def can_be_recovered(draft: Draft, kept: Kept) -> bool:
    """Whether each amount is the latest one stored, with no dose or reset since then."""
    data = draft.data
    evid, cmt = data.column("EVID"), _compartments(draft)
    jumps = np.cumsum(data.first | (evid >= 3) | (data.column("SS") > 0))
    for number, readings in _readings(kept).items():
        if ((cmt == -number) | ((cmt == number) & np.isin(evid, (1, 4)))).any():
            return False
        taken = sorted({earlier for earlier, _ in readings})
        for earlier, row in readings:
            if jumps[earlier] != jumps[row] or taken[bisect_left(taken, row) - 1] != earlier:
                return False
    return True


def _compartments(draft: Draft) -> np.ndarray:
    """The column CMT; without one, the default dose compartment on doses and 0 elsewhere."""
    dosed = np.isin(draft.data.column("EVID"), (1, 4))
    return draft.data.columns.get("CMT", dosed * float(draft.default_dose))


class PreviousAmounts:
    """The added compartments. Their records come last, since they renumber the rows."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.rates: list[Assign] = []
        self.emptied: list[tuple[int, int]] = []
        """Each row after which a compartment is emptied, with that compartment."""

    def earlier_amounts(self, kept: Kept, line: int) -> dict[str, Expression]:
        """What to write for each amount of the `undated` formulas."""
        compartments, written, first = self.draft.compartments, {}, self.draft.data.first
        for number, readings in sorted(_readings(kept).items()):
            compartments.append(f"{compartments[number - 1]}_gain")
            increase = len(compartments)
            self.rates.append(assign(f"DADT({increase})", Name(f"DADT({number})"), line))
            self.emptied += {(earlier, increase) for earlier, _ in readings if not first[earlier]}
            written[f"A({number})"] = tree.join("-", Name(f"A({number})"), Name(f"A({increase})"))
        return written

    def finish(self) -> None:
        draft = self.draft
        draft.append("DES", *self.rates)
        if not self.emptied:
            return
        rows, emptied = np.array(sorted(self.emptied)).T
        draft.data.columns["CMT"] = _compartments(draft)
        copied = np.sort(np.concatenate([np.arange(len(draft.data.lines)), rows, rows]))
        added = np.diff(copied, prepend=-1) == 0
        draft.data = draft.data.taken(copied)
        cells: dict[str, ArrayLike] = dict.fromkeys(("DV", "AMT", "RATE", "ADDL", "II", "SS"), 0.0)
        cells |= {"EVID": 2.0, "MDV": 1.0, "CMT": np.outer(emptied, (-1, 1)).ravel()}
        for key in cells.keys() & draft.data.columns.keys():
            draft.data.columns[key][added] = cells[key]
