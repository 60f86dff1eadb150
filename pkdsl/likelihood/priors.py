"""Priors on the parameters, as penalties that are minimised along with the OFV."""

from typing import NamedTuple

from pkdsl.engines.contract import Floats


class Prior(NamedTuple):
    """A normal prior on the coordinates: the penalty is `(x - mean)' precision (x - mean)`."""

    mean: Floats
    precision: Floats

    def penalty(self, x: Floats) -> tuple[float, Floats]:
        """With its gradient."""
        half_gradient = self.precision @ (x - self.mean)
        return float(half_gradient @ (x - self.mean)), 2 * half_gradient
