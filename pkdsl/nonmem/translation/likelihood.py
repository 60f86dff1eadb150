"""`F_FLAG`, and the options LIKELIHOOD and -2LL: rows on which Y is not a prediction."""

from dataclasses import replace

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Body,
    Branch,
    Expression,
    If,
    Name,
    Number,
    Statement,
    assign,
)
from pkdsl.nonmem.stream.code import formula
from pkdsl.nonmem.translation.draft import Draft, kind_of

OBSERVATIONS = ("Y", "LIKELIHOOD()", "LOGLIKELIHOOD()")
"""The keys that a row's observation is assigned to, by its F_FLAG."""
_FLAGS: list[Expression] = [Number(0), Number(1), Number(2)]


def write_out_likelihood(draft: Draft, flag: int) -> None:
    """`flag` is what `$ESTIMATION` says of every row."""
    assigned = dataflow.targets(draft.statements)
    if not flag and "F_FLAG" not in assigned:
        return
    if flag and "F_FLAG" in assigned:
        cause = "F_FLAG cannot be used with LIKELIHOOD or -2LL in $ESTIMATION"
        raise draft.stream.error(assigned["F_FLAG"], cause)
    body, read = draft.code["ERROR"], dataflow.reads(draft.statements)
    if not read & {"Y", "F_FLAG"}:
        if flag:
            draft.code["ERROR"] = dataflow.edit(body, lambda s: [_observation(s, flag)])
            return
        if (rewritten := _in_place(body)) is not None and "F_FLAG" not in dataflow.targets(
            draft.code["PK"]
        ):
            draft.code["ERROR"] = rewritten
            return
    _at_the_end(draft, flag, assigned["Y"])


def _observation(statement: Assign, flag: int) -> Assign:
    if statement.target != "Y":
        return statement
    value = statement.value
    if flag == 2:
        value = tree.substitute(formula("-X/2"), {"X": value})
    return replace(statement, left=Name(OBSERVATIONS[flag]), value=value)


def _in_place(body: Body) -> Body | None:
    """Turns each Y into what its F_FLAG says. None unless each has a constant F_FLAG beside it."""
    own = [s for s in body if isinstance(s, Assign) and s.target in ("Y", "F_FLAG")]
    flags = [s.value for s in own if s.target == "F_FLAG"]
    nested = dataflow.targets(s for s in body if isinstance(s, If)).keys() & {"Y", "F_FLAG"}
    if own and (nested or len(own) != 2 or len(flags) != 1 or flags[0] not in _FLAGS):
        return None
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, If):
            bodies = [_in_place(branch.body) for branch in statement.branches]
            if None in bodies:
                return None
            pairs = zip(statement.branches, bodies, strict=True)
            branches = tuple(Branch(branch.condition, new or ()) for branch, new in pairs)
            result.append(replace(statement, branches=branches))
        elif not isinstance(statement, Assign) or statement not in own:
            result.append(statement)
        elif statement.target == "Y":
            result.append(_observation(statement, _FLAGS.index(flags[0])))
    return tuple(result)


def _at_the_end(draft: Draft, flag: int, line: int) -> None:
    """Y becomes a plain variable, and added last lines assign it to what F_FLAG says."""
    value = draft.fresh("Y_VALUE")
    draft.code = dataflow.renamed(draft.code, {"Y": value})
    draft.prepend("ERROR", assign(value, ZERO, line))
    if flag:
        draft.append("ERROR", _observation(assign("Y", Name(value), line), flag))
        return
    # A likelihood may not read a residual error, so it gets a copy of the code without them.
    edges = dataflow.dependencies(draft.statements)
    errors = {key: ZERO for key in dataflow.reads(draft.statements) if kind_of(key) == "EPS"}
    noisy = dataflow.downstream(errors, edges) & dataflow.upstream([value], edges) & edges.keys()
    twins = {key: draft.fresh(f"{key}_MEAN") for key in sorted(noisy)}
    values: dict[str, Expression] = {**errors, **{key: Name(twin) for key, twin in twins.items()}}

    def with_twin(statement: Assign) -> list[Statement]:
        if statement.target not in twins:
            return [statement]
        twin = assign(twins[statement.target], tree.substitute(statement.value, values), line)
        return [twin, statement]

    draft.code = {block: dataflow.edit(body, with_twin) for block, body in draft.code.items()}
    if "F_FLAG" not in dataflow.targets(draft.code["PK"]):
        draft.prepend("ERROR", assign("F_FLAG", ZERO, line))
    plain = assign("Y", Name(twins.get(value, value)), line)
    used = {s.value for s, _ in dataflow.assignments(draft.statements) if s.target == "F_FLAG"}
    branches = [
        Branch(tree.equals("F_FLAG", k), (_observation(plain, k),))
        for k in (1, 2)
        if Number(k) in used or not all(isinstance(number, Number) for number in used)
    ]
    prediction = assign("Y", Name(value), line)
    ending = If((*branches, Branch(None, (prediction,))), line) if branches else prediction
    draft.append("ERROR", ending)
