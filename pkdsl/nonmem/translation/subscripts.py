"""Subscripts that the code works out, as in `THETA(FIRST + 1)`, and `INTEGER` variables."""

import re
from dataclasses import replace

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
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
    assign,
)
from pkdsl.nonmem.translation.draft import Draft, kind_of
from pkdsl.nonmem.translation.trace import Machine, constant, slice_for

SUBSCRIPTED = ("THETA", "ETA", "EPS", "ERR")
_BY_NAME = re.compile(rf"({'|'.join(SUBSCRIPTED)})\(([A-Z]\w*)\)")


def _truncate(draft: Draft, integers: set[str]) -> None:
    """An `INTEGER` drops the fraction of what it is given."""

    def is_integer(node: Expression) -> bool:
        return bool(tree.names(node)) and tree.names(node) <= integers

    def truncated(statement: Assign) -> Body:
        for node in tree.nodes(statement.value):
            parts = node.operands if isinstance(node, Chain) and "/" in node.operators else ()
            if sum(map(is_integer, parts)) > 1:
                draft.stream.refuse(statement.line, "a division of INTEGER variables")
        value = constant(statement.value)
        if statement.target not in integers or (value is not None and value.is_integer()):
            return (statement,)
        return (replace(statement, value=Call("INT", (statement.value,))),)

    if integers:
        draft.code = {block: dataflow.edit(body, truncated) for block, body in draft.code.items()}


def write_out_subscripts(draft: Draft, integers: set[str]) -> None:
    """Each becomes a variable, and an IF line for every parameter that it may name."""
    variables = dataflow.targets(draft.statements).keys() | draft.data.columns.keys()
    edges = dataflow.dependencies(draft.statements)
    found: dict[str, tuple[str, set[int], int]] = {}

    def plain(expression: Expression, line: int, before: list[Statement]) -> Expression:
        def variable(node: Expression) -> Expression:
            if isinstance(node, Name) and (match := _BY_NAME.fullmatch(node.key)):
                key = draft.data.synonyms.get(match[2], match[2])
                node = Call(match[1], (Name(key),)) if key in variables else node
            if not (isinstance(node, Call) and node.function in SUBSCRIPTED):
                return node
            kind = node.function.replace("ERR", "EPS")
            index, value = draft.fresh("SUBSCRIPT"), draft.fresh(f"CHOSEN_{kind}")
            count = sum(kind_of(parameter.key) == kind for parameter in draft.parameters)
            numbers = _possible(draft, node.operands[0], count)
            if any(map(kind_of, dataflow.upstream(tree.names(node.operands[0]), edges))):
                return Name(f"{kind}(...)")
            found[index] = kind, numbers, line
            before.extend([assign(index, node.operands[0], line), assign(value, ZERO, line)])
            before.extend(
                tree.when(tree.equals(index, k), assign(value, Name(f"{kind}({k})"), line))
                for k in sorted(numbers)
            )
            return Name(value)

        return tree.transform(expression, variable)

    def rewritten(body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Assign):
                statement = replace(statement, value=plain(statement.value, statement.line, result))
            elif isinstance(statement, If):
                branches = tuple(
                    Branch(
                        b.condition and plain(b.condition, statement.line, result),
                        rewritten(b.body),
                    )
                    for b in statement.branches
                )
                statement = replace(statement, branches=branches)
            result.append(statement)
        return tuple(result)

    draft.code = {block: rewritten(body) for block, body in draft.code.items()}
    _truncate(draft, integers)
    if found:
        _check_subscripts(draft, found)


def _possible(draft: Draft, subscript: Expression, count: int) -> set[int]:
    """All of them, unless the subscript follows one variable that is only ever given numbers."""
    declared, keys = set(range(1, count + 1)), tree.names(subscript)
    given = [
        constant(statement.value)
        for statement, _ in dataflow.assignments(draft.statements)
        if statement.target in keys
    ]
    if len(keys) != 1 or not given or not all(n is not None and n.is_integer() for n in given):
        return declared
    values = (dict.fromkeys(keys, Number(number or 0)) for number in given)
    reached = {constant(tree.substitute(subscript, known)) for known in values}
    return {number for number in declared if number in reached}


def _check_subscripts(draft: Draft, found: dict[str, tuple[str, set[int], int]]) -> None:
    code, records = slice_for(draft, found)
    body, seen, live = dataflow.everything(code), set(), draft.live()
    for record, line, missing in zip(
        records, draft.data.lines, draft.data.column("MDV"), strict=True
    ):
        if missing or (cells := tuple(record.values())) in seen:
            continue
        seen.add(cells)
        machine = Machine(record)
        machine.run(body)
        for index in found.keys() & machine.values.keys() & live:
            kind, numbers, written = found[index]
            if isinstance(value := machine.values[index], float) and value not in numbers:
                cause = f"this is {kind}({value:g}) at {draft.data.source}:{line}"
                raise draft.stream.error(written, f"{cause}, which is not declared")
