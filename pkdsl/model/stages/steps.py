"""Straight-line code in small steps, and its derivatives, taken one step at a time.

Differentiating whole expressions grows with the square of a model; differentiating steps and
applying the chain rule between them grows in proportion to it, at any order.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from sympy import Add, Expr, Function, Mul, S, Symbol, tanh

from pkdsl.model.functions import Expit, Flat, Select, Sugar, symbol
from pkdsl.model.ir import roots_of


class BareNetwork(Function):
    """`BareNetwork(k, u...)`: network `k` on scaled inputs, without its anchor or output scale.

    Each engine computes it, with its derivatives by the inputs and by the weights.
    """


@dataclass(frozen=True, slots=True)
class Step:
    """`target = value`: arithmetic on symbols, or one function of symbols and numbers."""

    target: Symbol
    value: Expr


@dataclass(frozen=True, slots=True)
class Stage:
    """A function: steps in order, and the symbols or numbers that it returns."""

    steps: tuple[Step, ...]
    outputs: tuple[Expr, ...]

    @property
    def inputs(self) -> frozenset[Symbol]:
        expressions = (*(step.value for step in self.steps), *self.outputs)
        read = frozenset().union(*(e.free_symbols for e in expressions))
        return read - {step.target for step in self.steps}


def operands(value: Expr) -> list[Symbol]:
    """The symbols that a value reads, in an order that is the same in every process."""
    return sorted(value.free_symbols, key=lambda s: s.name)


def partial(value: Expr, by: Symbol) -> Expr:
    """The derivative of a step's value, or of one of its derivatives, by a symbol that it reads.

    Several times faster than `Expr.diff`, which queries assumptions at every node.
    """
    if value.is_Atom or isinstance(value, Flat):
        return S.One if value == by else S.Zero
    if isinstance(value, Select):
        condition, chosen, otherwise = value.args
        return Select(condition, partial(chosen, by), partial(otherwise, by))
    terms = []
    for i, argument in enumerate(value.args):
        if (inner := partial(argument, by)) is S.Zero:
            continue
        if value.is_Add:
            terms.append(inner)
        elif value.is_Mul:
            terms.append(Mul(*value.args[:i], inner, *value.args[i + 1 :]))
        elif value.is_Pow:
            terms.append(value.exp * argument ** (value.exp - 1) * inner)
        elif isinstance(value, tanh):  # far from zero, 1 - tanh**2 is all rounding error
            terms.append(4 * Expit(2 * argument) * Expit(-2 * argument) * inner)
        else:
            terms.append(value.fdiff(i + 1) * inner)
    return Add(*terms)


def partials(value: Expr, moving: Collection[Symbol]) -> dict[Symbol, Expr]:
    """The nonzero derivatives of a value by those of its operands that are in `moving`."""
    slopes = ((s, partial(value, s)) for s in operands(value) if s in moving)
    return {s: slope for s, slope in slopes if slope is not S.Zero}


def moving_symbols(stage: Stage, moving: Iterable[Symbol]) -> set[Symbol]:
    """The given inputs and the steps that follow them or a network's weights."""
    found = set(moving)
    for step in stage.steps:
        follows = not isinstance(step.value, Flat) and not found.isdisjoint(step.value.free_symbols)
        if follows or isinstance(step.value, BareNetwork):
            found.add(step.target)
    return found


