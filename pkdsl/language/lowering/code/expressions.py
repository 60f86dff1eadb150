"""From the tree of an expression to SymPy.

`Translator` knows only data columns, as `$IGNORE` does. Its subclass adds the names of the code.
"""

from collections.abc import Callable
from itertools import count

import sympy
from sympy import Expr, S

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, Span, nearest
from pkdsl.language.lowering.code import arithmetic
from pkdsl.language.lowering.items import (
    read_number,
)
from pkdsl.language.lowering.scope import Role, Scope
from pkdsl.language.syntax.lines import blanked
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    COMPARISONS,
    Broken,
    Call,
    Chain,
    Expression,
    Name,
    Number,
    String,
    is_call,
)
from pkdsl.model import functions, symbols
from pkdsl.model.families import FAMILIES
from pkdsl.model.functions import BUILT_IN, And, Equal, Less, LessEqual, Not, Or, number

MODEL_CALLS = ("NN", "DOSE", "VARIANCE", "DADT", "A_0", "PREVIOUS", "KEPT")

_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": Equal,
    "!=": lambda a, b: Not(Equal(a, b)),
    "<": Less,
    "<=": LessEqual,
    ">": lambda a, b: Less(b, a),
    ">=": lambda a, b: LessEqual(b, a),
}
_DEEPEST = 12
"""Parts this deep in an expression are set apart, since SymPy differentiates by recursion."""
_HIGHEST_DISTRIBUTED = 4
"""SymPy turns `(a/b)**n` into `a**n/b**n`, which for a higher `n` may overflow needlessly."""


