"""The covariates and the occasions that a search is given, as its models can read them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pkdsl.data.reading import cells
from pkdsl.data.reading.sources import FileColumns
from pkdsl.data.reading.table import bare_key, find_column
from pkdsl.data.records.covariates import fill_missing
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import DataError, UsageError
from pkdsl.language.edits.population.covariates import STANDARD_WEIGHT, WEIGHTS, Effect
from pkdsl.language.edits.population.names import free_name
from pkdsl.model.ir import Model
from pkdsl.model.text.precedence import number_text

MOST_CODES = 6
"""Whole numbers below 10 with no more values than this are categories."""

FEWEST_SUBJECTS = 3
"""A level with fewer subjects than this counts with the commonest."""

MISSING_CODES = (-99, -999, -9999)
"""In a column that is otherwise never negative, these stand for a missing value."""


@dataclass(frozen=True)
class DataColumn:
    name: str
    """In the model."""
    header: str
    carry: str | None


@dataclass(frozen=True)
class Covariate(DataColumn):
    reference: float = 0.0
    levels: tuple[float | str, ...] = ()
    """Of a categorical one, all but the commonest."""
    is_positive: bool = False
    design: Floats = field(default_factory=lambda: np.zeros((0, 0)), compare=False, repr=False)
    """By subject, its mean value or those of its levels' indicators."""

    @property
    def forms(self) -> tuple[str, ...]:
        if self.levels:
            return ("categorical",)
        return ("power", "exponential", "linear")[not self.is_positive :]

    @property
    def is_weight(self) -> bool:
        return self.is_positive and not self.levels and self.name.upper() in WEIGHTS

    def effect(self, parameter: str, form: str) -> Effect:
        return Effect(parameter, self.name, form, self.reference, self.levels)

    def correlation(self, other: "Covariate") -> float:
        """Over the subjects. For categories it is the largest over any scores of the levels."""
        first, second = (_orthonormal(c.design - c.design.mean(axis=0)) for c in (self, other))
        return float(np.linalg.svd(first.T @ second, compute_uv=False).max(initial=0))


def _orthonormal(matrix: Floats) -> Floats:
    vectors, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return vectors[:, sizes > 1e-9 * sizes.max(initial=0)]


