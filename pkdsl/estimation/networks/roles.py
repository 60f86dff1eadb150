"""What each network does in its model, found by trying its output in the equations."""

from dataclasses import dataclass, replace

import numpy as np
from sympy import Expr, S

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.engines.networks.learned import follows_amounts, network_uses
from pkdsl.engines.overshoot import dosed_compartments
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.feeding import fed_by
from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Model, Network, dose_symbol
from pkdsl.model.parameters import covariance_matrix, named_parameters


@dataclass(frozen=True, slots=True)
class Role:
    inputs: tuple[Expr, ...]
    """With `TAD` for the clock of a per-dose term."""
    on_amounts: tuple[bool, ...]
    """Which inputs depend on a compartment."""
    spreads: tuple[float, ...]
    """For each other input, the SD that the etas give it, or its logarithm if it is log-normal."""
    is_lognormal: tuple[bool, ...]
    guard: Expr
    per_dose: bool
    source: float = 0.0
    """If it is the only way in for `NOBOLUS` doses, the factor of `DOSE * NN` there."""
    is_limited: bool = False
    """Whether such a source may let in no more than the dose, because a volume is estimated."""
    drain: float = 0.0
    """If nothing but networks empties a compartment, the slope that makes this one a rate of 1."""
    drained: int = -1
    """The input that follows that compartment."""
    passes_on: bool = False
    """Whether what it drains goes to another compartment."""
    feeds: float = 0.0
    """If it fills a compartment that would otherwise stay empty, its factor there."""
    sign: int = 0
    """The sign that its output keeps, or 0."""
    reason: str = ""
    """Why that sign is inferred, if it is."""


@np.errstate(all="ignore")
def find_roles(model: Model, study: Study | None) -> list[Role]:
    """At typical values, and with the other networks at 0. Without a study, the doses are taken to
    go to the first compartment and to those of `$DOSE`."""
    probe, roles = _Probe(model, study), []
    unfed = {route.target for route in model.routes if not route.bolus}
    guards = {assignment.target: assignment.guard for assignment in model.code}
    observed = model.reads([model.observation])
    for network in model.networks:
        read = [model.reads([value]) for value in network.inputs]
        on_amounts = tuple(not r.isdisjoint(probe.amounts) for r in read)
        spreads, is_lognormal = probe.spreads(network, on_amounts)
        plain = probe.effect(network)
        by_dose = [probe.effect(network, dosed=k) - plain for k in range(len(probe.amounts))]
        per_dose = any(np.nan_to_num(effect).any() for effect in by_dose)
        inputs = network.inputs
        if per_dose and network.negative:
            inputs = tuple(value.xreplace({CLOCK: SINCE_DOSE}) for value in inputs)
        guard = guards.get(network.output, S.One)
        role = Role(inputs, on_amounts, spreads, is_lognormal, guard, per_dose)
        if network.negative and inputs[0] == SINCE_DOSE:
            for k in sorted(unfed):
                if by_dose[k].any():
                    source = float(by_dose[k][k] or by_dose[k][abs(by_dose[k]).argmax()])
                    is_limited = (
                        len(inputs) == 1 and not network.signed and probe.estimates_volume()
                    )
                    role = replace(role, source=source, is_limited=is_limited)
                    # Into a compartment that is observed, it may also stand for distribution.
                    if observed.isdisjoint(probe.amounts[j] for j in np.flatnonzero(by_dose[k])):
                        reason = f"it is the only way into {model.compartments[k]}"
                        role = replace(role, sign=int(np.sign(source)), reason=reason)
                    unfed.remove(k)
                    break
        if any(on_amounts) and not per_dose:
            role = replace(probe.with_drain(network, role), feeds=probe.feeds(network, plain))
        roles.append(role)
    # A substance that is there before any dose is also made by the body, so its net rate of loss
    # may have either sign.
    for k in sorted(k for k in probe.drug if model.initial[k] == 0):
        for index, sign in probe.only_way_out(k):
            reason = f"it is the only way out of {model.compartments[k]}"
            roles[index] = replace(roles[index], sign=sign, reason=reason)
    return [
        replace(role, sign=int(network.positive), reason="")
        if network.signed or network.positive
        else role
        for network, role in zip(model.networks, roles, strict=True)
    ]


