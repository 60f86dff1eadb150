"""A model's predictions and their derivatives, straight from an engine."""

from functools import cache

import numpy as np

import pkdsl
from pkdsl.data import read_study
from pkdsl.engines.contract import Job, open_engine
from pkdsl.model.parameters import named_parameters, parameter_vector
from pkdsl.model.stages.program import MEAN

TIGHT = 1e-10

parsed = cache(pkdsl.parse)


def columns(records):
    """From a list of rows, each a dict. A row with `AMT`, `SS` or `EVID` is no observation."""
    rows = []
    for record in records:
        evid = record.get("EVID", int("AMT" in record or "SS" in record))
        rows.append({"ID": 1, "EVID": evid, "DV": np.nan if evid else 1.0} | record)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, 0) for row in rows] for name in names}


def dose(time, amount=100, **others):
    return {"TIME": time, "AMT": amount, **others}


def samples(*times, **others):
    return [{"TIME": time, **others} for time in times]


def slope(function, step):
    """The derivative at 0, by central differences with Richardson's extrapolation."""
    wide, narrow = ((function(h) - function(-h)) / (2 * h) for h in (step, step / 2))
    return (4 * narrow - wide) / 3


def assert_near(found, expected, share):
    """To a share of the expected norm."""
    found, expected = np.asarray(found), np.asarray(expected)
    error, size = np.linalg.norm(found - expected), np.linalg.norm(expected)
    assert error <= share * size, f"off by {error:.2g} of {size:.2g}:\n{found}\n{expected}"


class Solved:
    """One subject's `Y` at its observations. The etas are zero unless given."""

    def __init__(self, text, records, engine="native", tolerance=TIGHT):
        model = parsed(text)
        study = read_study(columns(records), model)
        job = Job(model, study, [MEAN], study.observed, tolerance, derivatives=True)
        self.engine, self.etas = open_engine(engine, job), job.etas.size
        self.names = [parameter.name for parameter in named_parameters(model)]
        self.parameters, self.thetas = parameter_vector(model), len(model.thetas)

    def jets(self, order=0, etas=0.0, **values):
        parameters, subjects = self.parameters.copy(), np.zeros(1, np.int64)
        for name, value in values.items():
            parameters[self.names.index(name)] = value
        etas = np.zeros((1, self.etas)) + etas
        solution = self.engine.solve(subjects, parameters, etas, order, np.arange(self.thetas))
        jets = self.engine.require(solution, subjects).jets[:, 0]
        return jets[:, :, : 1 + self.etas + self.thetas]

    def __call__(self, **values):
        return self.jets(**values)[:, 0, 0]

    def check_derivatives(self, share=1e-5, step=1e-3):
        """First derivatives against differences of the values, and second of the first.

        Each direction is judged apart, in units of its parameter, so that none can hide.
        """
        etas = 0.05 * np.cos(np.arange(self.etas) + 1)
        first, second = self.jets(1, etas), self.jets(2, etas)
        floor = 1e-3 * np.linalg.norm(first[:, 0, 0])
        for lane in range(self.etas + self.thetas):
            theta = lane - self.etas
            unit = abs(self.parameters[theta]) or 1.0 if theta >= 0 else 1.0

            def moved(h, lane=lane, theta=theta, unit=unit):
                if theta < 0:
                    return self.jets(1, etas + h * np.eye(self.etas)[lane])
                return self.jets(1, etas, **{self.names[theta]: self.parameters[theta] + h * unit})

            expected = slope(moved, step)[:, 0, : 1 + self.etas]
            name = self.names[theta] if theta >= 0 else f"eta {lane + 1}"
            for label, found, wanted in (
                ("first", first[:, 0, 1 + lane], expected[:, 0]),
                ("first, at order 2,", second[:, 0, 1 + lane], expected[:, 0]),
                ("second", second[:, 1:, 1 + lane], expected[:, 1:]),
            ):
                error = np.linalg.norm(unit * found - wanted)
                assert error <= share * (np.linalg.norm(wanted) + floor), (
                    f"{label} derivative by {name}:\n{unit * found.T}\n{wanted.T}"
                )
