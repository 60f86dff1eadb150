"""From the tree of an expression to SymPy. As it stands, it reads data columns, for `$IGNORE`."""

from collections.abc import Callable
from itertools import count

import sympy
from sympy import Expr, S

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, nearest
from pkdsl.language.lowering.code import arithmetic
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.parser import Node, read_number
from pkdsl.model import functions
from pkdsl.model.functions import BUILT_IN, And, Equal, Less, LessEqual, Not, Or, number, symbol

MODEL_CALLS = ("NN", "DOSE", "VARIANCE", "DADT", "A_0")

_CONDITIONS = ("expression", "conjunction", "negation", "comparison")
_EQUALS = ("==", ".EQ.", ".EQN.")
_DIFFERS = ("!=", "/=", ".NE.", ".NEN.")
_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    **dict.fromkeys(_EQUALS, Equal),
    **dict.fromkeys(_DIFFERS, lambda a, b: Not(Equal(a, b))),
    **dict.fromkeys(("<", ".LT."), Less),
    **dict.fromkeys(("<=", ".LE."), LessEqual),
    **dict.fromkeys((">", ".GT."), lambda a, b: Less(b, a)),
    **dict.fromkeys((">=", ".GE."), lambda a, b: LessEqual(b, a)),
}
_DEEPEST = 12
"""Parts this deep in an expression are set apart, since SymPy differentiates by recursion."""
_HIGHEST_SPREAD = 4
"""SymPy turns `(a/b)**n` into `a**n/b**n`, which for a higher `n` may overflow needlessly."""


