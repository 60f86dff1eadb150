"""The headers and units that come with data alone, as lines of a model."""

import csv
from collections.abc import Collection, Mapping

from pkdsl.data.records.clock import DATE_ORDERS
from pkdsl.data.records.dataset import STANDARD
from pkdsl.errors import UsageError
from pkdsl.language.edits.population.covariates import literal

Pairs = str | Mapping[str, str] | None


def checked_columns(given: Pairs) -> dict[str, str]:
    return _checked(given, "--columns", "DV=conc,ID=Subject", (*STANDARD, *DATE_ORDERS))


def checked_units(given: Pairs) -> dict[str, str]:
    return _checked(given, "--units", "TIME=h,DV=mg/L", ("TIME", "DV", "AMT"))


def _checked(given: Pairs, option: str, example: str, names: Collection[str]) -> dict[str, str]:
    """An entry with a comma in it goes in double quotes, as in a CSV file."""
    if isinstance(given, Mapping):
        entries = [f"{name}={text}" for name, text in given.items()]
    else:
        rows = csv.reader(str(given or "").splitlines(), skipinitialspace=True)
        entries = [entry for row in rows for entry in row if entry.strip()]
    found: dict[str, str] = {}
    for entry in entries:
        name, _, text = map(str.strip, entry.partition("="))
        if not text:
            raise UsageError(f"{option} takes pairs, as in {example}, not {entry!r}")
        if name.upper() not in names:
            raise UsageError(
                f"{option} is for {', '.join(names)}, not for {name!r}; the name comes first, as"
                f" in {example}"
            )
        if name.upper() in found:
            raise UsageError(f"{option} has {name} twice")
        found[name.upper()] = text
    return found


def label_lines(columns: Mapping[str, str], units: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(
        f"${block} " + ", ".join(f"{name} = {literal(text)}" for name, text in pairs.items())
        for block, pairs in (("INPUT", columns), ("UNITS", units))
        if pairs
    )
