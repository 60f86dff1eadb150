"""`pkdsl bootstrap`: refit to subjects drawn with replacement."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from pkdsl.data import Study, write_csv
from pkdsl.data.study import Columns
from pkdsl.engines.contract import Integers
from pkdsl.errors import DataError
from pkdsl.estimation import estimate
from pkdsl.model.parameters import parameter_vector
from pkdsl.output.files import new_file
from pkdsl.results.analyses import samples as tables
from pkdsl.results.analyses.intervals import intervals_checksum
from pkdsl.results.analyses.samples import (
    Samples,
    band_sheet,
    interval_sheet,
    sample_sheet,
    summary_statistics,
)
from pkdsl.results.fit import Fit
from pkdsl.tools.resampling.run import SamplingRun
from pkdsl.tools.runner import FitInputs, FolderJournal, Journal, Runner, attempt
from pkdsl.tools.sampling import FEW_SUBJECTS, write_samples

log = logging.getLogger("pkdsl")

BANDS = ("bands.csv", "bands.png")

ENOUGH_REFITS = 200
"""With fewer refits, fewer than five lie beyond each end of an interval."""

REFRESH_SECONDS = 2.0
"""How often `samples.csv` is brought up to date while the refits run."""


@dataclass(frozen=True, eq=False)
class _Resampling:
    inputs: FitInputs
    strata: list[Integers]
    seed: int


def run_bootstrap(run: SamplingRun, runner: Runner, stratify: str | None) -> Samples:
    fit, samples, warnings = run.fit, run.samples, run.warnings
    strata = _strata(fit.study, stratify, warnings)
    files = (*tables.FILES, *(BANDS if fit.model.networks else ()))
    with runner:
        journal = run.journal(files, strata=[s.tolist() for s in strata] if stratify else None)
        seed = journal.settings["seed"]
        shared = _Resampling(run.inputs, strata, seed)
        numbers = {str(number): number for number in range(1, samples + 1)}
        refresh = _refresher(fit, journal)
        refits = runner.map(_refit, shared, numbers, journal, "Refits", refresh)

    sheet = _sheet(fit, journal)
    sheets = {"samples": sheet, "intervals": _intervals(fit, sheet)}
    if fit.model.networks:
        vectors = [refit["values"] for refit in refits if refit["converged"]]
        sheets["bands"] = band_sheet(fit, vectors)
    failures = {name: r["message"] for name, r in zip(numbers, refits, strict=True) if r["message"]}
    converged = samples - len(failures)
    uninformed = dict(
        Counter(n for refit in refits if refit["converged"] for n in refit["uninformed"])
    )
    result = {
        "command": "bootstrap",
        "samples": samples,
        "converged": converged,
        "stratify": stratify,
        "seed": seed,
        "failures": failures,
        "uninformed": uninformed,
        "warnings": [
            *warnings,
            *_warnings(list(failures.values()), uninformed, samples),
            *_few_subjects_warning(strata),
        ],
        "checksum": intervals_checksum(fit, sheets["intervals"]),
    }
    title = f"Bootstrap: {converged} of {samples} refits converged (seed {seed})"
    with journal.outcome() as draft:
        return write_samples(fit, Samples(result, sheets, title), draft, files)


def resampled(strata: list[Integers], seed: int, sample: int) -> Integers:
    """A sample's subjects. Each sample has its own generator, so their order does not matter."""
    stream = np.random.default_rng([seed, sample])
    return np.sort(np.concatenate([stream.choice(stratum, len(stratum)) for stratum in strata]))


def _refit(shared: _Resampling, sample: int) -> dict[str, Any]:
    def work() -> dict[str, Any]:
        inputs = shared.inputs
        study = inputs.study.select(resampled(shared.strata, shared.seed, sample))
        found = estimate(inputs.model, study, inputs.options)
        return {
            "converged": bool(found.converged),
            "message": "" if found.converged else found.message,
            "ofv": found.ofv,
            "values": parameter_vector(found.model).tolist(),
            "uninformed": found.uninformed,
        }

    return attempt(work)


