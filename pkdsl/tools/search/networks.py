"""Asks a network whether the best model's formulas miss something.

A network takes the place of one part at a time. It has to gain on the subjects that it is fitted
to, and only then is it put to the slower test on subjects that it has not seen.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pkdsl.engines.blas import one_blas_thread
from pkdsl.engines.contract import Floats
from pkdsl.errors import PkdslError
from pkdsl.estimation import Options
from pkdsl.estimation.networks.training import Training
from pkdsl.language.edits.declarations import declaration, with_declarations, without_option
from pkdsl.language.edits.population.methods import without_eta
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import Number
from pkdsl.model.parameters import named_parameters
from pkdsl.model.text.precedence import number_text
from pkdsl.output.messages import show_progress
from pkdsl.results.fit import Fit
from pkdsl.tools.runner import attempt
from pkdsl.tools.search import neighbours
from pkdsl.tools.search.choices import Choices
from pkdsl.tools.search.fitting import Result, Shared, Task, tolerance_for
from pkdsl.tools.search.held_out import TRAINING_EVALUATIONS, held_out_ofvs
from pkdsl.tools.search.ledger import Candidate, Ledger
from pkdsl.tools.search.rounds import full_fit, result_of
from pkdsl.tools.search.scores import bic_less_ofv
from pkdsl.tools.search.space import FromData
from pkdsl.tools.search.structures import Values

LEAST_GAIN = 4.0
"""Of the AIC, which estimates the OFV of new subjects: with less, none are held out."""

STANDARD_ERRORS = 2.0
"""By which the held-out OFV must fall."""

FULL_EVALUATIONS = 200
"""For the network whose curve is shown and distilled."""

TOLERANCE = 1e-3
"""The solver's. It moves the OFV by hundredths, and a network must gain several units."""

MOST_FORMULAS = 3
"""Of the ranking of `distill`, since the first may not be usable."""

INHIBITED = "substrate inhibition: -LOG(1 + X/KI)"
"""A form for the logarithm of the factor on elimination, beside those of `distill`."""


class Site(NamedTuple):
    part: str
    """In words."""
    choices: Choices
    start: Values


@dataclass(eq=False)
class Check:
    part: str
    candidate: Candidate
    rival: Candidate
    """The formula that it is set against."""
    task: Task
    difference: float = math.nan
    se: float = math.nan
    """Of the held-out OFV, less the formula's."""
    rank_score: float = math.nan
    """Wilcoxon's signed-rank statistic of the subjects' differences, as a normal deviate."""
    share: float = math.nan
    """Of the held-out subjects, those whom the network describes better."""
    fit: Fit | None = None
    formula: Candidate | None = None
    """What `distill` made of it."""
    formula_fit: Fit | None = None
    form: str = ""

    @property
    def gain(self) -> float:
        """The fall of the OFV on all subjects."""
        return self.rival.ofv - self.candidate.result.get("ofv", math.nan)

    @property
    def extra(self) -> float:
        """The network's effective parameters, less the formula's."""
        return self.candidate.result.get("parameters", math.nan) - self.rival.result["parameters"]

    @property
    def is_promising(self) -> bool:
        return self.gain - 2 * max(self.extra, 0) > LEAST_GAIN

    @property
    def wins(self) -> bool:
        """By the sum over the subjects or, since one outlier can swamp that, by their ranks."""
        return self.difference < -STANDARD_ERRORS * self.se or self.rank_score < -STANDARD_ERRORS

    def score(self, network: Floats, formula: Floats) -> None:
        """From the subjects' held-out OFVs. The sum needs them all, since leaving out a subject
        that one model cannot explain would favour that model."""
        with np.errstate(invalid="ignore"):
            differences = network - formula
        if len(each := differences[~np.isnan(differences)]) < 2:
            return
        ranks = 1 + abs(each).argsort().argsort()
        self.rank_score = float(np.sign(each) @ ranks / np.linalg.norm(ranks))
        self.share = float(np.mean(each < 0))
        if np.isfinite(differences).all():
            self.difference = float(each.sum())
            self.se = float(np.sqrt(len(each) * each.var(ddof=1)))

    @property
    def verdict(self) -> str:
        if math.isnan(self.gain):
            return f"not checked: the network's fit {self.candidate.result['message']}"
        formula = "the formula"
        if self.rival is not self.candidate.parent:
            formula += f" with other etas (candidate {self.rival.number})"
        if math.isnan(self.rank_score) and not self.is_promising:
            return f"too little gain over {formula}, even on the subjects that it was fitted to"
        if math.isnan(self.rank_score):
            return "better on the subjects that it was fitted to; others could not be scored"
        figures = f"better for {self.share:.0%} of them"
        if math.isfinite(self.difference):
            figures += f"; OFV {self.difference:+.1f}, SE {self.se:.1f}"
        if self.wins:
            return f"beats {formula} on held-out subjects ({figures})"
        return f"not clearly better than {formula} on held-out subjects ({figures})"


