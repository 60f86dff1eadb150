"""Refits the candidates, and looks for the best by changing one site's form at a time.

A round refits every model that differs at one site from the best so far, so with one site all the
forms are tried. One network may have learned part of another's effect, so its curve can be a poor
start. Each candidate is therefore fitted from a plain guess too, and keeps its lowest OFV.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pkdsl.data import Study, read_study
from pkdsl.data.study import Columns
from pkdsl.estimation import Options, estimate
from pkdsl.language import parse, rewrite
from pkdsl.model.ir import Model
from pkdsl.model.parameters import named_parameters, with_parameters
from pkdsl.results.fit import Fit
from pkdsl.tools.distill.forms import Structure
from pkdsl.tools.distill.matching import Piece
from pkdsl.tools.distill.sites import Site
from pkdsl.tools.distill.writing import Written, write
from pkdsl.tools.runner import Journal, Runner, attempt, refit_options

SAME_BIC = 0.1
"""A formula whose BIC is this close to that of its `same_as` structure is the same model."""

MOST_EVALUATIONS = 200
"""For each start. A candidate that suits the data takes a tenth of this."""

STALL_ITERATIONS, STALL_FRACTION, STALL_GAIN = 10, 0.05, 1.0
"""A fit is given up if `STALL_ITERATIONS` lower its OFV by less than `STALL_GAIN`, and by less than
`STALL_FRACTION` of its distance from the best. Such fits also have the slowest evaluations."""

CLOSE = 2.0
"""A difference of BIC below this is no evidence either way."""

GIVEN_UP = "not converged: given up, since it had stalled far behind the best"

Pieces = tuple[Piece, ...]
Values = dict[str, float]
Task = tuple[str, list[Values], float]
"""A model's text, its starts, and the OFV at which it would come close to the best."""


@dataclass(frozen=True, eq=False)
class Candidate:
    pieces: Pieces
    written: Written
    result: dict[str, Any]
    """`converged` and `message`. Unless it failed, also `ofv`, `parameters`, `values`, and the
    model's text at its `start` and at its end (`text`)."""
    bic: float
    """Infinite if it failed."""

    @property
    def name(self) -> str:
        return _name(self.pieces)

    def values_at(self, site: int) -> Values:
        """The estimates of a piece's parameters, by the form's names."""
        return {name: self.result["values"][own] for name, own in self.written.names[site].items()}


@dataclass(frozen=True, eq=False)
class _Data:
    columns: Columns
    options: Options


def data_columns(study: Study) -> Columns:
    """A candidate may read fewer columns than its network did, so it reads the data anew."""
    return {h: column for h, column in study.columns.items() if h != study.date_header}


def search(fit: Fit, sites: Sequence[Site], runner: Runner, journal: Journal) -> list[Candidate]:
    """Every candidate that was tried, best first."""
    alternatives = [[Piece(site, form) for form in site.forms] for site in sites]
    read = {h: c for h, c in data_columns(fit.study).items() if h in fit.study.headers.values()}
    data = _Data(read, replace(refit_options(fit), maxeval=MOST_EVALUATIONS, cov=False, threads=1))
    penalty = math.log(fit.result["observations"])
    constant = fit.bic - fit.ofv - penalty * fit.result["parameters"]
    tried: dict[str, Candidate] = {}
    centre, best, number = tuple(offered[0] for offered in alternatives), None, 1
    while new := {
        _name(p): p for p in _neighbours(centre, best, alternatives) if _name(p) not in tried
    }:
        texts = {name: write(fit, pieces) for name, pieces in new.items()}
        target = (best.bic if best else fit.bic) + CLOSE - constant
        tasks = {
            n: (w.text, _starts(fit, new[n], w, best), target - penalty * _size(fit, new[n]))
            for n, w in texts.items()
        }
        results = runner.map(_refit, data, tasks, journal, f"Candidates, round {number}")
        for name, result in zip(new, results, strict=True):
            bic = result.get("ofv", math.inf) + constant + penalty * result.get("parameters", 0)
            tried[name] = Candidate(new[name], texts[name], result, bic)
        best = _ranked(tried)[0]
        if best.bic == math.inf:
            break
        centre, number = best.pieces, number + 1
    return _ranked(tried)


def _size(fit: Fit, pieces: Pieces) -> int:
    """How many parameters a candidate estimates."""
    own = sum(not parameter.fixed for piece in pieces for parameter in piece.form.parameters)
    return own + sum(not parameter.fixed for parameter in named_parameters(fit.model))