class Columns:
    """The study's table, with the gaps in its covariates filled. `notes` says where."""

    def __init__(self, study: Study, model: Model | None, taken: Collection[str]) -> None:
        """`model` is the user's, and `taken` are the keys that a new name must avoid."""
        self.study, self.taken = study, set(taken)
        self.declared = {c.name: c for c in model.columns} if model else {}
        own = {h: column for h, column in study.columns.items() if h != study.date_header}
        self.table = FileColumns(own, study.source, study.lines)
        self.notes: list[str] = []

    def covariates(self, names: Sequence[str]) -> list[Covariate]:
        headers = list(dict.fromkeys(map(self._header, names)))
        return [self._covariate(header) for header in headers]

    def occasion(self, name: str) -> DataColumn:
        header = self._header(name)
        codes, _ = self._filled(header, _as_codes(self.table[header]), is_categorical=True)
        if not self._changes(codes[self.study.observed], self.study.observed):
            raise DataError(
                f"{self.study.source}: error: no subject has observations at two values of"
                f" {header}, so there is no variability between occasions to find"
            )
        return DataColumn(self._name(header), header, self._carry(header, codes))

    def _header(self, name: str) -> str:
        renamed = {known.upper(): header for known, header in self.study.headers.items()}
        header = renamed.get(name.upper()) or find_column(name, self.table, self.study.source)
        if header is None or header not in self.table:
            known = ", ".join(self.table)
            raise DataError(
                f"{self.study.source}: error: there is no column {name}; it has {known}"
            )
        for standard in ("ID", "DV", "EVID", "MDV", "AMT", "CENS"):
            if self.study.headers.get(standard) == header:
                remedy = "; for the dose, give a column that has it on every row" * (
                    standard == "AMT"
                )
                raise UsageError(f"{header} is the data's {standard}, and no covariate{remedy}")
        return header

    def _name(self, header: str) -> str:
        for name, own in self.study.headers.items():
            if own == header:
                return name
        name = free_name(
            header if header.upper() == bare_key(header) else bare_key(header), self.taken
        )
        self.taken.add(name.upper())
        return name

    def _carry(self, header: str, values: Floats) -> str | None:
        return "LOCF" if self._changes(values, np.ones(len(values), bool)) else None

    def _changes(self, values: Floats, rows: np.ndarray) -> bool:
        subjects = self._subjects[rows]
        return bool(((values[1:] != values[:-1]) & (subjects[1:] == subjects[:-1])).any())

    @property
    def _subjects(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.study.ids)), np.diff(self.study.starts))

    def _covariate(self, header: str) -> Covariate:
        name, column = self._name(header), self._checked(header)
        is_text = column.dtype == object
        values = _as_codes(column)
        distinct = np.unique(values[~np.isnan(values)])
        are_codes = len(distinct) <= MOST_CODES and np.isin(distinct, np.arange(-1, 10)).all()
        is_categorical = is_text or len(distinct) <= 2 or bool(are_codes)
        values, spelled = self._filled(header, values, is_categorical)
        observed = self.study.observed
        subjects = np.unique(self._subjects[observed], return_inverse=True)[1]
        seen, carry = values[observed], self._carry(header, values)
        if len(np.unique(seen)) < 2:
            raise DataError(
                f"{self.study.source}: error: the covariate {header} is constant, at"
                f" {_shown(spelled[observed][0])}, so it can explain nothing; leave it out"
            )

        def means(of_rows: np.ndarray) -> Floats:
            return np.bincount(subjects, of_rows) / np.bincount(subjects)

        if not is_categorical:
            median, is_positive = float(np.median(means(seen))), bool(values.min() > 0)
            is_adult = (
                name.upper() in WEIGHTS and STANDARD_WEIGHT / 1.5 < median < STANDARD_WEIGHT * 1.5
            )
            reference = STANDARD_WEIGHT if is_adult else _rounded(median, float(seen.std()))
            reference = median if is_positive and reference <= 0 else reference
            return Covariate(name, header, carry, reference, (), is_positive, means(seen)[:, None])
        shares = {code: means(seen == code) for code in np.unique(seen).tolist()}
        commonest = max(shares, key=lambda code: shares[code].sum())
        others = [code for code in shares if code != commonest]
        kept = [code for code in others if np.count_nonzero(shares[code]) >= FEWEST_SUBJECTS]
        label = {code: spelled[values == code][:1].tolist()[0] for code in shares}
        if not kept and len(others) > 1:
            raise DataError(
                f"{self.study.source}: error: the covariate {header} has {len(shares)} levels, of"
                f" which no two have {FEWEST_SUBJECTS} subjects each; group them, or leave it out"
            )
        if rare := [_shown(label[code]) for code in others if kept and code not in kept]:
            self.notes.append(
                f"{header}: fewer than {FEWEST_SUBJECTS} subjects have {', '.join(rare)}, so they"
                f" count with {_shown(label[commonest])}"
            )
        design = np.column_stack([shares[code] for code in kept or others])
        return Covariate(
            name, header, carry, 0.0, tuple(label[c] for c in kept or others), False, design
        )

    def _checked(self, header: str) -> np.ndarray:
        """A column of numbers with a stray word in it is a mistake, and no set of categories."""
        column = self.table[header]
        if column.dtype != object:
            is_code = np.isin(column, MISSING_CODES)
            if is_code.any() and not (column[~is_code] < 0).any():
                self.notes.append(f"{header}: {column[is_code][0]:g} is taken as a missing value")
                column = self.table[header] = np.where(is_code, np.nan, column)
            for row in np.flatnonzero(np.isinf(column))[:1]:
                raise DataError(f"{self.study.place(row)}: {header} is infinite; give a number")
            return column
        texts = [text for text in dict.fromkeys(column.tolist()) if text]
        words = [text for text in texts if cells.read_number(text) is None]
        if words and len(texts) - len(words) > MOST_CODES:
            raise DataError(
                f"{self.study.place(int((column == words[0]).argmax()))}: {header} is {words[0]!r},"
                " among numbers; write a number, or . if it is missing"
            )
        spellings: dict[str, str] = {}
        for text in texts:
            if (first := spellings.setdefault(text.casefold(), text)) != text:
                place = self.study.place(int((column == text).argmax()))
                raise DataError(
                    f"{place}: {header} is {text!r}, and elsewhere {first!r}; use one spelling"
                )
        return column

    def _filled(
        self, header: str, values: Floats, is_categorical: bool
    ) -> tuple[Floats, np.ndarray]:
        """As numbers, and as the table spells them. A subject's own values come first."""
        column, starts = self.table[header], self.study.starts
        if np.isnan(values).all():
            raise DataError(f"{self.study.source}: error: the column {header} is empty")
        if not np.isnan(values).any():
            return values, column
        rule = next(
            (c.carry for n, c in self.declared.items() if self.study.headers.get(n) == header), None
        )
        by_rule = fill_missing(values, starts, rule or "LOCF")
        filled = fill_missing(by_rule, starts, "LOCF" if rule == "NOCB" else "NOCB")
        firsts = filled[starts[:-1]]
        known, counts = np.unique(firsts[~np.isnan(firsts)], return_counts=True)
        typical = known[counts.argmax()] if is_categorical else np.median(np.repeat(known, counts))
        filled = np.where(np.isnan(filled), typical, filled)
        spelled = filled
        if column.dtype == object:
            texts = dict(zip(values.tolist(), column.tolist(), strict=True))
            spelled = np.array([texts[code] for code in filled.tolist()], object)
        self.table[header] = spelled
        if len(absent := np.flatnonzero(np.isnan(firsts))):
            ids = ", ".join([*self.study.ids[absent[:5]], *["..."] * (len(absent) > 5)])
            self.notes.append(
                f"{header} is missing for {len(absent)} of {len(firsts)} subjects (ID {ids}), who"
                f" are given the {'commonest value' if is_categorical else 'median'},"
                f" {_shown(spelled[starts[absent[0]]])}; the best model's data.csv has it filled in"
            )
        return filled, spelled


def _as_codes(column: np.ndarray) -> Floats:
    if column.dtype != object:
        return column
    codes = {text: float(k) for k, text in enumerate(sorted(set(filter(None, column.tolist()))))}
    return np.array([codes.get(text, np.nan) for text in column.tolist()])


def _shown(value: float | str) -> str:
    return repr(value) if isinstance(value, str) else number_text(float(f"{value:.6g}"))


def _rounded(value: float, spread: float) -> float:
    """To the digit that a tenth of the spread still moves."""
    return round(value, 1 - int(np.floor(np.log10(3 * spread))))
