"""Abbreviated code as plain data, with the ways to walk it and to print it.

A `Name` holds its key: the name in upper case, with any subscript (`CL`, `THETA(2)`, `A(1)`).
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, slots=True)
class Number:
    value: float
    text: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class Name:
    key: str


@dataclass(frozen=True, slots=True)
class Call:
    """A function, or the prefix `-` or `NOT`."""

    function: str
    operands: tuple["Expression", ...]


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands joined, from the left, by operators of one precedence."""

    operators: tuple[str, ...]
    operands: tuple["Expression", ...]


Expression = Number | Name | Call | Chain


@dataclass(frozen=True, slots=True)
class Assign:
    target: str
    value: Expression
    line: int = 0
    comment: str | None = None


@dataclass(frozen=True, slots=True)
class Branch:
    condition: Expression | None
    """None for ELSE."""
    body: tuple["Statement", ...]


@dataclass(frozen=True, slots=True)
class If:
    branches: tuple[Branch, ...]
    line: int = 0


@dataclass(frozen=True, slots=True)
class Comment:
    text: str | None
    """None for an empty line."""


@dataclass(frozen=True, slots=True)
class Foreign:
    """A statement that `.pkm` does not have. `harmless` ones are skipped, others refused."""

    what: str
    line: int
    harmless: bool = False


Statement = Assign | If | Comment | Foreign
Body = tuple[Statement, ...]
Code = dict[str, Body]
"""The statements of `PK`, `DES` and `ERROR`, in that order. `$PRED` counts as `ERROR`."""

ZERO, ONE = Number(0.0), Number(1.0)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
OPERATORS: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "AND": lambda left, right: bool(left and right),
    "OR": lambda left, right: bool(left or right),
}
RELATIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
RELATIONS |= {"=": "==", "/=": "!="}
_PRECEDENCE = {
    **{"OR": 1, "AND": 2, "NOT": 3, "+": 5, "-": 5, "*": 6, "/": 6, "**": 8},
    **dict.fromkeys(COMPARISONS, 4),
}
_NEGATED, _ATOM = 7, 9


def join(sign: str, *operands: Expression) -> Expression:
    return Chain((sign,) * (len(operands) - 1), operands) if operands[1:] else operands[0]


def when(condition: Expression, *body: Statement) -> If:
    return If((Branch(condition, body),))


def equals(key: str, value: float) -> Expression:
    return join("==", Name(key), Number(float(value)))


def nodes(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call | Chain):
        for operand in expression.operands:
            yield from nodes(operand)


def names(*expressions: Expression) -> set[str]:
    return {node.key for e in expressions for node in nodes(e) if isinstance(node, Name)}


def rewrite(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Apply `change` to each node, operands first."""
    if isinstance(expression, Call | Chain):
        operands = tuple(rewrite(operand, change) for operand in expression.operands)
        expression = replace(expression, operands=operands)
    return change(expression)


def substitute(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    return rewrite(expression, lambda e: values.get(e.key, e) if isinstance(e, Name) else e)


def assignments(
    body: Iterable[Statement], guards: tuple[Expression, ...] = ()
) -> Iterator[tuple[Assign, tuple[Expression, ...]]]:
    """Each assignment, with the conditions that are tested on the way to it."""
    for statement in body:
        if isinstance(statement, Assign):
            yield statement, guards
        elif isinstance(statement, If):
            tested = guards
            for branch in statement.branches:
                tested += (branch.condition,) if branch.condition else ()
                yield from assignments(branch.body, tested)


def everything(code: Code) -> Body:
    return tuple(statement for body in code.values() for statement in body)


def targets(body: Iterable[Statement]) -> dict[str, int]:
    """The assigned keys, in order, with the line of each one's first assignment."""
    found: dict[str, int] = {}
    for statement, _ in assignments(body):
        found.setdefault(statement.target, statement.line)
    return found


def dependencies(body: Iterable[Statement]) -> dict[str, set[str]]:
    """For each assigned key, the keys that its values and their conditions read."""
    found: dict[str, set[str]] = {}
    for statement, guards in assignments(body):
        found.setdefault(statement.target, set()).update(names(statement.value, *guards))
    return found


def reads(body: Iterable[Statement]) -> set[str]:
    return set().union(*dependencies(body).values())


def upstream(keys: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """The keys, and all that they depend on."""
    found, waiting = set(keys), list(keys)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


def downstream(keys: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """The keys, and all that depend on them."""
    readers: dict[str, set[str]] = {}
    for target, sources in edges.items():
        for source in sources:
            readers.setdefault(source, set()).add(target)
    return upstream(set(keys), readers)


def edit(
    body: Body,
    change: Callable[[Assign], Iterable[Statement]],
    condition: Callable[[Expression], Expression] = lambda same: same,
) -> Body:
    """Replace each assignment and each condition. Of an emptied branch, its comments stay."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Assign):
            result += change(statement)
        elif isinstance(statement, If):
            branches = [
                Branch(b.condition and condition(b.condition), edit(b.body, change, condition))
                for b in statement.branches
            ]
            comments: Body = ()
            while branches and all(isinstance(s, Comment) for s in branches[-1].body):
                comments = branches.pop().body + comments
            result += [If(tuple(branches), statement.line), *comments] if branches else comments
        else:
            result.append(statement)
    return tuple(result)


def without(code: Code, keys: set[str]) -> Code:
    """Drop the assignments to the keys, but not their comments."""

    def change(statement: Assign) -> Body:
        if statement.target not in keys:
            return (statement,)
        return (Comment(statement.comment),) if statement.comment else ()

    return {block: edit(body, change) for block, body in code.items()}


def renamed(code: Code, keys: Mapping[str, str]) -> Code:
    """Rename keys, where they are read and where they are assigned."""
    code = substituted(code, {old: Name(new) for old, new in keys.items()})
    return {
        block: edit(body, lambda s: [replace(s, target=keys.get(s.target, s.target))])
        for block, body in code.items()
    }


def substituted(code: Code, values: Mapping[str, Expression]) -> Code:
    return {
        block: edit(
            body,
            lambda s: [replace(s, value=substitute(s.value, values))],
            lambda condition: substitute(condition, values),
        )
        for block, body in code.items()
    }


def show_number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0").upper()


def show(expression: Expression, spell: Callable[[str], str] = str) -> str:
    return _show(expression, spell, 0)


def _show(expression: Expression, spell: Callable[[str], str], context: int) -> str:
    match expression:
        case Number(value, written):
            text, level = written or show_number(value), _NEGATED if value < 0 else _ATOM
        case Name(key):
            text, level = spell(key), _ATOM
        case Call("-", (operand,)):
            level = _PRECEDENCE["*"]
            text = _show(operand, spell, level)
            text = f"-({text})" if text[0] == "-" else f"-{text}"
        case Call("NOT", (operand,)):
            text, level = "NOT " + _show(operand, spell, _ATOM), _PRECEDENCE["NOT"]
        case Call(function, operands):
            text, level = f"{function}({', '.join(show(x, spell) for x in operands)})", _ATOM
        case Chain(operators, (first, *rest)):
            level = _PRECEDENCE[operators[0]]
            leftmost = level if operators[0] in "+-*/" else level + 1
            text = _show(first, spell, leftmost)
            for symbol, operand in zip(operators, rest, strict=True):
                sign = symbol if level >= _PRECEDENCE["*"] else f" {symbol} "
                right = _show(operand, spell, level + 1)
                text += sign + (f"({right})" if right[0] == "-" and level > 4 else right)
    return f"({text})" if level < context else text
