"""The edits that `Model` offers. Each checks its arguments, and returns a new, checked model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from pkdsl.errors import UsageError
from pkdsl.language.edits.estimates import rewrite
from pkdsl.language.edits.fixing import with_fixed
from pkdsl.language.edits.population import covariates, errors, etas
from pkdsl.language.edits.population.individuals import Scale, individual
from pkdsl.language.edits.population.names import code_of, new_name
from pkdsl.language.edits.statements import rows, without_statement
from pkdsl.language.reader import with_text
from pkdsl.language.syntax.dataflow import dependencies
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import File, names
from pkdsl.model.ir import AnyModel, Block, Model
from pkdsl.model.parameters import Parameter, named_parameters, with_parameters


def _tree(model: Model) -> File:
    return parse_file(rewrite(model).text, model.source)


def _model(file: File, model: AnyModel) -> AnyModel:
    return with_text(model, print_file(file).rstrip("\n") + "\n")


def _name(given: object, what: str) -> str:
    if not (isinstance(given, str) and given.isascii() and given.isidentifier()):
        raise UsageError(f"{what} must be a name of letters, digits and _, not {given!r}")
    return given


def _number(given: object, what: str) -> float:
    if not (isinstance(given, Real) and math.isfinite(given)):
        raise UsageError(f"{what} must be a number, not {given!r}")
    return float(given)


def _carry(given: str | None) -> str | None:
    if given is not None and str(given).upper() not in ("LOCF", "NOCB"):
        raise UsageError(f"carry is LOCF or NOCB, not {given!r}")
    return given and given.upper()


def with_covariate(
    model: AnyModel,
    parameter: str,
    covariate: str,
    form: str,
    reference: float | None,
    levels: Sequence[float | str] | float | str | None,
    carry: str | None,
) -> AnyModel:
    parameter, covariate = _name(parameter, "the parameter"), _name(covariate, "the covariate")
    is_ratio = form in ("power", "allometric")
    if reference is None:
        is_weight = covariate.upper() in covariates.WEIGHTS
        reference = covariates.STANDARD_WEIGHT if is_weight else float(is_ratio)
    if _number(reference, "the reference") <= 0 and is_ratio:
        raise UsageError(f"the reference of a power must be positive, not {reference:g}")
    if levels is not None and form != "categorical":
        raise UsageError("levels are for the form categorical")
    listed = np.array(1 if levels is None else levels, object).ravel().tolist()
    own = dict.fromkeys(x if isinstance(x, str) else _number(x, "a level") for x in listed)
    if not own:
        raise UsageError("give at least one level")
    is_volume = parameter.upper().removeprefix("TV").startswith("V")
    exponent = (
        1.0 if is_volume and not parameter.upper().removeprefix("TV").startswith("VM") else 0.75
    )
    chosen = tuple(own) if form == "categorical" else ()
    effect = covariates.Effect(parameter, covariate, form, float(reference), chosen, exponent)
    file = covariates.with_column(_tree(model), covariate, carry=_carry(carry))
    return _model(covariates.with_effect(file, effect)[0], model)


def with_eta(
    model: AnyModel,
    parameter: str,
    variance: float,
    form: str | None,
    per: str | None,
    carry: str | None,
) -> AnyModel:
    scales = {scale.value: scale for scale in Scale}
    if form is not None and form not in scales:
        raise UsageError(f"there is no form {form!r} of an eta; choose from {', '.join(scales)}")
    file, parameter = _tree(model), _name(parameter, "the parameter")
    if per is not None:
        file = covariates.with_column(file, _name(per, "the column"), carry=_carry(carry))
    if present := [
        eta for eta in _etas_of(model, parameter) if _per(model, eta) == (per or "").upper()
    ]:
        raise UsageError(f"{parameter} has the eta {present[0]} already")
    stem = parameter[2:] if parameter.upper().startswith("TV") and parameter[2:] else parameter
    name = new_name(file, f"{'KAPPA' if per else 'ETA'}_{stem}")
    file = etas.with_eta_in_code(file, parameter, name, scales.get(form or ""))
    block = Block((name,), ((_number(variance, "the variance"),),), per=per)
    return _model(etas.with_omegas(file, (), [block]), model)


def _per(model: Model, eta: str) -> str:
    return next(block.per or "" for block in model.omegas if eta in block.names).upper()


def _etas_of(model: Model, parameter: str) -> list[str]:
    """Those that the parameter's own lines read."""
    found = individual(_tree(model), parameter)
    read = dependencies(code_of(found.file))[found.line.target]
    return [eta for eta in model.etas if eta.upper() in read]


