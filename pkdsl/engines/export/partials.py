"""A stage with the steps that compute its first and second partial derivatives."""

from collections.abc import Collection, Iterable
from itertools import count
from typing import NamedTuple

from sympy import Add, Expr, Function, S, Symbol, Tuple

from pkdsl.model.functions import Select, symbol
from pkdsl.model.stages.steps import BareNetwork, Stage, Step, partials

Slopes = dict[Expr, dict[Symbol, Expr]]


class NetworkSlope(Function):
    """`NetworkSlope(k, by, u...)`: the derivative of a bare network by the inputs in `by`."""

    def fdiff(self, argindex: int = 3) -> Expr:
        number, by, *inputs = self.args
        return NetworkSlope(number, Tuple(*sorted([*by, argindex - 3])), *inputs)


class Derivatives(NamedTuple):
    steps: list[Step]
    values: list[Expr]
    """The stage's outputs, then the inputs of each use of a network."""
    slopes: dict[tuple[int, Symbol], Expr]
    curvatures: dict[tuple[int, Symbol, Symbol], Expr]
    """One of each symmetric pair."""
    calls: dict[Symbol, tuple[int, list[int]]]
    """For each use of a network, the network's number and its inputs' places in `values`.

    The use is differentiated by as if it were an input, which is how its weights take part.
    """


def differentiate(stage: Stage, moving: Collection[Symbol], order: int) -> Derivatives:
    """The derivatives by those of the stage's inputs that are in `moving`."""
    values, calls = list(stage.outputs), {}
    for step in stage.steps:
        if isinstance(step.value, BareNetwork):
            number, *inputs = step.value.args
            calls[step.target] = int(number), list(range(len(values), len(values) + len(inputs)))
            values += inputs
    by = [*sorted(stage.inputs & set(moving), key=str), *calls]
    chain = _Chain(stage.steps, by)
    chain.sweep()
    slopes = {(k, x): d for k, value in enumerate(values) for x, d in chain.of(value).items()}
    curvatures: dict[tuple[int, Symbol, Symbol], Expr] = {}
    if order == 2:
        chain.sweep()
        for (k, x), slope in slopes.items():
            if k < len(stage.outputs):
                pairs = chain.of(slope).items()
                curvatures |= {(k, x, y): d for y, d in pairs if by.index(x) <= by.index(y)}
    return Derivatives(chain.steps, values, slopes, curvatures, calls)


class _Chain:
    """The chain rule. A derivative is a step like any other, so a second sweep gives order two."""

    def __init__(self, steps: Iterable[Step], by: Iterable[Symbol]) -> None:
        self.steps = list(steps)
        self._slopes: Slopes = {x: {x: S.One} for x in by}
        self._known = {step.value: step.target for step in self.steps}
        self._swept, self._numbers = 0, count()

    def of(self, value: Expr) -> dict[Symbol, Expr]:
        return self._slopes.get(value, {})

    def sweep(self) -> None:
        waiting, self._swept = self.steps[self._swept :], len(self.steps)
        for step in waiting:
            for x, slope in self._of_step(step).items():
                name = f"d{step.target.name.strip('#').partition('#')[0]}_d{x.name.strip('#')}"
                if (defined := self._define(slope, name.partition("#")[0])) is not S.Zero:
                    self._slopes.setdefault(step.target, {})[x] = defined

    def _of_step(self, step: Step) -> dict[Symbol, Expr]:
        value = step.value
        if isinstance(value, Select):
            condition, chosen, otherwise = value.args[0], *map(self.of, value.args[1:])
            return {
                x: Select(condition, chosen.get(x, S.Zero), otherwise.get(x, S.Zero))
                for x in chosen | otherwise
            }
        if isinstance(value, BareNetwork):
            value = NetworkSlope(value.args[0], Tuple(), *value.args[1:])
        terms: dict[Symbol, list[Expr]] = {}
        for operand, local in partials(value, self._slopes).items():
            local = local.xreplace({value: step.target})
            if len(self.of(operand)) > 1 and not (-local).is_Atom:
                local = self._define(local, "slope")
            for x, slope in self.of(operand).items():
                terms.setdefault(x, []).append(local * slope)
        return {x: Add(*summands) for x, summands in terms.items()}

    def _define(self, value: Expr, name: str) -> Expr:
        if value.is_Atom:
            return value
        if value not in self._known:
            self._known[value] = symbol(f"#{name}#{next(self._numbers) + 10**6}")
            self.steps.append(Step(self._known[value], value))
        return self._known[value]
