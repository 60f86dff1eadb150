"""LLVM assembly for arithmetic on doubles and on vectors of them.

The text is written directly: llvmlite's builder objects cost more than compiling it does.
"""

import math
import struct
from collections.abc import Callable
from functools import reduce

import sympy
from sympy import Expr

from pkdsl.engines.native.runtime.memory.vectors import LANES
from pkdsl.model import functions as f
from pkdsl.model.stages.linear import CubicRoot, Moment

VECTOR = f"<{LANES} x double>"
MASK = f"<{LANES} x i1>"
ZERO_VECTOR = "zeroinitializer"

_UNARY = ("exp", "log", "sin", "cos", "atan", "tanh", "acos", "erfc", "lgamma")
_INTRINSICS = ("llvm.sqrt.f64", "llvm.fabs.f64", "llvm.floor.f64")
DECLARATIONS = "\n".join(
    [
        f"declare double @{name}(double) nounwind willreturn memory(none)"
        for name in _UNARY + _INTRINSICS
    ]
    + ["declare double @pow(double, double) nounwind willreturn memory(none)"]
)

_COMPARISONS = {f.Less: "olt", f.LessEqual: "ole", f.Equal: "oeq"}
_LIBRARY = {
    sympy.exp: "exp",
    sympy.log: "log",
    sympy.sin: "sin",
    sympy.cos: "cos",
    sympy.atan: "atan",
    sympy.tanh: "tanh",
    f.Floor: "llvm.floor.f64",
    f.LogGamma: "lgamma",
}
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)


