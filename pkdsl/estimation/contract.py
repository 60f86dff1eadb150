"""What every estimator is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Protocol

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Model
from pkdsl.model.methods import Method

if TYPE_CHECKING:
    from pkdsl.estimation.sampling.chains import ChainRunner

Reporter = Callable[[int, float], None]
"""Called with the number and the OFV of each iteration."""


@dataclass(frozen=True, eq=False)
class Problem:
    given: Model
    """The user's model."""
    model: Model
    study: Study
    """The model and the data as they are estimated (see `likelihood.problem.as_estimated`).
    Parameter vectors are laid out by this model."""
    options: Options
    starts: Sequence[Floats] = ()
    """Parameter vectors to search from, besides the model's own."""
    run_chains: "ChainRunner | None" = None
    """For a sampler whose chains run elsewhere than on this machine."""
    on_trial: Sequence[str] = ()
    """The networks that have fewer units here than the user gave them."""

    @property
    def maxeval(self) -> int | None:
        return self.model.settings.maxeval if self.options.maxeval is None else self.options.maxeval

    @property
    def seed(self) -> int | None:
        return self.model.settings.seed if self.options.seed is None else self.options.seed


class StopReason(Enum):
    """Why an estimation ended. The value is what the user reads, and may take one detail."""

    CONVERGED = "converged"
    AT_JUMP = "converged{}"
    """The OFV has a slope, but jumps up just where that leads. A warning says so."""
    ALL_ITERATIONS = "trained by the published recipe"
    """The recipe has no test of convergence: it only counts its iterations."""
    EVALUATED = "evaluated at the initial values"
    EVALUATION_LIMIT = "not converged: the limit of {} evaluations was reached"
    ITERATION_LIMIT = "not converged: the limit of {} iterations was reached"
    INTERRUPTED = "not converged: the search was interrupted"
    GIVEN_UP = "not converged: the search cannot find a better optimum"
    NO_DESCENT = "not converged: no step lowers the OFV, though its gradient is not zero"
    CONDITION_ON_ETA = (
        "not converged: the OFV falls along {}, through an IF on an eta that no gradient follows;"
        " write $MIXTURE for subpopulations, or a smooth step such as EXPIT"
    )
    CHANGING_MODES = "not converged: some subjects' etas keep changing between two modes"
    RUNAWAY_VARIANCE = "not converged: {} grows without limit; check the units and initial values"
    RECIPE_ENDED = "not converged: the recipe ended after {} iterations"
    SAMPLED = "converged with {}"
    SAMPLING_INTERRUPTED = "not converged: the sampling was interrupted after {} draws"
    DIVERGENCES = "not converged: {} draws diverged, even with the smallest steps"
    CHAINS_DISAGREE = "not converged: the chains disagree, with an R-hat of {}"

    @property
    def is_success(self) -> bool:
        return self.name in ("CONVERGED", "AT_JUMP", "ALL_ITERATIONS", "SAMPLED")


@dataclass(frozen=True)
class OtherOptimum:
    """An optimum that the fit found, and did not take."""

    ofv: float
    thetas: dict[str, float]
    """The estimates that lie outside the fit's own intervals."""
    slower_absorption: bool


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    chains: list[Floats]
    """Each has a parameter vector for each draw. Their lengths differ only after Ctrl-C."""
    checks: dict[str, tuple[float, float]]
    """R-hat and the effective sample size, by parameter."""
    divergences: int


@dataclass(frozen=True, eq=False)
class Estimate:
    """Plain data, with no engine or objective function inside."""

    problem: Problem
    method: Method
    interaction: bool
    stop_reason: StopReason
    message: str
    model: Model
    """The user's model with the estimates. Its text is still the original."""
    parameters: Floats
    ofv: float
    individual_ofvs: Floats
    """Each subject's contribution to the OFV."""
    etas: Floats
    """By subject, over the entries of `EtaLayout`."""
    eta_covariances: Floats
    """By subject, the conditional covariance of the etas."""
    trace: list[tuple[float, Floats]]
    """The OFV and the parameters, at the start and after each iteration."""
    seconds: dict[str, float]
    """By stage."""
    warnings: list[str] = field(default_factory=list)
    covariance: Floats | None = None
    """Of the parameters, with NaN on the diagonal where there is no standard error."""
    effective_parameters: dict[str, float] = field(default_factory=dict)
    """By network."""
    other_optima: list[OtherOptimum] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    """What only some methods have, by its key in `result.json`, such as `ofv_se`."""
    on_start: list[str] = field(default_factory=list)
    """The networks that stayed on their parametric start."""
    too_narrow: bool = False
    """Whether a network of `Problem.on_trial` needs more units."""
    uninformed: list[str] = field(default_factory=list)
    """After a local search, the parameters of which the data say nothing."""
    ofv_with_prior: float | None = None
    """What was minimised, if `$PRIOR` adds a penalty to the OFV."""
    draws: PosteriorDraws | None = None
    class_probabilities: Floats | None = None
    """For a mixture, by subject and class. The etas are those of the likeliest class."""

    @property
    def classes(self) -> Integers | None:
        """Each subject's likeliest class."""
        return None if self.class_probabilities is None else self.class_probabilities.argmax(axis=1)

    @property
    def converged(self) -> bool:
        return self.stop_reason.is_success

    @property
    def estimated(self) -> bool:
        """False if the OFV was only evaluated."""
        return self.stop_reason is not StopReason.EVALUATED


class Estimator(Protocol):
    """A module of `estimation.methods`.

    Ctrl-C, once an OFV exists, ends the work with the best so far and `StopReason.INTERRUPTED`.
    """

    def run(self, problem: Problem, report: Reporter | None) -> Estimate: ...