def ask_networks(ledger: Ledger, best: Candidate, fit: Fit, seed: int) -> list[Check]:
    sites = list(_sites(ledger, best))
    texts = [
        _with_tolerance(
            ledger.space.write(site.choices).text, tolerance_for(fit.model, fit.study, TOLERANCE)
        )
        for site in sites
    ]
    tasks = [Task(text, [site.start]) for text, site in zip(texts, sites, strict=True)]
    checks = []
    for site, task, result in zip(sites, tasks, ledger.run("Networks", tasks, _train), strict=True):
        candidate = ledger.add("networks", best, f"a network for {site.part}", site.choices, result)
        checks.append(Check(site.part, candidate, _rival(ledger, best, site), task))
    if promising := [check for check in checks if check.is_promising]:
        rivals = list(dict.fromkeys(check.rival for check in promising))
        tasks = [Task(rival.result["text"], [{}]) for rival in rivals]
        ofvs = held_out_ofvs(ledger, [*tasks, *(c.task for c in promising)], fit.study, seed)
        for check, own in zip(promising, ofvs[len(rivals) :], strict=True):
            check.score(own, ofvs[rivals.index(check.rival)])
    for check in checks:
        check.candidate.verdict = f"only a check: {check.verdict}"
    return checks


def _rival(ledger: Ledger, best: Candidate, site: Site) -> Candidate:
    """A network for a mixed elimination can hand all of it to one route, and so to one eta. A
    formula does the same with two etas that are fully correlated. That is on a bound and cannot
    win, but what it gains is no evidence of another curve."""
    own = site.choices.structure
    if not (own and own.network == "elimination" and own.elimination == "mixed"):
        return best
    alike = (
        c
        for c in ledger.known.values()
        if c.is_fitted and replace(c.choices, blocks=best.choices.blocks) == best.choices
    )
    return min([best, *alike], key=lambda candidate: candidate.bic)


def learn_from(
    ledger: Ledger, checks: list[Check], formula: Fit, options: Options, scheduler: Any
) -> None:
    """One misfit also shows in the other parts, so only the network that gains most is fitted in
    full, for its curve, and distilled."""
    if not (winners := [check for check in checks if check.wins]):
        return
    check = max(winners, key=lambda check: check.gain - 2 * check.extra)
    show_progress(f"The network for {check.part} in full")
    limited = replace(options, maxeval=None if formula.model.settings.method else FULL_EVALUATIONS)
    try:
        check.fit = full_fit(ledger.shared, check.task.text, limited, values=check.task.starts[0])
    except PkdslError as error:
        check.candidate.verdict += f"; its full fit failed: {error}"
        return
    check.candidate.result = result_of(check.fit)
    _distill(ledger, check, formula.model.settings.tol, options, scheduler)


