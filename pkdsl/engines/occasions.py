"""A subject with many occasions, solved one piece at a time.

An occasion's etas reach later rows only through the amounts that it leaves behind. So the records
are cut where the occasion changes, and each piece is solved as a subject of its own, which starts
from those amounts and has derivatives by them. That takes time in proportion to the occasions,
where derivatives by all etas at once take their cube. `likelihood.modes.chained` joins the pieces.

An amount `x` is handed over as `asinh(x / SMALLEST)`. A derivative by that is relative, as one by
an eta is, which is what the solver's control of its error expects.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sympy import S, exp

from pkdsl.data.between import blank_records, values_between
from pkdsl.data.study import Study, row_positions
from pkdsl.data.timeline import ROUNDING, opens_period
from pkdsl.engines.contract import Engine, Floats, Integers, Job
from pkdsl.model.functions import Less, Select, symbol
from pkdsl.model.ir import Assignment, Block, Column, Model

SMALLEST = 1e-30

CONTINUES = "#continues"
"""A column: 1 in a piece that starts from the amounts of the one before."""

AGREEMENT = 30.0
"""In solver tolerances, how closely the pieces must give the subject's own solution."""

TRACE = 1e-3
"""Below this fraction of its peak, a value need agree only on the scale of that fraction. A depot
that no row sees full is taken to peak at this fraction of a dose."""

WORTH_CUTTING = 3.0
"""How many times more second derivatives a whole subject must have than a piece."""


class Pieces(NamedTuple):
    jets: Floats
    """As in a `Solution`, with the amounts as further outputs. Each piece has its observations and
    then one row at its end. Its etas are the model's own, and then the amounts at its start."""
    starts: Integers
    """Piece p has the rows `starts[p]:starts[p + 1]`."""
    firsts: Integers
    """Task k has the pieces `firsts[k]:firsts[k + 1]`."""
    slots: Integers
    """By piece, where each of the model's etas is in the subject's eta vector."""
    status: Integers
    """By task."""
    most: tuple[int, int]
    """Pieces of a subject, and rows of a piece."""
    smallest: float = SMALLEST


def is_worth_cutting(job: Job) -> bool:
    """Whether there are many occasions, and nothing but amounts is known to pass between them."""
    model = job.model
    if not model.occasion_columns or model.mixture or model.outcomes or model.networks:
        return False
    own = len(model.etas) + len(model.compartments)
    is_plain = len(_are_locf(model)) == 1 and not any(block.per for block in model.sigmas)
    return is_plain and job.etas.size**2 > WORTH_CUTTING * own**2


def _are_locf(model: Model) -> set[bool]:
    """Of the occasions' columns. Only if they agree is it clear where to cut."""
    return {c.carry == "LOCF" for c in model.columns if c.name in model.occasion_columns}


class PieceEngine:
    def __init__(self, engine: Engine) -> None:
        job, model = engine.job, engine.job.model
        whole, pieces, wanted, self._firsts = _cut(model, job.study, job.wanted)
        outputs = [*job.outputs, *map(symbol, model.compartments)]
        of_whole = replace(job, study=whole[0], outputs=outputs, wanted=whole[1], derivatives=False)
        self._whole = type(engine)(of_whole)
        occasions = pieces.occasions[pieces.starts[:-1]]
        pieces = replace(pieces, occasions=pieces.occasions[:, :0])
        self._pieces = type(engine)(
            replace(job, model=_from_amounts(model), study=pieces, outputs=outputs, wanted=wanted)
        )
        first, stride, column = job.etas.slots[job.etas.slots[:, 0] >= 0].T
        self._slots = first + (column >= 0) * stride * occasions[:, column]
        self._states, self._outputs = len(model.compartments), len(job.outputs)
        self._counts, self._sizes = np.diff(self._firsts), np.diff(self._pieces.job.starts)
        self._most = int(self._counts.max()), int(self._sizes.max())
        self._doses = np.maximum.reduceat(job.study.records["amount"], job.study.starts[:-1])
        self._place = len(model.thetas) + sum(len(list(b.entries())) for b in model.omegas)
        """Where the amounts' variances, which nothing reads, go in the parameter vector."""

    def coarse(self) -> "PieceEngine":
        twin = copy.copy(self)
        twin._whole, twin._pieces = self._whole.coarse(), self._pieces.coarse()
        return twin

    def solve(
        self, parameters: Floats, order: int, directions: Integers, subjects: Integers, etas: Floats
    ) -> Pieces | None:
        """None if the pieces do not give the subjects' own solutions: an infusion or a lagged dose
        is under way at a cut, say, or the model reads the time since a dose before it."""
        whole = self._whole.solve(subjects, parameters, etas)
        values, chosen = whole.jets[:, :, 0, 0], row_positions(self._firsts, subjects)
        counts = self._counts[subjects]
        firsts, tasks = np.append(0, np.cumsum(counts)), np.arange(len(subjects)).repeat(counts)
        if whole.status.any():
            values[np.repeat(whole.status != 0, np.diff(whole.starts))] = 0.0
        sizes, slots = self._sizes[chosen], self._slots[chosen]
        handed = np.arcsinh(values[np.cumsum(sizes) - sizes - 1, self._outputs :] / SMALLEST)
        place = self._place
        jets, starts, status = self._pieces.solve(
            chosen,
            np.concatenate([parameters[:place], np.ones(self._states), parameters[place:]]),
            np.hstack([etas[tasks[:, None], slots], handed]),
            order,
            directions + self._states * (directions >= place),
        )
        peaks = np.fmax.reduceat(abs(values), whole.starts[:-1])
        peaks[:, self._outputs :] += TRACE * self._doses[subjects, None]
        scales = abs(values) + TRACE * peaks[tasks.repeat(sizes)]
        limits = AGREEMENT * self._pieces.tolerance * scales
        differs = (abs(jets[:, :, 0, 0] - values) > limits).any(axis=1)
        is_off = np.logical_or.reduceat(differs, starts[:-1]) | (status != 0)
        if (is_off & (whole.status[tasks] == 0)).any():
            return None
        return Pieces(jets, starts, firsts, slots, whole.status, self._most)


