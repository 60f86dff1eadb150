"""Which of several optima a fit reports, and what it says of the others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.contract import OtherOptimum, StopReason
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.optimum.rates import RateMatrix
from pkdsl.estimation.optimum.twins import RateChanges
from pkdsl.estimation.optimum.typical import TypicalCurve
from pkdsl.likelihood.marginal.objective import Objective

DECISIVE = 10.0
"""An optimum that is lower by more than this is taken, wherever it lies."""

DECISIVE_BY_SUBJECT = 1.0
"""One with slower absorption must also be lower by this much for each subject. Its gain comes only
from the shape of the etas' distribution, so it grows with the study even where it is wrong."""

NEGLIGIBLE = 1.0
"""A fall of the OFV by less than this moves no estimate by a standard error."""

SAME_OFV = 0.1
"""OFVs of rough searches that differ by less may be the same."""

SAME_CURVE = 0.03
"""Typical curves that differ by less than this fraction on average count as the same."""


@dataclass(eq=False)
class Optimum:
    """The end of one local search."""

    progress: Progress
    objective: Objective
    curve: TypicalCurve
    rates: RateMatrix
    is_finished: bool
    """Whether it was searched to the full precision, with each subject's other modes."""
    seeks_best: bool
    """Whether it takes the subjects' best modes, as a search under NEAREST may come to."""
    is_spurious: bool = False
    """Whether its OFV is rounding error."""

    @property
    def ofv(self) -> float:
        return self.progress.point.ofv

    @property
    def parameters(self) -> Floats:
        return self.progress.point.position.parameters

    @property
    def is_from_initial_values(self) -> bool:
        return np.array_equal(self.progress.start, self.objective.transform.start)

    @cached_property
    def moves(self) -> Floats:
        """Of each free theta, from its initial value."""
        return self.curve.scale.differences(self.parameters, self.curve.scale.initial)

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.moves))

    def is_nearer_than(self, other: "Optimum") -> bool:
        """To the initial values, by the thetas that both know to within a factor of e. One that
        the data say nothing of, as of a compartment too many, may have drifted anywhere."""
        is_logarithm = np.isfinite(self.objective.transform.largest_steps[: len(self.moves)])
        is_known = ~is_logarithm | (np.maximum(self.standard_errors, other.standard_errors) < 1)
        return bool(np.linalg.norm(self.moves[is_known]) < np.linalg.norm(other.moves[is_known]))

    @cached_property
    def rate_changes(self) -> RateChanges:
        return RateChanges(self.rates, self.curve.scale, self.parameters)

    @cached_property
    def information(self) -> Floats:
        return self.objective.information(self.progress.point)

    @cached_property
    def standard_errors(self) -> Floats:
        """Of the thetas' coordinates, by the expected Hessian. Huge along a flat direction."""
        sizes = np.sqrt(np.maximum(self.information.diagonal(), 1e-100))
        scaled = self.information / np.outer(sizes, sizes) + 1e-10 * np.eye(len(sizes))
        errors = np.sqrt(2 * abs(np.linalg.inv(scaled).diagonal())) / sizes
        return errors[: self.objective.transform.of_blocks.start]

    @cached_property
    def faster_than_absorption(self) -> int:
        return self.rate_changes.faster_than_absorption()

    def differs_from(self, other: "Optimum") -> np.ndarray:
        """For each free theta, whether each optimum's value is outside the other's 95% interval."""
        errors = np.maximum(self.standard_errors, other.standard_errors)
        return abs(self.progress.point.x - other.progress.point.x)[: len(errors)] > 2 * errors

    def is_same_as(self, other: "Optimum") -> bool:
        return not self.differs_from(other).any() or self.is_copy_of(other)

    def is_copy_of(self, other: "Optimum") -> bool:
        """Whether the estimates only swap their names or signs, or give the same predictions by
        the same rates, as a phase does after a whole period. A flip-flop is no copy."""
        if not abs(self.ofv - other.ofv) < SAME_OFV:
            return False
        own, others = np.sort(abs(self.parameters)), np.sort(abs(other.parameters))
        if np.allclose(own, others, rtol=0.05):
            return True
        own, others = (end.progress.point.contributions.ofvs for end in (self, other))
        gaps = self.curve.residuals(self.parameters) - self.curve.residuals(other.parameters)
        is_alike = np.sum((own - others) ** 2) < NEGLIGIBLE and np.mean(gaps**2) < SAME_CURVE**2
        return bool(is_alike) and self.rate_changes.has_rates_of(other.rate_changes)

    def repeats(self, other: "Optimum") -> bool:
        return self is other or (abs(self.ofv - other.ofv) < NEGLIGIBLE and self.is_same_as(other))

    def is_near(self, x: Floats) -> bool:
        """Whether the thetas of `x` are so near that a search from there would only end here."""
        errors = self.standard_errors
        near = np.minimum(3 * errors, self.objective.transform.largest_steps[: len(errors)] / 4)
        change = abs(x - self.progress.point.x)[: len(errors)]
        return self.progress.converged and self.is_regular and bool((change <= near).all())

    @cached_property
    def is_regular(self) -> bool:
        """Whether it is neither at a jump of the OFV, nor blind to one of the thetas."""
        informed = self.information.diagonal()[: len(self.standard_errors)] > 0
        return self.progress.stop_reason is not StopReason.AT_JUMP and bool(informed.all())

    def absorbs_slower_than(self, other: "Optimum") -> bool:
        return self.faster_than_absorption > other.faster_than_absorption

    @property
    def widest_margin(self) -> float:
        """The most that `margin_over` can be."""
        by_subject = DECISIVE_BY_SUBJECT * len(self.objective.subjects)
        return max(DECISIVE, by_subject) if self.faster_than_absorption else DECISIVE

    def displaces(self, other: "Optimum") -> bool:
        return self.ofv < other.ofv and self.ofv < other.ofv - self.margin_over(other)

    def margin_over(self, other: "Optimum") -> float:
        """How much lower than the other this one must be to displace it."""
        return self.widest_margin if self.absorbs_slower_than(other) else DECISIVE


