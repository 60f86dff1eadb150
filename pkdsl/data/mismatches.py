"""Valid rows that the model will treat otherwise than their author is likely to expect."""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from pkdsl.data.endpoints import MOST_ENDPOINTS
from pkdsl.data.logarithms import log_unit
from pkdsl.data.probe import Inputs, probe, typical_inputs
from pkdsl.data.reading.sources import cell_text
from pkdsl.data.reading.table import bare_key
from pkdsl.data.records.dataset import STANDARD
from pkdsl.data.study import Study
from pkdsl.data.timeline import ROUNDING, observed_boluses, opens_period
from pkdsl.model.functions import symbol
from pkdsl.model.ir import CLOCK, Kind, Model

CLEAR_LEVEL = 0.3
"""Above this fraction of the lowest peaks after a dose, a value is not noise or carry-over."""
FEWEST_PAIRS = 12
"""This many pairs of replicate samples all differ in one direction by a chance of 1 in 2,000."""
_ENDPOINT_HEADER = re.compile(
    r"(DV|OBS|Y)[ _]?(ID|TYPE|NAME)|CMT|COMPARTMENT|ANALYTE|END ?POINT|OUTEQ|PARAMCD|..TEST(CD)?"
)

Notes = Iterator[tuple[np.ndarray, str]]


def mismatches(model: Model, study: Study) -> Notes:
    """Each note, after a mask of the rows that it concerns."""
    measured = np.flatnonzero(study.observed & ~np.isnan(study.dv))
    notes = list(_pooled_endpoints(model, study, measured))
    if model.compartments:
        notes += _late_starts(model, study)
    if model.compartments and len(measured):
        notes += _lost_doses(model, study, measured)
        notes += _samples_at_boluses(model, study, measured)
    for rows, text in notes:
        yield np.isin(np.arange(len(study.records)), rows), text


def _late_starts(model: Model, study: Study) -> Notes:
    """The clock starts at a subject's first row, which matters if amounts move without doses."""
    firsts = study.starts[:-1]
    rows = firsts[study.observed[firsts] & (study.records["time"][firsts] > 0)]
    if not rows.size or model.events:
        return
    inputs, initial = typical_inputs(model, study, rows), model.initial
    amounts = probe(model, initial, inputs)
    at_start, displaced = (
        probe(model, model.rates, inputs | _amounts(model, factor * amounts)) for factor in (1, 2)
    )
    yield (
        rows[(np.abs(at_start) > ROUNDING * np.abs(displaced)).any(axis=0)],
        "the subject's first row is an observation after time 0, and the model starts only there; "
        "to start it at 0, add a row with TIME 0 and EVID 2",
    )


def _amounts(model: Model, values: np.ndarray) -> Inputs:
    return dict(zip(map(symbol, model.compartments), values, strict=True))


def _lost_doses(model: Model, study: Study, measured: np.ndarray) -> Notes:
    """Levels like those after a dose, where none was given and only a dose could explain them."""
    records = study.records
    rows = measured[study.censored[measured] == 0]
    period = opens_period(study).cumsum()
    dosed = _latest_in_period(study, (records["amount"] > 0) | (records["steady"] > 0)) >= 0
    if dosed[rows].all() or np.ptp(study.dv[rows]) == 0:
        return
    baselines, kinds = _without_doses(model, study, rows)
    endpoints = np.zeros(len(rows), np.int64)
    for name in {"DVID", "CMT"} & study.headers.keys():
        endpoints = endpoints * len(rows) + _codes(study.column(name)[rows])
    lost = []
    for endpoint in np.unique(endpoints):
        chosen = (endpoints == endpoint) & ~np.isnan(baselines)
        own, baseline = rows[chosen], baselines[chosen]
        dv, after = study.dv[own], dosed[own]
        if not after.any():
            continue
        firsts = np.unique(period[own][after], return_index=True)[1]
        peak = np.quantile(np.maximum.reduceat(dv[after], firsts), 0.1)
        if (kinds[chosen] == Kind.LOGNORMAL).all():
            level = CLEAR_LEVEL * peak
        elif unit := log_unit(model, study, own):
            level = peak + unit * np.log(CLEAR_LEVEL)
        else:
            # Noise may reach as far above the baseline as values are seen to fall below it.
            level = baseline + np.maximum(
                CLEAR_LEVEL * (peak - baseline), 2 * (baseline - dv).max()
            )
        lost += list(own[~after & (dv > level) & (dv != baseline)])
    yield (
        np.array(lost),
        "DV is as high as after a dose, but no dose comes before it, so the model predicts no "
        "drug; is a dose row missing, ignored or out of order?",
    )


def _latest_in_period(study: Study, marked: np.ndarray) -> np.ndarray:
    """For each row, the latest marked row since the subject's start or reset, or -1."""
    rows = np.arange(len(marked))
    latest = np.maximum.accumulate(np.where(marked | opens_period(study), rows, 0))
    return np.where(marked[latest], latest, -1)


