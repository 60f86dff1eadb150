"""Sums, products and derivatives of trees, which keep the form that the user gave them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import ONE, ZERO, Call, Chain, Expression, Name, Number
from pkdsl.nonmem.export.code.templates import formula

Signed = tuple[str, Expression]
"""An operand with the operator before it."""


class NotDifferentiableError(Exception):
    """Holds the name of the function."""


def operands(node: Expression, signs: str) -> list[Signed]:
    """The terms of a sum for `+-`, or the factors of a product for `*/`."""
    if isinstance(node, Chain) and node.operators[0] in tuple(signs):
        return list(zip((signs[0], *node.operators), node.operands, strict=True))
    return [(signs[0], node)]


def total(terms: Iterable[Signed]) -> Expression:
    kept = [(sign, term) for sign, term in terms if term != ZERO]
    if kept and kept[0][0] == "-":
        kept[0] = "+", Call("-", (kept[0][1],))
    return _chain(kept, "+-", ZERO)


def product(factors: Iterable[Signed]) -> Expression:
    kept = [(sign, factor) for sign, factor in factors if factor != ONE]
    if ("*", ZERO) in kept:
        return ZERO
    return _chain([("*", ONE), *kept] if kept and kept[0][0] == "/" else kept, "*/", ONE)


def _chain(parts: list[Signed], signs: str, empty: Expression) -> Expression:
    parts = [
        inner
        for sign, part in parts
        for inner in (operands(part, signs) if sign == signs[0] else [(sign, part)])
    ]
    if len(parts) < 2:
        return parts[0][1] if parts else empty
    return Chain(tuple(sign for sign, _ in parts[1:]), tuple(part for _, part in parts))


def plus(*terms: Expression) -> Expression:
    return total(("+", term) for term in terms)


def times(*factors: Expression) -> Expression:
    return product(("*", factor) for factor in factors)


def at_zero(expression: Expression, keys: Collection[str]) -> Expression:
    """With 0 for these keys, and without what that makes needless."""

    def simple(node: Any) -> Any:
        match node:
            case Name(key) if key in keys:
                return ZERO
            case Call("EXP", (Number(0.0),)):
                return ONE
            case Call("-" | "+", (Number(0.0),)):
                return ZERO
            case Chain(("+" | "-", *_)):
                return total(operands(node, "+-"))
            case Chain(("*" | "/", *_)):
                return product(operands(node, "*/"))
        return node

    is_affected = not tree.names(expression).isdisjoint(keys)
    return tree.transform(expression, simple) if is_affected else expression


def slope(node: Expression, slopes: Mapping[str, Expression]) -> Expression:
    """The derivative, where the names have these `slopes` and all others are constant."""
    if tree.names(node).isdisjoint(slopes):
        return ZERO
    match node:
        case Name(key):
            return slopes[key]
        case Call("+" | "-" as sign, (x,)):
            return total([(sign, slope(x, slopes))])
        case Call("EXP", (x,)):
            return times(node, slope(x, slopes))
        case Call("LOG", (x,)):
            return product([("*", slope(x, slopes)), ("/", x)])
        case Call("SQRT", (x,)):
            return product([("*", slope(x, slopes)), ("/", times(Number(2.0), node))])
        case Chain(("+" | "-", *_)):
            return total((sign, slope(term, slopes)) for sign, term in operands(node, "+-"))
        case Chain(("*" | "/", *_)):
            return _of_product(operands(node, "*/"), slopes)
        case Chain(("**",), (x, n)):
            by_base = times(formula("N*X**(N - 1)", N=n, X=x), slope(x, slopes))
            return plus(by_base, times(node, Call("LOG", (x,)), slope(n, slopes)))
        case Call(function) if function != "NOT":
            raise NotDifferentiableError(function)
    return ZERO


def _of_product(factors: list[Signed], slopes: Mapping[str, Expression]) -> Expression:
    terms = []
    for k, (sign, factor) in enumerate(factors):
        own = [("*", slope(factor, slopes)), *[("/", factor)] * (2 * (sign == "/"))]
        terms.append(
            ("+" if sign == "*" else "-", product([*factors[:k], *own, *factors[k + 1 :]]))
        )
    return total(terms)
