"""The groups of a check that is made `by` a column."""

from collections.abc import Iterator

from pkdsl.data.shares import refuse_grouping_by_class
from pkdsl.data.strata import MOST_STRATA, strata
from pkdsl.engines.contract import Integers
from pkdsl.errors import UsageError
from pkdsl.model.units import unit_of
from pkdsl.results.diagnostics.measurements import Measurements, levels


def strata_of(
    samples: Measurements, members: Integers, by: str | None, at_baseline: bool = False
) -> Iterator[tuple[str, Integers]]:
    if by is None:
        yield "", members
        return
    model = samples.fit.model
    refuse_grouping_by_class(model, by)
    groups = list(levels(strata(samples.fit.study, by, at_baseline)[samples.rows[members]]))
    if sum(level != "missing" for level, _ in groups) > MOST_STRATA:
        raise UsageError(
            f"{by} has {len(groups)} values, too many for strata: at most {MOST_STRATA}"
        )
    for level, places in groups:
        unit = unit_of(model, by) * (level != "missing")
        yield f"{by} {level} {unit}".rstrip(), members[places]
