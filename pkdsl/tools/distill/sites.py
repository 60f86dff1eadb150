"""The places for formulas: each input of each network, with its curve and the forms it may take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import Add, Expr, Mul, S, Symbol, exp

from pkdsl.data.study import Columns
from pkdsl.engines.contract import Floats
from pkdsl.engines.durations import distinct_durations
from pkdsl.engines.networks.learned import network_uses
from pkdsl.errors import UsageError
from pkdsl.estimation.networks.roles import Role, find_roles
from pkdsl.language.edits.formulas import free_names, renamed
from pkdsl.language.edits.terms import find_term, inlined
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network, Route
from pkdsl.results.fit import Fit
from pkdsl.results.networks import POINTS
from pkdsl.tools.distill import forms
from pkdsl.tools.distill.forms import Form, Link
from pkdsl.tools.distill.outline import outline, placeholder

_CLOCKS = frozenset({CLOCK, SINCE_DOSE, symbol("TIME")})


@dataclass(frozen=True, eq=False)
class Site:
    network: Network
    name: str
    """The network's name; with several inputs, `name(input)`."""
    input: str
    """As a formula has to write it."""
    curve: Columns
    """As in `Fit.curves`, and on the scale of the formula."""
    reference: float
    """The input's typical value, `M`."""
    forms: tuple[Form, ...]
    """The plainest comes first."""
    is_factor: bool = False
    """Whether its formula's exponential multiplies the network's others, or it adds to them."""
    accumulates: bool = False
    """Whether it is a per-dose term, whose value at any time bears on all later observations."""
    absorber: str | None = None
    """A theta that multiplies the network's exponential, and does nothing else."""


def find_sites(fit: Fit, own_forms: Sequence[Form]) -> list[Site]:
    sites = []
    for index, role in enumerate(find_roles(fit.model, fit.study)):
        for which in range(len(role.inputs)):
            site = _site(fit, index, role, which)
            if clash := {f.name for f in site.forms} & {f.name for f in own_forms}:
                raise UsageError(
                    f"there is a form called {min(clash)} already: choose another name"
                )
            sites.append(replace(site, forms=(*site.forms, *own_forms)))
    return sites


def _site(fit: Fit, index: int, role: Role, which: int) -> Site:
    model, network = fit.model, fit.model.networks[index]
    assert network.weights
    rows = slice(which * POINTS, (which + 1) * POINTS)
    curve = {name: column[rows] for name, column in fit.curves[network.name].items()}
    text, anchor = network.input_texts[which], network.weights.anchor[which]
    is_state, is_alone = role.on_amounts[which], len(role.inputs) == 1
    is_factor = any(role.on_amounts) and not is_state
    is_free = (network.bias or network.negative) and not is_factor
    is_free &= which == (role.on_amounts.index(True) if is_state else 0)
    if not (is_alone or is_free):
        curve = _relative_to(curve, anchor, is_factor)
    is_clock = not is_state and not _CLOCKS.isdisjoint(model.reads([role.inputs[which]]))
    is_covariate = not (is_state or is_clock or role.spreads[which])
    reference = float(f"{anchor:.4g}") if is_covariate and not network.negative else _typical(curve)
    absorber = None

    if is_state:
        offered = forms.of_state(_slope_name(model, index, role, which))
    elif is_clock:
        decays = is_free or role.per_dose and not is_factor
        offered = _time_forms(model, network, decays, is_alone and role.inputs == (SINCE_DOSE,))
    elif is_covariate:
        link, absorber = (Link.LOG, None) if is_factor else _link(model, network.output)
        absorber = absorber if is_alone and curve["value"].min() > 0 else None
        offered = _covariate_forms(curve, reference, link, absorber is not None)
    else:
        offered = forms.of_eta()
    if is_free and (network.bias or not is_clock):
        offered += [forms.plus_constant(form) for form in offered if not form.structure]
    is_infused = any(distinct_durations(fit.study.records))
    if is_clock and role.per_dose and network.weights.averages_infusions and is_infused:
        # A formula of TAD takes an infusion as a whole, and so fits only the study's durations.
        offered = [form for form in offered if form.structure or form is forms.NONE]
        if not any(form.structure for form in offered):
            raise UsageError(
                f"{model.source}: {network.name} is averaged over each infusion, which no formula"
                " of TAD is\nhelp: fit it with infusion = whole, or write the compartments yourself"
            )
    if role.inputs[which] != network.inputs[which]:
        text = renamed(text, {"T": "TAD"})
    name = network.name if is_alone else f"{network.name}({network.input_texts[which]})"
    accumulates = is_clock and role.per_dose
    return Site(
        network, name, text, curve, reference, tuple(offered), is_factor, accumulates, absorber
    )