def _with_tolerance(text: str, tolerance: float | None) -> str:
    file = without_option(parse_file(text), "TOL")
    if tolerance:
        row = declaration("TOL", Number(tolerance, number_text(tolerance)))
        file = with_declarations(file, "ESTIMATION", [row])
    return print_file(file)


def _sites(ledger: Ledger, best: Candidate) -> Iterator[Site]:
    space, choices, values = ledger.space, best.choices, best.values
    if (own := choices.structure) and isinstance(space, FromData):
        with_network = replace(choices, structure=replace(own, network="elimination"))
        yield Site("the elimination", with_network, values)
        if own.absorption:
            new = own
            if not ("KA" in own.parameters or own.transits):
                new = replace(
                    own, absorption="lagged" if "TLAG" in own.parameters else "first-order"
                )
            typical = {name: values[f"TV{name}"] for name in own.parameters}
            start = neighbours.starts(own, typical, new, space.data.scales)[0]
            with_network = space.restructured(choices, replace(new, network="absorption"))
            yield Site(
                "the absorption",
                with_network,
                {**values, **{f"TV{n}": x for n, x in start.items()}},
            )
    for effect in choices.effects:
        is_minor = effect.form == "allometric" and effect.parameter not in ("CL", "VMAX", "V")
        if not (effect.levels or is_minor):
            with_network = choices.with_effects(replace(effect, form="network"))
            yield Site(f"{effect.covariate} on {effect.parameter}", with_network, values)


def _train(shared: Shared, task: Task) -> Result:
    """Far enough to see what the network gains, and without the last search of a whole fit.

    Another method than the default one has further steps, and so gets the whole fit.
    """

    def work() -> Result:
        model, study = shared.opened(task.text, task.starts[0])
        if model.settings.method or model.outcomes:
            return result_of(full_fit(shared, task.text, shared.options, values=task.starts[0]))
        training = Training(model, study, shared.options)
        point = training.train(None, TRAINING_EVALUATIONS).point
        size: float = sum(not parameter.fixed for parameter in named_parameters(model))
        size += sum(training.assessment.effective_parameters().values())
        ofv = float(point.contributions.ofvs.sum())
        bic = ofv + bic_less_ofv(training.objective, size)
        return {"converged": True, "message": "trained", "ofv": ofv, "bic": bic, "parameters": size}

    with np.errstate(all="ignore"), one_blas_thread():
        return attempt(work)


def _distill(
    ledger: Ledger, check: Check, tolerance: float | None, options: Options, scheduler: Any
) -> None:
    from pkdsl.tools.distill.run import run_distill

    assert check.fit
    choices = check.candidate.choices
    forms = [INHIBITED] if choices.structure and choices.structure.network == "elimination" else []

    def work() -> Result:
        assert check.fit
        found = run_distill(
            check.fit,
            forms=forms,
            scheduler=scheduler,
            threads=options.threads,
            out=None,
            force=False,
            warns=False,
        )
        tried = []
        for formula in (c for c in found.ranking[:MOST_FORMULAS] if "text" in c.result):
            fit = _without_idle_etas(
                ledger, _with_tolerance(formula.result["text"], tolerance), options
            )
            tried.append(
                (not fit.converged or bool(result_of(fit)["faults"]), fit.bic, formula.name, fit)
            )
        *_, check.form, check.formula_fit = min(tried, key=lambda entry: entry[:2])
        return result_of(check.formula_fit)

    result = attempt(work)
    change = f"the network's best formula{': ' * bool(check.form)}{check.form}"
    check.formula = ledger.add("distill", check.candidate, change, choices, result)


def _without_idle_etas(ledger: Ledger, text: str, options: Options) -> Fit:
    """Etas that made up for the wrong formula may now have nothing left to do."""
    fit = full_fit(ledger.shared, text, options)
    while idle := [name for name in result_of(fit)["faults"] if name in fit.model.etas]:
        smallest = min((fit.result["omega"][name]["estimate"], name) for name in idle)[1]
        fit = full_fit(ledger.shared, without_eta(fit.model, smallest).text, options)
    return fit
