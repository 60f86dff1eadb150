"""The code of each record, which NONMEM runs at its own times.

`$PK` runs once for a record, so what follows the clock or an amount must leave it. `$ERROR` cannot
rely on the variables of `$DES`, and computes them again. No variable is assigned in two records.
"""

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import Assign, Body, Call, Name
from pkdsl.nonmem.export.code.branches import flattened, with_defaults
from pkdsl.nonmem.export.code.expressions import FUNCTIONS, Expressions
from pkdsl.nonmem.export.code.names import is_own, own
from pkdsl.nonmem.export.code.slices import needed_for, renamed, without_comments
from pkdsl.nonmem.export.draft import NETWORK_CLOCK, Draft
from pkdsl.nonmem.export.model.ages import Ages

_CLOCKS = ("T", NETWORK_CLOCK)


def as_one_record(draft: Draft, shown: list[str]) -> Code:
    """For a model without compartments."""
    body = draft.statements
    wanted = {*filter(is_own, dataflow.targets(body)), *draft.results, *shown}
    return {"PRED": renamed(needed_for(body, wanted)[0], dict.fromkeys(_CLOCKS, own("TIME")))}


def as_records(draft: Draft, ages: Ages, shown: list[str]) -> Code:
    """`shown` are the keys of `$TABLE`, and are replaced where `$ERROR` has a copy of them."""
    names, (pk, des, error) = draft.names, draft.code.values()
    edges, of_pk = dataflow.dependencies(pk), dataflow.targets(pk)
    subscripted = (key for key in dataflow.reads(pk) if key.startswith("@EPS("))
    declared = map(str.upper, (*draft.model.compartments, *draft.model.errors))
    moving = dataflow.downstream([*_CLOCKS, "@NEWIND", *declared, *subscripted], edges)
    again = _to_repeat(pk, (moving | dataflow.targets((*des, *error)).keys()) & of_pk.keys())
    repeated = without_comments(dataflow.without({"": pk}, of_pk.keys() - again)[""])

    rates = [key for key in dataflow.targets((*des, *error)) if key.startswith("@DADT(")]
    results = {*filter(is_own, dataflow.targets(error)), *shown} - set(rates)
    results |= draft.results & dataflow.targets(error).keys()
    equations = needed_for((*repeated, *des, *without_comments(error)), rates)[0]
    equations = needed_for(ages.with_terms(equations), rates)[0]
    equations = renamed(equations, dict.fromkeys(_CLOCKS, own("T")))
    observation = needed_for((*repeated, *without_comments(des), *error), results)[0]
    observation = renamed(observation, dict.fromkeys(_CLOCKS, own("TIME")))
    individual = needed_for(pk, of_pk.keys() - moving)[0]

    etas = {name.upper() for name in draft.model.etas}
    for key in sorted(dataflow.reads(equations) - of_pk.keys()):
        if key in etas or key.startswith(("@MIXNUM", "#VARIANCE")):  # `$DES` cannot read these
            variable = names.fresh(key) if key in etas else names.copy_of(key, "_PK")
            individual += (Assign(variable, Name(key)),)
            equations = renamed(equations, {key: variable})
    code, taken = {"PK": individual}, set(dataflow.targets(individual))
    for record, body, ending in (("ERROR", observation, "_ERR"), ("DES", equations, "_DES")):
        assigned = dataflow.targets(body)
        copies = {key: names.copy_of(key, ending) for key in assigned if key in taken}
        code[record], taken = renamed(body, copies), taken | assigned.keys()
        if record == "ERROR":
            shown[:] = [copies.get(key, Name(key)).key for key in shown]
    return {record: code[record] for record in ("PK", "DES", "ERROR") if record != "DES" or rates}


def _to_repeat(pk: Body, keys: set[str]) -> set[str]:
    """With those that they read and that have several values, since the order then matters."""
    targets = [statement.target for statement, _ in dataflow.assignments(pk)]
    several = {key for key in targets if targets.count(key) > 1}
    return dataflow.upstream(
        keys, {k: read & several for k, read in dataflow.dependencies(pk).items()}
    )


def as_abbreviated_code(draft: Draft, code: Code, shown: list[str]) -> Code:
    model = draft.model
    edges = dataflow.dependencies(dataflow.everything(code))
    read = set().union(*edges.values())

    def following(names: tuple[str, ...], *prefixes: str) -> set[str]:
        return dataflow.downstream(
            [*map(str.upper, names), *(k for k in read if k.startswith(prefixes))], edges
        )

    amounts = following(model.compartments, "@A(")
    random = amounts | following((*model.etas, *model.errors), "@ETA(", "@EPS(")
    clocks = dataflow.downstream(["@T", "@TIME"], edges)
    expressions = Expressions(
        draft.names, random | dataflow.downstream(["@T"], edges), amounts, clocks
    )
    plain = {record: expressions.body(body) for record, body in code.items()}
    for record, body in plain.items():
        others = dataflow.reads(dataflow.everything(plain | {record: ()}))
        plain[record] = with_defaults(
            flattened(body, draft.names, expressions.random), {*others, *shown}
        )
    for node in (n for s in dataflow.everything(plain) for n in tree.nodes(s)):
        if isinstance(node, Call) and node.function not in FUNCTIONS:
            draft.refuse(f"{node.function}(...)")
    return plain
