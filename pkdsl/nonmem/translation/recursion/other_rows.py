"""The columns that hold a stream's kept values, worked out for rows other than its own."""

from dataclasses import replace

import numpy as np

from pkdsl.data import Study
from pkdsl.data.records.dosing import compartment_numbers, with_defaults
from pkdsl.errors import UsageError
from pkdsl.nonmem.stream.dataset import Dataset
from pkdsl.nonmem.translation.draft import Draft, Recursion
from pkdsl.nonmem.translation.naming import Names
from pkdsl.nonmem.translation.recursion.variables import final_values, latest_calls
from pkdsl.nonmem.translation.resolve import positions_in


class KeptColumns:
    def __init__(self, draft: Draft, names: Names) -> None:
        self.draft, self.names = draft, names
        self.recursion = draft.recursion or Recursion({}, set(), set())
        self.keys = {
            names(key): key for key in (*draft.held, *draft.entries, *self.recursion.columns)
        }
        """By the model's name, those that can be worked out."""

    def on_rows(self, study: Study, wanted: list[str]) -> dict[str, np.ndarray]:
        """No subject takes over what the previous one left."""
        draft = replace(self.draft, data=self._dataset(study), code=self.recursion.code)
        data = draft.data
        for name in wanted:
            for key in sorted(draft.sources[self.keys[name]] - data.columns.keys()):
                source = self.names(key)
                raise UsageError(
                    f"the model keeps {name}, which needs {source}: give --set {source}=VALUE,"
                    " or that column"
                )
        for key, source in draft.held.items():
            data.columns[key] = data.column(source)[latest_calls(draft)]
        found = data.columns | self._final(draft, 0.0)
        found |= dict.fromkeys(draft.entries, np.zeros(len(data.lines)))
        # A steady-state regimen begins before time 0. What only time 0 assigns holds there too.
        time = data.column("TIME")
        if (time < 0).any():
            at_zero = np.maximum.reduceat(np.arange(len(time)) * (time <= 0), data.starts[:-1])
            at_zero = at_zero.repeat(np.diff(data.starts))
            for key, values in self._final(draft, np.nan).items():
                found[key] = np.where(
                    np.isnan(values) & (time < 0), found[key][at_zero], found[key]
                )
        return {name: found[self.keys[name]] for name in wanted}

    def _final(self, draft: Draft, start: float) -> dict[str, np.ndarray]:
        return {
            key: np.array([value if isinstance(value, float) else np.nan for value in values])
            for key, values in final_values(draft, self.recursion.variables, start).items()
        }

    def _dataset(self, study: Study) -> Dataset:
        draft, size = self.draft, len(study.lines)
        present = {header.upper() for header in (*study.columns, *study.headers)}
        own = draft.data.columns.keys() - draft.derived.keys() - {"ID", "CMT"}
        given = {
            key: study.column(self.names(key)) for key in own if self.names(key).upper() in present
        }
        columns = {key: column for key, column in given.items() if column.dtype != object}
        columns["ID"] = np.arange(len(study.ids)).repeat(np.diff(study.starts)) + 1.0
        if draft.compartments:
            records = study.records
            columns = with_defaults(columns | {"EVID": records["evid"] * 1.0}, size)
            named = study.column("CMT") if "CMT" in present else np.zeros(size)
            numbers = compartment_numbers(named, draft.compartments)
            columns["CMT"] = np.where(records["amount"] > 0, records["compartment"] + 1.0, numbers)
        data = Dataset(study.source, study.lines, {k: np.nan_to_num(c) for k, c in columns.items()})
        places = {key: values * 1.0 for key, (values, _) in positions_in(data).items()}
        data.columns |= places | {"ID_NUMBER": columns["ID"]}
        return data