class Graph:
    """Steps under construction. A value is defined once, however often it is asked for."""

    def __init__(self, taken: Iterable[Symbol]) -> None:
        self.values: dict[Symbol, Expr] = {}
        self._roots: dict[Symbol, frozenset[Symbol]] = {}
        self._known: dict[Expr, Symbol] = {}
        self._order: dict[Symbol, int] = {}
        self._taken = {s.name for s in taken}
        self._numbers = count(2)

    def fresh(self, name: str) -> Symbol:
        """A new symbol: `NAME` or `NAME#n` for a user's name, `#hint#n` for a hint."""
        stem = name[0] + name[1:].partition("#")[0]
        name = stem
        while name in self._taken or name == stem and stem.startswith("#"):
            name = f"{stem}#{next(self._numbers)}"
        self._taken.add(name)
        return symbol(name)

    def define(self, value: Expr, name: str = "#value") -> Expr:
        """A symbol or number that stands for `value`."""
        value = self._flattened(value)
        if value.is_Atom:
            return value
        if value not in self._known:
            target = self._known[value] = self.fresh(name)
            self.values[target] = value
            self._roots[target] = self.roots(value)
            self._order[target] = len(self._order)
        return self._known[value]

    def _flattened(self, value: Expr) -> Expr:
        if isinstance(value, Sugar):
            return self._flattened(value.spelled_out())
        if value.is_Atom:
            return value
        if value.is_Function:
            flat = value.func(*map(self.define, value.args))
            return flat if flat.func is value.func or flat.is_Atom else self._flattened(flat)
        arguments = [
            self.define(a, f"#{a.func.__name__.lower()}") if a.is_Function else self._flattened(a)
            for a in value.args
        ]
        return value if tuple(arguments) == value.args else value.func(*arguments)

    def roots(self, *expressions: Expr) -> frozenset[Symbol]:
        """The symbols without a step that the expressions depend on."""
        return roots_of(expressions, self._roots)

    def needed(
        self, outputs: Iterable[Expr], given: Callable[[Symbol], bool] = lambda _: False
    ) -> list[Symbol]:
        """The steps that compute the outputs, in order, from the symbols that are `given`."""
        found: set[Symbol] = set()
        waiting = [s for output in outputs for s in output.free_symbols]
        while waiting:
            target = waiting.pop()
            if target in self.values and target not in found and not given(target):
                found.add(target)
                waiting += self.values[target].free_symbols
        return sorted(found, key=self._order.__getitem__)

    def stage(
        self, outputs: Iterable[Expr], given: Callable[[Symbol], bool] = lambda _: False
    ) -> Stage:
        outputs = tuple(outputs)
        steps = (Step(target, self.values[target]) for target in self.needed(outputs, given))
        return Stage(tuple(steps), outputs)

    def downstream(self, outputs: Iterable[Expr], sources: Collection[Symbol]) -> list[Symbol]:
        """The steps between the sources and the outputs."""
        return self.needed(outputs, lambda s: self._roots[s].isdisjoint(sources))

    def substitute(self, outputs: Iterable[Expr], changes: Mapping[Symbol, Expr]) -> list[Expr]:
        """The outputs, computed again with some root symbols replaced."""
        outputs, changed = list(outputs), dict(changes)
        for target in self.downstream(outputs, changes):
            changed[target] = self.define(replaced(self.values[target], changed), target.name)
        return [replaced(output, changed) for output in outputs]

    def derivative(self, outputs: Iterable[Expr], by: Symbol) -> list[Expr]:
        """The derivatives of defined symbols by a root symbol that no network reads."""
        outputs = list(outputs)
        slopes: dict[Expr, Expr] = {by: S.One}
        for target in self.downstream(outputs, {by}):
            value = self.values[target]
            if isinstance(value, Select):
                slope = Select(value.args[0], *(slopes.get(a, S.Zero) for a in value.args[1:]))
            else:
                slope = Add(*(p * slopes[s] for s, p in partials(value, slopes).items()))
            if slope is not S.Zero:
                slopes[target] = self.define(slope, "#slope")
        return [slopes.get(output, S.Zero) for output in outputs]

    def has_network(self, outputs: Iterable[Expr], sources: Collection[Symbol]) -> bool:
        """Whether a network stands between the sources and the outputs."""
        between = self.downstream(outputs, sources)
        return any(isinstance(self.values[target], BareNetwork) for target in between)


def replaced(value: Expr, changes: Mapping[Symbol, Expr]) -> Expr:
    """`value` with symbols replaced. What SymPy makes infinite or complex becomes NaN."""
    result = value.xreplace(changes)
    return S.NaN if result.has(S.ComplexInfinity, S.ImaginaryUnit) else result
