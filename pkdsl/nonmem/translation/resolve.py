"""NONMEM's functions, subscripts and reserved variables, put in the terms of `.pkm`."""

import re
from dataclasses import replace
from functools import reduce

import numpy as np

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ONE,
    ZERO,
    Assign,
    Body,
    Branch,
    Call,
    Chain,
    Expression,
    Foreign,
    If,
    Name,
    Number,
    Statement,
    assign,
)
from pkdsl.nonmem.stream.abbreviations import Abbreviations
from pkdsl.nonmem.stream.code import EXITED, formula
from pkdsl.nonmem.stream.dataset import Dataset
from pkdsl.nonmem.stream.options import DEEPEST
from pkdsl.nonmem.translation.draft import LOOP, Draft, kind_of
from pkdsl.nonmem.translation.subscripts import SUBSCRIPTED, write_out_subscripts
from pkdsl.nonmem.translation.trace import FUNCTIONS, constant

_SYNONYMS = {
    **{f"D{name}": name for name in ("EXP", "LOG", "LOG10", "SQRT", "ABS", "SIN", "COS", "MOD")},
    **{"DTAN": "TAN", "DTANH": "TANH", "DINT": "INT", "AINT": "INT", "ALOG": "LOG"},
    **{"ALOG10": "LOG10", "DMIN1": "MIN", "DMAX1": "MAX", "PTAN": "TAN"},
    **{f"D{name}": name for name in ("ATAN", "ASIN", "ACOS", "SINH", "COSH")},
    "PATAN": "ATAN",
}
# 2.8E-103 is NONMEM's SMALLZ. Added to a number above 1E-86, it changes no bit.
_FORMULAS = {
    "PLOG": "LOG(MAX(X, 2.8E-103))",
    "PLOG10": "LOG10(MAX(X, 2.8E-103))",
    "PSQRT": "SQRT(MAX(X, 0))",
    "PEXP": "EXP(MIN(X, 100))",
    "PNP": "MAX(X, 2.8E-103)",
    "PNG": "MAX(X, 0)",
    "PHE": "MIN(X, 100)",
    "PZR": "X + 2.8E-103",
    "PDZ": "1/(X + 2.8E-103)",
    "TAN": "SIN(X)/COS(X)",
    "SINH": "(EXP(X) - EXP(-X))/2",
    "COSH": "(EXP(X) + EXP(-X))/2",
    "ASIN": "2*ATAN(X/(1 + SQRT(1 - X**2)))",
    "ACOS": "2*ATAN(1) - 2*ATAN(X/(1 + SQRT(1 - X**2)))",
    "DBLE": "X",
}
_FORMULAS |= {
    f"P{name}": _FORMULAS[name].replace("X", "MAX(-1, MIN(X, 1))") for name in ("ASIN", "ACOS")
}
_LARGEST_ARGUMENT = 2000
"""In tree nodes. A formula that uses its argument twice doubles it at each level of nesting."""
_DURING_ESTIMATION = {"ICALL": 2, "COMACT": 0, "NPDE_MODE": 0, "IREP": 0, "NPROB": 1, "IPROB": 1}
_DURING_ESTIMATION["BAYES_EXTRA"] = 0
_CHANGE_THE_FIT = {
    **dict.fromkeys(["CTLO", "CTUP"], "an interval-valued observation"),
    **dict.fromkeys(["XSCALE", "TSCALE"], "a scaled clock"),
    "I_SS": "an initial steady state",
    "PRED_IGNORE_DATA": "records dropped by code",
    "MTDIFF": "model event times that move",
}
_LOOP = ("DOWHILE", "ENDDO")
_FOR_NONMEM_ALONE = {"MDVRES", "DV_LOQ", "DV_LAQ", "COMRES", "COMSAV", "NOFIRSTDERCODE"}
_FOR_NONMEM_ALONE |= {"MUFIRSTREC", "OBJQUICK", "BAYES_EXTRA_REQUEST"}


def resolve(draft: Draft, abbreviations: Abbreviations) -> None:
    draft.code = {block: _prune(draft, body) for block, body in draft.code.items()}
    values = {key: Number(value) for key, value in _DURING_ESTIMATION.items()}
    draft.code = dataflow.substituted(draft.code, values)

    def convert(expression: Expression) -> Expression:
        return tree.transform(expression, lambda node: _function(node, abbreviations.protect))

    draft.code = {
        block: dataflow.edit(body, lambda s: [replace(s, value=convert(s.value))], convert)
        for block, body in draft.code.items()
    }
    _exits(draft)
    _clock(draft)
    _logs_of_time(draft)
    _subscripts(draft, abbreviations)
    _selections(draft, abbreviations)
    _reserved(draft)
    _positions(draft)
    write_out_subscripts(draft, abbreviations.integers)
    _model_times(draft)


