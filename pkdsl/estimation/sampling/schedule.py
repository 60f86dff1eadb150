"""How long to sample: again with smaller steps on divergences, and on until the chains agree."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pkdsl.estimation.contract import StopReason
from pkdsl.estimation.sampling.chains import Chain, ChainRunner, Draws, Interrupted, Posterior
from pkdsl.estimation.sampling.checks import FEWEST_DRAWS, rhat_and_ess
from pkdsl.model.parameters import named_parameters

ACCEPTANCES = ((0.8, 0.0), (0.95, 0.005), (0.99, 0.005))
"""The mean acceptance that sets the step, and the fraction of divergences that is let pass."""

LARGEST_RHAT, HOPELESS_RHAT = 1.01, 1.2

DOUBLINGS = 3
"""Chains that disagree are made at most eight times as long."""

FEWEST_EFFECTIVE = 400
"""With fewer effective draws, the ends of a 95% interval are rough."""

DENSITY = "the log density"
"""It is checked along with the parameters, since it follows the etas and the weights."""


@dataclass
class Sample:
    chains: list[Draws] = field(default_factory=list)
    checks: dict[str, tuple[float, float]] = field(default_factory=dict)
    """R-hat and the effective sample size, by parameter."""
    is_interrupted: bool = False

    @property
    def size(self) -> int:
        return sum(len(chain.parameters) for chain in self.chains)

    @property
    def divergences(self) -> int:
        return sum(int(chain.is_divergent.sum()) for chain in self.chains)

    @property
    def worst(self) -> tuple[float, str]:
        return max((rhat, name) for name, (rhat, _) in self.checks.items())

    def verdict(self) -> tuple[StopReason, str]:
        rhat, name = self.worst
        if self.is_interrupted:
            return StopReason.SAMPLING_INTERRUPTED, f"{self.size:,}"
        if self.divergences > ACCEPTANCES[-1][1] * self.size:
            return StopReason.DIVERGENCES, f"{self.divergences:,} of {self.size:,}"
        if rhat > LARGEST_RHAT:
            return StopReason.CHAINS_DISAGREE, f"{rhat:.3f} for {name}"
        chains = f"{len(self.chains)} chains" if len(self.chains) > 1 else "one chain"
        return StopReason.SAMPLED, f"{chains} of {len(self.chains[0].parameters):,} draws"

    def warnings(self) -> list[str]:
        warnings = []
        if self.divergences and self.verdict()[0] is not StopReason.DIVERGENCES:
            warnings.append(
                f"{self.divergences} of {self.size:,} draws diverged: the sampler may have missed"
                " a narrow part of the posterior, most likely in its tails"
            )
        sizes = [(ess, name) for name, (_, ess) in self.checks.items() if name != DENSITY]
        if sizes and min(sizes)[0] < FEWEST_EFFECTIVE:
            warnings.append(
                f"the draws of {min(sizes)[1]} are worth only {min(sizes)[0]:.0f} independent"
                " ones, so its interval is rough: raise --draws"
            )
        return warnings


def draw(posterior: Posterior, chains: int, draws: int, seed: int, run: ChainRunner) -> Sample:
    """After Ctrl-C the sample has the draws so far, and is empty if they are too few to use."""
    sample, seeds = Sample(), np.random.default_rng(seed)

    def advance(acceptance: float, earlier: list[Draws], label: str) -> None:
        length = len(earlier[0].parameters) if earlier else draws
        starts = [chain.last for chain in earlier] or [None] * chains
        tasks = [
            Chain(int(seeds.integers(2**63)), length, acceptance, label, start) for start in starts
        ]
        try:
            found: Sequence[Draws | None] = run(posterior, tasks)
        except Interrupted as interruption:
            found, sample.is_interrupted = interruption.found, True
        found = list(map(_joined, earlier, found)) or found
        kept = [chain for chain in found if chain and len(chain.parameters) >= FEWEST_DRAWS]
        if not sample.is_interrupted or sum(len(chain.parameters) for chain in kept) > sample.size:
            sample.chains = kept
            sample.checks = _checks(posterior, kept)

    try:
        for acceptance, allowed in ACCEPTANCES:
            advance(acceptance, [], "Sampling with smaller steps" if sample.size else "Sampling")
            for doubling in range(DOUBLINGS):
                if sample.is_interrupted or sample.divergences > allowed * sample.size:
                    break
                if not LARGEST_RHAT < sample.worst[0] < (HOPELESS_RHAT if doubling else np.inf):
                    break
                advance(acceptance, sample.chains, "Sampling on")
            if sample.is_interrupted or sample.divergences <= allowed * sample.size:
                break
    except KeyboardInterrupt:
        sample.is_interrupted = True
        sample.checks = _checks(posterior, sample.chains) if sample.chains else {}
    return sample


def _joined(earlier: Draws, later: Draws | None) -> Draws:
    if later is None:
        return earlier
    return Draws._make([*map(np.concatenate, zip(earlier[:3], later[:3], strict=True)), later.last])


def _checks(posterior: Posterior, chains: list[Draws]) -> dict[str, tuple[float, float]]:
    checks = {
        parameter.name: rhat_and_ess([chain.parameters[:, k] for chain in chains])
        for k, parameter in enumerate(named_parameters(posterior.model))
        if not parameter.fixed
    }
    return checks | {DENSITY: rhat_and_ess([chain.log_densities for chain in chains])}