def constant(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex()


ZERO, ONE = constant(0), constant(1)


class Assembly:
    """The body of one function. An instruction that is asked for again is not written again."""

    def __init__(self, exact_division: bool) -> None:
        self.lines: list[str] = []
        self.known: dict[object, str] = {}
        """Results by instruction or expression. Only those that are computed on every path here."""
        self.exact_division = exact_division
        """Otherwise a division is a product with a reciprocal, which many of them can share."""

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def fresh(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        if instruction not in self.known:
            self.known[instruction] = self.fresh(instruction)
        return self.known[instruction]

    def add(self, a: str, b: str, kind: str = "double") -> str:
        return self.pure(f"fadd contract {kind} {a}, {b}")

    def subtract(self, a: str, b: str, kind: str = "double") -> str:
        return self.pure(f"fsub contract {kind} {a}, {b}")

    def multiply(self, a: str, b: str, kind: str = "double") -> str:
        return b if a == ONE else a if b == ONE else self.pure(f"fmul contract {kind} {a}, {b}")

    def divide(self, a: str, b: str) -> str:
        return self.pure(f"fdiv double {a}, {b}")

    def call(self, name: str, *arguments: str) -> str:
        return self.pure(f"call double @{name}({', '.join(f'double {a}' for a in arguments)})")

    def compare(self, test: str, a: str, b: str) -> str:
        return self.pure(f"fcmp {test} double {a}, {b}")

    def select(self, test: str, a: str, b: str, kind: str = "double") -> str:
        return self.pure(f"select i1 {test}, {kind} {a}, {kind} {b}")

    def spread(self, value: str) -> str:
        first = self.pure(f"insertelement {VECTOR} poison, double {value}, i32 0")
        return self.pure(
            f"shufflevector {VECTOR} {first}, {VECTOR} poison, <{LANES} x i32> zeroinitializer"
        )

    def at(self, pointer: str, offset: str | int) -> str:
        return self.pure(f"getelementptr double, ptr {pointer}, i64 {offset}")

    def load(self, pointer: str, kind: str = "double") -> str:
        return self.pure(f"load {kind}, ptr {pointer}, align 8")

    def store(self, pointer: str, value: str, kind: str = "double") -> None:
        self.do(f"store {kind} {value}, ptr {pointer}, align 8")

    def holds(self, condition: Expr) -> str:
        return self.compare("one", self.value(condition), ZERO)

    def value(self, expression: Expr) -> str:
        """An expression whose symbols are in `known`."""
        if expression not in self.known:
            self.known[expression] = self._compute(expression)
        return self.known[expression]

    def _compute(self, expression: Expr) -> str:
        if expression.is_Number or expression.is_NumberSymbol:
            return constant(float(expression))
        if expression.is_Add:
            return self._tree(self.add, [self.value(term) for term in expression.args])
        if expression.is_Mul and self.exact_division:
            return self._quotient(expression)
        if expression.is_Mul:
            return self._tree(self.multiply, [self.value(factor) for factor in expression.args])
        if expression.is_Pow:
            return self._power(self.value(expression.base), expression.exp)
        return self._function(expression)

    def _tree(self, combine: Callable[[str, str], str], values: list[str]) -> str:
        """Pairs first, for the shortest chain of instructions that wait for one another."""
        if len(values) == 1:
            return values[0]
        half = len(values) // 2
        return combine(self._tree(combine, values[:half]), self._tree(combine, values[half:]))

    def _quotient(self, product: Expr) -> str:
        """So that `TIME/24` at 72 is 3, and not a rounding error below."""
        above, below = [ONE], [ONE]
        for factor in product.args:
            if factor.is_Rational:
                above.append(constant(factor.p))
                below.append(constant(factor.q))
            elif factor.is_Pow and factor.exp.is_Integer and factor.exp < 0:
                below.append(self._power(self.value(factor.base), -factor.exp))
            else:
                above.append(self.value(factor))
        numerator, denominator = reduce(self.multiply, above), reduce(self.multiply, below)
        return numerator if denominator == ONE else self.divide(numerator, denominator)

    def _power(self, base: str, exponent: Expr) -> str:
        if exponent == sympy.S.Half:
            return self.call("llvm.sqrt.f64", base)
        if not exponent.is_Integer:
            return self.call("pow", base, self.value(exponent))
        result, remaining = ONE, abs(int(exponent))
        base = base if exponent > 0 else self.divide(ONE, base)
        while remaining:
            result = self.multiply(result, base) if remaining % 2 else result
            base, remaining = self.multiply(base, base), remaining // 2
        return result

    def _function(self, expression: Expr) -> str:
        kind, arguments = expression.func, expression.args
        x, *rest = map(self.value, arguments)
        if kind in _LIBRARY:
            return self.call(_LIBRARY[kind], x)
        if kind in _COMPARISONS:
            return self.select(self.compare(_COMPARISONS[kind], x, *rest), ONE, ZERO)
        match expression:
            case f.Select():
                return self.select(self.holds(arguments[0]), *rest)
            case f.Not():
                return self.select(self.holds(arguments[0]), ZERO, ONE)
            case f.And():
                return self.select(self.holds(arguments[0]), rest[0], ZERO)
            case f.Or():
                return self.select(self.holds(arguments[0]), ONE, rest[0])
            case f.Power():
                return self._power(x, arguments[1])
            case f.Positive():
                return self.select(self.compare("olt", x, ZERO), ZERO, x)
            case f.Reciprocal():
                return self.select(self._below(x, f.TINY), ZERO, self.divide(ONE, x))
            case f.GuardedLog():
                return self.select(self._below(x, f.TINY), ZERO, self.call("log", x))
            case f.Phi():
                tail = self.call("erfc", self.multiply(constant(-math.sqrt(0.5)), x))
                return self.multiply(constant(0.5), tail)
            case f.Expit():
                return self.divide(ONE, self.add(ONE, self.call("exp", self.subtract(ZERO, x))))
            case f.Polygamma():
                return self._polygamma(int(arguments[0]), rest[0])
            case Moment():
                return self._moment(int(arguments[0]), rest[0])
            case CubicRoot():
                return self._cubic_root(int(arguments[0]), *rest)
        raise NotImplementedError(f"no assembly for {kind}")

    def _below(self, x: str, bound: float) -> str:
        return self.compare("olt", self.call("llvm.fabs.f64", x), constant(bound))

    def _polynomial(self, x: str, *coefficients: str) -> str:
        """With the highest power first."""
        return reduce(lambda value, c: self.add(self.multiply(value, x), c), coefficients)

    def _polygamma(self, k: int, x: str) -> str:
        """Ten steps of the recurrence, then the asymptotic series."""
        shifted = [self.add(x, constant(j)) for j in range(11)]
        far = shifted.pop()
        terms = [(math.factorial(k) / 2, far, k + 1)]
        terms += [(math.factorial(k), near, k + 1) for near in shifted]
        if k > 0:
            terms.append((math.factorial(k - 1), far, k))
        for j, b in enumerate(_BERNOULLI, start=1):
            terms.append(
                (b * math.factorial(2 * j + k - 1) / math.factorial(2 * j), far, 2 * j + k)
            )
        parts = [
            self.multiply(constant((-1) ** (k + 1) * c), self._power(base, sympy.Integer(-n)))
            for c, base, n in terms
        ]
        return self._tree(self.add, parts if k else [*parts, self.call("log", far)])

    def _moment(self, k: int, z: str) -> str:
        """By parts, and near zero, where that cancels, by its series."""
        series = (constant(1 / (math.factorial(j) * (j + k + 1))) for j in range(9, -1, -1))
        lower = self.multiply(constant(k), self._moment(k - 1, z)) if k else ONE
        parts = self.multiply(self.subtract(self.call("exp", z), lower), self.divide(ONE, z))
        return self.select(self._below(z, 0.1), self._polynomial(z, *series), parts)

    def _cubic_root(self, k: int, a: str, b: str, c: str) -> str:
        """Viète's formula, then Newton steps, which give a small root its relative accuracy."""
        shift = self.multiply(constant(-1 / 3), a)
        slope = (constant(3), self.add(a, a), b)
        squared = self.multiply(constant(-1 / 3), self._polynomial(shift, *slope))
        radius = self.call("llvm.sqrt.f64", squared)
        scale = self.multiply(constant(-2), self.multiply(radius, squared))
        angle = self.call("acos", self.divide(self._polynomial(shift, ONE, a, b, c), scale))
        angle = self._polynomial(angle, constant(1 / 3), constant(2 * math.pi * k / 3))
        root = self.add(shift, self.multiply(self.add(radius, radius), self.call("cos", angle)))
        for _ in range(2):
            residual = self._polynomial(root, ONE, a, b, c)
            root = self.subtract(root, self.divide(residual, self._polynomial(root, *slope)))
        return root
