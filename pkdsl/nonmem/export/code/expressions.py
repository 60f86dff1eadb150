"""Expressions and conditions as abbreviated code allows them.

It has no condition as a number, no NOT and no brackets in a condition, lacks some functions, and
takes no derivatives through MIN, MAX and MOD.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import (
    COMPARISONS,
    ONE,
    Assign,
    Body,
    Branch,
    Call,
    Chain,
    Expression,
    If,
    Name,
    Number,
    Statement,
)
from pkdsl.nonmem.export.code.algebra import plus
from pkdsl.nonmem.export.code.names import Names
from pkdsl.nonmem.export.code.templates import formula, lines

SOON_AFTER_ZERO = 1e-16
"""Added to a time that is raised to a power, which at time 0 may have no value or no slope."""

_LISTED = "- EXP LOG LOG10 SQRT SIN COS ATAN ABS INT MOD MIN MAX PHI GAMLN PEXP PLOG PLOG10 PNP"
FUNCTIONS = frozenset(_LISTED.split())
"""Those of abbreviated code that an export may hold."""

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_OPPOSITES |= {"AND": "OR", "OR": "AND"}
_FORMULAS = {
    "EXPIT": "1/(1 + EXP(-X))",
    "LOGIT": "LOG(X/(1 - X))",
    "TANH": "1 - 2/(1 + PEXP(2*X))",
    "FLOOR": "INT(X) - (X < INT(X))",
}


def negated(condition: Expression) -> Expression:
    if isinstance(condition, Call):
        return condition.operands[0]
    assert isinstance(condition, Chain)
    is_comparison = condition.operators[0] in COMPARISONS
    sides = condition.operands if is_comparison else map(negated, condition.operands)
    return tree.join(_OPPOSITES[condition.operators[0]], *sides)


def is_condition(node: Expression) -> bool:
    return tree.is_call(node, "NOT") or (
        isinstance(node, Chain) and node.operators[0] in _OPPOSITES
    )


class Expressions:
    """Each method adds the statements that must come before its result to `before`."""

    def __init__(
        self, names: Names, random: Collection[str], amounts: set[str], clocks: set[str]
    ) -> None:
        """The keys that depend on an eta or an error, on an amount, and on the time."""
        self.names, self.random, self.amounts, self.clocks = names, set(random), amounts, clocks

    def body(self, body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Assign):
                statement = replace(statement, value=self.value(statement.value, result))
            elif isinstance(statement, If):
                statement = replace(statement, branches=self._branches(statement.branches, result))
            result.append(statement)
        return tuple(result)

    def _branches(
        self, branches: tuple[Branch, ...], before: list[Statement]
    ) -> tuple[Branch, ...]:
        done: list[Branch] = []
        for k, branch in enumerate(branches):
            needed: list[Statement] = []
            condition = branch.condition and self.condition(branch.condition, needed)
            if needed and k:
                return (*done, Branch(None, self.body((If(branches[k:]),))))
            before += needed
            done.append(replace(branch, condition=condition, body=self.body(branch.body)))
        return tuple(done)

    def condition(self, node: Expression, before: list[Statement], within: str = "") -> Expression:
        if isinstance(node, Call):
            return self.condition(negated(node.operands[0]), before, within)
        assert isinstance(node, Chain)
        sign = node.operators[0]
        if sign in COMPARISONS:
            return tree.join(sign, *(self.value(side, before) for side in node.operands))
        if (within, sign) == ("AND", "OR"):
            return tree.join("==", self.value(node, before), ONE)
        sides = (self.condition(side, before, sign) for side in node.operands)
        return tree.join(sign, *(x for side in sides for x in _joined_by(sign, side)))

    def value(self, node: Expression, before: list[Statement]) -> Expression:
        if is_condition(node):
            flag, test = self.names.fresh("FLAG"), self.condition(node, before)
            before += lines("FLAG = 0\nIF (TEST) FLAG = 1", FLAG=flag, TEST=test)
            return flag
        if isinstance(node, Call) and node.function in _FORMULAS:
            return self.value(formula(_FORMULAS[node.function], X=node.operands[0]), before)
        if not isinstance(node, Call | Chain):
            return node
        parts = tuple(self.value(part, before) for part in node.operands)
        match replace(node, operands=parts):
            case Call("MIN" | "MAX" as function):
                return reduce(lambda a, b: self._extreme(function, a, b, before), parts)
            case Call("MOD", (a, b)) if self._reads(node, self.random):
                return formula("A - B*INT(A/B)", A=a, B=b)
            case Call("LOG" | "LOG10" as function, (x,)) if self._reads(
                x, self.amounts | self.clocks
            ):
                return Call(f"P{function}", parts)
            case Call("SQRT", (x,)):
                return Call("SQRT", (self._above_zero(x),))
            case Chain(("**",), (x, n)) if not _is_whole(n):
                return tree.join("**", self._above_zero(x), n)
            case Call("+", (x,)):
                return x
            case changed:
                return changed

    def _reads(self, node: Expression, keys: set[str]) -> bool:
        return not tree.names(node).isdisjoint(keys)

    def _above_zero(self, base: Expression) -> Expression:
        """An amount begins at 0, and the solver's error can take it below."""
        if self._reads(base, self.amounts):
            return Call("PNP", (base,))
        return plus(base, Number(SOON_AFTER_ZERO)) if self._reads(base, self.clocks) else base

    def _extreme(
        self, function: str, a: Expression, b: Expression, before: list[Statement]
    ) -> Expression:
        call = Call(function, (a, b))
        if not self._reads(call, self.random):
            return call
        result: Name = self.names.fresh("LEAST" if function == "MIN" else "MOST")
        test = tree.join("<" if function == "MIN" else ">", b, a)
        before += lines("RESULT = A\nIF (TEST) RESULT = B", RESULT=result, A=a, B=b, TEST=test)
        for keys in (self.random, self.amounts, self.clocks):
            keys |= {result.key} if self._reads(call, keys) else set()
        return result


def _joined_by(sign: str, node: Expression) -> tuple[Expression, ...]:
    return node.operands if isinstance(node, Chain) and node.operators[0] == sign else (node,)


def _is_whole(node: Expression) -> bool:
    number = node.operands[0] if tree.is_call(node, "-") and isinstance(node, Call) else node
    return isinstance(number, Number) and number.value.is_integer()
