"""Which rows are fitted, and their censoring."""

from typing import NamedTuple

import numpy as np
from sympy import Expr

from pkdsl.data.records.dataset import Dataset
from pkdsl.data.records.dosing import Dosing
from pkdsl.data.records.usage import usage_of
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, Kind, Model


class Observations(NamedTuple):
    dv: np.ndarray
    observed: np.ndarray
    censored: np.ndarray
    limit: np.ndarray


def read_observations(
    dataset: Dataset, model: Model, dosing: Dosing, values: dict[str, np.ndarray], design: bool
) -> Observations:
    dv = dataset.numbers("DV")
    sampled = (dosing.columns["EVID"] == 0) & (dosing.columns["MDV"] == 0)
    measured = sampled & ~np.isnan(dv)
    observed = sampled if design else measured
    kind = _decided(model.kind, model, dosing, values)
    dataset.refuse(
        observed & (kind == Kind.NONE),
        "the observation reaches no Y in $ERROR; add a branch, or drop it with $IGNORE or MDV=1",
    )
    # Whether a family takes censoring is for `outcomes` to check, so its rows pass as normal here.
    has_family = _decided(model.outcome, model, dosing, values) != -1
    scale = np.where(has_family, Kind.NORMAL, kind)
    censored, limit = _censoring(dataset, model, dv, sampled, scale, design)
    if not design:
        dataset.note(sampled & ~measured, "an observation without a value is not fitted")
        if model.settings.loss == "WMSE":
            cause = "DV is not positive, and LOSS = WMSE divides by it"
            dataset.refuse(observed & (dv <= 0), f"{cause}; drop the row with $IGNORE, or use MSE")
        dataset.refuse(
            observed & (dv <= 0) & (kind == Kind.LOGNORMAL),
            "DV is not positive, so LOG(Y) cannot describe it; drop the row with $IGNORE, or "
            "censor it: the limit of quantification in DV, and CENS=1",
        )
    return Observations(dv, observed, censored, limit)


def _decided(
    choice: Expr, model: Model, dosing: Dosing, values: dict[str, np.ndarray]
) -> np.ndarray:
    """Each row's `Kind` or outcome, or NaN where the data alone do not decide it."""
    if choice.is_Number:
        return np.array(float(choice))
    known = {symbol(name): column for name, column in values.items()}
    known[CLOCK] = dosing.columns["TIME"]
    return evaluate(choice, evaluate_code(model.code, [choice], known))


def _censoring(
    dataset: Dataset,
    model: Model,
    dv: np.ndarray,
    sampled: np.ndarray,
    kind: np.ndarray,
    design: bool,
) -> tuple[np.ndarray, np.ndarray]:
    if "CENS" not in dataset and "LIMIT" not in dataset:
        return np.zeros(len(dataset), np.int64), np.full(len(dataset), np.nan)
    side = np.where(sampled, np.nan_to_num(dataset.numbers("CENS")), 0.0)
    if "CENS" in usage_of(model).by_observation:
        side[np.broadcast_to(kind == Kind.LOGLIKELIHOOD, side.shape)] = 0.0
    dataset.refuse(
        (side != 0) & (kind == Kind.LOGLIKELIHOOD),
        "CENS is set on a row that has a LIKELIHOOD; write the censoring into the likelihood",
    )
    unknown = (side != 0) & (np.abs(side) != 1)
    dataset.refuse(unknown, "CENS must be 0, 1 (the value is below DV) or -1 (above)")
    if not design:
        dataset.refuse((side != 0) & np.isnan(dv), "CENS is set, so DV must hold the limit")
    side[unknown | np.isnan(dv)] = 0.0

    limit = dataset.numbers("LIMIT", infinite=True)
    dataset.refuse((side == 1) & (limit >= dv), "with CENS=1, LIMIT must be below DV")
    dataset.refuse((side == -1) & (limit <= dv), "with CENS=-1, LIMIT must be above DV")
    if "LIMIT" not in usage_of(model).by_code:
        unused = sampled & (side == 0) & ~np.isnan(dv) & np.isfinite(limit)
        dataset.note(unused, "LIMIT has no effect on a row that is not censored")
    bounds = (side != 0) & np.isfinite(limit) & ~((kind == Kind.LOGNORMAL) & (limit <= 0))
    return side.astype(np.int64), np.where(bounds, limit, np.nan)
