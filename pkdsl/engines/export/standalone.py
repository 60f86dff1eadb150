"""A model as the text of a standalone module."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy
from sympy import Expr, S

from pkdsl.data.records.usage import default_compartment, usage_of
from pkdsl.engines.export.facts import facts_of
from pkdsl.engines.export.linking import RUNTIME_MARKER, link
from pkdsl.engines.export.printer import WIDTH, literal
from pkdsl.engines.export.selfcheck import self_check
from pkdsl.engines.export.source import Function, Listing, render
from pkdsl.engines.networks.learned import architecture
from pkdsl.engines.networks.negative_amounts import overshoot_factors
from pkdsl.engines.networks.network_inputs import network_inputs
from pkdsl.engines.portable.interface.columns import Column
from pkdsl.errors import ModelError, UsageError
from pkdsl.model.feeding import fed_by
from pkdsl.model.functions import Equal, Select, symbol
from pkdsl.model.ir import Kind, Model
from pkdsl.model.outcomes import with_predictions
from pkdsl.model.parameters import Parameter, cholesky, covariance_matrix, named_parameters
from pkdsl.model.stages.program import MEAN, VARIANCE
from pkdsl.model.stages.steps import Graph
from pkdsl.version import VERSION

TARGETS = ("scipy", "torch")

TOLERANCE = 1e-8
"""Tighter than a fit's, since an export's user may take differences of its predictions."""


def module_source(model: Model, target: str) -> str:
    if model.sample_column:
        raise UsageError(
            f"{model.source}: a model with $SIGMA PER cannot be exported to {target}\n"
            "help: export a copy without PER, which has the same predictions"
        )
    model = _without_kept_table(model)
    outputs = _outputs(model, target)
    check = self_check(model, outputs["the prediction"], target)
    inputs = network_inputs(model)
    listing = Listing(
        inputs.model, [*outputs.values(), *inputs.outputs], order=int(target == "scipy")
    )
    source = render(
        f"{target}/module.py.j2",
        listing,
        target,
        version=VERSION,
        tolerance=min(model.settings.tol or TOLERANCE, TOLERANCE),
        output_labels=[*outputs, *(f"for LIMITS[{k}]" for k in range(len(inputs.limits)))],
        parameters=parameter_lines(model),
        columns=list(_columns(model)),
        rules=_rules(model),
        ignored=list(_ignored(model, listing)),
        population=_population(model),
        blocks=list(_blocks(model)),
        networks=list(_networks(model)),
        limits=[_arguments(limit, 2) for limit in inputs.limits],
        check=check,
        runtime_marker=RUNTIME_MARKER,
    )
    return link(source, facts_of(model, listing, target))


def _without_kept_table(model: Model) -> Model:
    """A value that is kept only for `$TABLE` need not stand in the way of an export."""
    kept = {each.symbol for each in model.kept}
    fitted = [model.observation, model.kind, *model.rates, *model.initial, *model.dose_terms]
    if not kept or model.reads(fitted) & kept:
        return model
    table = tuple(entry for entry in model.table if not model.reads([entry[1]]) & kept)
    return replace(model, table=table, kept=())


def prediction(model: Model) -> Expr:
    """What every export computes. A model that has no such expression is refused."""
    if model.events or model.reads_previous:
        raise ModelError(
            f"{model.source}: a model with {'Y ~ EVENT' if model.events else 'PREVIOUS'} cannot be"
            " exported\nhelp: export a copy in which Y is the hazard or the probability"
        )
    if model.kept:
        raise ModelError(f"{model.source}: a model with KEPT cannot be exported")
    if model.mixture:
        raise UsageError(f"{model.source}: a model with $MIXTURE cannot be exported")
    return with_predictions(model, _on_data_scale(model, MEAN))


def _on_data_scale(model: Model, value: Expr) -> Expr:
    return Select(Equal(model.kind, S(int(Kind.LOGNORMAL))), sympy.exp(value), value)


def _outputs(model: Model, target: str) -> dict[str, Expr]:
    """In the order that `Predictor` expects, under their labels."""
    undrawn = Equal(model.kind, S(int(Kind.LOGLIKELIHOOD)))
    if target == "scipy":
        residual = {
            "the observation": Select(undrawn, S.NaN, _on_data_scale(model, model.observation))
        }
    else:
        residual = {"its residual variance, or the log likelihood": Select(undrawn, MEAN, VARIANCE)}
    return {
        "the prediction": prediction(model),
        **residual,
        "0: no Y, 1: Y, 2: LOG(Y), 3: a log likelihood": model.kind,
        **{f"amount {k}": symbol(name) for k, name in enumerate(model.compartments, 1)},
    }


def parameter_lines(model: Model) -> list[dict[str, Any]]:
    return list(map(_parameter_line, named_parameters(model)))


def _parameter_line(parameter: Parameter) -> dict[str, Any]:
    room = WIDTH - len(parameter.name) - len(literal(parameter.value)) - 20
    plain = "".join(c for c in parameter.label if c.isprintable())[: max(room // 2, 0)].strip()
    return {
        "rank": ("theta", "omega", "sigma").index(parameter.group),
        "name": parameter.name,
        "value": float(parameter.value),
        "remark": f"  # ({plain})" if plain else "",
    }


def _arguments(record: Any, positional: int) -> str:
    """The text of a named tuple's arguments, less those that have their defaults."""
    named = list(record._asdict().items())[positional:]
    given = (f"{k}={literal(v)}" for k, v in named if record._field_defaults.get(k, ...) != v)
    return ", ".join([*map(literal, record[:positional]), *given])