def _strata(study: Study, column: str | None, warnings: list[str]) -> list[Integers]:
    """The subjects of each stratum. A subject without observations is in none."""
    observed = np.flatnonzero(np.logical_or.reduceat(study.observed, study.starts[:-1]))
    if len(observed) < 2:
        raise DataError(
            f"{study.source}: a bootstrap resamples subjects, and only one has observations;"
            " use pkdsl sir"
        )
    if column is None:
        return [observed]
    cells, members = study.column(column), defaultdict(list)
    for subject in observed.tolist():
        members[_only_value(study, cells, subject, column)].append(subject)
    alone = sum(len(stratum) == 1 for stratum in members.values())
    cause = f"{alone} of {len(observed)} subjects share their {column} with no other"
    if 2 * alone > len(observed):
        raise DataError(
            f"{study.source}: {cause}, so the samples would hardly differ; stratify by a column"
            " that has a few groups"
        )
    warnings += [f"{cause}, and so are in every sample exactly once"] * bool(alone)
    return [np.array(stratum) for stratum in members.values()]


def _only_value(study: Study, cells: np.ndarray, subject: int, column: str) -> Any:
    rows = range(study.starts[subject], study.starts[subject + 1])
    given = [row for row in rows if cells[row] is not None and cells[row] == cells[row]]
    for row in given:
        if cells[row] != cells[given[0]]:
            raise DataError(
                f"{study.place(row)}: {column} changes within this subject, so it cannot stratify"
                " subjects; choose a column that has one value for each"
            )
    return cells[given[0]] if given else None


def _sheet(fit: Fit, journal: Journal) -> Columns:
    """`samples.csv`. A parameter about which a sample has no information is NaN in it."""
    places, rows = tables.estimated_places(fit), {}
    for number in sorted(map(int, journal.results)):
        row = rows[number] = dict(journal.results[str(number)])
        if blank := {places.get(name) for name in row.get("uninformed", ())}:
            row["values"] = [np.nan if k in blank else v for k, v in enumerate(row["values"])]
    return sample_sheet(fit, rows)


def _intervals(fit: Fit, samples: Columns) -> Columns:
    """Each parameter's interval comes from the converged samples that have a value for it."""
    intervals = interval_sheet(fit, samples)
    for k, column in enumerate(list(samples.values())[3:]):
        values = column[samples["converged"]]
        if np.isnan(values).any():
            for name, (figure,) in summary_statistics(values[~np.isnan(values), None]).items():
                intervals[name][k] = figure
    return intervals


def _refresher(fit: Fit, journal: FolderJournal) -> Callable[[], None]:
    folder = None if journal.replaces_results else journal.folder
    due = 0.0

    def refresh() -> None:
        nonlocal due
        if folder is not None and (began := monotonic()) >= due:
            # A spreadsheet may have the file open, which must not stop the refits.
            with suppress(PermissionError), new_file(folder / "samples.csv", force=True) as draft:
                write_csv(_sheet(fit, journal), draft)
            due = began + max(REFRESH_SECONDS, 50 * (monotonic() - began))

    return refresh


def _few_subjects_warning(strata: list[Integers]) -> list[str]:
    count = sum(map(len, strata))
    warning = f"with {count} subjects, a bootstrap's intervals are too narrow: see pkdsl sir"
    return [warning] * (count < FEW_SUBJECTS)


def _warnings(failures: list[str], uninformed: dict[str, int], samples: int) -> list[str]:
    warnings, converged = [], samples - len(failures)
    if failures:
        cause = Counter(failures).most_common(1)[0][0]
        warnings.append(
            f"{len(failures)} of {samples} refits did not converge; they are marked among the"
            f" samples, and left out of the intervals, which may be too narrow for it ({cause})"
        )
    warnings += [
        f"{count} of {converged} samples say nothing of {name}, and are left out of its interval;"
        " if it rests on a few subjects, --stratify by what sets them apart"
        for name, count in uninformed.items()
    ]
    if converged < ENOUGH_REFITS:
        warnings.append(f"{converged} refits are few for a 95% interval: 1,000 are usual")
    return warnings
