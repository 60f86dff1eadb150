"""Edits of a name that stands once in the code, which keep sums as a person would write them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pkdsl.language.edits.statements import rate_equations, without_statement
from pkdsl.language.syntax.printer import comments_in, one_line, show
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    PREFIXES,
    ZERO,
    Assign,
    Call,
    Chain,
    Entry,
    Expression,
    File,
    Layout,
    Name,
    Node,
    Number,
    in_place_of,
    is_call,
    join,
    nodes,
    parts,
    replaced,
    spelled,
    with_gap,
)

Signed = tuple[str, Expression]
"""A term of a sum, after its `+` or `-`."""


class Term(NamedTuple):
    """A name that is a whole term of a sum, alone or times `DOSE(...)`."""

    total: Expression
    """The sum, which may have no other term."""
    position: int
    sign: int
    dose: str | None
    compartment: str | None
    """The one whose only `DADT` is that sum."""


def is_sum(expression: Node) -> bool:
    return isinstance(expression, Chain) and expression.operators[0] in ("+", "-")


def find_term(file: File, name: str) -> Term | None:
    """A term with a comment inside it does not count."""
    for total in _sums(file):
        for position, (operator, term) in enumerate(_terms(total)):
            sign, size = _unsigned(operator, term)
            is_product = isinstance(size, Chain) and size.operators == ("*",)
            factors = list(parts(size)) if is_product else [size]
            doses = [x for x in factors if isinstance(x, Call) and x.function == "DOSE"]
            others = [x.word for x in factors if x not in doses]
            if others == [name.upper()] and not comments_in(show(term)):
                dose = one_line(doses[0].operands[0]) if doses else None
                return Term(total, position, int(f"{sign}1"), dose, _compartment(file, total))
    return None


def with_term(file: File, term: Term, new: Expression | None) -> File:
    """With the terms of `new` in place of the term and its sign. None takes the term out."""
    terms = _terms(term.total)
    gap = terms[term.position][1].layout.before
    added = [_unsigned(*signed) for signed in _terms(new)] if new else []
    if not added and (len(terms) == 1 or "\n" in (gap or "")):
        added = [("+", ZERO)]  # The line keeps its code, and so its comments.
    if added:
        added[0] = added[0][0], with_gap(added[0][1], gap)
    terms[term.position : term.position + 1] = added
    (sign, first), *rest = terms
    if term.position == 0:
        gap = first.layout.before if comments_in(first.layout.before) else None
        first = with_gap(Call("-", (with_gap(first, None),)) if sign == "-" else first, gap)
    if rest or first.layout.before:
        rest = rest or [("+", ZERO)]
        first = Chain(tuple(s for s, _ in rest), (first, *(operand for _, operand in rest)))
    return replaced(file, term.total, in_place_of(term.total, first))


def substituted(file: File, name: str, expression: Expression) -> File:
    """With an expression in place of the name, in brackets only if it needs them."""
    term = find_term(file, name)
    if term and isinstance(expression, Number) and expression.value == 0:
        return with_term(file, term, None)
    if term and not is_sum(expression):
        sign, size = _unsigned("-" if term.sign < 0 else "+", expression)
        if term.dose:
            size = _product(Call("DOSE", (spelled(term.dose),)), " * ", size)
        return with_term(file, term, Call("-", (size,)) if sign == "-" else size)
    parent, old = next(_uses(file, name))
    new = in_place_of(old, expression)
    if isinstance(parent, Chain) and _is_plain_product(new):
        assert isinstance(new, Chain)
        index = next(k for k, operand in enumerate(parent.operands) if operand is old)
        if index and parent.operators[index - 1] == "*":  # a*(b/c) needs no brackets.
            factors = (with_gap(new.operands[0], old.layout.before), *new.operands[1:])
            operators = (*parent.operators[:index], *new.operators, *parent.operators[index:])
            longer = replace(replaced(parent, old, *factors), operators=operators)
            return replaced(file, parent, longer)
    return replaced(file, old, new)


def inlined(file: File, name: str) -> File:
    """If `X = name` is a statement outside any IF, and X is read once, reads the name there."""
    for statement in (s for block in file.named(*CODE_BLOCKS) for s in block.body):
        match statement:
            case Assign(Name(variable), Name(key) as value) if key == name.upper():
                if len(list(_uses(file, variable))) == 2:
                    file = without_statement(file, statement)
                    _, use = next(_uses(file, variable))
                    return replaced(file, use, in_place_of(use, value))
    return file


def _uses(file: File, name: str) -> Iterator[tuple[Node, Node]]:
    """Each occurrence of a name, after the node that holds it."""
    return (
        (node, part) for node in nodes(file) for part in parts(node) if part.word == name.upper()
    )


def _sums(file: File) -> Iterator[Expression]:
    """Each sum, and each expression that stands alone where a sum could."""
    for node in nodes(file):
        if isinstance(node, Assign | Entry):
            yield node.value
        elif isinstance(node, Call) and node.function not in PREFIXES:
            yield from node.operands
        elif isinstance(node, Call | Chain):
            yield from filter(is_sum, node.operands)


def _terms(total: Expression) -> list[Signed]:
    if isinstance(total, Chain) and is_sum(total):
        return list(zip(("+", *total.operators), total.operands, strict=True))
    return [("+", replace(total, layout=Layout(after=total.layout.after)))]


def _unsigned(sign: str, term: Expression) -> Signed:
    """Moves the term's own minus into the sign before it."""
    opposite = "+" if sign == "-" else "-"
    match term:
        case Call("-", (size,)):
            return opposite, with_gap(size, term.layout.before)
        case Chain(("*" | "/", *_), (Call("-", (size,)), *others)):
            return opposite, replace(term, operands=(with_gap(size, None), *others))
    return sign, term


def _is_plain_product(node: Expression) -> bool:
    if not isinstance(node, Chain) or node.layout.opening:
        return False
    return node.operators[0] in ("*", "/") and not is_call(node.operands[0], "-")


def _product(factor: Expression, gap: str, rest: Expression) -> Expression:
    if isinstance(rest, Chain) and _is_plain_product(rest):
        first, *others = rest.operands
        return Chain(("*", *rest.operators), (factor, with_gap(first, gap), *others))
    return join("*", factor, with_gap(rest, gap))


def _compartment(file: File, total: Expression) -> str | None:
    for node in nodes(file):
        match node:
            case Assign(Call("DADT", (Name() as name,)), value) if value is total:
                return name.text if len(rate_equations(file, name.key)) == 1 else None
    return None