def skip_final_code(draft: Draft, body: Body) -> None:
    """`$INFN` may write files, and do anything once the estimation is over (ICALL 3)."""

    def acts(statement: Statement) -> bool:
        if not isinstance(statement, If):
            is_loop = isinstance(statement, Foreign) and statement.what.replace(" ", "") in _LOOP
            acting = isinstance(statement, Foreign) and not statement.harmless and not is_loop
            return acting or isinstance(statement, Assign)
        return any(
            any(map(acts, branch.body))
            for branch in statement.branches
            if not branch.condition
            or any(settled(branch.condition, {"ICALL": k}) != ZERO for k in (0, 1))
        )

    for record in draft.stream.named("INFN")[:1]:
        if any(map(acts, body)):
            draft.stream.refuse(record.line, "$INFN (code that runs before the estimation)")
        else:
            draft.stream.skip("$INFN")


def _prune(draft: Draft, body: Body) -> Body:
    """Leave out what does not run during estimation, and then refuse what `.pkm` lacks."""
    result: list[Statement] = []
    loops: list[tuple[int, Foreign]] = []
    for statement in body:
        if isinstance(statement, If):
            result += _prune_branches(draft, statement)
        elif not isinstance(statement, Foreign):
            result.append(statement)
        elif statement.what.replace(" ", "") == "DOWHILE":
            loops.append((len(result), statement))
        elif statement.what.replace(" ", "") == "ENDDO" and loops:
            start, loop = loops.pop()
            result += [
                assign(key, Name(LOOP), loop.line) for key in dataflow.targets(result[start:])
            ]
        elif not statement.harmless:
            draft.stream.refuse(statement.line, statement.what)
        else:
            draft.stream.skip("the code's", statement.what)
    for _, loop in loops:
        draft.stream.refuse(loop.line, f"{loop.what} without an ENDDO in its block")
    return tuple(result)


def _prune_branches(draft: Draft, statement: If) -> Body:
    kept: list[Branch] = []
    for branch in statement.branches:
        if kept and kept[-1].condition is None:
            condition: Expression | None = ZERO
        else:
            condition = branch.condition and settled(branch.condition, _DURING_ESTIMATION)
        if condition != ZERO:
            kept.append(Branch(None if condition == ONE else condition, _prune(draft, branch.body)))
            continue
        at_start = branch.condition and [settled(branch.condition, {"ICALL": k}) for k in (0, 1)]
        if at_start and ONE in at_start and dataflow.targets(branch.body):
            draft.stream.refuse(statement.line, "code that runs at ICALL 0 or 1")
        draft.stream.note(statement.line, "code that does not run during estimation is skipped")
    if kept and kept[0].condition is None:
        return kept[0].body
    return (If(tuple(kept), statement.line),) if kept else ()


def settled(condition: Expression, known: dict[str, int]) -> Expression:
    """A condition less its parts that the known variables settle; ONE or ZERO if they all do."""
    read = tree.names(condition)
    if read and read <= known.keys():
        value = constant(tree.substitute(condition, {k: Number(known[k]) for k in read}))
        return condition if value is None else Number(float(bool(value)))
    if isinstance(condition, Chain) and condition.operators[0] in ("AND", "OR"):
        decisive, idle = (ZERO, ONE) if condition.operators[0] == "AND" else (ONE, ZERO)
        parts = [settled(part, known) for part in condition.operands]
        rest = [part for part in parts if part != idle] or [idle]
        return decisive if decisive in parts else tree.join(condition.operators[0], *rest)
    return condition


def _function(node: Expression, protect: bool) -> Expression:
    """A function that cannot be written becomes a name that nothing defines."""
    if not isinstance(node, Call) or node.function in ("-", "NOT"):
        return node
    if node.function in SUBSCRIPTED and len(node.operands) == 1:
        return node
    name, count = _SYNONYMS.get(node.function, node.function), len(node.operands)
    if protect and name in ("LOG", "LOG10", "SQRT"):
        name = f"P{name}"
    if name in ("MIN", "MAX") and 2 <= count <= DEEPEST:
        return reduce(lambda left, right: Call(name, (left, right)), node.operands)
    if name in _FORMULAS and count == 1 and len(list(tree.nodes(node))) < _LARGEST_ARGUMENT:
        return tree.substitute(formula(_FORMULAS[name]), {"X": node.operands[0]})
    if name in FUNCTIONS and count == (2 if name in ("MIN", "MAX", "MOD") else 1):
        return Call(name, node.operands)
    return Name(f"{node.function}(...)")


