"""What `result.json` and `Fit.result` hold. docs/fitting.md explains each key."""

from typing import NotRequired, TypedDict


class ParameterResult(TypedDict):
    estimate: float
    se: float | None
    fixed: bool
    shrinkage: NotRequired[float | None]
    lower: NotRequired[float]
    upper: NotRequired[float]
    rhat: NotRequired[float | None]
    ess: NotRequired[float]


class SamplingResult(TypedDict):
    chains: int
    draws: int
    divergences: int


class NetworkResult(TypedDict):
    effective_parameters: float
    on_start: NotRequired[bool]
    range: list[list[float]]


class OptimumResult(TypedDict):
    ofv: float
    thetas: dict[str, float]
    slower_absorption: bool


class StartsResult(TypedDict):
    count: int
    converged: int
    reached_best: int
    best: int
    ofvs: list[float | None]


class Result(TypedDict):
    """A key that is not required is absent from some fits, or from folders of earlier releases."""

    format: int
    pkdsl: str
    method: str
    interaction: bool
    engine: str
    converged: bool
    estimated: bool
    message: str
    stop_reason: NotRequired[str]
    ofv: float
    ofv_with_prior: NotRequired[float]
    ofv_se: NotRequired[float]
    ofv_laplace: NotRequired[float]
    loss: NotRequired[float | None]
    aic: float
    bic: float
    parameters: float
    subjects: int
    observations: int
    iterations: int
    theta: dict[str, ParameterResult]
    omega: dict[str, ParameterResult]
    sigma: dict[str, ParameterResult]
    residual_shrinkage: float | None
    lognormal: list[str]
    classes: NotRequired[dict[str, dict[str, float]]]
    networks: dict[str, NetworkResult]
    other_optima: NotRequired[list[OptimumResult]]
    starts: NotRequired[StartsResult]
    sampling: NotRequired[SamplingResult]
    condition_number: float | None
    seed: int | None
    seconds: dict[str, float]
    warnings: list[str]
