"""The methods of estimation. Other code asks for a method's traits, and never for its name."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    estimator: str = "maximum_likelihood"
    """The module of `estimation.methods` whose `run` estimates by it."""
    marginal: str = "objective.Objective"
    """The class in `likelihood.marginal` that gives its OFV."""
    interaction: bool | None = None
    """Whether the residual variance follows the etas. None leaves that to `INTERACTION`."""
    has_etas: bool = True
    is_linearised: bool = False
    """Whether the predictions are replaced by their tangents at eta = 0."""
    needs_normal_rows: bool = False
    """Whether it refuses censored rows, and rows with a likelihood of their own."""
    is_exact: bool = False
    """Whether its OFV is the marginal likelihood itself, and so compares with that of any other
    such method."""
    is_sampled: bool = False
    """Whether it draws from the posterior, and so has chains."""


FO = Method("FO", interaction=False, is_linearised=True, needs_normal_rows=True)
FOCE = Method("FOCE", interaction=False, needs_normal_rows=True)
FOCEI = Method("FOCEI", interaction=True, needs_normal_rows=True)
LAPLACE = Method("LAPLACE", marginal="laplace.Laplace")
POOLED = Method("POOLED", interaction=False, has_etas=False)
QUADRATURE = Method("QUADRATURE", "exact", "exact.Quadrature", interaction=True, is_exact=True)
IMP = Method("IMP", "exact", "exact.ImportanceSampling", interaction=True, is_exact=True)
SAEM = Method("SAEM", "saem", IMP.marginal, interaction=True, is_exact=True)
NUTS = Method("NUTS", "nuts", IMP.marginal, interaction=True, is_exact=True, is_sampled=True)

METHODS = {m.name: m for m in (FO, FOCE, FOCEI, LAPLACE, POOLED, QUADRATURE, IMP, SAEM, NUTS)}


def steps(names: str) -> list[Method]:
    """The methods of `SAEM, IMP`, which run in turn. Raises KeyError for an unknown name."""
    return [METHODS[name.strip().upper()] for name in names.split(",")]


def default_method(
    has_etas: bool, has_only_normal_rows: bool, has_families: bool = False
) -> Method:
    """`has_families` is whether some rows have a `Y ~`, whose etas are far from normal."""
    if has_etas and has_families:
        return QUADRATURE
    return POOLED if not has_etas else FOCEI if has_only_normal_rows else LAPLACE
