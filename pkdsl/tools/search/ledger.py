"""The candidates of a search: each is fitted once, ranked, and never lost."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pkdsl.errors import PkdslError
from pkdsl.language.edits.population.covariates import Effect
from pkdsl.tools.runner import Journal, Runner
from pkdsl.tools.search.choices import Choices, change_words
from pkdsl.tools.search.fitting import Result, Shared, Task, work
from pkdsl.tools.search.space import Space, Written
from pkdsl.tools.search.structures import Values

FAULT = 3
"""On the way, a candidate that could not be the winner costs as much as so many parameters more.
A better model may lie just beyond it."""

SAME = 0.1
"""Candidates whose costs differ by less than this are as good as each other."""


@dataclass(eq=False)
class Candidate:
    number: int
    step: str
    parent: "Candidate | None"
    change: str
    choices: Choices
    result: Result
    """`converged` and `message`; unless it failed, what `fitting` and `scores.review` add."""
    thetas: Mapping[Effect, list[str]] = field(default_factory=dict)
    verdict: str = ""

    @property
    def ofv(self) -> float:
        return self.result.get("ofv", math.inf)

    @property
    def bic(self) -> float:
        return self.result.get("bic", math.inf)

    @property
    def values(self) -> Values:
        return self.result["values"]

    @property
    def is_fitted(self) -> bool:
        """Whether its fit ran to an end, so that a step can start from it."""
        return "wald" in self.result


class Proposal(NamedTuple):
    choices: Choices
    starts: Sequence[Values] = ({},)
    """Each goes over the parent's estimates."""
    spare: float = 0
    """The parameters that it might yet do without, which is no reason to give it up."""
    parent: Candidate | None = None
    """If it is not the step's."""
    inherited: Values | None = None
    """The parent's estimates, if their names change."""


@dataclass(frozen=True)
class Rules:
    forward: float
    backward: float
    """The levels of the likelihood-ratio tests by which a covariate enters, and stays."""
    by_bic: bool
    """Whether the BIC must fall too."""

    @staticmethod
    def critical(level: float, size: int) -> float:
        from scipy.special import chdtri

        return float(chdtri(size, level)) if size else 0.0


