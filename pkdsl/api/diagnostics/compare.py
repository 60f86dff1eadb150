"""`pkdsl compare` and `pkdsl.compare`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Argument,
    Option,
    Reply,
)
from pkdsl.errors import UsageError

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.results.analyses.comparison import Comparison


def compare(
    *fits: Annotated["FitLike | list[FitLike] | Mapping[str, FitLike]", Argument("FIT...")],
    nested: Annotated[bool, Option("The models are nested, whatever their names say.")] = False,
) -> "Comparison":
    """Set fits against the first. They may be given one by one, as a list, or as a dict by name.

    The likelihood-ratio test is made where one model estimates all of the other's parameters, by
    name, and more. `nested` vouches that one is a special case of the other whatever the names.
    """
    from pkdsl.inputs.arguments import read_named_fits
    from pkdsl.results.analyses.comparison import compared

    if not (named := read_named_fits(fits)):
        raise UsageError("give the fits to compare")
    return compared(named, nested)


def command(fits: Sequence[str], **given: Any) -> Reply:
    """Show fits' OFV, AIC, BIC and estimates (with RSE), and test each against the first."""
    return Reply(repr(compare(*fits, **given)))