def _eta(model: Model, given: str) -> str:
    """By its own name, or by that of its parameter."""
    key = _name(given, "an eta").upper()
    own = [eta for eta in model.etas if eta.upper() == key]
    if not own and key in names(_tree(model)):
        own = _etas_of(model, given)
        own = [eta for eta in own if not _per(model, eta)] or own
    if len(own) != 1:
        cause = f"has the etas {', '.join(own)}: name one" if own else "is no eta, and has none"
        raise UsageError(f"{given} {cause}; the model's etas are {', '.join(model.etas) or 'none'}")
    return own[0]


def _regrouped(model: Model, leaving: Sequence[str], joined: Sequence[Block]) -> File:
    """With some etas out of their blocks. Priors on the blocks that change go."""
    file, kept = _tree(model), []
    for block in model.omegas:
        staying = [name for name in block.names if name not in leaving]
        kept += [etas.regrouped(model.omegas, staying)] if staying else []
    new = [*kept, *joined]
    changed = {name for block in model.omegas if block not in new for name in block.names}
    for row in rows(file, "PRIOR"):
        if names(row) & {name.upper() for name in changed}:
            file = without_statement(file, row)
    return etas.with_omegas(file, model.omegas, new)


def without_eta(model: AnyModel, given: str) -> AnyModel:
    eta = _eta(model, given)
    return _model(etas.without_names(_regrouped(model, [eta], []), {eta.upper()}), model)


def with_block(model: AnyModel, given: Sequence[str | Iterable[str]]) -> AnyModel:
    listed = [name for item in given for name in ([item] if isinstance(item, str) else item)]
    chosen = list(dict.fromkeys(_eta(model, name) for name in listed or model.etas))
    if not listed:
        chosen = [eta for eta in chosen if not _per(model, eta)]
    if not chosen or len({_per(model, eta) for eta in chosen}) > 1:
        raise UsageError("a block takes etas of one level: of the subjects, or of one PER column")
    block = replace(etas.regrouped(model.omegas, chosen), fixed=False, zeros=frozenset())
    return _model(_regrouped(model, chosen, [block]), model)


def with_error(model: AnyModel, kind: str, endpoint: int | None) -> AnyModel:
    file, kind = _tree(model), str(kind).replace("log-normal", "lognormal")
    numbers = range(1, len(errors.observations(file)) + 1)
    if not numbers:
        raise UsageError(f"{model.source} has no Y = or LOG(Y) =, and so no residual error")
    if endpoint is not None and endpoint not in numbers:
        raise UsageError(f"endpoint counts the lines that assign Y, from 1 to {len(numbers)}")
    for number in numbers if endpoint is None else [endpoint]:
        file = errors.with_error(file, kind, number - 1)[0]
    edited = _model(file, model)
    before = {p.name: p.value for p in named_parameters(model) if p.group == "sigma" and p.value}
    kept = {name: value for name, value in before.items() if name in edited.errors}
    return with_values(edited, kept)


def _parameter(model: Model, given: str) -> Parameter:
    known = named_parameters(model)
    key = sorted(str(given).upper().replace(" ", "").split(","))
    for parameter in known:
        if sorted(parameter.name.upper().split(",")) == key:
            return parameter
    raise UsageError(
        f"there is no parameter {given}; the model has {', '.join(p.name for p in known)}"
    )


def with_values(model: AnyModel, values: Mapping[str, float]) -> AnyModel:
    new = {_parameter(model, name).name: _number(x, str(name)) for name, x in dict(values).items()}
    vector = np.array([new.get(p.name, p.value) for p in named_parameters(model)])
    changed = with_parameters(replace(model, networks=()), vector)
    return with_text(model, rewrite(replace(changed, networks=model.networks)).text)


def fixed(
    model: AnyModel, given: Sequence[str | Iterable[str]], values: Mapping[str, float]
) -> AnyModel:
    listed = [name for item in given for name in ([item] if isinstance(item, str) else item)]
    model = with_values(model, values)
    parameters = [_parameter(model, name) for name in (*listed, *values)]
    if not parameters:
        raise UsageError("name the parameters to fix")
    chosen = {parameter.name for parameter in parameters if not parameter.fixed}
    for block in (*model.omegas, *model.sigmas):
        touched = {part for name in chosen for part in name.split(",")} & set(block.names)
        if touched and not chosen.issuperset(block.names):
            raise UsageError(f"a block is fixed as a whole: name {', '.join(block.names)}")
    return with_fixed(model, chosen)
