"""Another residual error for an observation."""

from pkdsl.errors import UsageError
from pkdsl.language.edits.population.etas import with_section, without_entries, without_table_items
from pkdsl.language.edits.population.individuals import at_zero
from pkdsl.language.edits.population.names import code_of, declared, free_name
from pkdsl.language.edits.statements import (
    assignments_to,
    rows,
    with_expression,
    without_statement,
)
from pkdsl.language.syntax.dataflow import dependencies, downstream, upstream
from pkdsl.language.syntax.parser import parse_expression, parse_file
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Assign,
    Call,
    Expression,
    File,
    If,
    is_call,
    names,
    nodes,
    replaced,
    substitute,
    with_gap,
)

FORMULAS = {
    "additive": "F + ADD",
    "proportional": "F * (1 + PROP)",
    "combined": "F * (1 + PROP) + ADD",
    "lognormal": "LOG(F) + ERR",
}

FIRST_VARIANCES = {"PROP": 0.04, "ADD": 1.0, "ERR": 0.04}
_LABELS = {"PROP": "proportional error", "ADD": "additive error", "ERR": "error on the log scale"}


def observations(file: File) -> list[Assign]:
    """The lines `Y = ...` and `LOG(Y) = ...`, in order."""
    return [line for line in assignments_to(file, "Y", "LOG(Y)") if line.sign == "="]


def kind_of(file: File, line: Assign) -> str | None:
    """The line's error, if it is written as `with_error` writes it, but for names and spaces."""
    errors = sorted(names(line.value) & set(declared(file, "SIGMA")))
    try:
        prediction = one_line(_prediction(file, line))
    except UsageError:
        return None
    for kind, formula in FORMULAS.items():
        own = sorted(names(parse_expression(formula)) - {"F"})
        for order in (errors, errors[::-1]) if len(own) == len(errors) else ():
            values = dict(zip(own, order, strict=True)) | {"F": prediction}
            written = substitute(
                parse_expression(formula), {k: parse_expression(v) for k, v in values.items()}
            )
            is_alike = _squeezed(written) == _squeezed(line.value)
            if is_alike and (kind == "lognormal") == (line.target == "LOG(Y)"):
                return kind
    return None


def _squeezed(expression: Expression) -> str:
    return one_line(expression).replace(" ", "").upper()


def with_error(file: File, kind: str, index: int) -> tuple[File, dict[str, str]]:
    """For one of the `observations`. Also gives the new errors' names, by `PROP`, `ADD` or `ERR`.

    What served only the old error goes: its sigmas, and any thetas and variables of a weight.
    """
    if kind not in FORMULAS:
        raise UsageError(f"there is no error {kind!r}; choose from {', '.join(FORMULAS)}")
    line, used = observations(file)[index], _used(file)
    prediction = with_gap(_prediction(file, line), None)
    file = with_expression(file, line.value, prediction)
    file = _without_unused(file, used - _used(file))

    formula, several = parse_expression(FORMULAS[kind]), len(observations(file)) > 1
    stems, taken = [stem for stem in FIRST_VARIANCES if stem in names(formula)], names(file)
    new = {stem: free_name(stem + f"_{index + 1}" * several, taken) for stem in stems}
    values = {stem: parse_expression(name) for stem, name in new.items()} | {"F": prediction}
    file = with_expression(file, observations(file)[index].value, substitute(formula, values))
    left = parse_expression("LOG(Y)" if kind == "lognormal" else "Y")
    file = with_expression(file, observations(file)[index].left, left)
    lines = (f"  {new[stem]} = {FIRST_VARIANCES[stem]:g}  ; {_LABELS[stem]}\n" for stem in stems)
    section = parse_file("$SIGMA\n" + "".join(lines)).blocks[0]
    return with_section(file, with_gap(section, None)), new


def _prediction(file: File, line: Assign) -> Expression:
    errors = set(declared(file, "SIGMA"))
    value = at_zero(line.value, errors)
    if value is None or names(value) & downstream(errors, dependencies(code_of(file))):
        raise UsageError(
            f"{one_line(line.left)} = {one_line(line.value)} is not a prediction with its residual"
            " errors written beside it; write it so, as in Y = C * (1 + PROP)"
        )
    if line.target == "Y":
        return value
    is_logarithm = isinstance(value, Call) and is_call(value, "LOG")
    return value.operands[0] if is_logarithm else Call("EXP", (with_gap(value, None),))  # type: ignore[union-attr]


def _used(file: File) -> set[str]:
    """The names that the observations, the equations and the doses depend on."""
    edges = dependencies(code_of(file))
    ends = {key for key in edges if "(" in key} | {"Y", "LIKELIHOOD", "LOGLIKELIHOOD"}
    return upstream(ends | names(*file.named("DOSE", "MIXTURE")), edges)


def _without_unused(file: File, unused: set[str]) -> File:
    """Of these names, the parameters go, with all that is computed from them."""
    parameters = {
        block: unused & set(declared(file, block)) for block in ("THETA", "OMEGA", "SIGMA")
    }
    gone = downstream(set().union(*parameters.values()), dependencies(code_of(file)))
    for line in assignments_to(file, *gone):
        file = without_statement(file, line)
    while idle := [n for n in nodes(file) if isinstance(n, If) and not _assigns(n)]:
        file = replaced(file, idle[0], *(line for b in idle[0].branches for line in b.body))
    for row in rows(file, "PRIOR"):
        if names(row) & gone:
            file = without_statement(file, row)
    for row in rows(file, "SIGMA"):
        if names(row) <= gone and (row.comment or "").strip() in _LABELS.values():
            file = replaced(file, row)
    for block, keys in parameters.items():
        file = without_entries(file, block, keys)
    return without_table_items(file, gone)


def _assigns(statement: If) -> bool:
    return any(isinstance(node, Assign) for node in nodes(statement))
