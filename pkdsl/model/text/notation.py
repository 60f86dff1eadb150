"""Expressions for people to read: in the syntax of .pkm files, or as LaTeX."""

from collections.abc import Mapping

import sympy
from sympy import Expr, S, Symbol

from pkdsl.model import functions as f
from pkdsl.model.ir import HAS_KEPT, HAS_PREVIOUS
from pkdsl.model.symbols import plain_name
from pkdsl.model.text.precedence import Level, Printed, number_text

_FUNCTIONS = {
    f.Minimum: "MIN",
    f.Maximum: "MAX",
    f.Absolute: "ABS",
    f.Truncate: "INT",
    f.Remainder: "MOD",
    f.LogGamma: "GAMLN",
    f.GuardedLog: "LOG",
    f.Select: "IF",
}
_RELATIONS = {f.Less: ("<", ">"), f.LessEqual: ("<=", ">="), f.Equal: ("==", "==")}
"""Each as it stands, and with its sides exchanged."""


def text_of(expression: Expr) -> str:
    """The expression as it is written in a .pkm file, with numbers at full precision.

    A `Select`, which the language writes as an IF block, comes out as `IF(condition, a, b)`.
    """
    return Text().show(expression).text


def latex_of(expression: Expr) -> str:
    """The expression in the LaTeX that Matplotlib can draw, with numbers to 4 digits."""
    return Latex().show(expression).text


class Text:
    def __init__(self, levels: Mapping[Symbol, tuple[str, ...]] | None = None) -> None:
        self.levels = levels or {}
        """For each text column, the strings that its numbers stand for."""
        self.known: dict[Symbol, Printed] = {}
        """What to show in place of some symbols."""

    def show(self, node: Expr) -> Printed:
        if node.is_Symbol:
            return self.known.get(node) or Printed(self.name(plain_name(node)))
        if node is S.NaN:
            return Printed(self.name("NaN"))
        if node.is_Add:
            return self._sum(node)
        if node.is_Number or node.is_Mul or (node.is_Pow and node.exp.is_negative):
            return self._product(node)
        if node.is_Pow or isinstance(node, f.Power):
            base, exponent = node.args
            if exponent == 1:
                return self.show(base)
            return self.root(base) if exponent == S.Half else self.power(base, exponent)
        if isinstance(node, f.Comparison | f.Not | f.And | f.Or):
            return self._condition(node)
        return self._call(node)

    def within(self, node: Expr, level: Level) -> str:
        """The text, in brackets unless it holds together as tightly as `level`."""
        return self._at_least(self.show(node), level)

    def _sum(self, node: Expr) -> Printed:
        first, *rest = sorted(node.args, key=_is_negated)
        text = self.within(first, Level.SUM)
        for term in rest:
            sign, size = (" - ", -term) if _is_negated(term) else (" + ", term)
            text += sign + self.within(size, Level.PRODUCT)
        return Printed(text, Level.SUM)

    def _product(self, node: Expr) -> Printed:
        coefficient, rest = node.as_coeff_Mul()
        size = abs(coefficient)
        top, bottom = (size.p, size.q) if size.is_Rational else (float(size), 1)
        factors = [] if rest is S.One else sympy.Mul.make_args(rest)
        below = [x.base**-x.exp for x in factors if x.is_Pow and x.exp.is_negative]
        above = [x for x in factors if not (x.is_Pow and x.exp.is_negative)]
        numerator = [self.number(top)] * (top != 1 or not above) + list(map(self.show, above))
        denominator = [self.number(bottom)] * (bottom != 1) + list(map(self.show, below))
        result = self._factors(numerator)
        if denominator:
            result = self.fraction(result, self._factors(denominator))
        if coefficient < 0:
            return Printed("-" + self._at_least(result, Level.PRODUCT), Level.SUM)
        return result

    def _factors(self, factors: list[Printed]) -> Printed:
        if len(factors) == 1:
            return factors[0]
        texts = (self._at_least(factor, Level.PRODUCT) for factor in factors)
        return Printed(self.operator("*").join(texts), Level.PRODUCT)

    def _at_least(self, printed: Printed, level: Level) -> str:
        return printed.within(level, self.bracket)

    def _condition(self, node: Expr) -> Printed:
        if isinstance(node, f.And | f.Or):
            level = Level.AND if isinstance(node, f.And) else Level.OR
            sides = (self.within(side, level) for side in node.args)
            return Printed(self.operator(f" {level.name} ").join(sides), level)
        if isinstance(node, f.Not):
            (inner,) = node.args
            if isinstance(inner, f.Equal):
                return self._comparison(inner, ("!=", "!="))
            return Printed(self.operator("NOT ") + self.within(inner, Level.SUM), Level.NOT)
        return self._comparison(node, _RELATIONS[node.func])

    def _comparison(self, node: Expr, signs: tuple[str, str]) -> Printed:
        exchanged = node.args[0].is_Number
        left, right = node.args[::-1] if exchanged else node.args
        if left in self.levels and right.is_Integer:
            string = self.levels[left][int(right)]
            other = f"'{string}'" if '"' in string else f'"{string}"'
        else:
            other = self.within(right, Level.SUM)
        sign = self.operator(f" {signs[exchanged]} ")
        return Printed(self.within(left, Level.SUM) + sign + other, Level.COMPARISON)

    def _call(self, node: Expr) -> Printed:
        if node is S.Exp1:
            return self.function("EXP", [S.One])
        if isinstance(node, f.NetworkCall):
            return self.function("NN", list(node.args[1:]))
        if isinstance(node, f.Select) and node.args[0] == HAS_PREVIOUS:
            return self.function("PREVIOUS", [f.symbol("DV"), node.args[2]])
        if isinstance(node, f.Select) and node.args[0] == HAS_KEPT:
            name = f.symbol(node.args[1].name.partition("_")[2])
            return self.function("KEPT", [name, node.args[2]])
        if isinstance(node, f.Positive):
            return self.function("MAX", [*node.args, S.Zero])
        if isinstance(node, f.Reciprocal):
            return self.fraction(self.number(1), self.show(node.args[0]))
        return self.function(_FUNCTIONS.get(node.func, node.func.__name__.upper()), list(node.args))

    def name(self, name: str) -> str:
        return name

    def number(self, value: float) -> Printed:
        return Printed(number_text(value))

    def operator(self, sign: str) -> str:
        return sign

    def bracket(self, text: str) -> str:
        return f"({text})"

    def fraction(self, top: Printed, bottom: Printed) -> Printed:
        text = f"{self._at_least(top, Level.PRODUCT)}/{self._at_least(bottom, Level.POWER)}"
        return Printed(text, Level.PRODUCT)

    def power(self, base: Expr, exponent: Expr) -> Printed:
        text = f"{self.within(base, Level.ATOM)}**{self.within(exponent, Level.ATOM)}"
        return Printed(text, Level.POWER)

    def root(self, radicand: Expr) -> Printed:
        return self.function("SQRT", [radicand])

    def function(self, name: str, arguments: list[Expr]) -> Printed:
        return Printed(
            self.name(name) + self.bracket(", ".join(self.show(a).text for a in arguments))
        )


