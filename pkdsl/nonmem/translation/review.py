"""Names that nothing defines, and NONMEM's own that nothing reads."""

import re

from pkdsl.language.hints import numbered_variable
from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.tree import ZERO, Name
from pkdsl.nonmem.translation.draft import LOOP, REPLICATE, Draft, kind_of
from pkdsl.nonmem.translation.recursion.kept import kept

_DECLARED_IN = {"THETA": "$THETA", "ETA": "$OMEGA", "EPS": "$SIGMA", "A": "$MODEL"}


def check_names(draft: Draft) -> None:
    """Refuse what the fit needs but `.pkm` cannot give it; leave out what it does not need."""
    assigned, stream, data = dataflow.targets(draft.statements), draft.stream, draft.data
    if "Y" not in dataflow.targets(draft.code["ERROR"]):
        raise stream.error(0, "the model has no observation", "assign Y in $ERROR or $PRED")
    numbers = range(1, len(draft.compartments) + 1)
    amounts = {f"A({k})" for k in numbers}
    for key, line in assigned.items():
        if kind_of(key) in ("DADT", "A_0") and re.sub("^.*[(]", "A(", key) not in amounts:
            raise stream.error(line, f"{key} names no compartment of the model")
    _tell_apart(draft, amounts)
    parameters = {parameter.key for parameter in draft.parameters}
    known = {*assigned, *data.columns, *amounts, *parameters, "CLOCK()", "DOSTIM"}
    known |= {"MIXNUM"} if draft.classes else set()
    read, live = dataflow.reads(draft.statements), draft.live()
    reasons = {}
    for key in sorted(read - known - {f"VARIANCE({key})" for key in parameters}):
        if key in live and kind_of(key) in _DECLARED_IN and "..." not in key:
            cause = f"{key} is not declared in {_DECLARED_IN[kind_of(key)]}"
            raise stream.error(draft.line_reading(key, live), cause)
        reasons[key] = _why_unknown(key)
    draft.give_up(reasons)
    for key, fault in data.faults.items():
        if key in dataflow.reads(draft.statements):
            raise fault
        del data.columns[key]
        stream.note(0, f"the column {key} holds text and the model does not read it: left out")


def _tell_apart(draft: Draft, amounts: set[str]) -> None:
    """Names that mean one thing in NONMEM's code and another in `.pkm`."""
    earlier = {key: kept(key, ZERO) for key in amounts} | {"TSTATE": kept("TIME", Name("TIME"))}
    if draft.calling.get("PK", -1) != -1:
        earlier = {key: Name(f"PK({key})") for key in earlier}
    if "TSTATE" in dataflow.targets(draft.statements):
        del earlier["TSTATE"]
    draft.code |= dataflow.substituted({"PK": draft.code["PK"]}, earlier)
    if "ID" in dataflow.reads(draft.statements):
        number = draft.derive("ID_NUMBER", draft.data.columns["ID"], "ID as a number")
        draft.code = dataflow.substituted(draft.code, {"ID": number})
    solved = (
        dataflow.targets(draft.code["DES"]).keys() - dataflow.targets(draft.code["ERROR"]).keys()
    )
    edges = dataflow.dependencies(draft.code["ERROR"])
    for key in sorted(solved & dataflow.upstream(["Y"], edges)):
        message = f"{key} of $DES is taken at the record's time, not at the solver's last step"
        draft.stream.note(draft.line_reading(key, set(edges)), message)


def _why_unknown(key: str) -> str:
    kind = kind_of(key)
    if key == LOOP:
        return "DO WHILE"
    if key == REPLICATE:
        return "IREP in code; the output of a simulation has it as REP"
    if kind == "PK":
        return f"{key[3:-1]} in $PK under CALLFL"
    if key.endswith("(...)") and kind in ("THETA", "ETA", "EPS"):
        return f"a subscript of {kind} that the data do not settle"
    if key.endswith("(...)"):
        return f"{key}, a function or an array that .pkm does not have"
    if kind in ("OMEGA", "SIGMA"):
        return f"{key}, since only variances can be read in code"
    return f"{key}, which is neither assigned nor a data item"


def drop_unread_settings(draft: Draft) -> None:
    """Leaves out an `S2` or `F1` that no record uses, which `.pkm` would report as a mistake."""
    compartments = tuple(draft.compartments)
    while True:
        read = dataflow.reads(draft.statements)
        idle = {
            key: line
            for key, line in dataflow.targets(draft.statements).items()
            if key not in read and numbered_variable(key, compartments)
        }
        if not idle:
            return
        for key, line in idle.items():
            if key.startswith("S"):
                draft.stream.skip("the code's", key)
            else:
                draft.stream.note(line, f"{key} is left out: with these data, nothing uses it")
        draft.code = dataflow.without(draft.code, set(idle))
