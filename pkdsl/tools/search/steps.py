"""The steps of a search, but for the covariates. Each goes on while the cost falls."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from pkdsl.tools.search import neighbours
from pkdsl.tools.search.choices import Choices, Eta
from pkdsl.tools.search.fitting import CLOSE
from pkdsl.tools.search.ledger import Candidate, Ledger, Proposal
from pkdsl.tools.search.space import FromData, FromModel, inherited
from pkdsl.tools.search.structures import Structure

PROMISING = 0.4
"""A change is fitted if its score test, or a simpler change of its kind, shows this share of what
it must gain."""

DOUBTFUL = 3.0
"""An eta's removal is fitted if Wald's test predicts less than so many times what it may cost."""

MOST_FITTED = 3
"""Of the changes that one screening finds promising."""

HOPELESS = 60.0
"""An absorption that lost by this much is not tried again with the same disposition. A lost
disposition is, since an extra compartment can stand in for a missing eta or correlation."""


def structure(ledger: Ledger, current: Candidate) -> Candidate:
    """The compartments, the elimination and the absorption."""
    while (best := _next_structure(ledger, current)) is not current:
        current = best
    return current


def _next_structure(ledger: Ledger, current: Candidate) -> Candidate:
    """The finer points of absorption wait while a change of disposition gains most."""
    assert isinstance(ledger.space, FromData)
    own, lost = _structure_of(current), _hopeless(ledger, _structure_of(current))
    offered = [s for s in neighbours.neighbours(own, ledger.space.data.dosing) if s not in lost]
    if own.elimination == "linear" and not _may_saturate(ledger, current):
        offered = [new for new in offered if new.elimination == "linear"]
    plain = [new for new in offered if not neighbours.heralds(own, new)]
    rivals = _restructured(ledger, current, current, plain, [])
    leader = min([current, *rivals], key=ledger.cost)
    is_clear = ledger.cost(leader) < ledger.cost(current) - CLOSE
    if not (is_clear and _structure_of(leader).words[2:] == own.words[2:]):
        level = current.ofv - PROMISING * ledger.penalty
        gained = {_structure_of(c) for c in rivals if c.ofv < level or c.ofv == math.inf}
        further = [new for new in offered if gained.intersection(neighbours.heralds(own, new))]
        rivals += _restructured(ledger, current, current, further, rivals)
        for kind in neighbours.FIRST_LENGTHS:
            rivals += _along_chain(ledger, current, rivals, kind)
    return ledger.best(current, [*rivals, *_pruned(ledger, current, rivals)])


def _may_saturate(ledger: Ledger, current: Candidate) -> bool:
    """One solution of the nonlinear equations tells, where a fit would take many."""
    assert isinstance(ledger.space, FromData)
    scales = ledger.space.data.scales
    probed = replace(_structure_of(current), probes=(scales.low, scales.median, 3 * scales.high))
    tests = ledger.screen(current, replace(current.choices, structure=probed))
    return not tests or any(gain > PROMISING * ledger.penalty and x > 0 for gain, x in tests)


def _structure_of(candidate: Candidate) -> Structure:
    assert candidate.choices.structure
    return candidate.choices.structure


def _hopeless(ledger: Ledger, own: Structure) -> set[Structure | None]:
    gaps: dict[Structure | None, float] = {}
    for candidate in ledger.candidates:
        parent, new = candidate.parent, candidate.choices.structure
        is_absorption = new and new.words[:2] == own.words[:2]
        if (
            is_absorption
            and parent
            and parent.choices.structure == own
            and candidate.bic < math.inf
        ):
            gaps[new] = min(gaps.get(new, math.inf), candidate.bic - parent.bic)
    return {new for new, gap in gaps.items() if gap > HOPELESS}


def _restructured(
    ledger: Ledger,
    current: Candidate,
    parent: Candidate,
    structures: list[Structure],
    rivals: list[Candidate],
) -> list[Candidate]:
    """With an eta on each new parameter, which nests the model without. A lag gets both."""
    space, old = ledger.space, parent.choices.structure
    assert isinstance(space, FromData) and old
    typical = {name: parent.values[f"TV{name}"] for name in old.parameters}
    proposals = []
    for new in structures:
        plain, heirs = space.restructured(parent.choices, new), space.successors(old, new)
        starts = neighbours.starts(old, typical, new, space.data.scales)
        starts = [{f"TV{name}": value for name, value in start.items()} for start in starts]
        fresh = [name for name in space.parameters(plain) if name not in (*heirs.values(), "BIO")]
        choices = plain.with_etas(*map(space.eta, fresh))
        spare = len(choices.etas) - len(space.restructured(current.choices, new).etas)
        proposal = Proposal(choices, starts, spare, parent, inherited(parent.values, heirs))
        proposals += [proposal, *[proposal._replace(choices=plain, spare=0)] * ("TLAG" in fresh)]
    leader = min([current, *rivals], key=ledger.cost)
    return ledger.fit("structure", leader, proposals)


def _along_chain(
    ledger: Ledger, current: Candidate, rivals: list[Candidate], kind: str
) -> list[Candidate]:
    """Longer or shorter chains, from the best of this kind while it has a chance and gains."""
    chain = replace(_structure_of(current), absorption=kind, transits=0)
    own = [c for c in rivals if replace(_structure_of(c), transits=0) == chain]
    if "KA" in chain.parameters and _structure_of(current).absorption == "first-order":
        own = [c for c in own if c.bic < current.bic + ledger.penalty]  # or it has no delay at all
    best, found = min(own, key=ledger.cost, default=None), list[Candidate]()
    leading = min(map(ledger.cost, [current, *rivals]))
    reach = leading + max(CLOSE, min(HOPELESS, ledger.cost(current) - leading))
    while best and ledger.cost(best) < reach and _structure_of(best) != _structure_of(current):
        lengths = neighbours.other_lengths(_structure_of(best))
        others = _restructured(
            ledger,
            current,
            best,
            [s for s in lengths if s != _structure_of(current)],
            [*rivals, *found],
        )
        found += others
        better = min(others, key=ledger.cost, default=best)
        best = better if ledger.cost(better) < ledger.cost(best) - 1 else None
    return found


def _pruned(ledger: Ledger, current: Candidate, rivals: list[Candidate]) -> list[Candidate]:
    """Those that could lead without their weak etas, or without their new ones, are fitted so."""
    space, leading, proposals = ledger.space, min(map(ledger.cost, [current, *rivals])), []
    assert isinstance(space, FromData)
    for rival in (c for c in [current, *rivals] if c.is_fitted):
        wald, etas = rival.result["wald"], rival.choices.etas
        old = space.restructured(current.choices, _structure_of(rival)).etas
        weak = [eta for eta in etas if wald[eta.name] < ledger.penalty / 2]
        new = [eta for eta in etas if eta not in old and wald[eta.name] < ledger.penalty]
        for gone in filter(None, (weak, new)):
            choices = rival.choices.without_etas(*gone)
            saved = (_size_of_etas(rival.choices) - _size_of_etas(choices)) * ledger.penalty
            if ledger.merit(rival) - saved < leading and choices.etas:
                proposals.append(Proposal(choices, parent=rival))
    return ledger.fit("structure", current, proposals)


def _size_of_etas(choices: Choices) -> int:
    return sum(len(block) * (len(block) + 1) // 2 for block in choices.blocks)


def residual_error(ledger: Ledger, current: Candidate) -> Candidate:
    for index in range(len(current.choices.errors)):
        kinds = current.choices.errors
        offered = [
            replace(current.choices, errors=(*kinds[:index], kind, *kinds[index + 1 :]))
            for kind in ledger.space.error_kinds
        ]
        # The first values of a new error may be far off, so none is given up.
        current = ledger.best(
            current, ledger.fit("error", current, map(Proposal, offered), math.inf)
        )
    return current


def etas(ledger: Ledger, current: Candidate) -> Candidate:
    """Which parameters vary between subjects, and between occasions."""
    while True:
        choices, wald = current.choices, current.result["wald"]
        weak = [eta for eta in choices.etas if wald[eta.name] < DOUBTFUL * ledger.penalty]
        added = _promising_etas(ledger, current)
        proposals = [Proposal(choices.without_etas(eta)) for eta in weak]
        proposals += [Proposal(choices.with_etas(eta), [{eta.name: x}]) for eta, x in added.items()]
        rivals = ledger.fit("etas", current, proposals)
        gains = [rival for rival in rivals if ledger.cost(rival) < ledger.cost(current)]
        if len(gains) > 1:
            changed = {eta for rival in gains for eta in {*rival.choices.etas} ^ {*choices.etas}}
            both = choices.without_etas(*changed).with_etas(*(changed - {*choices.etas}))
            start = {eta.name: variance for eta, variance in added.items()}
            rivals += ledger.fit("etas", current, [Proposal(both, [start])])
        best = ledger.best(current, rivals)
        if best is current:
            return current
        current = best


def _promising_etas(ledger: Ledger, current: Candidate) -> dict[Eta, float]:
    """With a first variance for each."""
    space, choices = ledger.space, current.choices
    levels = ["", *([space.occasion.name] if space.occasion else [])]
    held = {*choices.etas, *(space.held if isinstance(space, FromModel) else ())}
    offered = {space.eta(name, per) for name in space.parameters(choices) for per in levels}
    offered |= set(space.first.etas) if isinstance(space, FromModel) else set()
    absent = sorted(offered - held)
    if not absent:
        return {}
    tests = ledger.screen(current, choices.with_etas(*absent))
    if tests is None:
        return dict.fromkeys(absent, 0.1)
    ranked = sorted(zip(tests, absent, strict=True), reverse=True)[:MOST_FITTED]
    return {
        eta: variance
        if eta.parameter and space.is_additive(choices, eta.parameter)
        else min(max(variance, 0.01), 0.5)
        for (gain, variance), eta in ranked
        if gain > PROMISING * ledger.penalty
    }


def blocks(ledger: Ledger, current: Candidate) -> Candidate:
    """Which etas are correlated."""
    while True:
        changes = {
            new: _predicted_change(ledger, current, new) for new in _regroupings(current.choices)
        }
        ranked = sorted(changes, key=changes.__getitem__)
        ranked = [new for new in ranked if changes[new] < (1 - PROMISING) * ledger.penalty]
        is_faulty = any(
            eta.name in ledger.faults(current) for b in current.choices.blocks if b[1:] for eta in b
        )
        apart = [new for new in changes if _size_of_etas(new) < _size_of_etas(current.choices)]
        offered = [*ranked[:MOST_FITTED], *apart * is_faulty]
        best = ledger.best(current, ledger.fit("blocks", current, map(Proposal, offered)))
        if best is current:
            return current
        current = best


def _regroupings(choices: Choices) -> Iterator[Choices]:
    """An eta leaves its block or joins another, two blocks join, or all do."""
    for per in dict.fromkeys(eta.per for eta in choices.etas):
        own = [block for block in choices.blocks if block[0].per == per]
        for block in own:
            for eta in block:
                others = (other for other in [(), *own] if other != block and (other or block[1:]))
                yield from (choices.with_block(*other, eta) for other in others)
        yield from (choices.with_block(*one, *other) for one, other in combinations(own, 2))
        if len(own) > 2:
            yield choices.with_block(*(eta for block in own for eta in block))


def _predicted_change(ledger: Ledger, current: Candidate, new: Choices) -> float:
    """Of the BIC: by score tests of the covariances that come, and Wald's of those that go."""

    def pairs(choices: Choices) -> list[str]:
        return [f"{b.name},{a.name}" for block in choices.blocks for a, b in combinations(block, 2)]

    before, after, result = pairs(current.choices), pairs(new), current.result
    added = sum(ledger.penalty - result["pairs"][pair] for pair in after if pair not in before)
    return added + sum(result["wald"].get(p, 0) - ledger.penalty for p in before if p not in after)
