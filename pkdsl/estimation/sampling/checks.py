"""R-hat and the effective sample size (Vehtari and others 2021), as ArviZ computes them."""

from collections.abc import Sequence

import numpy as np

from pkdsl.engines.contract import Floats
from pkdsl.estimation.sampling.libraries import optional

FEWEST_DRAWS = 8
"""A chain is judged by its halves, and ArviZ needs four draws of each."""


def rectangle(chains: Sequence[np.ndarray]) -> np.ndarray:
    """By chain and draw. After Ctrl-C, lengths differ: it is then the largest that they fill."""
    length = max(map(len, chains), key=lambda n: n * sum(len(chain) >= n for chain in chains))
    return np.array([chain[:length] for chain in chains if len(chain) >= length])


def rhat_and_ess(chains: Sequence[Floats]) -> tuple[float, float]:
    """Of one quantity. Draws that never move have an infinite R-hat."""
    arviz, draws = optional("arviz"), rectangle(chains)
    if len(draws) == 1:
        draws = draws[0, draws.size % 2 :].reshape(2, -1)
    rhat = float(arviz.rhat(draws))
    return (rhat, float(arviz.ess(draws))) if np.isfinite(rhat) else (np.inf, 1.0)
