"""Models whose rows would have to follow earlier draws, other than through `PREVIOUS`."""

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.kept.rows import KeptRows
from pkdsl.errors import UsageError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model


def check_keeps_no_draws(model: Model, study: Study) -> None:
    """A value kept from `DV` is the study's own. That serves for a baseline, and for no other."""
    if not model.kept and not any("DV" in column.sources for column in model.columns):
        return
    read = model.reads([model.observation, *model.rates, *model.initial, *model.dose_terms])
    kept = {k.symbol: k for k in model.kept if symbol("DV") in model.reads([k.update])}
    names = {name.name: k.name for name, k in kept.items() if name in read}
    names |= {c.name: c.name for c in model.columns if "DV" in c.sources and symbol(c.name) in read}
    if not names:
        return
    rows = KeptRows(model, study, [], study.observed)
    earlier: np.ndarray = np.cumsum(study.observed) - study.observed
    earlier -= earlier[study.starts[:-1]].repeat(np.diff(study.starts))
    columns = {c.name: rows.study.values[:, k] for k, c in enumerate(rows.model.columns)}
    columns |= {kept.symbol.name: origins for kept, origins in rows.origins.items()}
    for column, name in names.items():
        values = columns[column]
        if ((values != np.roll(values, 1)) & (earlier > 1)).any():
            raise UsageError(
                f"{model.source}: {name} is kept from the DV of earlier records, and would not"
                " follow the values that a simulation draws\n"
                "help: write it in $ERROR with PREVIOUS(DV, first), which does"
            )
