"""Which regimen of `dose` is the best, and the table and the words that say so."""

from typing import Any

import numpy as np
import pandas as pd

from pkdsl.model.ir import Model
from pkdsl.model.units import labelled
from pkdsl.output.numbers import plain
from pkdsl.output.tables import table_lines
from pkdsl.tools.decisions.regimens import in_units

NEARLY = 0.01
"""A difference in chance that is no more than the simulation's own error."""


def best_regimen(table: pd.DataFrame) -> int | None:
    """The row with the highest chance; of equal ones, the least drug, and then the fewest doses."""
    highest = table.probability.max()
    return _lightest(table[table.probability == highest]) if highest > 0 else None


def _lightest(rows: pd.DataFrame) -> int:
    return int(rows.index[np.lexsort((-rows.every, _rates(rows)))[0]])


def _rates(rows: pd.DataFrame) -> pd.Series:
    """Drug per unit of time, rounded so that 250 every 8 ties with 750 every 24."""
    return (rows.amount / rows.every).map(lambda rate: float(f"{rate:.10g}"))


def advice(table: pd.DataFrame, best: int | None, model: Model) -> list[str]:
    if best is None:
        return [
            "No regimen meets the target: the chance is 0 for each.",
            "Compare the target and its units with the medians, or widen --dose and --every.",
        ]
    row = table.loc[best]
    spread = f" ({_percent(row.lower)} to {_percent(row.upper)})" * pd.notna(row.lower)
    chance = f"{_name(row, model)}, with a chance of {_percent(row.probability)}{spread}."
    lines = [f"Best: {chance}"]
    if row.probability < 0.5:
        lines = ["No regimen meets the target more often than not.", f"Best of these: {chance}"]
    if (ties := int((table.probability == row.probability).sum())) > 1:
        lines.append(
            f"{ties} regimens have that chance; this gives the least drug in the fewest doses."
        )
    amounts = table.amount[table.every == row.every]
    if len(amounts) > 1 and row.amount == amounts.min():
        lines.append("That is the lowest dose tried: a lower one may do as well, or better.")
    elif len(amounts) > 1 and row.amount == amounts.max() and row.probability < 1:
        lines.append("That is the highest dose tried: a higher one may do better.")
    if "next_trough" in table:
        lines.append(
            f"Given first at time {plain(row.next_dose_time)}, it leaves a next trough of"
            f" {_trough(row)} at time {plain(row.next_dose_time + row.every)}."
        )
    near = _lightest(
        table[(table.probability >= row.probability - NEARLY) & (table.probability > 0)]
    )
    if near != best:
        saving = "less drug" if _rates(table)[near] < _rates(table)[best] else "fewer doses"
        other = _name(table.loc[near], model)
        lines.append(f"{other} is within one point of the best, with {saving}.")
    return lines


def dose_table(table: pd.DataFrame, model: Model) -> list[str]:
    rows = []
    for _, row in table.iterrows():
        dose = row.dose if isinstance(row.dose, str) else plain(row.dose)
        cells = {
            labelled(model, "AMT", "Dose"): dose,
            labelled(model, "TIME", "Every"): f"{row.every:g}",
            "Chance": _percent(row.probability),
            "95% interval": f"{_percent(row.lower)} to {_percent(row.upper)}" * pd.notna(row.lower),
        }
        for name in (name for name in table if str(name).startswith("median ")):
            label, median = str(name).removeprefix("median "), row[name]
            cells[labelled(model, label, f"Median {label}")] = plain(median, 4) * pd.notna(median)
        if "next_trough" in table:
            cells["Next trough (90% range)"] = _trough(row)
        shares = (name for name in ("extrapolated", "unsolved") if name in table)
        rows.append(cells | {name.capitalize(): _percent(row[name]) for name in shares})
    lines = [list(rows[0]), *(list(cells.values()) for cells in rows)]
    return table_lines(lines, right=range(len(rows[0])), has_header=True)


def _name(row: Any, model: Model) -> str:
    dose = row.dose if isinstance(row.dose, str) else in_units(row.dose, model, "AMT")
    return f"{dose} every {in_units(row.every, model, 'TIME')}"


def _trough(row: Any) -> str:
    lower, upper = plain(row.next_trough_lower, 3), plain(row.next_trough_upper, 3)
    return f"{plain(row.next_trough, 4)} ({lower} to {upper})"


def _percent(share: float) -> str:
    return f"{share:.1%}"
