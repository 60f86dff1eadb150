"""Simulated subjects: etas and residual errors drawn from a model, and `Y` evaluated exactly.

Draws are taken in the order of the subjects, from one stream for the etas and one for the errors,
so a seed fixes the result however the work is split. For `Y ~`, each batch has a stream of its own.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from pkdsl.data.samples import first_sharers
from pkdsl.data.shares import Shares, commonest_classes
from pkdsl.data.study import Study, row_positions
from pkdsl.engines.classes import with_classes
from pkdsl.engines.contract import TOLERANCE, Floats, Integers, Job, open_engine
from pkdsl.errors import ModelError, UsageError
from pkdsl.likelihood.options import thread_count
from pkdsl.model.ir import Kind, Model
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN
from pkdsl.simulation.kept import check_keeps_no_draws
from pkdsl.simulation.outcomes.draws import Drawn, RowDraws, needs_row_draws
from pkdsl.simulation.outcomes.events import Events, EventTimer
from pkdsl.simulation.random_effects import (
    Streams,
    draw_classes,
    draw_normal,
    error_factor,
    streams,
)

BATCH_ROWS = 65_536
"""About how many rows are solved at a time: few enough to stay in the processor's cache."""


class Guard(Protocol):
    """A check on every simulated row."""

    outputs: Sequence[Expr]

    def check(self, rows: Integers, values: Floats) -> None:
        """Raise if something is wrong with `values`, which is the study's `rows` by `outputs`."""


Marker = Callable[[Integers, Floats, Floats], NDArray[np.bool_]]
"""From subjects, parameters and etas, as an engine takes them, to a mark for each wanted row."""


class Batch(NamedTuple):
    """Simulated subjects. The fields from `rows` to `marks` have an entry for each wanted row."""

    tasks: Integers
    """The subjects' numbers in the whole run."""
    starts: Integers
    """Task k has the entries `starts[k]:starts[k + 1]`."""
    rows: Integers
    """The row of the study."""
    ipred: Floats
    dv: Floats
    """Like `ipred` on the data's scale, and NaN on a row that was not drawn or is an `EVENT`."""
    extras: Floats
    """By the simulator's `extras`."""
    marks: NDArray[np.bool_]
    subjects: Integers
    parameters: Floats
    etas: Floats
    """These three are what the engine was given. A mixture's class is the etas' last column."""
    events: Events | None = None

    def dv_until_leaving(self, study: Study) -> Floats:
        """`dv`, with NaN on the rows that come after the subject's terminal event."""
        if self.events is None:
            return self.dv
        ends = self.events.ends.repeat(np.diff(self.starts))
        return np.where(study.records["time"][self.rows] <= ends, self.dv, np.nan)


