"""Steps as lines of Python, which both targets share."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sympy
from sympy import Expr, Symbol

from pkdsl.engines.export.names import Names, is_anonymous
from pkdsl.engines.export.partials import NetworkSlope
from pkdsl.model import functions as f
from pkdsl.model.stages.steps import BareNetwork, Step
from pkdsl.model.text.precedence import Level, Printed

WIDTH = 100
LONGEST_INLINED = 60
"""A nameless value that is used once is written where it is used, if it is no longer than this."""

_CALLS = {
    **{g: g.__name__ for g in (sympy.exp, sympy.log, sympy.sin, sympy.cos, sympy.atan, sympy.tanh)},
    f.Floor: "floor",
    f.Power: "power",
    f.Reciprocal: "reciprocal",
    f.GuardedLog: "guarded_log",
    f.Positive: "positive",
    f.Phi: "phi",
    f.Expit: "expit",
    f.LogGamma: "log_gamma",
    f.Polygamma: "polygamma",
}
_COMPARISONS = {f.Less: "<", f.LessEqual: "<=", f.Equal: "=="}


class Text(NamedTuple):
    code: str
    binding: Level
    """How tightly its outermost operator binds."""
    opposite: str = ""
    """For a negated product, that product."""

    def within(self, binding: Level) -> str:
        """The code as an operand. A comparison becomes a number."""
        if self.binding == Level.COMPARISON:
            return f"holds({self.code})"
        return Printed(self.code, self.binding).within(binding)


class Printer:
    """The body of one function."""

    def __init__(
        self, names: Names, networks: Sequence[str], steps: Sequence[Step], results: Iterable[Expr]
    ) -> None:
        self.names, self.networks = names, networks
        self._inlined: dict[Expr, Text] = {}
        self.assignments: list[tuple[str, str]] = []
        uses = Counter(s for result in results for s in _symbols(result))
        for step in reversed(steps):
            if uses[step.target]:
                uses.update(_symbols(step.value))
        for step in steps:
            if uses[step.target]:
                text = self._text(step.value)
                once = uses[step.target] == 1 and is_anonymous(step.target)
                if once and len(text.code) <= LONGEST_INLINED:
                    self._inlined[step.target] = text
                else:
                    self.assignments.append((names(step.target), text.within(Level.SUM)))

    def __call__(self, value: Expr) -> str:
        return self._text(value).within(Level.SUM)

    def _text(self, value: Expr) -> Text:
        if value.is_Symbol:
            return self._inlined.get(value) or Text(self.names(value), Level.ATOM)
        if value.is_Atom:
            code = literal(int(value) if value.is_Integer and abs(value) < 1e9 else _float(value))
            return (
                Text(code, Level.SUM, code[1:]) if code.startswith("-") else Text(code, Level.ATOM)
            )
        if value.is_Add:
            return self._sum(value)
        if value.is_Mul or value.is_Pow:
            return self._product(value)
        if value.func in _COMPARISONS:
            return self._comparison(value)
        return self._function(value)

    def _sum(self, value: Expr) -> Text:
        first, *rest = sorted(map(self._text, value.args), key=lambda text: bool(text.opposite))
        terms = (f"- {t.opposite}" if t.opposite else f"+ {t.within(Level.PRODUCT)}" for t in rest)
        return Text(" ".join([first.within(Level.SUM), *terms]), Level.SUM)

    def _product(self, value: Expr) -> Text:
        coefficient, factors = value.as_coeff_mul(rational=False)
        size, negated = abs(coefficient), bool(coefficient.is_negative)
        top, bottom = (size.p, size.q) if size.is_Rational and size.q < 1e9 else (size, 1)
        above = [self._text(sympy.sympify(top))] * (top != 1)
        below = [self._text(sympy.Integer(bottom))] * (bottom != 1)
        for factor in sorted(factors, key=lambda x: not x.is_Symbol or is_anonymous(x)):
            base, exponent = factor.args if factor.is_Pow else (factor, sympy.S.One)
            text = self._text(base)
            if abs(exponent) != 1:
                raised = self._text(abs(exponent)).within(Level.ATOM)
                text = Text(f"{text.within(Level.ATOM)}**{raised}", Level.POWER)
            elif text.opposite:
                text, negated = Text(text.opposite, Level.PRODUCT), not negated
            (below if exponent.is_negative else above).append(text)
        code = " * ".join(text.within(Level.PRODUCT) for text in above).replace("* 1 /", "/") or "1"
        if len(below) > 1:
            below = [Text(" * ".join(text.within(Level.PRODUCT) for text in below), Level.PRODUCT)]
        code += "".join(f" / {text.within(Level.POWER)}" for text in below)
        return Text(f"-{code}", Level.SUM, code) if negated else Text(code, Level.PRODUCT)

    def _comparison(self, value: Expr) -> Text:
        left, right = map(self, value.args)
        sign = _COMPARISONS[value.func]
        if value.args[0].is_Number or (left.isupper() and right != right.upper()):
            left, sign, right = right, sign.replace("<", ">"), left
        return Text(f"{left} {sign} {right}", Level.COMPARISON)

    def _function(self, value: Expr) -> Text:
        if isinstance(value, BareNetwork):
            number, *inputs = value.args
            return _call(self.networks[number], *map(self, inputs))
        if isinstance(value, NetworkSlope):
            number, by, *inputs = value.args
            return _call(f"{self.networks[number]}.slope", str(tuple(by)), *map(self, inputs))
        if value.func in _CALLS:
            return _call(_CALLS[value.func], *map(self, value.args))
        condition, others = self._text(value.args[0]).code, list(map(self, value.args[1:]))
        branches = {
            f.Select: others,
            f.Not: ["0", "1"],
            f.And: [*others, "0"],
            f.Or: ["1", *others],
        }
        return _call("where", condition, *branches[value.func])


def _call(name: str, *arguments: str) -> Text:
    return Text(f"{name}({', '.join(arguments)})", Level.ATOM)


def _symbols(value: Expr) -> list[Symbol]:
    """With repeats."""
    return [value] if value.is_Symbol else [s for part in value.args for s in _symbols(part)]


def _float(value: Expr) -> float:
    return float(value) if value.is_extended_real else math.nan


def literal(value: Any) -> str:
    """Python for a number, a text, or lists, tuples and dictionaries of them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(literal, value)) + "," * (len(value) == 1) + ")"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, str):
        return " ".join(map(_quoted, re.findall(r"(?s).{1,60}", value) or [""]))
    if isinstance(value, float):
        return re.sub("inf|nan", r"math.\g<0>", repr(float(value)))
    return repr(value)


def _quoted(text: str) -> str:
    code = repr(text)
    return f'"{code[1:-1]}"' if '"' not in text else code


def wrapped(opening: str, code: str, closing: str, indent: int = 0) -> str:
    """`opening + code + closing` on one line, or else with the code on lines of its own.

    Code that is not between brackets gets a pair.
    """
    margin = " " * indent
    if indent + len(opening + code + closing) <= WIDTH:
        return margin + opening + code + closing
    if opening.endswith("=") and code.startswith(("[", "{")):
        opening, code, closing = opening + code[0], code[1:-1], code[-1] + closing
    if not opening.endswith(("(", "[", "{")):
        opening, closing = f"{opening}(", f"){closing}"
    lines = [""]
    for word in re.findall(r"""(?:[-+*/] )?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\S)+""", code):
        if lines[-1] and indent + 4 + len(lines[-1] + word) >= WIDTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".lstrip()
    return "\n".join([margin + opening, *(f"{margin}    {x}" for x in lines), margin + closing])
