"""A form's first values: those at which it best follows the learned curve where the data are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pkdsl.engines.contract import Floats
from pkdsl.language import parse
from pkdsl.language.edits.formulas import as_factor, renamed
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model
from pkdsl.tools.distill.forms import MATURE, Form, Parameter, Structure, formula_text
from pkdsl.tools.distill.sites import Site

TRIES, ROUNDS, KEPT = 400, 12, 30
"""An evolution strategy: each round draws `TRIES` sets of values around the `KEPT` best so far. It
copes with a form that is undefined for some values. SciPy's `differential_evolution` needs over
ten times as long to match the curves as closely."""

LOG_RANGE = 3.5
"""How far a start's logarithm may lie from the size that its unit suggests. A form that matches
best in a limit, as Michaelis-Menten does a line, must not start where the data cannot move it."""

FLOOR = 0.2
"""Errors count relative to the curve's size plus this fraction of its peak."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A form at a site."""

    site: Site
    form: Form

    @cached_property
    def expression(self) -> str:
        """The form with its reference value written in. Its input is still `X`, its sign as is."""
        reference = as_factor(f"{self.site.reference:g}")
        is_own = any(parameter.unit == "any" for parameter in self.form.parameters)
        written = renamed(self.form.expression, {} if is_own else {"M": reference})
        return written.replace("*(X - 0)", "*X")

    @cached_property
    def _formula(self) -> Model:
        thetas = " ".join(f"{parameter.name} = 1" for parameter in self.form.parameters)
        return parse(formula_text(self.expression, thetas))

    def _unsigned(self, inputs: ArrayLike, values: Mapping[str, ArrayLike]) -> Floats:
        known = {symbol(name): value for name, value in {**values, "X": inputs}.items()}
        formula = self._formula
        output = evaluate(
            formula.observation, evaluate_code(formula.code, [formula.observation], known)
        )
        return output + np.zeros(np.shape(inputs))

    def output(self, inputs: ArrayLike, values: Mapping[str, ArrayLike]) -> Floats:
        """On the scale of the curve: without what a theta has absorbed."""
        return self.match[0] * self._anchored(inputs, values)

    def absorbed(self, values: Mapping[str, float]) -> dict[str, float]:
        """The factor by which a form that is not zero at the reference makes a theta larger."""
        if not (self.site.absorber and MATURE in self.form.expression):
            return {}
        return {self.site.absorber: float(np.exp(-self._unsigned(self.site.reference, values)))}

    def _anchored(self, inputs: ArrayLike, values: Mapping[str, ArrayLike]) -> Floats:
        is_absorbed = self.site.absorber and MATURE in self.form.expression
        level = self._unsigned(self.site.reference, values) if is_absorbed else 0.0
        return self._unsigned(inputs, values) - level

    @cached_property
    def _data(self) -> tuple[Floats, Floats, Floats]:
        """The inputs, outputs and weights of the points to match."""
        curve = self.site.curve
        counts = curve["observations"] if curve["observations"].any() else curve["value"] * 0 + 1
        if self.site.accumulates:
            counts = counts[::-1].cumsum()[::-1]
        inputs, outputs = curve["value"][counts > 0], curve["output"][counts > 0]
        sizes = abs(outputs) + (FLOOR * abs(outputs).max() or 1.0)
        return inputs, outputs, counts[counts > 0] / sizes**2

    @cached_property
    def _units(self) -> dict[str, float]:
        inputs, outputs, _ = self._data
        x = abs(self.site.reference) or float(abs(inputs).max()) or 1.0
        y = float(abs(outputs).max()) / 2 or 1.0
        area = float(np.trapezoid(abs(outputs), inputs)) or x * y
        return {"1": 1.0, "x": x, "y": y, "1/x": 1 / x, "y/x": y / x, "xy": area}

    @cached_property
    def guess(self) -> dict[str, float]:
        """Values from the units alone, for when a network has learned part of another's effect."""
        values, seen = {}, list[str]()
        for parameter in self.form.parameters:
            size = self._units.get(parameter.unit, 1.0) / 2 ** seen.count(parameter.unit)
            size *= 0.01 if parameter.lower == -np.inf and parameter.unit != "y" else 1.0
            values[parameter.name] = size if parameter.given is None else parameter.given
            seen.append(parameter.unit)
        return values

    @cached_property
    def match(self) -> tuple[int, dict[str, float]]:
        """The formula's sign and values, by weighted least squares on the learned curve."""
        parameters, stream = self.form.parameters, np.random.default_rng(0)
        if not parameters or self.form.structure is Structure.BOLUS:
            return 1, self.guess
        sizes = np.array([self._sizes(parameter, stream) for parameter in parameters])
        logs = np.zeros((len(parameters), TRIES))
        signs = stream.choice([1, -1] if self.form.signed else [1], TRIES)
        limits = np.array([[LOG_RANGE / (2 if p.unit == "1" else 1)] for p in parameters])
        best = np.arange(TRIES)
        for step in np.geomspace(0.5, 0.005, ROUNDS):
            parents = np.resize(best, TRIES)
            noise = step * limits * stream.standard_normal(logs.shape)
            noise[:, :KEPT] = 0
            logs = np.clip(logs[:, parents] + noise, -limits, limits)
            sizes, signs = sizes[:, parents], signs[parents]
            rows = zip(parameters, sizes * np.exp(logs), strict=True)
            values = {p.name: _inside(p, row) for p, row in rows}
            best = np.argsort(self._errors(signs, values), kind="stable")[:KEPT]
        return int(signs[best[0]]), {name: float(row[best[0]]) for name, row in values.items()}

    def _sizes(self, parameter: Parameter, stream: np.random.Generator) -> Floats:
        """For each try, a size of the parameter's unit, or of any unit if that is not known."""
        if parameter.given is not None:
            return np.full(TRIES, parameter.given)
        units = self._units
        sizes = [units[parameter.unit]] if parameter.unit in units else list(units.values())
        return stream.choice(sizes, TRIES) * stream.choice([1, -1 if parameter.lower else 1], TRIES)

    def _errors(self, signs: np.ndarray, values: dict[str, Floats]) -> Floats:
        inputs, outputs, weights = self._data
        with np.errstate(all="ignore"):
            errors = (
                weights @ (signs * self._anchored(inputs[:, None], values) - outputs[:, None]) ** 2
            )
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def _inside(parameter: Parameter, values: Floats) -> Floats:
    if parameter.given is None:
        return values
    is_allowed = (parameter.lower < values) & (values < parameter.upper) & (not parameter.fixed)
    return np.where(is_allowed, values, parameter.given)
