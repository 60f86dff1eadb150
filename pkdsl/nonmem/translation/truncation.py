"""`YLO` and `YUP`: the normal density of a row, given that its value lies between them."""

import math

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ONE,
    ZERO,
    Assign,
    Call,
    Chain,
    Expression,
    Name,
    Number,
    Statement,
    assign,
)
from pkdsl.nonmem.stream.code import formula
from pkdsl.nonmem.stream.estimation import Step
from pkdsl.nonmem.translation.draft import Draft, kind_of
from pkdsl.nonmem.translation.likelihood import OBSERVATIONS

UNSET = {"YLO": -1e30, "YUP": 1e30}
_SHARES = {
    ("YLO",): "PHI((M - YLO)/S)",
    ("YUP",): "PHI((YUP - M)/S)",
    # Where YLO is the greater, the value lies outside the two.
    ("YLO", "YUP"): "PHI((YUP - M)/S) - PHI((YLO - M)/S) + (YLO > YUP)",
}
_DERIVATIVES = {"EXP": "EXP(X)", "LOG": "1/X", "SQRT": "0.5/SQRT(X)", "LOG10": "1/X/LOG(10)"}


def start_limits(draft: Draft) -> None:
    """A limit holds only on the records that set it."""
    for key, line in dataflow.targets(draft.code["ERROR"]).items():
        if key in UNSET:
            draft.prepend("ERROR", assign(key, Number(UNSET[key]), line))


def write_out_truncation(draft: Draft, step: Step) -> None:
    """Such a row gets a likelihood, from copies of the code for Y's mean and its slopes."""
    lines = dataflow.targets(draft.code["ERROR"])
    limits = tuple(key for key in UNSET if key in lines)
    if not limits or "Y" not in lines:
        return
    line, edges = lines[limits[0]], dataflow.dependencies(draft.statements)
    behind = dataflow.upstream(["Y"], edges)
    errors = sorted(key for key in behind if kind_of(key) == "EPS")
    for block in draft.parameters.sigmas:
        if block.per or sum(member.key in errors for member in block.members) > 1:
            draft.stream.refuse(line, f"{limits[0]} with correlated or shared residual errors")
    noisy = sorted({"Y"} | (dataflow.downstream(errors, edges) & behind & edges.keys()))
    means = {key: Name(draft.fresh(f"{key}_MEAN")) for key in noisy}
    at_zero: dict[str, Expression] = {**dict.fromkeys(errors, ZERO), **means}
    slopes = {e: {key: Name(draft.fresh(f"{key}_BY_{e[4:-1]}")) for key in noisy} for e in errors}
    is_normal, sd = draft.fresh("IS_NORMAL"), draft.fresh("Y_SD")

    def with_copies(statement: Assign) -> list[Statement]:
        key, added = statement.target, []
        if key in means:
            for error, names in slopes.items():
                slope = _slope(draft, statement, statement.value, {error: ONE, **names})
                added.append(assign(names[key].key, tree.substitute(slope, at_zero), line))
            added.append(assign(means[key].key, tree.substitute(statement.value, at_zero), line))
        if key in OBSERVATIONS:
            added.append(assign(is_normal, Number(float(key == "Y")), line))
        return [*added, statement]

    draft.code["ERROR"] = dataflow.edit(draft.code["ERROR"], with_copies)
    of_y = [means["Y"], *(names["Y"] for names in slopes.values()), Name(is_normal)]
    draft.prepend("ERROR", *(assign(name.key, ZERO, line) for name in of_y))
    terms = [
        tree.substitute(formula("D**2*V"), {"D": names["Y"], "V": Name(f"VARIANCE({error})")})
        for error, names in slopes.items()
    ]
    constant = f" - {math.log(2 * math.pi) / 2}" * step.lntwopi
    density = formula(f"-LOG(S) - ((DV - M)/S)**2/2 - LOG({_SHARES[limits]}){constant}")
    is_set = (tree.join("!=", Name(key), Number(UNSET[key])) for key in limits)
    draft.append(
        "ERROR",
        tree.when(
            tree.join("AND", tree.equals(is_normal, 1), tree.join("OR", *is_set)),
            assign(sd, Call("SQRT", (tree.join("+", *terms or [ZERO]),)), line),
            assign(OBSERVATIONS[2], tree.substitute(density, {"M": of_y[0], "S": Name(sd)}), line),
        ),
    )
    spread = dataflow.upstream(tree.names(*terms), dataflow.dependencies(draft.statements))
    if not step.interaction and any(kind_of(key) in ("ETA", "A") for key in spread):
        draft.stream.refuse(line, f"{limits[0]} without INTERACTION, where the variance has etas")


def _slope(
    draft: Draft, statement: Assign, node: Expression, slopes: dict[str, Expression]
) -> Expression:
    """The derivative of a part of the statement, given those of the names that have any."""
    if not tree.names(node) & slopes.keys():
        return ZERO
    if isinstance(node, Name):
        return slopes[node.key]
    assert isinstance(node, Call | Chain)
    *before, last = node.operands
    by_last = _slope(draft, statement, last, slopes)
    if isinstance(node, Call) and node.function == "-":
        return Call("-", (by_last,))
    if isinstance(node, Call) and node.function in _DERIVATIVES:
        return _product(tree.substitute(formula(_DERIVATIVES[node.function]), {"X": last}), by_last)
    if isinstance(node, Chain):
        sign = node.operators[-1]
        left = Chain(node.operators[:-1], tuple(before)) if len(before) > 1 else before[0]
        by_left = _slope(draft, statement, left, slopes)
        if sign in _PARTIALS:
            partials = (
                tree.substitute(formula(p), {"X": left, "Z": last}) for p in _PARTIALS[sign]
            )
            terms = map(_product, partials, (by_left, by_last))
            return tree.join("+", *[term for term in terms if term != ZERO] or [ZERO])
    draft.stream.refuse(statement.line, "YLO or YUP with a residual error inside this function")
    return ZERO


_PARTIALS = {
    "+": ("1", "1"),
    "-": ("1", "-1"),
    "*": ("Z", "X"),
    "/": ("1/Z", "-X/Z**2"),
    "**": ("Z*X**(Z - 1)", "X**Z*LOG(X)"),
}


def _product(left: Expression, right: Expression) -> Expression:
    if ZERO in (left, right):
        return ZERO
    return right if left == ONE else left if right == ONE else tree.join("*", left, right)