class Translator:
    """A mistake is reported, and its part of the expression becomes a symbol of no meaning."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.report = scope.report
        self._depth = 0
        self._unknowns = count(1)
        self._rules: dict[str, Callable[[Node], Expr]] = {
            "NUMBER": lambda node: number(read_number(node)),
            "NAME": self.name,
            "STRING": self._stray_string,
            "argument": self._stray_option,
            "call": self._call,
            "power": self._power,
            "signed": lambda node: self._signed(*node.children),
            "product": self._product,
            "sum": self._sum,
            "comparison": self._comparison,
            "negation": lambda node: Not(self.condition(node.children[1])),
            "conjunction": lambda node: self._joined(And, node),
            "expression": lambda node: self._joined(Or, node),
        }

    def value(self, node: Node) -> Expr:
        self._depth += 1
        try:
            with self.report.catching():
                try:
                    result = self._rules[node.kind](node)
                except ArithmeticError as error:
                    raise Fault(node, str(error)) from None
                return result if self._depth % _DEEPEST else self.set_apart(result)
            return self.unknown()
        finally:
            self._depth -= 1

    def condition(self, node: Node) -> Expr:
        if node.kind not in _CONDITIONS:
            self.report.add(node, "a condition is needed here", "compare it, as in FLAG == 1")
            return self.unknown()
        return self.value(node)

    def unknown(self) -> Expr:
        return symbol(f"#unknown#{next(self._unknowns)}")

    def name(self, node: Node) -> Expr:
        return self.scope.numeric_column(node)

    def is_column(self, node: Node) -> bool:
        return node.kind == "NAME"

    def model_call(self, node: Node) -> Expr:
        raise Fault(node, "$IGNORE reads only data columns")

    def set_apart(self, value: Expr) -> Expr:
        """The value, in a form that SymPy will not merge with what surrounds it."""
        return value if value.is_Atom else functions.Power(value, S.One)

    def operand(self, node: Node) -> Expr:
        """A value that is about to be used other than as a term or a factor."""
        return self.value(node)

    def check_factors(self, factors: list[Expr], node: Node) -> None:
        """Raises `Fault` if these may not be multiplied together."""

    def _stray_string(self, node: Node) -> Expr:
        remedy = 'compare it with a column of text, as in IF (SEX == "F")'
        raise Fault(node, "a quoted string is not a number", remedy)

    def _stray_option(self, node: Node) -> Expr:
        raise Fault(node, "only NN(...) takes options", "to compare, write ==")

    def _signed(self, sign: Node, node: Node) -> Expr:
        return -self.value(node) if sign.text == "-" else self.value(node)

    def _sum(self, node: Node) -> Expr:
        first, *rest = node.children
        return arithmetic.add([self.value(first), *map(self._signed, rest[::2], rest[1::2])])

    def _product(self, node: Node) -> Expr:
        first, *rest = node.children
        factors, divisors = [self.value(first)], []
        for operator, child in zip(rest[::2], rest[1::2], strict=True):
            if operator.text == "*":
                factors.append(self.value(child))
            else:
                divisors.append(self.operand(child))
        self.check_factors(factors, node)
        return arithmetic.multiply(factors, divisors)

    def _power(self, node: Node) -> Expr:
        base, exponent = map(self.operand, node.children)
        if exponent.is_Integer and abs(exponent) > _HIGHEST_SPREAD and base.is_Mul:
            base = self.set_apart(base)
        return arithmetic.raise_to(base, exponent)

    def _joined(self, join: Callable[[Expr, Expr], Expr], node: Node) -> Expr:
        return arithmetic.pairwise(join, [self.condition(child) for child in node.children])

    def _comparison(self, node: Node) -> Expr:
        left, relation, right = node.children
        operator = relation.text.upper()
        for column, other in ((left, right), (right, left)):
            if other.kind == "STRING":
                if operator not in _EQUALS + _DIFFERS:
                    raise Fault(relation, "text has no order", "compare it with == or !=")
                return _RELATIONS[operator](*self.text_match(column, other))
            if column.word == "CMT" and self.scope.role(other) is Role.COMPARTMENT:
                remedy = f'to mean the compartment, put it in quotes: "{other.text}"'
                raise Fault(other, f"{other.text} is the amount in that compartment", remedy)
        return _RELATIONS[operator](self.operand(left), self.operand(right))

    def text_match(self, column: Node, string: Node) -> tuple[Expr, Expr]:
        if column.word == "CMT":
            return self.value(column), number(self.scope.compartment(string) + 1)
        if self.is_column(column):
            name, level = self.scope.level(column, string.text[1:-1])
            return name, number(level)
        if column.kind == "NAME" and self.scope.role(column) is None:
            self.scope.report_undefined(column)
            return self.unknown(), S.Zero
        raise Fault(column, "only a data column can be compared with a quoted string")

    def _call(self, node: Node) -> Expr:
        function, *children = node.children
        name = function.word
        if name in MODEL_CALLS:
            return self.model_call(node)
        if name not in BUILT_IN:
            raise self.not_a_function(node)
        arguments = [self.operand(child) for child in children]
        if name in ("MIN", "MAX"):
            if len(arguments) < 2:
                raise Fault(node, f"{name} takes 2 or more arguments")
            return arithmetic.pairwise(lambda *pair: self._apply(name, *pair), arguments)
        needed = BUILT_IN[name][0]
        if len(arguments) != needed:
            plural = "s" * (needed > 1)
            raise Fault(node, f"{name} takes {needed} argument{plural}, not {len(arguments)}")
        return self._apply(name, *arguments)

    def _apply(self, name: str, *arguments: Expr) -> Expr:
        kept = [self.set_apart(a) if _is_fragile(name, a) else a for a in arguments]
        if name == "TANH" and kept[0].has(sympy.Pow):
            raise ArithmeticError("$IGNORE cannot take TANH of a power or a quotient")
        return arithmetic.apply(name, kept)

    def not_a_function(self, node: Node) -> Fault:
        function, first = node.children[:2]
        if function.word == "A" and first.kind == "NUMBER" and self.scope.compartments:
            try:
                self.scope.compartment(first)
            except Fault as fault:
                return Fault(node, fault.message, f"{fault.remedy}, which stands for the amount")
        if function.word in hints.CALLS:
            return Fault(node, f"there is no {node.text}", hints.CALLS[function.word])
        if self.scope.role(function):
            remedy = f"to multiply, write {function.text}*(...)"
        elif match := nearest(function.text, [*BUILT_IN, *MODEL_CALLS]):
            remedy = f"did you mean {match}?"
        else:
            remedy = f"the functions are {', '.join(BUILT_IN)}"
        return Fault(function, f"{function.text} is not a function", remedy)


def _is_fragile(function: str, argument: Expr) -> bool:
    """Whether SymPy would take the call apart, or the argument would be copied at every level."""
    if function == "EXP":
        return bool(argument.has(sympy.log) or argument.as_coeff_Add()[0].is_Float)
    if function == "TANH":
        return bool(argument.has(sympy.Pow))  # To tell if it is real, SymPy expands the powers.
    if function == "LOGIT":
        return bool(argument.has(sympy.log))
    return function in ("MIN", "MAX", "ABS", "MOD", "INT") and argument.has(functions.Sugar)
