"""An individual parameter's line of code, and how a covariate or an eta enters it."""

import math
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from pkdsl.errors import UsageError
from pkdsl.language.edits.population.names import code_of, declared, new_name
from pkdsl.language.edits.statements import with_expression, with_lines_after
from pkdsl.language.edits.terms import is_sum
from pkdsl.language.lowering.items import read_number
from pkdsl.language.syntax.dataflow import dependencies, targets
from pkdsl.language.syntax.parser import parse_expression
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    ONE,
    PREFIXES,
    Assign,
    Block,
    Bracket,
    Call,
    Chain,
    Comment,
    Expression,
    File,
    Layout,
    Name,
    Node,
    is_call,
    names,
    nodes,
    parts,
    replaced,
    spelled,
    transform,
    with_gap,
)


class Scale(Enum):
    """The scale on which effects add up."""

    LOG = "exponential"
    LOGIT = "logit"
    PLAIN = "additive"


class Individual(NamedTuple):
    file: File
    """With a line for the parameter, if it had none."""
    line: Assign
    """The last that assigns it, which stands outside any IF."""
    scale: Scale


def individual(file: File, parameter: str) -> Individual:
    """`parameter` is a variable of the code or a theta."""
    key = parameter.upper()
    if key in (thetas := declared(file, "THETA")):
        file, key = _with_variable_for(file, thetas[key].name)
    found = [line for line in code_of(file) if key in targets([line])]
    if not found or not key.isidentifier() or key in ("Y", "LIKELIHOOD", "LOGLIKELIHOOD"):
        raise UsageError(f"{parameter} is neither a theta nor a variable of the model's code")
    line = found[-1]
    if not isinstance(line, Assign):
        name = next(Name(key, n.text) for n in nodes(line) if isinstance(n, Name) and n.key == key)
        file = with_lines_after(file, line, [Assign(name, replace(name))])
        return individual(file, key)
    return Individual(file, line, _scale(file, line))


def _with_variable_for(file: File, theta: Name) -> tuple[File, str]:
    """`KA = TVKA` or `KA_I = KA`, which the code then reads in place of the theta."""
    stem = theta.text[2:] if theta.key.startswith("TV") and theta.key[2:3].isalpha() else ""
    readers = [name for name, read in dependencies(code_of(file)).items() if theta.key in read]
    doses = file.named("DOSE")
    if readers in ([stem.upper()], [f"{theta.key}_I"]) and theta.key not in names(*doses):
        return file, readers[0]
    name = new_name(file, stem if stem and stem.upper() not in names(file) else f"{theta.text}_I")

    def renamed(node: Expression) -> Expression:
        is_read = isinstance(node, Name) and node.key == theta.key
        return Name(name.upper(), name, layout=node.layout) if is_read else node

    for block in file.named(*CODE_BLOCKS):
        file = replaced(file, block, transform(block, renamed))
    for entry in (item for block in doses for row in block.body for item in parts(row)):
        if value := getattr(entry, "value", None):
            file = replaced(file, value, transform(value, renamed))
    line = Assign(spelled(name), spelled(theta.text))
    if not (present := file.named("PK")):
        first = next(iter(file.named(*CODE_BLOCKS)))
        return replaced(file, first, Block("PK", (line, Comment(None))), first), name.upper()
    body = present[0].body
    beside = int(bool(body) and isinstance(body[0], Comment) and _shares_line(body[0]))
    rest = [with_gap(x, None) if _shares_line(x) else x for x in body[beside:]]
    return replaced(
        file, present[0], replace(present[0], body=(*body[:beside], line, *rest))
    ), name.upper()


def _shares_line(statement: Node) -> bool:
    """Whether it follows its block's name."""
    return "\n" not in (statement.layout.before or "\n")


def _scale(file: File, line: Assign) -> Scale:
    terms = (
        line.value.operands
        if isinstance(line.value, Chain) and is_sum(line.value)
        else [line.value]
    )
    etas, thetas = declared(file, "OMEGA"), declared(file, "THETA")
    if is_call(line.value, "EXPIT"):
        return Scale.LOGIT
    if any(term.word in etas for term in terms):
        return Scale.PLAIN
    if terms[0].word not in thetas:
        return Scale.LOG
    value = thetas[terms[0].word].values[0]
    bounds = value.items[::2] if isinstance(value, Bracket) and len(value.items) > 1 else ()
    lower, *upper = [read_number(bound, infinite=True) for bound in bounds] or [-math.inf]
    if len(terms) == 1 and lower >= 0 and upper == [1]:
        return Scale.LOGIT
    return Scale.PLAIN if lower < 0 and _is_added(file, line.target) else Scale.LOG


def _is_added(file: File, key: str) -> bool:
    """Whether the code reads it as a term of a sum, or as a logarithm or a logit."""
    return any(
        (is_sum(node) or is_call(node, "EXP") or is_call(node, "EXPIT") or is_call(node, "ORDINAL"))
        and any(part.word == key for part in parts(node))
        for line in code_of(file)
        for node in nodes(line)
    )


