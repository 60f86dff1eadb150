"""Asks a network whether the best model's formulas miss something.

A network takes the place of one part at a time. It has to gain on the subjects that it is fitted
to, and only then is it put to the slower test on subjects that it has not seen.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pkdsl.errors import PkdslError
from pkdsl.estimation import Options
from pkdsl.language.edits.declarations import declaration, with_declarations, without_option
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import Number
from pkdsl.model.text.precedence import number_text
from pkdsl.results.fit import Fit
from pkdsl.tools.resampling.cv import cross_validate
from pkdsl.tools.runner import attempt
from pkdsl.tools.search import neighbours
from pkdsl.tools.search.choices import Choices
from pkdsl.tools.search.fitting import Result, Shared, Task
from pkdsl.tools.search.ledger import Candidate, Ledger
from pkdsl.tools.search.rounds import full_fit, result_of
from pkdsl.tools.search.space import FromData
from pkdsl.tools.search.structures import Values

LEAST_GAIN = 4.0
"""Of the AIC, which estimates the OFV of new subjects: with less, none are held out."""

STANDARD_ERRORS = 2.0
"""By which the held-out OFV must fall."""

MOST_EVALUATIONS = 120

TOLERANCE = 1e-3
"""The solver's. It moves the OFV by hundredths, and a network must gain several units."""

INHIBITED = "substrate inhibition: TOP*X/(HALF + X + X**2/INHIBITION)"
"""A form for elimination, beside those of `distill`."""


class Site(NamedTuple):
    part: str
    """In words."""
    choices: Choices
    start: Values


@dataclass(eq=False)
class Check:
    part: str
    candidate: Candidate
    gain: float = math.nan
    """The fall of the OFV on all subjects."""
    extra: float = math.nan
    """The network's effective parameters, less the formula's."""
    difference: float = math.nan
    se: float = math.nan
    """Of the held-out OFV, less the formula's."""
    fit: Fit | None = None
    formula: Candidate | None = None
    """What `distill` made of it."""
    formula_fit: Fit | None = None
    form: str = ""

    @property
    def is_promising(self) -> bool:
        return self.gain - 2 * max(self.extra, 0) > LEAST_GAIN

    @property
    def wins(self) -> bool:
        return self.difference < -STANDARD_ERRORS * self.se

    @property
    def verdict(self) -> str:
        if math.isnan(self.gain):
            return f"not checked: the network's fit {self.candidate.result['message']}"
        if not self.is_promising:
            return "no better than the formula, even on the subjects that it was fitted to"
        if math.isnan(self.difference):
            return "better on the subjects that it was fitted to; others could not be scored"
        figures = f"{self.difference:+.1f}, SE {self.se:.1f}"
        if self.wins:
            return f"beats the formula on held-out subjects (OFV {figures})"
        return f"not clearly better than the formula on held-out subjects (OFV {figures})"


def ask_networks(
    ledger: Ledger, best: Candidate, fit: Fit, options: Options, seed: int, scheduler: Any
) -> list[Check]:
    sites = list(_sites(ledger, best))
    texts = [
        _with_tolerance(ledger.space.write(site.choices).text, fit.model.settings.tol or TOLERANCE)
        for site in sites
    ]
    tasks = [Task(text, [site.start]) for text, site in zip(texts, sites, strict=True)]
    checks = []
    for site, result in zip(sites, ledger.run("Networks", tasks, _train), strict=True):
        candidate = ledger.add("networks", best, f"a network for {site.part}", site.choices, result)
        checks.append(Check(site.part, candidate))
        if "ofv" in result:
            checks[-1].gain = best.ofv - candidate.ofv
            checks[-1].extra = result["parameters"] - best.result["parameters"]
    _hold_out(ledger, fit, [check for check in checks if check.is_promising], options, seed)
    for check in checks:
        check.candidate.verdict = f"only a check: {check.verdict}"
        if check.wins:
            _distill(ledger, check, fit.model.settings.tol, options, scheduler)
    return checks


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
    def work() -> Result:
        options = replace(shared.options, maxeval=MOST_EVALUATIONS)
        return result_of(full_fit(shared, task.text, options, values=task.starts[0])) | {
            "faults": []
        }

    return attempt(work)


def _hold_out(
    ledger: Ledger, formula: Fit, checks: list[Check], options: Options, seed: int
) -> None:
    fits = {}
    try:
        for check in checks:
            check.fit = fits[check.part] = full_fit(
                ledger.shared, check.candidate.result["text"], options
            )
        if not fits:
            return
        found = cross_validate(
            {"the formula": formula, **fits}, ledger.runner, ledger.journal, seed=seed
        )
    except PkdslError:
        return  # Their verdicts say so.
    for check in checks:
        row = found.result["fits"][check.part]
        if row["difference"] is not None:
            check.difference, check.se = row["difference"], row["se"]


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
        )
        text = _with_tolerance(found.best.model.text, tolerance)
        check.formula_fit, check.form = (
            full_fit(ledger.shared, text, options),
            found.ranking[0].name,
        )
        return result_of(check.formula_fit)

    result = attempt(work)
    change = f"the network's best formula{': ' * bool(check.form)}{check.form}"
    check.formula = ledger.add("distill", check.candidate, change, choices, result)