def _columns(model: Model) -> Iterator[str]:
    usage = usage_of(model)
    roots = model.reads(model.initial)
    read = usage.by_equations | usage.by_doses | usage.by_observation | {*model.occasion_columns}
    for c in model.columns:
        needed = c.name in read or symbol(c.name) in roots
        in_rates = c.name in usage.by_equations
        yield _arguments(Column(c.name, c.header, c.carry, c.levels, needed, in_rates), 2)


def _rules(model: Model) -> dict[str, Any]:
    return {
        "occasion_columns": list(model.occasion_columns),
        "fed": [sorted(fed_by(model, {k})) for k in range(len(model.compartments))],
        "overshoot_factors": overshoot_factors(model).tolist(),
        "default_compartment": default_compartment(model),
        "modelled_rates": [r.source for r in model.routes if r.rate is not None],
        "modelled_durations": [r.source for r in model.routes if r.duration is not None],
        "boluses": [number - 1 for number in model.settings.boluses],
    }


def _ignored(model: Model, listing: Listing) -> Iterator[tuple[Function, list[str]]]:
    graph = Graph(symbol(column.name) for column in model.columns)
    for number, condition in enumerate(model.ignore, 1):
        stage = graph.stage([graph.define(condition, "#test")])
        names = [column.name for column in model.columns if symbol(column.name) in stage.inputs]
        yield listing.plain(f"ignored_{number}", stage), names


def _population(model: Model) -> dict[str, Any]:
    kinds = {name: k for k, name in enumerate(model.occasion_columns)}
    return {
        "thetas": [theta.name for theta in model.thetas],
        "fixed": [theta.name for theta in model.thetas if theta.fixed],
        "etas": {n: kinds.get(b.per or "", -1) for b in model.omegas for n in b.names},
        "errors": list(model.errors),
    }


def _blocks(model: Model) -> Iterator[str]:
    for block in (*model.omegas, *model.sigmas):
        if not block.fixed:
            parts = [list(block.names), cholesky(covariance_matrix(block)).tolist()]
            yield f"Block({literal(parts + [sorted(block.zeros)] * bool(block.zeros))[1:-1]})"


def _networks(model: Model) -> Iterator[tuple[str, dict[str, Any]]]:
    for network in model.networks:
        if weights := network.weights:
            fields = {
                "inputs": list(network.input_texts),
                "anchor": list(weights.anchor),
                "scale": list(weights.scale),
                "output_scale": weights.output_scale,
                "weights": list(weights.values),
            }
            yield _arguments(architecture(network), 1), fields