def _covariate_forms(curve: Columns, reference: float, link: Link, is_absorbed: bool) -> list[Form]:
    lowest, levels = curve["value"].min(), np.count_nonzero(curve["observations"])
    offered = forms.of_covariate(link, lowest > 0 and reference > 0, is_absorbed)
    if lowest == 0:  # as at baseline, or under placebo
        offered += forms.of_exposure(reference == 0)
    elif lowest > 0 and link is Link.OTHER:  # maturation is then the Hill form
        offered += forms.of_exposure(False)[:1]
    return offered[:2] if levels <= 2 else [f for f in offered if len(f.parameters) < levels]


def _relative_to(curve: Columns, anchor: float, is_factor: bool) -> Columns:
    """One input's own part: the change from its anchor, or the logarithm of the ratio."""
    level = float(np.interp(anchor, curve["value"], curve["output"]))

    def part(values: Floats) -> Floats:
        return np.log(np.maximum(values / (level or 1.0), 0.01)) if is_factor else values - level

    return curve | {name: part(curve[name]) for name in ("output", "lower", "upper")}


def _typical(curve: Columns) -> float:
    """A round value near the median of the observations. Never zero."""
    sizes, counts = abs(curve["value"]), curve["observations"].astype(int)
    met = np.repeat(sizes, counts * (sizes > 0))
    return float(f"{np.median(met) if len(met) else sizes.max() or 1.0:.1g}")


def _slope_name(model: Model, index: int, role: Role, which: int) -> str | None:
    """If the network is a flow out of its input's compartment, the usual name of its slope."""
    read = model.reads([role.inputs[which]])
    moved = [
        symbol(name)
        for name, rate in zip(model.compartments, model.rates, strict=True)
        if any(k == index for k, _ in network_uses(model, [rate]))
    ]
    if read.isdisjoint(moved):
        return None
    if role.inputs[which] not in moved:
        return "CL" if len(moved) == 1 else "Q"
    return "KEL" if len(moved) == 1 else "KA" if _is_dosed(model, role.inputs[which]) else "K"


def _is_dosed(model: Model, amount: Expr) -> bool:
    targets = [route.target for route in model.routes] or [0]
    return amount in (symbol(model.compartments[k]) for k in targets)


def _time_forms(model: Model, network: Network, decays: bool, is_since_dose: bool) -> list[Form]:
    """A structure can take the place only of a term that is just `DOSE * NN`."""
    name = placeholder(network)
    term = find_term(inlined(outline(model), name), name)
    if not (is_since_dose and term and term.dose and term.compartment):
        return forms.of_time(decays)
    own, dosed = (
        [name.upper() for name in model.compartments].index(name.upper())
        for name in (term.compartment, term.dose)
    )
    route = next((r for r in model.routes if r.target == own and not r.bolus), None)
    if route is None or own != dosed:
        return [*forms.of_time(decays), *forms.of_distribution(term.sign)]
    is_plain = route == Route(own, own, False) and term.sign > 0
    return forms.of_entry() if is_plain else forms.of_time(decays)[1:]


def _link(model: Model, output: Symbol) -> tuple[Link, str | None]:
    """How the output is used, followed through sums, and any theta that `Site.absorber` means."""
    targets = {a.value: a.target for a in model.code}
    everything = [*targets, *model.rates, *model.initial, model.observation, *model.dose_terms]
    users = [expression for expression in everything if expression.has(output)]
    if len(users) != 1:
        return Link.OTHER, None
    user = users[0]
    if user.count(output) == 1 and user.has(S.One + output):
        is_exact = any(node == S.One + output for node in user.atoms(Add))
        return (Link.RELATIVE if is_exact else Link.OTHER), None
    if output in Add.make_args(user) and user in targets:
        link, _ = _link(model, targets[user])
        return (link if link is Link.LOG else Link.OTHER), None
    growth = [node for node in user.atoms(exp) if output in Add.make_args(node.args[0])]
    if user.count(output) != 1 or not growth:
        return Link.OTHER, None
    factors = Mul.make_args(user) if growth[0] in Mul.make_args(user) else ()
    for theta in model.thetas:
        own = symbol(theta.name)
        is_unbounded = not theta.fixed and theta.lower <= 0 and theta.upper == np.inf
        if is_unbounded and own in factors and sum(e.count(own) for e in everything) == 1:
            return Link.LOG, theta.name
    return Link.LOG, None


def stem(site: Site) -> str:
    """What stands for `X` in a parameter's name: the first name in the input."""
    return free_names(site.input)[0]
