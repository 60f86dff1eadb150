"""`$PRIOR` as NWPRI: a normal prior on the first thetas, and inverse Wisharts on blocks."""

from typing import NamedTuple

import numpy as np

from pkdsl.model.ir import Block
from pkdsl.model.parameters import named_parameters, symmetric
from pkdsl.nonmem.export.draft import Draft, Floats


class Normal(NamedTuple):
    names: tuple[str, ...]
    are_logged: tuple[bool, ...]
    """For each theta, whether the prior is of its logarithm, which NONMEM then estimates."""
    means: Floats
    covariance: Floats


class Wishart(NamedTuple):
    degrees: float
    centre: Floats


class Priors(NamedTuple):
    normals: list[Normal]
    wisharts: dict[tuple[str, ...], Wishart]
    """By the names of the block."""


def read_priors(draft: Draft) -> Priors:
    model, found = draft.model, Priors([], {})
    fixed = {parameter.name for parameter in named_parameters(model) if parameter.fixed}
    thetas = {theta.name for theta in model.thetas}
    blocks: dict[str, Block] = {n: b for b in (*model.omegas, *model.sigmas) for n in b.names}
    for prior in model.priors:
        kind, size, numbers = prior.distribution, len(prior.names), prior.arguments
        logged = tuple(q.scale == "LOG" or kind == "LOGNORMAL" for q in prior.quantities)
        block = blocks.get(prior.names[0])
        if fixed.issuperset(prior.names):
            continue
        if kind in ("NORMAL", "LOGNORMAL") and prior.names[0] in thetas:
            found.normals.append(
                Normal(prior.names, logged, np.array(numbers[:1]), np.array([[numbers[1] ** 2]]))
            )
        elif kind == "MVNORMAL":
            found.normals.append(
                Normal(prior.names, logged, np.array(numbers[:size]), symmetric(numbers[size:]))
            )
        elif kind == "INVWISHART" and block and block.names == prior.names:
            is_repeated = (
                block.per if block in model.omegas else model.sample_column and not block.per
            )
            if is_repeated:
                draft.refuse(f"the prior of {prior.left}, whose block NONMEM has to repeat")
            found.wisharts[block.names] = Wishart(numbers[0], symmetric(numbers[1:]))
        else:
            draft.refuse(
                f"the prior {prior.left} ~ {kind}: NONMEM has normal priors of thetas or their"
                " logarithms, and INVWISHART"
            )
    return found
