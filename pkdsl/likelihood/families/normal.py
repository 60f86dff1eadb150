"""One observation's term of the objective: -2 log likelihood, given its mean and variance."""

import math

import numpy as np
from numpy.typing import NDArray

from pkdsl.compiled import inlined, routine
from pkdsl.data.outcomes import row_outcomes
from pkdsl.data.samples import first_sharers
from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import DataError
from pkdsl.model.ir import Kind, Model

MEASURED, CENSORED, GIVEN = range(3)
ROW = np.dtype(
    [
        ("kind", "i8"),
        ("y", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("limit", "f8"),
        ("constant", "f8"),
    ]
)
"""MEASURED: the value is `y`. CENSORED: it is between `low` and `high`, given that it is not beyond
`limit`, which is NaN or one of those two. GIVEN: the mean is the log likelihood itself."""

Rows = NDArray[np.void]
Row = np.record
"""One entry of `Rows`. Compiled code reads its fields as attributes."""

Slopes = tuple[float, float, float, float, float, float]
"""A term, and its derivatives by the mean f and the variance R: value, f, R, ff, fR, RR."""


def observation_rows(model: Model, study: Study, kinds: Floats) -> NDArray[np.void]:
    """From the `Kind` of each observed row. `LOG(Y)` rows are logged, with the Jacobian."""
    observed = np.flatnonzero(study.observed)
    dv, limit, side = study.dv[observed], study.limit[observed], study.censored[observed]
    logged, given = kinds == Kind.LOGNORMAL, kinds == Kind.LOGLIKELIHOOD
    is_written_out = given & (row_outcomes(model, study)[observed] < 0) if model.outcomes else given
    for wrong, cause in (
        (kinds == Kind.NONE, "this observation reaches no Y in $ERROR"),
        (logged & (dv <= 0), "DV must be positive under LOG(Y)"),
        (is_written_out & (side != 0), "CENS cannot be set on a row that has its own LIKELIHOOD"),
    ):
        for row in observed[wrong][:1]:
            raise DataError(f"{study.place(row)}: {cause}")
    if logged.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            dv, limit = (np.where(logged, np.log(np.maximum(v, 0)), v) for v in (dv, limit))
    rows = np.zeros(len(observed), ROW)
    rows["kind"], rows["y"] = np.where(given, GIVEN, np.where(side != 0, CENSORED, MEASURED)), dv
    rows["constant"] = np.where(logged & (side == 0), 2 * dv, 0.0)
    if side.any():
        rows["limit"] = np.where(np.isfinite(limit), limit, np.nan)
        far = np.where(np.isfinite(limit), limit, np.where(side > 0, -np.inf, np.inf))
        rows["low"], rows["high"] = np.minimum(dv, far), np.maximum(dv, far)
    return rows


def measured_values(model: Model, study: Study, rows: Rows) -> Floats | None:
    """`Job.measured`, for a model whose rows share residual errors."""
    if not model.sample_column:
        return None
    censored = np.flatnonzero(rows["kind"] == CENSORED)
    samples = first_sharers(model, study, study.observed)[censored]
    for second in np.delete(censored, np.unique(samples, return_index=True)[1])[:1]:
        raise DataError(
            f"{study.place(np.flatnonzero(study.observed)[second])}: two censored rows share"
            f" their residual errors ($SIGMA PER {model.sample_column}), and the chance that both"
            " are beyond their limits cannot be computed\nhelp: to take them as independent, as"
            " NONMEM's M3 does, group the rows by a column that is empty on these"
        )
    return np.where(rows["kind"] == MEASURED, rows["y"], np.nan)


def has_likelihood(rows: NDArray[np.void], means: Floats, variances: Floats) -> NDArray[np.bool_]:
    """A proportional error on a prediction of 0, or on one that underflows, has none."""
    has_variance = (variances > 1e-150) & (variances < np.inf)
    return np.isfinite(means) & (has_variance | (rows["kind"] == GIVEN))


@inlined
def row_term(row: Row, mean: float, variance: float) -> Slopes:
    if row.kind == GIVEN:
        return -2 * mean, -2.0, 0.0, 0.0, 0.0, 0.0
    if row.kind == CENSORED:
        return _censored(row, mean, variance)
    w = 1 / variance
    e = (row.y - mean) * w
    value = math.log(variance) + e * (row.y - mean) + row.constant
    return value, -2 * e, w - e * e, 2 * w, 2 * e * w, w * (2 * e * e - w)


@routine
def _censored(row: Row, mean: float, variance: float) -> Slopes:
    """Beal's M3 and, with a limit, M4 as nlmixr2 has it."""
    a = _between(row.low, row.high, mean, variance)
    if math.isnan(row.limit):
        return a
    low, high = (row.low, math.inf) if row.limit == row.low else (-math.inf, row.high)
    b = _between(low, high, mean, variance)
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5]


@routine
def _between(low: float, high: float, mean: float, variance: float) -> Slopes:
    """-2 log P(low < y < high), from the moments of the truncated normal distribution."""
    sd = math.sqrt(variance)
    a, b = (low - mean) / sd, (high - mean) / sd
    near, far = (_log_cdf(b), _log_cdf(a)) if a + b < 0 else (_log_cdf(-a), _log_cdf(-b))
    log_p = near + math.log1p(-math.exp(far - near))
    m0 = m1 = m2 = m3 = 0.0
    for z, sign in ((a, -1.0), (b, 1.0)):
        if math.isfinite(z):
            density = sign * math.exp(-z * z / 2 - log_p) / math.sqrt(2 * math.pi)
            m0, m1, m2, m3 = (
                m0 + density,
                m1 + z * density,
                m2 + z * z * density,
                m3 + z**3 * density,
            )
    return (
        -2 * log_p,
        2 * m0 / sd,
        m1 / variance,
        2 * (m1 + m0 * m0) / variance,
        (m2 - m0 + m0 * m1) / (variance * sd),
        (m3 - 3 * m1 + m1 * m1) / (2 * variance * variance),
    )


@routine
def _log_cdf(z: float) -> float:
    if z > -30:
        return math.log(math.erfc(-z / math.sqrt(2)) / 2)
    r = 1 / (z * z)
    series = math.log1p(r * (-1 + r * (3 + r * (-15 + 105 * r))))
    return -z * z / 2 - math.log(-z * math.sqrt(2 * math.pi)) + series
