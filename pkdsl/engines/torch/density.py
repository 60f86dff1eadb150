"""The log density of subjects' observations and etas, with all of its constants."""

from typing import Any

import numpy as np
import torch
from torch.distributions import MultivariateNormal, Normal
from torch.special import log_ndtr

from pkdsl.engines.portable.interface.columns import Rows, cell_numbers
from pkdsl.engines.portable.interface.population import Population, by_name
from pkdsl.engines.portable.interface.predictor import (
    FIRST_AMOUNT,
    LOGGED,
    OWN_LIKELIHOOD,
    Named,
    Predictor,
)
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.torch.backend import TorchBackend


def log_density(
    predictor: Predictor,
    backend: TorchBackend,
    records: Any,
    parameters: Named,
    etas: Named,
    extrapolate: bool,
) -> torch.Tensor:
    """For each subject."""
    rows = predictor.rules.read(backend, records)
    if "DV" not in rows.cells:
        raise ValueError("log_prob needs the observations; add the column DV to the records")
    outputs = predictor.outputs(Jets(backend), rows, parameters, etas, extrapolate)
    observed, terms = _observations(backend, rows, outputs[rows.kept, :FIRST_AMOUNT, 0])
    owners = np.searchsorted(rows.starts, observed, "right") - 1
    total = _etas(predictor.population, backend, rows, parameters, etas)
    return total.index_add(0, torch.as_tensor(owners, device=total.device), terms)


def _observations(backend: TorchBackend, rows: Rows, outputs: Any) -> tuple[np.ndarray, Any]:
    """The rows that are observed, and the log density or log probability of each."""
    blank = np.full(len(outputs), np.nan)
    data = np.array([cell_numbers(n, rows.cells.get(n, blank)) for n in ("DV", "LIMIT", "CENS")])
    observed = np.flatnonzero(rows.sampled & ~np.isnan(data[0]))
    mean, variance, kind = outputs[observed].T
    dv, limit, side = backend.array(data[:, observed])
    is_logged, is_normal = kind == LOGGED, kind != OWN_LIKELIHOOD
    is_usable = (variance > 0) & mean.isfinite() & ~(is_logged & (dv.minimum(mean) <= 0))
    for row in observed[backend.numpy(~is_usable.where(is_normal, variance > -np.inf))][:1]:
        raise rows.error(row, "there is no density: the residual variance is 0 or DV is impossible")
    if is_logged.any():
        mean, dv, limit = (
            x.masked_scatter(is_logged, x[is_logged].clamp(0).log()) for x in (mean, dv, limit)
        )
    centre = mean.where(is_normal, 0.0)
    normal = Normal(centre, variance.where(is_normal, 1.0).sqrt(), validate_args=False)
    terms = (normal.log_prob(dv) - dv.where(is_logged, 0.0)).where(is_normal, variance)
    if (cut := is_normal & (side.nan_to_num() != 0)).any():
        # Beal's M3 and, with a limit, M4: P(limit < y < DV | limit < y), mirrored where CENS is -1.
        scale, is_limited = (side * normal.scale)[cut], limit[cut].isfinite()
        near, far = ((x[cut].nan_to_num(0, 0, 0) - centre[cut]) / scale for x in (dv, limit))
        lost = (log_ndtr(-near) - log_ndtr(-far)).where(is_limited, -1.0)
        terms = terms.masked_scatter(cut, (-lost.expm1()).log().where(is_limited, log_ndtr(near)))
    return observed, terms


def _etas(
    population: Population, backend: TorchBackend, rows: Rows, parameters: Named, etas: Named
) -> torch.Tensor:
    """For each subject, the log density of the etas that are given and have a variance."""
    values, total = population.values(parameters), backend.zeros(len(rows.starts) - 1)
    table, slots = population.eta_table(backend, etas, len(total), rows.occasions)
    given = by_name(etas, population.etas)
    firsts = dict(zip(population.etas, slots[:, 0], strict=True))
    counts = np.maximum.reduceat(np.pad(rows.occasions, ((0, 0), (0, 1))), rows.starts[:-1]) + 1
    for kind in sorted(set(population.etas.values())):
        if names := [n for n in given if population.etas[n] == kind and values[n] > 0]:
            entries = [
                values[a] if a == b else values.get(f"{a},{b}", values.get(f"{b},{a}", 0.0))
                for a in names
                for b in names
            ]
            covariance = backend.table(entries, 1).reshape(len(names), -1)
            occasions = np.arange(counts[:, kind].max())[:, None]
            draws = table[:, occasions + [firsts[name] for name in names]]
            terms = MultivariateNormal(backend.zeros(len(names)), covariance).log_prob(draws)
            total = total + (terms * backend.array(counts[:, [kind]] > occasions.T)).sum(1)
    return total
