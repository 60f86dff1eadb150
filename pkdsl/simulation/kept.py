"""Values that a model keeps from `DV`, and which of them must follow a simulation's draws."""

from dataclasses import replace

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.kept.rows import KeptRows
from pkdsl.errors import UsageError
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, HAS_KEPT, Kept, Model
from pkdsl.model.outcomes import DV

_TRIAL_VALUES = 7
"""A design's DV may be all 0. Rows numbered 0 to 6 in turn show what is kept of any other."""


def following_draws(model: Model, study: Study) -> list[Kept]:
    """The kept values that a simulation works out again, from the DV that it has drawn."""
    if not model.kept or model.reads_previous:
        return []
    of_dv = [kept for kept in model.kept if DV in model.reads([kept.update])]
    before = model.reads([*model.rates, *model.initial, *model.dose_terms])
    given = {CLOCK, HAS_KEPT, *(kept.symbol for kept in of_dv)}
    given |= {symbol(column.name) for column in model.columns}
    can_follow = all(k.symbol not in before and model.reads([k.update]) <= given for k in of_dv)
    changes = can_follow and {kept.name for kept in of_dv} & set(_beyond_baseline(model, study))
    return of_dv if changes else []


def check_keeps_no_draws(model: Model, study: Study, following: list[Kept]) -> None:
    """Any other value kept from `DV` is the study's own. That serves for a baseline alone."""
    for name in _beyond_baseline(model, study):
        if name not in (kept.name for kept in following):
            raise UsageError(
                f"{model.source}: {name} is kept from the DV of earlier records, and would not"
                " follow the values that a simulation draws\n"
                "help: keep the DV itself, as PREVIOUS(DV, first) does, and read it in $ERROR only"
            )


def _beyond_baseline(model: Model, study: Study) -> list[str]:
    """The names of what the model keeps from `DV`, and changes after a second observation."""
    if not model.kept and not any("DV" in column.sources for column in model.columns):
        return []
    read = model.reads([model.observation, *model.rates, *model.initial, *model.dose_terms])
    kept = {k.symbol: k for k in model.kept if DV in model.reads([k.update])}
    names = {name.name: k.name for name, k in kept.items() if name in read}
    names |= {c.name: c.name for c in model.columns if "DV" in c.sources and symbol(c.name) in read}
    if not names:
        return []
    earlier: np.ndarray = np.cumsum(study.observed) - study.observed
    earlier -= earlier[study.starts[:-1]].repeat(np.diff(study.starts))
    tried = study.values.copy()
    tried[:, [column.name == "DV" for column in model.columns]] = (earlier % _TRIAL_VALUES)[:, None]
    changing = set()
    for values in (study.values, tried):
        rows = KeptRows(model, replace(study, values=values), [], study.observed)
        columns = {c.name: rows.study.values[:, k] for k, c in enumerate(rows.model.columns)}
        columns |= {kept.symbol.name: origins for kept, origins in rows.origins.items()}
        changing |= {
            name
            for column, name in names.items()
            if ((columns[column] != np.roll(columns[column], 1)) & (earlier > 1)).any()
        }
    return sorted(changing)
