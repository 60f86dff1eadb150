"""Bins along time or a prediction, which keep the samples of one planned time together."""

from bisect import bisect, insort
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

import numpy as np

from pkdsl.data.strata import equal_cuts
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError

FEWEST = 8
"""The fewest samples in a bin that is found automatically."""
USUAL_BINS = 14
MOST_PLANNED = 30
"""Fewer distinct values than this are planned times, each of which may have its own bin."""
CLEAR_GAP = 0.7
"""A gap is clear if it spans more than this fraction of the range of the samples around it."""

WIDE_GAP = 10
"""A clear gap that is this many times the usual one between values lies between two visits."""

Bins = int | Sequence[float] | None


class Bin(NamedTuple):
    start: float
    end: float
    members: Integers


def binned(x: Floats, bins: Bins = None) -> list[Bin]:
    """`bins` is a number of equally full bins, or their edges, or None to find them.

    A bin holds its start, and the last its end too. Empty bins, and values beyond the edges, are
    left out.
    """
    order = np.argsort(x, kind="stable")
    ordered = x[order]
    if bins is None or isinstance(bins, Integral):
        cuts = np.array(_at_gaps(ordered) if bins is None else _equal(ordered, int(bins)), int)
        edges = [ordered[0], *(ordered[cuts - 1] + ordered[cuts]) / 2, ordered[-1]]
        bounds = [0, *cuts, len(x)]
    else:
        edges = list(checked_edges(bins))
        bounds = [*ordered.searchsorted(edges[:-1]), ordered.searchsorted(edges[-1], "right")]
    return [
        Bin(float(start), float(end), order[first:last])
        for (start, end), (first, last) in zip(pairwise(edges), pairwise(bounds), strict=True)
        if last > first
    ]


def checked_edges(bins: object) -> Floats:
    try:
        edges = np.array(bins, float)
    except (TypeError, ValueError):
        edges = np.zeros(0)
    if (
        edges.ndim != 1
        or len(edges) < 2
        or not (np.isfinite(edges).all() and min(np.diff(edges)) > 0)
    ):
        raise UsageError(f"bins must be a whole number, or two or more rising edges, not {bins!r}")
    return edges


def _equal(ordered: Floats, count: int) -> Integers:
    if count < 1:
        raise UsageError(f"there must be at least one bin, not {count}")
    return equal_cuts(ordered, count)


def _at_gaps(ordered: Floats) -> list[int]:
    """Cut at the gaps that are widest for their neighbourhood, while the bins stay full enough.

    Gaps between visits are cut first, and a visit needs only `FEWEST` samples in any study.
    """
    size, gaps = len(ordered), np.diff(ordered, prepend=ordered[0], append=ordered[-1])
    places = np.flatnonzero(gaps)
    is_planned = len(places) < MOST_PLANNED
    usual = 0 if is_planned else np.median(gaps[places])
    # Where most values are one step apart, that step comes from rounding and is not a gap.
    rounding = 1.5 * usual if usual < 1.5 * gaps[places].min(initial=np.inf) else 0
    cuts = [0, size]

    def candidates(fewest: int) -> Iterator[tuple[float, int, int, int]]:
        """Widest first: a gap's relative width, its place, and the bin that it would split."""
        inner = places[(places >= fewest) & (places <= size - fewest)]
        widths = gaps[inner] / (ordered[inner + fewest // 2] - ordered[inner - fewest // 2 - 1])
        for width, place in sorted(zip(widths, inner.tolist(), strict=True), reverse=True):
            k = bisect(cuts, place)
            if min(place - cuts[k - 1], cuts[k] - place) >= fewest:
                yield width * (gaps[place] > rounding), place, cuts[k - 1], cuts[k]

    is_exact = np.median(np.diff([0, *places, size])) >= FEWEST
    for width, place, _, _ in candidates(FEWEST):
        if width > CLEAR_GAP and (is_exact or gaps[place] > WIDE_GAP * usual):
            insort(cuts, place)
    fewest = FEWEST if is_planned else max(FEWEST, size // USUAL_BINS)
    for width, place, first, last in candidates(fewest):
        apart = min((gaps[end] for end in (first, last) if gaps[end] > 0), default=0)
        is_one_visit = ordered[last - 1] - ordered[first] < apart and last - first <= 4 * fewest
        if width > CLEAR_GAP or not is_one_visit:
            insort(cuts, place)
    return cuts[1:-1]
