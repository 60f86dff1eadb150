"""Samples that a model cannot explain, whatever the patient's etas.

Each sample's residual is put on a standard normal scale. Near the mode these scores are linear in
the etas, which gives two tests: of the patient's samples together, and of each given the others.
"""

import numpy as np
from scipy.special import chdtrc, ndtri_exp

from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.families.normal import CENSORED, MEASURED
from pkdsl.likelihood.jobs import open_job
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.options import Options
from pkdsl.simulation.random_effects import error_factor

FALSE_ALARMS = 5e-4
"""The chance of a warning for a patient who follows the model. Each test has half of it."""
STEP = 1e-3
"""For slopes by differences, in standard deviations: small, but well above the solver's error."""
ERRORS = np.sinh(np.linspace(-4.5, 4.5, 61))
"""Residual errors, in standard deviations, at which Y is evaluated."""


class Outliers:
    def __init__(self, density: JointDensity, options: Options) -> None:
        self.density, self.job = density, density.engine.job
        model, study = self.job.model, self.job.study
        self.error_factor, self.observed = error_factor(model), np.flatnonzero(study.observed)
        self.engine = open_job(model, study, options, [model.observation], study.observed)

    def warning(self, subject: int, mode: Floats) -> str | None:
        rows, study = self._unexplained(subject, mode), self.job.study
        if not len(rows):
            return None
        others = ", ".join(map(str, study.lines[rows[1:4]]))
        return (
            f"{study.place(rows[0])}: the model cannot explain the DV of {study.dv[rows[0]]:g}"
            + f" together with the patient's other samples (also see line {others})" * bool(others)
            + "; check the values, units, times and doses. The forecast rests on this sample;"
            " MDV = 1 leaves it out"
        )

    def squares(self, subject: int, mode: Floats) -> tuple[Floats, float]:
        """The chi-square statistic of each sample given the others, and of all of them together."""
        own = slice(*self.job.starts[subject : subject + 2])
        steps = STEP * np.eye(len(mode))
        scores = self._scores(subject, own, np.vstack([mode, mode + steps, mode - steps]))
        above, below = np.split(scores[1:], 2)
        slopes = np.nan_to_num((below - above).T / (2 * STEP), posinf=0.0, neginf=0.0)
        scores, count = np.nan_to_num(scores[0]).clip(-1e100, 1e100), len(slopes)

        # Marginally, `scores + slopes @ mode` has the covariance `I + slopes @ slopes.T`.
        axes, sizes, _ = np.linalg.svd(slopes)
        precision = axes / (1 + np.pad(sizes, (0, count - len(sizes))) ** 2) @ axes.T
        squares = (precision @ (scores + slopes @ mode)) ** 2 / np.diag(precision)
        return squares, scores @ scores + mode @ mode

    def _unexplained(self, subject: int, mode: Floats) -> Integers:
        """The study's rows, the worst first."""
        squares, total = self.squares(subject, mode)
        own, count = slice(*self.job.starts[subject : subject + 2]), len(squares)
        is_outlier = chdtrc(1, np.minimum(squares, total)) < FALSE_ALARMS / 2 / count
        order = np.argsort(-squares)
        if chdtrc(count, total) < FALSE_ALARMS / 2:
            is_outlier[order[:2]] |= squares[order[:2]] >= squares[order[0]] / 2
        return self.observed[own][order[is_outlier[order]]]

    def _scores(self, subject: int, own: slice, z: Floats) -> Floats:
        """By point and sample. A `LIKELIHOOD` has no scale to judge by, and scores 0."""
        rows, found = self.density.rows[own], self.density.by_row(np.full(len(z), subject), z)
        means, variances, terms = (array.reshape(len(z), -1) for array in found)
        linear = (rows["y"] - means) / np.sqrt(variances)
        # Where Y is not linear in its errors, as in F*EXP(EPS), take the error that gives y.
        for k, curve in enumerate(self._residuals(subject, z[0], len(rows)).T):
            rises = np.diff(curve)  # far out, EXP may underflow and be flat
            if np.isfinite(curve).all() and rises.min() >= 0 and rises[abs(ERRORS[1:]) < 9].all():
                linear[:, k] = np.interp(linear[:, k], curve, ERRORS)
        censored = np.maximum(-ndtri_exp(-terms.clip(min=0) / 2), 0)
        return np.select([rows["kind"] == MEASURED, rows["kind"] == CENSORED], [linear, censored])

    def _residuals(self, subject: int, z: Floats, count: int) -> Floats:
        """By `ERRORS` and sample, the standardised residual when the errors move Y the most."""

        def observations(errors: Floats) -> Floats:
            subjects, etas = np.full(len(errors), subject), self.density.factor @ z
            solution = self.engine.solve(
                subjects,
                self.density.parameters,
                np.tile(etas, (len(errors), 1)),
                errors=np.concatenate(errors @ self.error_factor.T),
            )
            return solution.jets[:, 0, 0, 0].reshape(len(errors), count)

        size = len(self.error_factor)
        if not size:
            return np.zeros((len(ERRORS), count))
        steps = STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = observations(np.repeat(steps[:, None], count, axis=1))
        slopes = (values[1 : 1 + size] - values[1 + size :]).T / (2 * STEP)
        sds = np.linalg.norm(slopes, axis=1)
        directions = np.nan_to_num(slopes / sds[:, None])
        return (observations(ERRORS[:, None, None] * directions) - values[0]) / sds