def inferences(model: Model, study: Study | None) -> list[str]:
    """What training would hold the networks to, though the model does not ask for it."""
    if not model.networks:
        return []
    roles, lines = find_roles(model, study), []
    for network, role in zip(model.networks, roles, strict=True):
        if role.reason:
            word = "positive" if role.sign > 0 else "negative"
            lines.append(f"{network.name} is {word}: {role.reason}")
        if role.is_limited:
            lines.append(f"{network.name} lets in no more than the dose: a volume is estimated")
    names = (model.compartments[k] for k in exposed_compartments(model, study, roles))
    return lines + [f"the amount of drug in {name} stays non-negative" for name in names]


def exposed_compartments(model: Model, study: Study | None, roles: list[Role]) -> list[int]:
    """The compartments of drug that a network could empty past zero, unless it is `signed`.

    A function of one amount that vanishes with it cannot, nor is a covariate's effect suspected.
    """
    risky = set()
    for k, (network, role) in enumerate(zip(model.networks, roles, strict=True)):
        is_safe = role.drain and len(role.inputs) == 1 and not network.bias
        moves_drug = role.per_dose or any(role.on_amounts) or network.bias or network.negative
        if moves_drug and not (is_safe or network.signed):
            risky.add(k)
    return [
        k
        for k in sorted(fed_by(model, _dosed_compartments(model, study)))
        if any(j in risky for j, _ in network_uses(model, [model.rates[k]]))
    ]


def _dosed_compartments(model: Model, study: Study | None) -> set[int]:
    if study is None:
        return {0, *(route.source for route in model.routes)} if model.compartments else set()
    return set(dosed_compartments(study.records))