class Translator:
    """A mistake is reported, and its part of the expression becomes a symbol of no meaning."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.report = scope.report
        self._depth = 0
        self._unknowns = count(1)

    def value(self, node: Expression) -> Expr:
        self._depth += 1
        try:
            with self.report.catching():
                try:
                    result = self._lowered(node)
                except ArithmeticError as error:
                    raise Fault(node, str(error)) from None
                return result if self._depth % _DEEPEST else self.set_apart(result)
            return self.unknown()
        finally:
            self._depth -= 1

    def _lowered(self, node: Expression) -> Expr:
        match node:
            case Number():
                return number(read_number(node))
            case Name():
                return self.name(node)
            case String():
                remedy = 'compare it with a column of text, as in IF (SEX == "F")'
                raise Fault(node, "a quoted string is not a number", remedy)
            case Call("NOT", (operand,)):
                return Not(self.condition(operand))
            case Call("+" | "-" as sign, (operand,)):
                return self._signed(sign, operand)
            case Call():
                return self._call(node)
            case Chain(("+" | "-", *_), (first, *rest)):
                return arithmetic.add([self.value(first), *map(self._signed, node.operators, rest)])
            case Chain(("*" | "/", *_)):
                return self._product(node)
            case Chain(("**",)):
                return self._power(node)
            case Chain(("AND" | "OR" as word, *_), operands):
                conditions = [self.condition(operand) for operand in operands]
                return arithmetic.pairwise(And if word == "AND" else Or, conditions)
            case Chain():
                return self._comparison(node)
        raise Fault(node, "only NN(...) takes options", "to compare, write ==")

    def condition(self, node: Expression) -> Expr:
        if isinstance(node, Broken):
            return self.unknown()
        is_logical = isinstance(node, Chain) and node.operators[0] in (*COMPARISONS, "AND", "OR")
        if not (is_logical or is_call(node, "NOT")):
            self.report.add(node, "a condition is needed here", "compare it, as in FLAG == 1")
            return self.unknown()
        return self.value(node)

    def unknown(self) -> Expr:
        return symbols.numbered(symbols.unnamed("unknown"), next(self._unknowns))

    def name(self, node: Expression) -> Expr:
        return self.scope.numeric_column(node)

    def is_column(self, node: Expression) -> bool:
        return isinstance(node, Name)

    def model_call(self, node: Call) -> Expr:
        raise Fault(node, "$IGNORE reads only data columns")

    def set_apart(self, value: Expr) -> Expr:
        """The value, in a form that SymPy will not merge with what surrounds it."""
        return value if value.is_Atom else functions.Power(value, S.One)

    def operand(self, node: Expression) -> Expr:
        """A value that is about to be used other than as a term or a factor."""
        return self.value(node)

    def check_factors(self, factors: list[Expr], node: Expression) -> None:
        """Raises `Fault` if these may not be multiplied together."""

    def _signed(self, sign: str, node: Expression) -> Expr:
        return -self.value(node) if sign == "-" else self.value(node)

    def _product(self, node: Chain) -> Expr:
        first, *rest = node.operands
        factors, divisors = [self.value(first)], []
        for operator, child in zip(node.operators, rest, strict=True):
            if operator == "*":
                factors.append(self.value(child))
            else:
                divisors.append(self.operand(child))
        self.check_factors(factors, node)
        return arithmetic.multiply(factors, divisors)

    def _power(self, node: Chain) -> Expr:
        base, exponent = map(self.operand, node.operands)
        if exponent.is_Integer and abs(exponent) > _HIGHEST_DISTRIBUTED and base.is_Mul:
            base = self.set_apart(base)
        return arithmetic.raise_to(base, exponent)

    def _comparison(self, node: Chain) -> Expr:
        (operator,), (left, right) = node.operators, node.operands
        for column, other in ((left, right), (right, left)):
            if isinstance(other, String):
                if operator not in ("==", "!="):
                    raise Fault(
                        _operator_before(right), "text has no order", "compare it with == or !="
                    )
                return _RELATIONS[operator](*self.text_match(column, other))
            if column.word == "CMT" and self.scope.role(other) is Role.COMPARTMENT:
                remedy = f'to mean the compartment, put it in quotes: "{one_line(other)}"'
                raise Fault(other, f"{one_line(other)} is the amount in that compartment", remedy)
        return _RELATIONS[operator](self.operand(left), self.operand(right))

    def text_match(self, column: Expression, string: Expression) -> tuple[Expr, Expr]:
        if column.word == "CMT":
            return self.value(column), number(self.scope.compartment(string) + 1)
        if self.is_column(column):
            name, level = self.scope.level(column, one_line(string)[1:-1])
            return name, number(level)
        if isinstance(column, Name) and self.scope.role(column) is None:
            self.scope.report_undefined(column)
            return self.unknown(), S.Zero
        raise Fault(column, "only a data column can be compared with a quoted string")

    def _call(self, node: Call) -> Expr:
        name = node.function
        if name in MODEL_CALLS:
            return self.model_call(node)
        if name not in BUILT_IN:
            raise self.not_a_function(node)
        arguments = [self.operand(child) for child in node.operands]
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
        kept = [self.set_apart(a) if _needs_own_symbol(name, a) else a for a in arguments]
        if name == "TANH" and kept[0].has(sympy.Pow):
            raise ArithmeticError("$IGNORE cannot take TANH of a power or a quotient")
        return arithmetic.apply(name, kept)

    def not_a_function(self, node: Call) -> Fault:
        function, first = node.name, node.operands[0]
        if function.word == "A" and isinstance(first, Number) and self.scope.compartments:
            try:
                self.scope.compartment(first)
            except Fault as fault:
                return Fault(node, fault.message, f"{fault.remedy}, which stands for the amount")
        if function.word in hints.CALLS:
            return Fault(node, f"there is no {one_line(node)}", hints.CALLS[function.word])
        if function.word in FAMILIES and not self.scope.role(function):
            remedy = f"it is a distribution: write Y ~ {function.word}(...)"
        elif self.scope.role(function):
            remedy = f"to multiply, write {function.text}*(...)"
        elif match := nearest(function.text, [*BUILT_IN, *MODEL_CALLS]):
            remedy = f"did you mean {match}?"
        else:
            remedy = f"the functions are {', '.join(BUILT_IN)}"
        return Fault(function, f"{function.text} is not a function", remedy)


def _operator_before(operand: Expression) -> Span:
    gap = blanked(operand.layout.before or "")
    end = operand.start - len(operand.layout.opening)
    return Span(end - len(gap.lstrip()), end - len(gap) + len(gap.rstrip()))


def _needs_own_symbol(function: str, argument: Expr) -> bool:
    """Whether the argument needs a symbol, lest SymPy rewrite the call or nesting repeat it."""
    if function == "EXP":
        return bool(argument.has(sympy.log) or argument.as_coeff_Add()[0].is_Float)
    if function == "TANH":
        return bool(argument.has(sympy.Pow))  # To tell if it is real, SymPy expands the powers.
    if function == "LOGIT":
        return bool(argument.has(sympy.log))
    return function in ("MIN", "MAX", "ABS", "MOD", "INT") and argument.has(functions.Sugar)