def _is_negated(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


class Latex(Text):
    _OPERATORS = {"*": r" \cdot ", " <= ": r" \leq ", " >= ": r" \geq ", " == ": " = "} | {
        " != ": r" \neq ",
        " AND ": r" \wedge ",
        " OR ": r" \vee ",
        "NOT ": r"\neg ",
        " ~ ": r" \sim ",
    }

    def name(self, name: str) -> str:
        escaped = name.replace("_", r"\_")
        return rf"\mathrm{{{escaped}}}"

    def number(self, value: float) -> Printed:
        digits, _, exponent = f"{value:.4g}".partition("e")
        if not exponent:
            return Printed(digits)
        return Printed(rf"{digits} \cdot 10^{{{int(exponent)}}}", Level.PRODUCT)

    def operator(self, sign: str) -> str:
        return self._OPERATORS.get(sign, sign)

    def bracket(self, text: str) -> str:
        return rf"\left({text}\right)"

    def fraction(self, top: Printed, bottom: Printed) -> Printed:
        return Printed(rf"\frac{{{top.text}}}{{{bottom.text}}}", Level.POWER)

    def power(self, base: Expr, exponent: Expr) -> Printed:
        text = f"{{{self.within(base, Level.ATOM)}}}^{{{self.show(exponent).text}}}"
        return Printed(text, Level.POWER)

    def root(self, radicand: Expr) -> Printed:
        return Printed(rf"\sqrt{{{self.show(radicand).text}}}", Level.POWER)

    def function(self, name: str, arguments: list[Expr]) -> Printed:
        return super().function(name if name == "NN" else name.lower(), arguments)