def _from_amounts(model: Model) -> Model:
    """With one occasion, and with further etas that set the amounts at the start."""
    names = [f"{name}#handed" for name in model.compartments]
    continues, code = Less(S.Zero, symbol(CONTINUES)), []
    for name, initial in zip(names, model.initial, strict=True):
        handed = SMALLEST / 2 * (exp(symbol(name)) - exp(-symbol(name)))
        code.append(Assignment(symbol(f"{name}#1"), Select(continues, handed, initial), "PK"))
    return replace(
        model,
        columns=(*model.columns, Column(CONTINUES, "")),
        omegas=(
            *(replace(block, per=None) for block in model.omegas),
            *(Block((name,), ((1.0,),), fixed=True) for name in names),
        ),
        code=(*model.code, *code),
        initial=tuple(line.target for line in code),
    )


def _cut(
    model: Model, study: Study, wanted: NDArray[np.bool_]
) -> tuple[tuple[Study, NDArray[np.bool_]], Study, NDArray[np.bool_], Integers]:
    """The study with a row at each cut, and its wanted rows; the pieces as a study, and theirs;
    and each subject's first piece.

    The time between two occasions belongs to the earlier under `LOCF`, and else to the later.
    """
    (is_locf,) = _are_locf(model)
    is_fresh, rows = opens_period(study), np.arange(len(study.records))
    opens = is_fresh | np.append(False, np.diff(study.occasions, axis=0).any(axis=1))
    piece, first = np.cumsum(opens) - 1, np.flatnonzero(opens)
    last, continues = np.append(first[1:], len(rows)) - 1, ~is_fresh[first]
    opening = first if is_locf else first - continues
    closing = last + np.append(continues[1:], False) if is_locf else last

    def with_blanks(sources: Integers, order: Integers) -> tuple[Study, NDArray[np.bool_]]:
        """The rows, then the closing ones, then any others, which are blank too."""
        expanded, is_added = study.with_rows(sources[order]), order >= len(rows)
        blanks = blank_records(expanded.records["time"][is_added], study.records.dtype)
        expanded.records[is_added] = blanks
        is_wanted = np.where(is_added, order < len(rows) + len(first), wanted[sources[order]])
        return expanded, is_wanted

    sources = np.append(rows, closing)
    whole = with_blanks(sources, np.argsort(np.append(rows, last), kind="stable"))

    doses, earlier, later = _additional_doses(study, is_fresh, last[piece])
    ranks = np.repeat([2, 3, 0, 1], [len(rows), len(first), len(first), len(doses)])
    numbers = np.arange(len(first))
    owners = np.concatenate([piece, numbers, numbers, piece[earlier if is_locf else later]])
    sources = np.concatenate([sources, opening, later])
    times = np.append(study.records["time"][sources[: len(sources) - len(doses)]], doses["time"])
    order = np.lexsort((ranks, times, owners))
    pieces, is_wanted = with_blanks(sources, order)
    is_dose, owners = ranks[order] == 1, owners[order]
    placed = order[is_dose] - (len(order) - len(doses))
    carries = [column.carry for column in model.columns]
    pieces.records["addl"][_goes_past(study, last[piece])[sources[order]]] = 0
    pieces.records[is_dose] = doses[placed]
    pieces.values[is_dose] = values_between(study.values, carries, earlier, later)[placed]
    pieces = replace(
        pieces,
        ids=study.ids[np.searchsorted(study.starts, first, side="right") - 1],
        starts=np.searchsorted(owners, np.arange(len(first) + 1)),
        values=np.column_stack([pieces.values, continues[owners]]),
        occasions=study.occasions[first[owners]],
    )
    return whole, pieces, is_wanted, np.append(piece[study.starts[:-1]], len(first))


def _goes_past(study: Study, lasts: Integers) -> NDArray[np.bool_]:
    """The rows with additional doses after the last row of their piece."""
    records = study.records
    ends = records["time"] + records["addl"] * records["interval"]
    return (records["addl"] > 0) & (ends > records["time"][lasts])


def _additional_doses(
    study: Study, is_fresh: NDArray[np.bool_], lasts: Integers
) -> tuple[NDArray[np.void], Integers, Integers]:
    """Those of the series that go past their piece, as records, with the rows around each."""
    records, period = study.records, np.cumsum(is_fresh) - 1
    series = np.flatnonzero(_goes_past(study, lasts))
    until = np.maximum.reduceat(records["time"], np.flatnonzero(is_fresh))[period[series]]
    fitting = (until - records["time"][series]) / records["interval"][series] + ROUNDING
    counts = np.minimum(records["addl"][series], fitting).astype(np.int64)
    doses = records[series.repeat(counts)]
    numbers = 1 + np.arange(len(doses)) - np.repeat(np.cumsum(counts) - counts, counts)
    doses["time"] = np.minimum(doses["time"] + numbers * doses["interval"], until.repeat(counts))
    doses["addl"], doses["steady"], doses["evid"] = 0, 0, 1
    keys = period + 1j * records["time"]  # NumPy sorts complex numbers by both parts in turn
    later = np.searchsorted(keys, period[series.repeat(counts)] + 1j * doses["time"])
    return doses, later - 1, later