def _name(pieces: Pieces) -> str:
    return " + ".join(piece.form.name for piece in pieces)


def _neighbours(
    centre: Pieces, best: Candidate | None, alternatives: list[list[Piece]]
) -> Iterator[Pieces]:
    """Of the transit chains, only the shortest and those about as long as the best so far."""
    for k, offered in enumerate(alternatives):
        length: float = centre[k].form.length
        if best and "NTR" in best.written.names[k]:
            length = best.values_at(k)["NTR"] + 1
        for piece in offered:
            form = piece.form
            if (
                form.structure is Structure.CHAIN
                and form.length > 1
                and abs(form.length - length) > 1
            ):
                continue
            yield (*centre[:k], piece, *centre[k + 1 :])


def _ranked(tried: dict[str, Candidate]) -> list[Candidate]:
    """By BIC, without the formulas that equal a compartment structure which was also tried."""

    def is_repeat(candidate: Candidate) -> bool:
        twin = tried.get(" + ".join(p.form.same_as or p.form.name for p in candidate.pieces))
        return twin not in (None, candidate) and bool(
            twin and abs(twin.bic - candidate.bic) < SAME_BIC
        )

    return sorted((c for c in tried.values() if not is_repeat(c)), key=lambda c: round(c.bic, 3))


def _starts(fit: Fit, pieces: Pieces, written: Written, best: Candidate | None) -> list[Values]:
    """The estimates of the best so far. What it lacks comes from the curves, or from guesses."""
    shared = {p.name: p.value for p in named_parameters(fit.model)}
    carried: list[Values] = [{} for _ in pieces]
    if best:
        shared = {name: best.result["values"][name] for name in shared}
        for k, (old, new) in enumerate(zip(best.pieces, pieces, strict=True)):
            values = best.values_at(k)
            shared |= {name: shared[name] / factor for name, factor in old.absorbed(values).items()}
            if old.match[0] == new.match[0]:
                common = set(old.form.parameters) & set(new.form.parameters)
                carried[k] = {parameter.name: values[parameter.name] for parameter in common}

    def start(sources: list[Values]) -> Values:
        values = dict(shared)
        for piece, names, source, kept in zip(pieces, written.names, sources, carried, strict=True):
            own = source | kept
            values |= {name: values[name] * factor for name, factor in piece.absorbed(own).items()}
            values |= {names[name]: value for name, value in own.items()}
        return values

    matched, guessed = start([p.match[1] for p in pieces]), start([p.guess for p in pieces])
    return [matched] if matched == guessed else [matched, guessed]


def _refit(data: _Data, task: Task) -> dict[str, Any]:
    text, starts, needed = task

    def work() -> dict[str, Any]:
        model = parse(text, "the candidate")
        study = read_study(data.columns, model)
        ends = [attempt(partial(_fit_from, model, study, data.options, s, needed)) for s in starts]
        lowest = min(end.get("ofv", math.inf) for end in ends)
        near = [end for end in ends if end.get("ofv", math.inf) <= lowest + SAME_BIC / 10]
        return max(near, key=lambda end: end["converged"])

    return attempt(work)


class _StallCheck:
    """Follows a search, and ends it as Ctrl-C would, with its best so far, once it has stalled."""

    def __init__(self, needed: float) -> None:
        self.needed, self.ofvs, self.has_stalled = needed, list[float](), False

    def __call__(self, _iteration: int, ofv: float) -> None:
        self.ofvs.append(ofv)
        least = min(STALL_FRACTION * (ofv - self.needed), STALL_GAIN)
        if len(self.ofvs) > 2 * STALL_ITERATIONS:
            self.has_stalled = 0 <= self.ofvs[-1 - STALL_ITERATIONS] - ofv < least
        if self.has_stalled:
            raise KeyboardInterrupt


def _fit_from(
    model: Model, study: Study, options: Options, start: Values, needed: float
) -> dict[str, Any]:
    vector = np.array([start[parameter.name] for parameter in named_parameters(model)])
    model = with_parameters(model, vector)
    stall_check = _StallCheck(needed)
    found = estimate(model, study, options, stall_check)
    return {
        "converged": bool(found.converged),
        "message": GIVEN_UP if stall_check.has_stalled else found.message,
        "ofv": found.ofv,
        "parameters": sum(not p.fixed for p in named_parameters(found.problem.model)),
        "values": {p.name: p.value for p in named_parameters(found.model)},
        "start": rewrite(model).text,
        "text": rewrite(found.model).text,
    }