class _Probe:
    def __init__(self, model: Model, study: Study | None) -> None:
        self.model, self.amounts = model, [symbol(name) for name in model.compartments]
        self.code = [a for a in model.code if not isinstance(a.value, NetworkCall)]
        self.dosed = _dosed_compartments(model, study)
        self.drug = fed_by(model, self.dosed)
        self.size, time, row = 1.0, 1.0, np.ones(len(model.columns))
        if study is not None:
            self.size = float(study.records["amount"].max()) or 1.0
            time, row = np.median(study.records["time"]), study.values[np.argmax(study.observed)]
        quiet = [*model.etas, *model.errors, *model.compartments]
        zero = [*map(symbol, quiet), *map(dose_symbol, model.compartments)]
        self.typical = dict.fromkeys([*zero, *(n.output for n in model.networks)], 0.0)
        self.typical |= {p.symbol: p.value for p in named_parameters(model)}
        self.typical |= dict.fromkeys([CLOCK, SINCE_DOSE], float(time))
        self.typical |= {symbol(c.name): v for c, v in zip(model.columns, row, strict=True)}
        self.full = dict.fromkeys(self.amounts, self.size)

    def values(self, expressions: tuple[Expr, ...], changes: dict) -> Floats:
        known = evaluate_code(self.code, expressions, self.typical | changes)
        return np.array([evaluate(expression, known) for expression in expressions], float)

    def effect(
        self, network: Network, dosed: int | None = None, changes: dict | None = None
    ) -> Floats:
        """What an output of 1 adds to each rate."""
        changes = dict(changes or self.full)
        if dosed is not None:
            changes[dose_symbol(self.model.compartments[dosed])] = 1.0
        without = self.values(self.model.rates, changes)
        effect = self.values(self.model.rates, changes | {network.output: 1.0}) - without
        return np.where(abs(effect) < 1e-12 * abs(without), 0.0, effect)

    def spreads(
        self, network: Network, on_amounts: tuple[bool, ...]
    ) -> tuple[tuple[float, ...], tuple[bool, ...]]:
        """An input counts as log-normal if it is positive even 10 SDs away."""
        model, centres = self.model, self.values(network.inputs, self.full)
        sds = [sd for block in model.omegas for sd in covariance_matrix(block).diagonal() ** 0.5]
        moved = [
            self.values(network.inputs, self.full | {symbol(eta): z * sd})
            for z in (0.01, -10, 10)
            for eta, sd in zip(model.etas, sds, strict=True)
        ]
        near, *far = np.reshape(moved, (3, len(sds), len(centres)))
        spreads = np.nan_to_num(100 * np.linalg.norm(near - centres, axis=0))
        spreads[list(on_amounts)] = 0.0
        is_lognormal = (spreads > 0) & (np.vstack(far) > 0).all(axis=0)
        spreads /= np.where(is_lognormal, centres, 1.0)
        return tuple(spreads.tolist()), tuple(is_lognormal.tolist())

    def _has_other_loss(self, k: int) -> bool:
        """Whether a compartment's DADT falls with its amount while the networks are 0."""
        rate, own = self.model.rates[k : k + 1], self.amounts[k]
        with_it, without = (self.values(rate, self.full | {own: a})[0] for a in (self.size, 0.0))
        return not with_it >= without

    def _when_empty(self, network: Network) -> Floats:
        """The inputs that follow compartments, while those are empty. The others count as 0."""
        return np.where(follows_amounts(self.model, network), self.values(network.inputs, {}), 0.0)

    def with_drain(self, network: Network, role: Role) -> Role:
        """A state that is there from the start, and has no inflow, may as well grow."""
        for k, amount in enumerate(self.amounts):
            alone = {amount: self.size}
            effect, levels = self.effect(network, changes=alone), self.values(network.inputs, alone)
            levels -= np.nan_to_num(self._when_empty(network), posinf=0.0, neginf=0.0)
            is_filled = k in self.drug or self.model.initial[k] == 0
            is_filled |= self.values(self.model.rates, alone)[k] > 0
            for j in np.flatnonzero(role.on_amounts):
                if abs(effect[k] * levels[j]) > 0 and is_filled and not self._has_other_loss(k):
                    drain = float(-self.size / (effect[k] * levels[j]))
                    passes_on = int(np.count_nonzero(effect)) > 1
                    return replace(role, drain=drain, drained=int(j), passes_on=passes_on)
        return role

    def feeds(self, network: Network, effect: Floats) -> float:
        """A compartment of drug counts if no dose enters it and the network only passes drug on to
        it, as to a metabolite."""
        read = self.model.reads(network.inputs)
        for k in np.flatnonzero(abs(effect) > 0):
            inflow = self.values(self.model.rates, self.full | {self.amounts[k]: 0.0})[k]
            receives = (effect * effect[k] < 0).any() and self.amounts[k] not in read
            is_open = k not in self.drug or (receives and k not in self.dosed)
            if is_open and self.model.initial[k] == 0 and inflow == 0:
                return float(effect[k])
        return 0.0

    def only_way_out(self, k: int) -> list[tuple[int, int]]:
        """The network that alone can empty a compartment, if any, with the sign that does so.

        Per-dose terms do not count. A network that reads other drug may also be the way in, and
        one that is anchored anywhere but at the empty compartment cannot keep a sign.
        """
        alone, others = {self.amounts[k]: self.size}, {self.amounts[j] for j in self.drug - {k}}
        acting = []
        for index, network in enumerate(self.model.networks):
            read, effect = self.model.reads(network.inputs), self.effect(network, changes=alone)[k]
            when_empty = self.effect(network, changes={self.amounts[k]: 0.0})[k]
            is_inflow = self.amounts[k] not in read and effect == when_empty
            if effect != 0 and not is_inflow:
                is_from_empty = self.amounts[k] in read and not self._when_empty(network).any()
                can_keep_sign = is_from_empty or network.bias or network.negative
                is_plain = can_keep_sign and read.isdisjoint(others) and np.isfinite(effect)
                acting.append((index, int(-np.sign(effect)) if is_plain else 0))
        return acting if len(acting) == 1 and acting[0][1] and not self._has_other_loss(k) else []

    def estimates_volume(self) -> bool:
        """Whether an estimated theta changes the prediction for given amounts of drug."""
        free = [{symbol(t.name): 1.1 * t.value + 0.1} for t in self.model.thetas if not t.fixed]

        def changes(amounts: dict) -> Floats:
            found = [self.values((self.model.observation,), amounts | c)[0] for c in [{}, *free]]
            return np.nan_to_num(np.array(found[1:]) - found[0])

        # A baseline changes the prediction without drug too.
        return bool(((changes(self.full) != 0) & (changes({}) == 0)).any())