class Ledger:
    def __init__(
        self,
        space: Space,
        shared: Shared,
        rules: Rules,
        runner: Runner,
        journal: Journal,
        rows: int,
        threads: int,
    ) -> None:
        """`threads` are those that the tasks of one batch may share out."""
        self.space, self.shared, self.rules = space, shared, rules
        self.runner, self.journal, self.threads = runner, journal, threads
        self.penalty = math.log(rows)
        """What the BIC charges for a parameter."""
        self.candidates: list[Candidate] = []
        self.path: list[Candidate] = []
        """Those that the search moved to, in turn."""
        self.is_strict = False
        """Whether a candidate that could not be the winner is no step on the way either."""
        self.tolerated: set[str] = set()
        """The faults of the user's own equations, which no candidate can mend."""
        self.known: dict[Choices, Candidate] = {}
        self._screens: dict[tuple[Choices, Choices, tuple[Effect, ...]], Any] = {}

    def entry_price(self, effect: Effect, level: float) -> float:
        """The fall of the OFV that an effect must bring."""
        by_bic = self.penalty * effect.size * self.rules.by_bic
        return max(self.rules.critical(level, effect.size), by_bic)

    def merit(self, candidate: Candidate) -> float:
        """The BIC, plus what the backward test asks of each covariate and a flip-flop's margin."""
        prices = (
            self.entry_price(effect, self.rules.backward) - self.penalty * effect.size
            for effect in candidate.choices.effects
        )
        return candidate.bic + sum(prices) + candidate.result.get("margin", 0.0)

    def faults(self, candidate: Candidate) -> list[str]:
        return [name for name in candidate.result.get("faults", ()) if name not in self.tolerated]

    def is_usable(self, candidate: Candidate) -> bool:
        return candidate.is_fitted and candidate.result["converged"] and not self.faults(candidate)

    def cost(self, candidate: Candidate) -> float:
        """What the search lowers. A lone variance at 0 is no fault yet: a later step removes it."""
        if not candidate.is_fitted:
            return math.inf
        if self.is_usable(candidate):
            return self.merit(candidate)
        if self.is_strict:
            return math.inf
        removable = {block[0].name for block in candidate.choices.blocks if not block[1:]}
        removable |= {"PROP", "ADD"} if "combined" in candidate.choices.errors else set()
        is_mendable = candidate.result["converged"] and removable.issuperset(self.faults(candidate))
        return self.merit(candidate) + (0 if is_mendable else FAULT * self.penalty)

    def best(self, current: Candidate, rivals: Iterable[Candidate]) -> Candidate:
        """Moves to the best of the rivals, if that is better."""
        found = min(rivals, key=self.cost, default=current)
        return self.move_to(found) if self.cost(found) < self.cost(current) - SAME else current

    def move_to(self, candidate: Candidate) -> Candidate:
        if not self.path or self.path[-1] is not candidate:
            self.path.append(candidate)
        return candidate

    def add(
        self, step: str, parent: Candidate | None, change: str, choices: Choices, result: Result
    ) -> Candidate:
        candidate = Candidate(len(self.candidates) + 1, step, parent, change, choices, result)
        self.candidates.append(candidate)
        return candidate

    def first(self, change: str, start: Values) -> Candidate:
        choices = self.space.first
        written = self.space.write(choices)
        task = Task(
            written.text,
            [{**written.variances, **start}],
            structure=choices.structure,
            explores=True,
        )
        (result,) = self.run("First model", [task])
        self.known[choices] = self.add("start", None, change, choices, result)
        return self.move_to(self.known[choices])

    def fit(
        self,
        step: str,
        parent: Candidate,
        proposals: Iterable[Proposal],
        to_beat: float | None = None,
    ) -> list[Candidate]:
        """One for each proposal, in order. Those that cannot come near `to_beat`, by default the
        parent's BIC, are given up."""
        proposals = list(proposals)
        to_beat = (
            parent.bic + self.cost(parent) - self.merit(parent) if to_beat is None else to_beat
        )
        tasks = {}
        for proposal in proposals:
            if proposal.choices in self.known:
                continue
            own = proposal.parent or parent
            candidate = self.add(
                step, own, change_words(own.choices, proposal.choices), proposal.choices, {}
            )
            self.known[proposal.choices] = candidate
            try:
                written = self.space.write(proposal.choices)
            except PkdslError as error:
                candidate.result = {"converged": False, "message": f"failed: {error}"}
                continue
            candidate.thetas, values = (
                written.thetas,
                self.carried(own, written, proposal.inherited),
            )
            if proposal.choices.errors != own.choices.errors:  # ADD has another size beside PROP
                values = {**values, **written.variances}
            tasks[candidate] = Task(
                written.text,
                [{**values, **start} for start in proposal.starts],
                own.result["etas"],
                to_beat,
                proposal.spare * self.penalty,
                proposal.choices.structure,
                own.result.get("gap", 0.0),
            )
        for candidate, result in zip(
            tasks, self.run(step.capitalize(), list(tasks.values())), strict=True
        ):
            candidate.result = result
        self._finish_leaders(parent, [c for c in tasks if c.is_fitted])
        return [self.known[proposal.choices] for proposal in proposals]

    def _finish_leaders(self, parent: Candidate, fitted: list[Candidate]) -> None:
        """A rough fit ranks well enough. Only the leaders need a close one, or a second try."""
        leading = min(map(self.cost, [parent, *fitted]))
        near = [c for c in fitted if self.merit(c) < min(leading + SAME, self.cost(parent))]
        leaders = sorted(near, key=self.cost)[:2]
        tasks = [
            Task(
                c.result["text"],
                [{}],
                c.result["etas"],
                structure=c.choices.structure,
                is_close=True,
            )
            for c in leaders
        ]
        for candidate, result in zip(leaders, self.run("Close fits", tasks), strict=True):
            candidate.result = result if "wald" in result else candidate.result

    def carried(self, parent: Candidate, written: Written, values: Values | None = None) -> Values:
        """The parent's estimates, but for variances at 0, from which a fit could not return, and
        for the coefficients of effects that have another form now."""
        stale = {n for e, own in parent.thetas.items() if e not in written.thetas for n in own}
        lost = set(parent.result["vanished"])
        kept = (parent.values if values is None else values).items()
        return written.variances | {
            name: value
            for name, value in kept
            if name not in stale and lost.isdisjoint(name.split(","))
        }

    def screen(
        self, parent: Candidate, wider: Choices, effects: Sequence[Effect] = ()
    ) -> list[tuple[float, float]] | None:
        """Score tests of what `wider` adds, or of the effects. None if they failed."""
        key = parent.choices, wider, tuple(effects)
        if key not in self._screens:
            added = [eta.name for eta in wider.etas if eta not in parent.choices.etas]
            try:
                written = self.space.write(wider, effects)
            except PkdslError:
                return None
            groups = [[name] for name in added] + [written.thetas[effect] for effect in effects]
            groups += [[name] for name in (wider.structure.shares if wider.structure else ())]
            values = {**parent.values, **dict.fromkeys(added, 1e-4)}
            task = Task(written.text, [values], parent.result["etas"], groups=groups)
            self._screens[key] = self.run("Score tests", [task])[0].get("tests")
        return self._screens[key]

    def run(self, label: str, tasks: Sequence[Any], function: Any = work) -> list[Result]:
        if not tasks:
            return []
        keys = [hashlib.sha256(repr(task).encode()).hexdigest()[:24] for task in tasks]
        options = replace(self.shared.options, threads=max(self.threads // len(tasks), 1))
        named = dict(zip(keys, tasks, strict=True))
        label = f"{label}, after {len(self.candidates) - len(tasks)} fits" if self.path else label
        self.runner.map(function, replace(self.shared, options=options), named, self.journal, label)
        return [self.journal.results[key] for key in keys]
