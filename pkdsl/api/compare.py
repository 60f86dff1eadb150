"""`pkdsl compare`: fits side by side."""

from collections.abc import Mapping

from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import FitLike, read_fit
from pkdsl.results.comparison import Comparison, compared
from pkdsl.results.fit import Fit


def compare(
    *fits: FitLike | list[FitLike] | Mapping[str, FitLike], nested: bool = False
) -> Comparison:
    """Set fits against the first. They may be given one by one, as a list, or as a dict by name.

    The likelihood-ratio test is made where one model estimates all of the other's parameters, by
    name, and more. `nested` vouches that one is a special case of the other whatever the names.
    """
    named: dict[str, Fit] = {}
    for given in fits:
        group = given if isinstance(given, list | tuple) else [given]
        pairs = given.items() if isinstance(given, Mapping) else ((None, fit) for fit in group)
        for name, fit in pairs:
            number = len(named) + 1
            name = str(name or (f"fit {number}" if isinstance(fit, Fit) else fit))
            named[f"{name} ({number})" if name in named else name] = read_fit(fit)  # type: ignore[arg-type]
    if not named:
        raise UsageError("give the fits to compare")
    return compared(named, nested)
