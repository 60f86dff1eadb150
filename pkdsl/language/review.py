"""What is allowed in a model, but is probably not meant."""

from collections.abc import Iterator

from sympy import Expr, Symbol

from pkdsl.language.diagnostics import nearest
from pkdsl.language.lowering.scope import STANDARD_COLUMNS
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, variance_symbol
from pkdsl.model.parameters import named_parameters
from pkdsl.model.symbols import variable_name
from pkdsl.model.units import OF_ENDPOINT


def warnings(model: Model) -> list[str]:
    """A sentence for each parameter, network and `$PK` variable that has no effect."""
    needed = _needed(model)
    declared = (
        ("theta", [theta.name for theta in model.thetas]),
        ("eta", model.etas),
        ("residual error", model.errors),
    )
    found = [
        f"{model.source}: the {role} {name} has no effect on the model"
        for role, names in declared
        for name in names
        if symbol(name) not in needed and variance_symbol(name, name) not in needed
    ]
    found += [
        f"{model.source}: the network {network.name} has no effect on the model"
        for network in model.networks
        if network.output not in needed
    ]
    if model.mixture and model.mixture.symbol not in needed:
        found.append(f"{model.source}: the mixture {model.mixture.name} has no effect on the model")
    seen = {variable_name(s) for s in needed | {n.output for n in model.networks}}
    for assignment in model.code:
        name = variable_name(assignment.target)
        if assignment.block == "PK" and name and name not in seen:
            seen.add(name)
            place = f"{model.source}:{assignment.line}"
            found.append(f"{place}: the variable {name} has no effect on the model")
    return [*found, *_stray_units(model)]


def _stray_units(model: Model) -> Iterator[str]:
    """No mistake: the name may be a column that only `--by` reads, or one that a search dropped."""
    names = [*STANDARD_COLUMNS, "TAD", *model.compartments, *(c.name for c in model.columns)]
    names += [parameter.name for parameter in named_parameters(model)]
    names += filter(None, (variable_name(assignment.target) for assignment in model.code))
    known = {name.upper() for name in names}
    headers = {column.header.upper(): column.name for column in model.columns}
    for name, _ in model.units:
        if name not in known and not name.startswith(OF_ENDPOINT):
            match = headers.get(name) or nearest(name, names)
            hint = f"; did you mean {match}?" if match else ""
            yield f"{model.source}: $UNITS names {name}, which is not in the model{hint}"


def _needed(model: Model) -> set[Symbol]:
    """Every symbol that the equations, the doses, the observation or the table rest on."""
    results: list[Expr | None] = [*model.initial, *model.rates, model.observation, model.kind]
    results += [
        *(value for _, value in model.table),
        *model.shares,
        *(k.update for k in model.kept),
    ]
    for route in model.routes:
        results += [route.fraction, route.lag, route.rate, route.duration]
    needed = {s for result in results if result is not None for s in result.free_symbols}
    for assignment in reversed(model.code):
        if assignment.target in needed:
            needed |= assignment.value.free_symbols
    return needed