def with_term(found: Individual, term: str, is_eta: bool = False) -> File:
    """Adds a term on the parameter's own scale. Covariates go before the etas."""
    file, value, scale = found.file, found.line.value, found.scale
    etas = set() if is_eta else set(declared(file, "OMEGA"))
    if scale is Scale.LOGIT and not is_call(value, "EXPIT"):
        inner = _joined(Call("LOGIT", (_bare(value),)), "+", term, None)
        return with_expression(file, value, Call("EXPIT", (inner,)))
    if scale is Scale.LOG:
        random = _random_factor(file, value) if is_eta else None
        if random is None:
            return with_factor(found, f"EXP({term})", is_last=is_eta)
        value = random
    total = value if scale is Scale.PLAIN else value.operands[0]  # type: ignore[union-attr]
    first = next((x for x in parts(total) if x.word in etas), None) if is_sum(total) else None
    return with_expression(file, total, _joined(total, "+", term, first))


def with_factor(found: Individual, factor: str, is_last: bool = False) -> File:
    value = found.line.value
    random = None if is_last else _random_factor(found.file, value)
    return with_expression(found.file, value, _joined(value, "*", factor, random))


def _random_factor(file: File, value: Expression) -> Expression | None:
    """The `EXP(...)` with an eta in it by which the value is multiplied."""
    factors: list[Expression] = [value]
    if isinstance(value, Chain) and value.operators[0] in ("*", "/"):
        signs = ("*", *value.operators)
        factors = [x for sign, x in zip(signs, value.operands, strict=True) if sign == "*"]
    etas = declared(file, "OMEGA")
    return next((x for x in factors if is_call(x, "EXP") and not names(x).isdisjoint(etas)), None)


def _joined(old: Expression, sign: str, text: str, before: object) -> Expression:
    """A sum or a product with one more operand: before that one, or else last."""
    new, kin = parse_expression(text), ("+", "-") if sign == "+" else ("*", "/")
    operators, operands = [], [_bare(old)]
    if isinstance(old, Chain) and old.operators[0] in kin:
        operators, operands = list(old.operators), list(old.operands)
    added = list(new.operands) if sign == "+" and isinstance(new, Chain) and is_sum(new) else [new]
    place = next((k for k, x in enumerate(operands) if k and x is before), len(operands))
    operators[place - 1 : place - 1] = [sign] * len(added)
    operands[place:place] = [with_gap(x, f" {sign} ") for x in added]
    return Chain(tuple(operators), tuple(operands))


def _bare(value: Expression) -> Expression:
    """Without the gap before it and the brackets around it, which stay with its place."""
    is_signed = isinstance(value, Call) and value.function in PREFIXES
    return replace(value, layout=Layout(after=value.layout.after, is_moved=is_signed))


def at_zero(value: Expression, keys: set[str]) -> Expression | None:
    """The expression as one would write it with these names at 0. None if it is then 0."""
    if value.word in keys:
        return None
    if names(value).isdisjoint(keys):
        return value
    assert isinstance(value, Call | Chain)
    reduced = [at_zero(operand, keys) for operand in value.operands]
    if isinstance(value, Call) and reduced == [None] and value.function in ("EXP", "-", "+"):
        return ONE if value.function == "EXP" else None
    if isinstance(value, Chain) and value.operators[0] in ("+", "-", "*", "/"):
        return _shortened(value, reduced)
    if is_call(value, "EXPIT") and reduced[0] is not None and is_call(reduced[0], "LOGIT"):
        return _bare(reduced[0].operands[0])  # type: ignore[union-attr]
    placed = (_in_place(old, new) for old, new in zip(value.operands, reduced, strict=True))
    return replace(value, operands=tuple(placed))


def _shortened(chain: Chain, reduced: list[Expression | None]) -> Expression | None:
    plain = "+" if is_sum(chain) else "*"
    triples = list(zip((plain, *chain.operators), chain.operands, reduced, strict=True))
    if plain == "*" and any(sign == "*" and new is None for sign, _, new in triples):
        return None
    neutral = None if plain == "+" else ONE
    kept = [(s, _in_place(old, new)) for s, old, new in triples if new is old or new != neutral]
    if not kept:
        return neutral
    if kept[0][0] == "/":
        kept.insert(0, ("*", ONE))
    (sign, first), *rest = kept
    first = with_gap(first, None)
    first = Call("-", (first,)) if sign == "-" else first
    if not rest:
        return _bare(first)
    return Chain(tuple(s for s, _ in rest), (first, *(operand for _, operand in rest)))


def _in_place(old: Expression, new: Expression | None) -> Expression:
    return old if new is old else with_gap(new or parse_expression("0"), old.layout.before)