def _exits(draft: Draft) -> None:
    """EXIT rejects the parameters, and so does a Y without a finite value."""
    for block, body in draft.code.items():
        if line := dataflow.targets(body).get(EXITED):
            draft.prepend(block, assign(EXITED, ZERO, line))
            rejected = assign("Y", formula(f"LOG(1 - {EXITED})"), line)
            draft.append("ERROR", tree.when(tree.equals(EXITED, 1), rejected))
            draft.stream.note(line, "EXIT leaves Y without a value, which the search avoids")
            return


def _clock(draft: Draft) -> None:
    """T is the clock in `$DES`, and otherwise an ordinary name."""
    if "T" not in dataflow.reads(draft.code["DES"]):
        return
    if "T" in dataflow.targets(draft.statements) or "T" in draft.data.synonyms:
        line = draft.line_reading("T")
        raise draft.stream.error(line, "T is the clock in $DES", "rename the other T")
    later = {block: draft.code[block] for block in ("DES", "ERROR")}
    draft.code |= dataflow.renamed(later, {"T": "CLOCK()"})


def _logs_of_time(draft: Draft) -> None:
    """In `IF (T > TDOS) IN = EXP(N*LOG(T - TDOS) + ...)` NONMEM never takes the logarithm of 0.

    Our solver starts that branch at TDOS itself, where its derivatives must be finite too.
    """
    body = draft.code["DES"]
    timed = dataflow.downstream(["CLOCK()"], dataflow.dependencies(body))
    switched = {s for s, guards in dataflow.assignments(body) if tree.names(*guards) & timed}

    def guarded(node: Expression) -> Expression:
        if isinstance(node, Call) and node.function == "LOG" and tree.names(node) & timed:
            return tree.substitute(formula("LOG(X + 1E-100)"), {"X": node.operands[0]})
        return node

    draft.code["DES"] = dataflow.edit(
        body, lambda s: [replace(s, value=tree.transform(s.value, guarded)) if s in switched else s]
    )


def _subscripts(draft: Draft, abbreviations: Abbreviations) -> None:
    """One key for each parameter and amount, however the code spells it."""
    parameters = {parameter.key: parameter for parameter in draft.parameters}
    for written, key in abbreviations.labels.items():
        if key in parameters and not parameters[key].label:
            parameters[key].label = written.partition("(")[2][:-1]
    labels = {f"{kind_of(key)}({p.label.upper()})": key for key, p in parameters.items() if p.label}
    labels |= {written.upper(): key for written, key in abbreviations.labels.items()}
    for number, name in enumerate(draft.compartments, start=1):
        if not name.isdigit():
            labels |= {f"{k}({name.upper()})": f"{k}({number})" for k in ("A", "A_0", "DADT")}
    error = "EPS(" if draft.parameters.sigmas else "ETA("
    keys, values = {}, {}
    for written in _mentioned(draft):
        key = re.sub(r"^ERR\(", error, written).replace("A_INITIAL(", "A_0(")
        keys[written] = labels.get(key, draft.data.synonyms.get(key, key))
        if kind_of(key) == "COM":
            keys[written] = draft.fresh(key.replace("(", "_")[:-1].replace(",", "_"))
        elif kind_of(key) in ("OMEGA", "SIGMA"):
            values[written] = _matrix_entry(draft, key)
    draft.code = dataflow.renamed(dataflow.substituted(draft.code, values), keys)


def _mentioned(draft: Draft) -> list[str]:
    return sorted(dataflow.reads(draft.statements) | dataflow.targets(draft.statements).keys())


def _matrix_entry(draft: Draft, key: str) -> Expression:
    """`OMEGA(i,j)`: a number where it cannot change, else `VARIANCE(ETA(i))` on the diagonal."""
    omega = kind_of(key) == "OMEGA"
    first, _, second = key[6:-1].partition(",")
    row, column = (f"{'ETA' if omega else 'EPS'}({i})" for i in (first, second or first))
    places = {
        member.key: (block, copy, index)
        for block in (draft.parameters.omegas if omega else draft.parameters.sigmas)
        for copy, members in enumerate((block.members, *block.copies))
        for index, member in enumerate(members)
    }
    if row not in places or column not in places:
        return Name(key)
    (block, copy, i), (other, other_copy, j) = places[row], places[column]
    value = block.rows[max(i, j)][min(i, j)] if block is other and copy == other_copy else 0.0
    if row == column:
        return Name(f"VARIANCE({block.members[i].key})")
    return Number(value) if block.fixed or not value else Name(key)