def _without_doses(model: Model, study: Study, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's prediction before any dose, or NaN if parameters can move it; and its `Kind`."""
    inputs = typical_inputs(model, study, rows)
    filled = probe(model, model.initial, inputs) != 0
    for _ in model.compartments:
        filled |= np.abs(probe(model, model.rates, inputs | _amounts(model, np.e * filled))) > 0
    moved = {symbol(t.name): 1.01 * t.value + 0.01 for t in model.thetas if not t.fixed}
    moved |= {symbol(name): 0.1 for name in model.etas}
    moved |= {model.mixture.symbol: 1.0} if model.mixture else {}
    (first, kind), (second, _) = (
        probe(model, [model.observation, model.kind], inputs | changes)
        for changes in (_amounts(model, np.e * filled), _amounts(model, np.pi * filled) | moved)
    )
    return np.where((first == second) & (kind != Kind.LOGLIKELIHOOD), first, np.nan), kind


def _samples_at_boluses(model: Model, study: Study, measured: np.ndarray) -> Notes:
    records = study.records
    repeated = (records["addl"] > 0) & observed_boluses(model, records)
    if not repeated.any():
        return
    doses = _latest_in_period(study, repeated)[measured]
    rows, doses = measured[doses >= 0], records[doses[doses >= 0]]
    intervals = (records["time"][rows] - doses["time"]) / doses["interval"]
    count = intervals.round()
    yield (
        rows[np.isclose(intervals, count, rtol=ROUNDING) & (count >= 1) & (count <= doses["addl"])],
        "the sample is at the very time of an additional bolus, and is taken as the peak after "
        "it; if it is a trough, give it a slightly earlier time",
    )


def _pooled_endpoints(model: Model, study: Study, rows: np.ndarray) -> Notes:
    """Two values of a column that names the endpoint, for which `$ERROR` gives the same Y."""
    fingerprints = None
    for header, cells in _endpoint_columns(study, rows):
        fingerprints = _fingerprints(model, study, rows) if fingerprints is None else fingerprints
        codes = _codes(cells)
        names = {k: cell_text(cells[codes == k][0]) for k in np.unique(codes)}
        known = [k for k, name in names.items() if name is not None]
        for a, b in combinations(known[:MOST_ENDPOINTS], 2):
            if np.intersect1d(fingerprints[codes == a], fingerprints[codes == b]).size:
                yield (
                    rows[codes == b],
                    f"observations differ in {header}, but $ERROR gives {names[a]} and {names[b]} "
                    "one Y; if they measure different things, give each a branch of its own",
                )
                break


def _endpoint_columns(study: Study, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Known by their header, or because samples at one time differ in them and, in step, in DV."""
    subjects = np.searchsorted(study.starts, rows, side="right")
    paired = (np.diff(study.records["time"][rows]) == 0) & (np.diff(subjects) == 0)
    paired = np.flatnonzero(paired & (np.diff(rows) == 1))
    names = {header: name for name, header in study.headers.items()}
    for header, column in study.columns.items():
        name, cells = names.get(header, bare_key(header)), column[rows]
        if name == "CMT" and cells.dtype != object:
            cells = np.where(cells == 0, np.nan, np.abs(cells))
        if _ENDPOINT_HEADER.fullmatch(name) or _ENDPOINT_HEADER.fullmatch(bare_key(header)):
            if (cells != cells[:1]).any():
                yield header, cells
        elif name not in STANDARD and len(paired) >= FEWEST_PAIRS:
            codes = _codes(cells)
            ways = np.sign(np.diff(codes) * np.diff(study.dv[rows]))[paired]
            if codes.max() < MOST_ENDPOINTS and abs(ways.mean()) > 0.9:
                yield header, cells


def _fingerprints(model: Model, study: Study, rows: np.ndarray) -> np.ndarray:
    """Y in one made-up state, so that only flags can make it differ between the rows."""
    inputs = typical_inputs(model, study, rows) | {CLOCK: np.ones(len(rows))}
    inputs |= {symbol(name): 0.1 / (k + np.e) for k, name in enumerate(model.errors)}
    subjects = np.searchsorted(study.starts, rows, side="right")
    for k, column in enumerate(model.columns):
        values = study.values[rows, k]
        distinct = np.unique(values[~np.isnan(values)])
        changes = (np.abs(np.diff(values)) > 0)[np.diff(subjects) == 0].any()
        is_flag = len(distinct) <= (MOST_ENDPOINTS if changes or column.name in STANDARD else 3)
        if distinct.size and (column.name in ("TIME", "DV") or not is_flag):
            inputs[symbol(column.name)] = distinct[-1]
    return probe(model, [model.observation], inputs)[0]


def _codes(cells: np.ndarray) -> np.ndarray:
    return np.unique(cells.astype(str) if cells.dtype == object else cells, return_inverse=True)[1]