class Simulator:
    """A model's predictions and observations at the `wanted` rows of a study."""

    def __init__(
        self,
        model: Model,
        study: Study,
        wanted: NDArray[np.bool_],
        *,
        engine: str = "native",
        extras: Sequence[Expr] = (),
        guards: Sequence[Guard] = (),
        marker: Marker | None = None,
        times_events: bool = False,
    ) -> None:
        self.study, self.guards, self.extras, self.marker = study, guards, extras, marker
        asked = [MEAN, model.observation, *extras, *(e for guard in guards for e in guard.outputs)]
        asked += [] if model.kind.is_Number else [model.kind]
        self.draws = RowDraws(model, study, extras) if needs_row_draws(model) else None
        self.timer = EventTimer(model, study, engine) if times_events and model.events else None
        asked += self.draws.outputs if self.draws else []
        self._places = {output: k for k, output in enumerate(dict.fromkeys(asked))}
        self.job = Job(model, study, list(self._places), wanted, model.settings.tol or TOLERANCE)
        self.engine = open_engine(engine, self.job)
        self._rows, self._sizes = np.flatnonzero(wanted), np.diff(self.job.starts)

    def run(
        self,
        model: Model,
        subjects: Integers,
        tasks: range,
        random: Streams | None,
        threads: int | None = None,
    ) -> Iterator[Batch]:
        """Task k is the study's subject `subjects[k % len(subjects)]`, with draws of its own.

        `model` gives the parameters' values. Without `random`, etas and errors are zero.
        """
        if not model.settings.simulation:
            raise UsageError(
                f"{model.source}: the model lacks its control stream's code for ICALL 4\n"
                "help: write that code into the model, and take SIMULATION = NO out of $ESTIMATION"
            )
        parameters = parameter_vector(model)
        eta_factor, residual_factor = self.job.etas.factor(model), error_factor(model)
        shares = Shares(model, self.study).checked(parameters) if model.mixture else None
        size = max(1, BATCH_ROWS // max(1, self._sizes.max()))

        if random is not None:
            check_keeps_no_draws(model, self.study, self.draws.kept if self.draws else [])
            self.drawn_rows(model)

        def work() -> Iterator[tuple]:
            for first in tasks[::size]:
                numbers = np.arange(first, min(first + size, tasks.stop))
                chosen = subjects[numbers % len(subjects)]
                etas, errors = np.zeros((len(chosen), len(eta_factor))), None
                if random is not None:
                    etas = draw_normal(random.etas, len(chosen), eta_factor)
                    errors = draw_normal(random.errors, self._sizes[chosen].sum(), residual_factor)
                    if model.sample_column:
                        self._share(errors, chosen)
                own = random.outcomes.spawn(1)[0] if random and self.draws else None
                if shares is not None:
                    stream = random.classes if random else None
                    etas = with_classes(etas, draw_classes(stream, shares[chosen]))
                yield chosen, parameters, etas, errors, numbers, own

        return _in_order(self.solve, work(), 1 if len(tasks) <= size else threads)

    def _share(self, errors: Floats, subjects: Integers) -> None:
        """Give each row of a sample the first one's draw of the errors of `$SIGMA PER`."""
        places = row_positions(self.job.starts, subjects)
        firsts = np.arange(len(places)) + self._first_sharers[places] - places
        is_shared = [bool(block.per) for block in self.job.model.sigmas for _ in block.names]
        errors[:, is_shared] = errors[firsts][:, is_shared]

    @cached_property
    def _first_sharers(self) -> Integers:
        return first_sharers(self.job.model, self.study, self.job.wanted)

    def drawn_rows(self, model: Model) -> NDArray[np.bool_]:
        """The study's rows with a `LIKELIHOOD` that can be drawn, judged at eta = 0."""
        if self.draws is None:
            return np.zeros(len(self.study.records), bool)
        if self.draws.is_undecided:
            everyone = np.arange(len(self.study.ids))
            etas = np.zeros((len(everyone), self.job.etas.size))
            etas = with_classes(etas, commonest_classes(model, self.study))
            solution = self.engine.solve(everyone, parameter_vector(model), etas)
            values = self.engine.require(solution, everyone).jets[:, :, 0, 0]
            self.draws.find_whole_numbers(self._rows, self._by_output(values))
        return self.draws.lowest >= 0

    def _by_output(self, values: Floats) -> dict[Expr, Floats]:
        return {output: values[:, place] for output, place in self._places.items()}

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        errors: Floats | None = None,
        tasks: Integers | None = None,
        random: np.random.Generator | None = None,
    ) -> Batch:
        """Solve with the given etas and errors. A failure of the solver or of a guard is raised.

        The rows of a `Y ~` are drawn only if there is `random`.
        """
        marks = self.marker(subjects, parameters, etas) if self.marker else None
        solution = self.engine.solve(subjects, parameters, etas, errors=errors)
        self.engine.require(solution, subjects)
        values, starts = solution.jets[:, :, 0, 0], solution.starts
        rows = self._rows[row_positions(self.job.starts, subjects)]
        ipred, dv, extras, drawn = self.read(rows, values, errors, random)
        events = None
        if drawn and self.timer and random:
            events = self.timer.draw(subjects, parameters, etas, starts, rows, drawn, random)
        numbers = np.arange(len(subjects)) if tasks is None else tasks
        marks = np.zeros(len(rows), bool) if marks is None else marks
        return Batch(
            numbers, starts, rows, ipred, dv, extras, marks, subjects, parameters, etas, events
        )

    def read(
        self,
        rows: Integers,
        values: Floats,
        errors: Floats | None = None,
        random: np.random.Generator | None = None,
    ) -> tuple[Floats, Floats, Floats, Drawn | None]:
        """IPRED, DV, the extras and what `Y ~` drew, from the engine's outputs at these rows."""

        def columns(outputs: Iterable[Expr]) -> Floats:
            return values[:, [self._places[output] for output in outputs]]

        for guard in self.guards:
            guard.check(rows, columns(guard.outputs))
        model, drawn = self.job.model, None
        if self.draws:
            drawn = self.draws.draw(rows, self._by_output(values), errors, random)
        kinds = int(model.kind) if model.kind.is_Number else values[:, self._places[model.kind]]
        ipred = self._on_data_scale(values[:, self._places[MEAN]], kinds, rows, "the prediction")
        dv = self._on_data_scale(values[:, self._places[model.observation]], kinds, rows, "Y")
        if drawn:
            ipred = np.where(np.isnan(drawn.ipred), ipred, drawn.ipred)
            dv = np.where(np.isnan(drawn.dv), dv, drawn.dv)
        return ipred, dv, columns(self.extras), drawn

    def _on_data_scale(
        self, values: Floats, kinds: Floats | int, rows: Integers, name: str
    ) -> Floats:
        result, logged = values.copy(), np.equal(kinds, Kind.LOGNORMAL)
        if logged.any():
            with np.errstate(over="ignore"):
                np.exp(result, out=result, where=logged)
        has_no_y, wrong = np.equal(kinds, Kind.LOGLIKELIHOOD), ~np.isfinite(result)
        if wrong.any():
            for k in np.flatnonzero(wrong & ~has_no_y & self.study.observed[rows])[:1]:
                raise ModelError(
                    f"{self.job.model.source}: {name} is {result[k]} at {self.study.place(rows[k])}"
                    "\nhelp: look for a division by 0 or the LOG of a number that is not positive,"
                    " as before the first dose; a log-normal error is LOG(Y) = LOG(C) + ERR"
                )
            result[wrong] = np.nan
        if has_no_y.any():
            np.copyto(result, np.nan, where=has_no_y)
        return result


def simulate_observations(
    model: Model,
    study: Study,
    replicates: int,
    seed: int | None,
    *,
    engine: str = "native",
    threads: int | None = None,
    with_dropout: bool = False,
) -> Floats:
    """New values of DV, as replicates by the study's observed rows.

    They are on the data's scale, uncensored. An `EVENT`, or a row that cannot be drawn, is NaN.
    So is, `with_dropout`, a row after the simulated subject's terminal event.
    """
    subjects = np.arange(len(study.ids))
    simulator = Simulator(model, study, study.observed, engine=engine, times_events=with_dropout)
    tasks = range(replicates * len(subjects))
    batches = simulator.run(model, subjects, tasks, streams(seed), threads)
    values = [batch.dv_until_leaving(study) for batch in batches]
    return np.concatenate(values).reshape(replicates, -1)


def _in_order(
    solve: Callable[..., Batch], work: Iterable[tuple], threads: int | None
) -> Iterator[Batch]:
    """The results in order, with only a few held at a time."""
    threads = thread_count(threads)
    if threads == 1:
        yield from (solve(*arguments) for arguments in work)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Batch]] = deque()
        for arguments in work:
            pending.append(pool.submit(solve, *arguments))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
