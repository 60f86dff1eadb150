"""The choice among PREDPP's routines."""

from typing import NamedTuple

SOLVER, LINEAR = 13, 5


class Advan(NamedTuple):
    number: int
    trans: int
    places: tuple[int, ...]
    """NONMEM's number for each of the model's compartments."""
    sampled: int
    """The compartment that samples name. `$ERROR` reads amounts, but it must be switched on."""

    @property
    def is_general(self) -> bool:
        return self.number in (SOLVER, LINEAR)
