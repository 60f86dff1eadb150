"""Small studies, and their objective functions computed from the definitions with SciPy."""

from dataclasses import replace

import numpy as np
from scipy import optimize
from solving import parsed, slope

import pkdsl
from pkdsl.data import read_study
from pkdsl.estimation import Options
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.problem import as_estimated, open_objective

INTERCEPT = """
$THETA MU = {}
$OMEGA ETA = {}
$SIGMA EPS = {}
$ERROR Y = MU + ETA + EPS
"""

ORAL = """
$PROBLEM Oral
$COMPARTMENTS depot, central
$THETA
  TVKA = (0, 1.2)
  TVCL = (0, 2.5)   ; L/h
  TVV = (0, 25)
$OMEGA
  ETA_CL = 0.1
  ETA_V = 0.08
$SIGMA
  PROP = 0.02
  ADD = 0.03
$PK
  CL = TVCL*EXP(ETA_CL)
  V = TVV*EXP(ETA_V)
$DES
  DADT(depot) = -TVKA*depot
  DADT(central) = TVKA*depot - CL/V*central
$ERROR
  C = central/V
  Y = C*(1 + PROP) + ADD
"""

TIMES = np.array([0.5, 1.5, 4, 9, 20])


def fit(text, data, **options):
    return pkdsl.fit(parsed(text), data, **options)


def estimates(fitted):
    groups = (fitted.result[group] for group in ("theta", "omega", "sigma"))
    return {name: entry["estimate"] for group in groups for name, entry in group.items()}


def by_subject(values, times=None, **others):
    """Columns from observations by subject and time. Others are broadcast likewise."""
    values = np.asarray(values, float)
    ids, numbers = np.indices(values.shape) + 1
    columns = {"ID": ids, "TIME": numbers if times is None else times, "DV": values, **others}
    return {name: np.broadcast_to(c, values.shape).ravel() for name, c in columns.items()}


def dosed(values, times=TIMES, **others):
    """The same, after a dose of 100 at time 0."""

    def padded(column):
        return np.pad(np.broadcast_to(column, np.shape(values)), ((0, 0), (1, 0)))

    amounts = [100, *[0] * len(times)]
    others = {name: padded(column) for name, column in others.items()}
    return by_subject(padded(values), [0, *times], AMT=amounts, **others)


def concentration(etas, ka=1.2, cl=2.5, v=25.0, times=TIMES):
    volume = v * np.exp(etas[1])
    k = cl * np.exp(etas[0]) / volume
    return 100 * ka / (volume * (ka - k)) * (np.exp(-k * times) - np.exp(-ka * times))


def oral_values(subjects, seed=1, times=TIMES):
    """Observations for `ORAL`, from other values than its initial ones."""
    random = np.random.default_rng(seed)
    etas = random.normal(0, 0.3, (2, subjects, 1))
    proportional, additive = random.normal(0, 0.12, (2, subjects, len(times)))
    return concentration(etas, 1.5, 3.0, 30.0, times) * (1 + proportional) + additive


def check_gradient(text, data, method=None, share=1e-5):
    """At the initial values, against differences of the objective function."""
    model, options = parsed(text), Options(method)
    model = replace(model, settings=replace(model.settings, tol=1e-11))
    objective = open_objective(*as_estimated(model, read_study(data, model), options), options)
    point = objective.with_best_modes(first_point(objective))
    expected = [
        slope(lambda h, unit=unit: objective.evaluate(point.x + h * unit, point, 1e-14).ofv, 4e-3)
        for unit in np.eye(len(point.x))
    ]
    np.testing.assert_allclose(point.gradient, expected, atol=share * np.linalg.norm(expected))


def jacobian(function, x, step=1e-2):
    """With the directions on the last axis."""
    slopes = [slope(lambda h, unit=unit: function(x + h * unit), step) for unit in np.eye(len(x))]
    return np.stack(slopes, axis=-1)


def hessian(function, x, step=1e-2):
    return jacobian(lambda y: jacobian(function, y, step), x, step)


def mode_of(deviance, omega):
    """The joint objective of a subject's etas, given -2 log p(y | etas), and its minimum."""
    precision = np.linalg.inv(omega)

    def joint(etas):
        return deviance(etas) + etas @ precision @ etas

    etas = optimize.minimize(joint, np.zeros(len(omega))).x
    return joint, etas - np.linalg.solve(hessian(joint, etas), jacobian(joint, etas, 1e-3))


def laplace(deviance, omega):
    joint, etas = mode_of(deviance, omega)
    return joint(etas) + np.log(np.linalg.det(omega @ hessian(joint, etas) / 2))


def normal_deviance(y, mean, variance):
    return np.log(variance) + (y - mean) ** 2 / variance


def subject_ofv(method, y, mean, variance, omega, interaction=None):
    """NONMEM's objective functions, for a mean and a variance that are functions of the etas."""
    zero = np.zeros(len(omega))
    if method == "POOLED":
        return normal_deviance(y, mean(zero), variance(zero)).sum()
    if method == "FO":
        loadings, errors = jacobian(mean, zero), y - mean(zero)
        covariance = loadings @ omega @ loadings.T + np.diag(variance(zero))
        return np.linalg.slogdet(covariance)[1] + errors @ np.linalg.solve(covariance, errors)

    def used(etas):
        return variance(etas if method == "FOCEI" or interaction else zero)

    def deviance(etas):
        return normal_deviance(y, mean(etas), used(etas)).sum()

    if method == "LAPLACE":
        return laplace(deviance, omega)
    joint, etas = mode_of(deviance, omega)
    g, d, r = jacobian(mean, etas), jacobian(used, etas), used(etas)[:, None]
    information = g.T @ (g / r) + d.T @ (d / (2 * r**2))
    return joint(etas) + np.log(np.linalg.det(np.eye(len(omega)) + omega @ information))
