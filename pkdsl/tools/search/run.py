"""A search from start to end: its arguments, its rounds, the networks' check and its folder."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from pkdsl.data import Study
from pkdsl.errors import ModelError, UsageError
from pkdsl.estimation import Options
from pkdsl.inputs.arguments import has_own_data, input_files, read_pair
from pkdsl.language.syntax.tree import names
from pkdsl.likelihood.options import checked_seed, thread_count
from pkdsl.likelihood.problem import chosen_method
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike
from pkdsl.output.messages import show_notes
from pkdsl.tools.runner import FolderJournal, Runner
from pkdsl.tools.search import steps, stepwise
from pkdsl.tools.search.columns import Columns
from pkdsl.tools.search.fitting import Shared
from pkdsl.tools.search.labels import Pairs, checked_columns, checked_units, label_lines
from pkdsl.tools.search.ledger import Candidate, Ledger, Rules
from pkdsl.tools.search.networks import ask_networks, learn_from
from pkdsl.tools.search.outcome import FILES, Search
from pkdsl.tools.search.reading import read_concentrations
from pkdsl.tools.search.rounds import Step, in_full, round_and_round, winner
from pkdsl.tools.search.space import OWN_NAMES, FromData, FromModel, Space

log = logging.getLogger("pkdsl")

Names = str | Sequence[str] | None


class Request(NamedTuple):
    """What the result depends on, beside the model and the data."""

    route: str | None
    covariates: list[str]
    occasion: str | None
    on: list[str]
    only: str | None
    forward: float
    backward: float
    seed: int
    networks: str
    columns: Mapping[str, str]
    units: Mapping[str, str]


def requested(
    route: str | None,
    covariates: Names,
    occasion: str | None,
    on: Names,
    only: str | None,
    forward: float,
    backward: float,
    seed: int | None,
    networks: str,
    columns: Pairs,
    units: Pairs,
) -> Request:
    if route is not None and str(route).lower() not in ("oral", "iv"):
        raise UsageError(f"the route is oral or iv, not {route!r}")
    if only not in (None, "covariates", "etas", "error"):
        raise UsageError(f"--only takes covariates, etas or error, not {only!r}")
    if networks not in ("distill", "check", "skip"):
        raise UsageError(f"--networks takes distill, check or skip, not {networks!r}")
    for name, level in (("forward", forward), ("backward", backward)):
        if not (isinstance(level, Real) and 0 < level < 1):
            raise UsageError(f"--{name} is a level of significance, between 0 and 1, not {level!r}")
    if backward > forward:
        raise UsageError(
            f"--backward {backward:g} is looser than --forward {forward:g}, and would remove"
            " nothing; make it the same or smaller"
        )
    if only == "covariates" and not _listed(covariates):
        raise UsageError("name the columns to try, as in --covariates WT,AGE,SEX")
    lists = _listed(covariates), occasion, _listed(on)
    return Request(
        route and route.lower(),
        *lists,
        only,
        float(forward),
        float(backward),
        checked_seed(seed) or 0,
        "skip" if only else networks,
        checked_columns(columns),
        checked_units(units),
    )


def _listed(given: Names) -> list[str]:
    items = given.split(",") if isinstance(given, str) else given or ()
    return [name for item in items if (name := str(item).strip())]


def run_search(
    model: Any,
    data: Any,
    request: Request,
    *,
    scheduler: Any,
    threads: int | None,
    out: PathLike | None,
    force: bool,
) -> Search:
    inputs = [*input_files(model), data]
    if data is None and (request.route or not _is_model(model)):
        model, data = None, model
    space, study, notes = (
        _from_data(data, request) if model is None else _from_model(model, data, request)
    )
    own = space.model if isinstance(space, FromModel) else None
    columns = Columns(study, own, names(space.file) if isinstance(space, FromModel) else OWN_NAMES)
    space.covariates = {c.name: c for c in columns.covariates(request.covariates)}
    space.occasion = columns.occasion(request.occasion) if request.occasion else None
    notes = [*notes, *columns.notes]

    level = None
    if (
        isinstance(space, FromData)
        and request.route == "oral"
        and not space.data.dosing.has_both_routes
    ):
        level = space.data.scales.median
    options = Options(threads=thread_count(threads), seed=own.settings.seed if own else None)
    shared = Shared(columns.table, "the candidate", replace(options, cov=False), level)
    settings = {"command": "search", "fit": _digest(space, columns), **request._asdict()}
    rules = Rules(request.forward, request.backward, by_bic=request.only != "covariates")
    with Runner(scheduler, threads) as runner:
        journal = FolderJournal(out, FILES, settings, force=force, inputs=inputs)
        show_notes(notes)
        rows, spare = int(study.observed.sum()), options.thread_count if scheduler is None else 1
        ledger = Ledger(space, shared, rules, runner, journal, rows, spare)
        first = _first(ledger, options)
        best, fit = winner(ledger, _steps(space, request), first, options, notes)
        tests = stepwise.backward_tests(ledger, best) if best.is_fitted else []
        left_out = stepwise.screened(ledger, best) if space.covariates else []
        checks = [] if request.networks == "skip" else ask_networks(ledger, best, fit, request.seed)
        if request.networks == "distill":
            learn_from(ledger, checks, fit, options, scheduler)
    found = Search.of(ledger, best, fit, tests, left_out, checks, notes)
    for warning in found.warnings:
        log.warning(warning)
    with journal.outcome() as draft:
        if draft:
            found.write(draft, request.seed)
    return found


def _is_model(given: Any) -> bool:
    is_text = isinstance(given, str) or hasattr(given, "__fspath__")
    is_file = is_text and str(given).lower().endswith(".pkm")
    return isinstance(given, Model) or is_file or has_own_data(given)


def _from_data(data: Any, request: Request) -> tuple[Space, Study, list[str]]:
    if data is None:
        raise UsageError("give the data to search, or a model and its data")
    if _is_model(data):
        raise UsageError("--route is for a search from data alone; with a model, give MODEL DATA")
    if request.route is None:
        raise UsageError(
            "say how the drug was given, with --route oral or --route iv; or give MODEL DATA"
        )
    if request.on or request.only:
        raise UsageError("--on and --only are for a search from your own model: give MODEL DATA")
    found = read_concentrations(data, request.route, label_lines(request.columns, request.units))
    return FromData(found), found.study, found.notes


def _from_model(given: Any, data: Any, request: Request) -> tuple[Space, Study, list[str]]:
    if request.route:
        raise UsageError(
            "--route is for a search from data alone: a model says how its doses enter"
        )
    if request.columns or request.units:
        raise UsageError(
            "--columns and --units are for a search from data alone: a model has $INPUT and $UNITS"
        )
    model, study, notes = read_pair(given, data)
    method = chosen_method(model, Options())
    for is_so, cause in (
        (model.networks, "has a network; `pkdsl distill` turns that into a formula to search from"),
        (model.settings.loss, "is fitted by LOSS; give it a residual error in place of that"),
        (
            method and method.is_sampled,
            "is sampled by NUTS; search with another METHOD, and sample the winner",
        ),
    ):
        if is_so:
            raise UsageError(
                f"a search ranks formulas by their likelihood, and {model.source} {cause}"
            )
    return FromModel(model, study, request.on), study, notes


def _digest(space: Space, columns: Columns) -> str:
    table = {header: column.tolist() for header, column in columns.table.items()}
    return hashlib.sha256(json.dumps([space.write(space.first).text, table]).encode()).hexdigest()


def _first(ledger: Ledger, options: Options) -> Candidate:
    space = ledger.space
    if isinstance(space, FromData):
        guess = {f"TV{name}": value for name, value in space.data.guess.items()}
        first = ledger.first(", ".join([*space.data.first.words, "combined error"]), guess)
    else:
        first = ledger.first("your model", {})
    if not first.is_fitted:
        cause = first.result["message"].removeprefix("failed: ")
        raise ModelError(f"the first model could not be fitted: {cause}")
    if not isinstance(space, FromModel):
        return steps.blocks(ledger, first)  # else a compartment may stand in for a correlation
    space.idle = set(first.result["idle"])
    in_full(ledger, first, options, ())
    ledger.tolerated = set(first.result["faults"])
    if ledger.rules.by_bic:
        ledger.tolerated &= {theta.name for theta in space.model.thetas}
    return first


def _steps(space: Space, request: Request) -> list[Step]:
    """The structure costs most, so it is looked at again only once the rest has settled."""
    found: dict[str, list[Step]] = {
        "error": [steps.residual_error],
        "etas": [steps.etas, steps.blocks],
        "covariates": [stepwise.covariates],
    }
    if isinstance(space, FromModel):
        method = chosen_method(space.model, Options())
        if method and not method.has_etas:
            found["etas"] = []
        if space.has_entangled_error:
            found["error"] = []
    rest = [step for name, own in found.items() if request.only in (None, name) for step in own]
    if isinstance(space, FromModel):
        return rest
    return [steps.structure, lambda ledger, current: round_and_round(ledger, rest, current)]