def distinct(optima: list[Optimum]) -> list[Optimum]:
    """One end for each basin: the lowest, but for a gain that is too small to matter. Of its
    copies, the nearest to the initial values stands for it."""
    kept: list[Optimum] = []
    for optimum in sorted([end for end in optima if not end.is_spurious] or optima, key=_rank):
        same = next((other for other in kept if optimum.is_same_as(other)), None)
        if same is None:
            kept.append(optimum)
        elif optimum.progress.converged and optimum.differs_from(same).any():
            kept[kept.index(same)] = min(same, optimum, key=lambda copy: copy.distance)
    return kept


def _rank(optimum: Optimum) -> float:
    preference = SAME_OFV * optimum.is_finished + NEGLIGIBLE * optimum.is_from_initial_values
    return optimum.ofv - (preference if optimum.progress.converged else -DECISIVE)


def chosen(optima: list[Optimum]) -> Optimum:
    """The nearest to the initial values of those that no other displaces."""
    if len(optima) == 1:
        return optima[0]
    basins = distinct(optima)
    standing = [
        optimum for optimum in basins if not any(other.displaces(optimum) for other in basins)
    ]
    standing.sort(key=lambda optimum: (not optimum.progress.converged, optimum.distance))
    nearest = standing[0]
    for other in (other for other in standing[1:] if other.progress.converged):
        if nearest.absorbs_slower_than(other) and other.is_nearer_than(nearest):
            return other
    return nearest


def alternatives(best: Optimum, optima: list[Optimum]) -> tuple[list[OtherOptimum], list[str]]:
    """The other optima that the user should know of, and the warnings about them."""
    transform = best.objective.transform
    others, warnings = [], []
    for other in distinct(optima):
        if other is best or not other.progress.converged or other.is_same_as(best):
            continue
        places = transform.owners[np.flatnonzero(best.differs_from(other))]
        thetas = {transform.named[k].name: float(other.parameters[k]) for k in places}
        values = ", ".join(f"{name} {value:.3g}" for name, value in thetas.items())
        change = other.ofv - best.ofv
        described = (
            f"with {values} and an OFV {abs(change):.1f} {'lower' if change < 0 else 'higher'}"
        )
        is_slower = other.absorbs_slower_than(best)
        if change <= best.margin_over(other):
            others.append(OtherOptimum(other.ofv, thetas, is_slower))
            if not is_slower:
                warnings.append(
                    f"there is another optimum, {described}: the data cannot decide, and the fit"
                    " keeps the one nearer the initial values"
                )
        elif best.absorbs_slower_than(other) and other.distance < best.distance:
            others.append(OtherOptimum(other.ofv, thetas, False))
            warnings.append(
                "absorption is the slower step at this optimum (a flip-flop), unlike at the one"
                f" nearer the initial values, {described}: check that this is plausible"
            )
    return others, warnings