def _selections(draft: Draft, abbreviations: Abbreviations) -> None:
    """`ETA(OCC_CL)`, whose subscript a data item selects, becomes a variable."""
    for key in sorted(abbreviations.selections.keys() & dataflow.reads(draft.statements)):
        label = key.partition("(")[2][:-1]
        items = (label, label.partition("_")[0], label.rpartition("_")[2])
        columns = [draft.data.synonyms.get(item, item) for item in items]
        if column := next((name for name in columns if name in draft.data.columns), None):
            variable, line = draft.fresh(f"{kind_of(key)}_{label}"), draft.line_reading(key)
            choices = [
                tree.when(tree.equals(column, value), assign(variable, Name(choice), line))
                for value, choice in enumerate(abbreviations.selections[key], start=1)
                if choice
            ]
            block = next(name for name, body in draft.code.items() if key in dataflow.reads(body))
            draft.prepend(block, assign(variable, ZERO, line), *choices)
            draft.code = dataflow.renamed(draft.code, {key: variable})


def _reserved(draft: Draft) -> None:
    for block, body in draft.code.items():
        for statement, guards in dataflow.assignments(body):
            _check_target(draft, statement)
            if statement.target == "CALLFL":
                flag = constant(statement.value)
                if (
                    guards
                    or flag is None
                    or flag not in ((-2, -1, 0, 1) if block == "PK" else (-1, 0))
                ):
                    raise draft.stream.refusal(statement.line, "this setting of CALLFL")
                draft.calling[block] = int(flag)
    unread = _FOR_NONMEM_ALONE - dataflow.reads(draft.statements)
    for key in dataflow.targets(draft.statements):
        if key in unread:
            draft.stream.skip("the code's", key)
    draft.code = dataflow.without(draft.code, {"CALLFL", *unread})


def _check_target(draft: Draft, statement: Assign) -> None:
    key, line = statement.target, statement.line
    if key in _CHANGE_THE_FIT:
        draft.stream.refuse(line, f"{key} ({_CHANGE_THE_FIT[key]})")
    if key in draft.data.columns or kind_of(key) not in ("", "DADT", "A_0", "MTIME", "SHARE"):
        raise draft.stream.error(line, f"{key} cannot be assigned", "give the variable a new name")


def positions_in(data: Dataset) -> dict[str, tuple[np.ndarray, str]]:
    """The variables that say where in the data a record stands, each with its meaning."""
    first, rows = data.first, np.arange(len(data.lines))
    subject = np.cumsum(first) - 1
    return {
        "NEWIND": (np.where(first, rows > 0, 2), "0 or 1 on a subject's first record, else 2"),
        "NIREC": (subject + 1, "the subject's number"),
        "NDREC": (rows - np.flatnonzero(first)[subject] + 1, "the record's number in its subject"),
        "LIREC": (np.bincount(subject)[subject], "the number of the subject's records"),
        "A_0FLG": (first | (data.column("EVID") >= 3), "1 where the amounts are initialised"),
    }


def _positions(draft: Draft) -> None:
    """Those that the code reads become columns."""
    data, assigned = draft.data, dataflow.targets(draft.statements)
    positions = positions_in(data)
    edges = dataflow.dependencies(draft.statements)
    if all(kind_of(key) == "A_0" for key in edges if "A_0FLG" in edges[key]):
        draft.code["PK"] = _unwrap(draft.code["PK"])
    read = dataflow.reads(draft.statements) - assigned.keys() - data.columns.keys()
    for key in sorted(positions.keys() & read):
        draft.add_column(key, *positions[key])


def _unwrap(body: Body) -> Body:
    """`A_0` holds only at the start, so it needs no `IF (A_0FLG == 1)` around it."""
    result: list[Statement] = []
    for statement in body:
        match statement:
            case If((Branch(condition, inside),)) if condition == tree.equals("A_0FLG", 1):
                result += inside
            case _:
                result.append(statement)
    return tuple(result)


def _model_times(draft: Draft) -> None:
    """`MTIME(i)` is a plain variable, and `MPAST(i)` a condition on the clock."""
    body, edges = list(draft.code["PK"]), dataflow.dependencies(draft.statements)
    read, keys = dataflow.reads(draft.statements), {}
    for key, line in dataflow.targets(body).items():
        if kind_of(key) != "MTIME":
            continue
        if any(map(draft.data.changes, dataflow.upstream([key], edges))):
            draft.stream.refuse(line, f"{key} that changes within a subject")
        draft.assumed_constant |= dataflow.upstream([key], edges)
        keys[key] = draft.fresh(f"MTIME_{key[6:-1]}")
        if (past := key.replace("MTIME", "MPAST")) in read:
            keys[past] = draft.fresh(f"MPAST_{key[6:-1]}")
            last = max(
                k for k, statement in enumerate(body) if key in dataflow.targets([statement])
            )
            later = tree.join(">", Name("CLOCK()"), Name(key))
            flag: Body = (assign(past, ZERO, line), tree.when(later, assign(past, ONE, line)))
            body[last + 1 : last + 1] = flag
    draft.code = dataflow.renamed({**draft.code, "PK": tuple(body)}, keys)
