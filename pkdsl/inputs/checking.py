"""A model as it is understood, with its warnings and the counts of its data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pkdsl.data import Study
from pkdsl.data.shares import Shares
from pkdsl.inputs.arguments import ModelLike, has_own_data, read_model, read_pair
from pkdsl.language import warnings
from pkdsl.model.ir import Model
from pkdsl.model.stages.program import MEAN, VARIANCE, lower
from pkdsl.model.text.printing import describe
from pkdsl.output.messages import show_notes


@dataclass(frozen=True, repr=False)
class Checked:
    """A model as it was understood. Print it."""

    model: Model
    counts: dict[str, int]
    """Of the data, if there are any: `subjects`, `doses`, `observations`, and so on."""
    warnings: tuple[str, ...]
    inferred: tuple[str, ...] = ()
    """What training will hold the networks to, unless they are `signed`."""

    def __repr__(self) -> str:
        lines = [f"  {name:16}{count:9}" for name, count in self.counts.items()]
        parts = {"Inferred for training (`signed` lifts it)": [f"  {x}" for x in self.inferred]}
        parts["Data"] = lines
        blocks = ("\n".join([heading, *rows]) for heading, rows in parts.items() if rows)
        return "\n\n".join([describe(self.model), *blocks])


def check_inputs(model: ModelLike, data: Any, method: str | None) -> Checked:
    counts, notes, study = {}, list[str](), None
    if data is not None or has_own_data(model):
        model, study, notes = read_pair(model, data, method)
        counts = _counts(study)
        if model.mixture:
            Shares(model, study).check_for_fit()
    model = read_model(model)
    lower(model, [MEAN, VARIANCE])  # what no engine could solve is refused here
    found = (*warnings(model), *notes)
    show_notes(found)
    if not model.networks:
        return Checked(model, counts, found, ())
    from pkdsl.estimation.networks.roles import inferences

    return Checked(model, counts, found, tuple(inferences(model, study)))


def _counts(study: Study) -> dict[str, int]:
    evid = study.records["evid"]
    dosed = (evid == 1) | (evid == 4)
    always = {
        "subjects": len(study.ids),
        "doses": dosed.sum(),
        "observations": study.observed.sum(),
        "rows dropped": study.ignored,
    }
    if_any = {
        "additional doses": study.records["addl"][dosed].sum(),
        "censored": np.count_nonzero(study.censored[study.observed]),
        "not fitted": np.sum((evid == 0) & ~study.observed),
        "other events": np.sum((evid == 2) | (evid == 3)),
    }
    shown = always | {name: count for name, count in if_any.items() if count}
    return {name: int(count) for name, count in shown.items()}
