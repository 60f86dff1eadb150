"""Results, saved as they arrive, so that the same command resumes a run that was interrupted.

The file has one JSON value a line: the run's settings, and then `[task, result, checksum]` for
each task. The checksum covers the settings too, so a line from another run counts as damaged.
"""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pkdsl.data import Study
from pkdsl.errors import UsageError
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike, check_folder, naming, new_file, new_folder
from pkdsl.output.swap import settle
from pkdsl.results.storage.checksums import checksum
from pkdsl.results.storage.ownership import JOURNAL, NEXT_JOURNAL, is_own, run_files
from pkdsl.version import VERSION

log = logging.getLogger("pkdsl")

_RESULTS = ("intervals.csv", "folds.csv", "candidates.csv")
"""Files that only a complete run has."""


class Journal:
    """Without a path, the results are kept in memory only."""

    def __init__(
        self, settings: dict[str, Any], path: Path | None = None, resumed: Path | None = None
    ) -> None:
        """Go on from the file `resumed`, by default that at `path`, if it has these settings."""
        self.settings, self.path = _as_stored(settings), path
        self.results: dict[str, Any] = {}
        self._run = checksum(self.settings)
        if path is None:
            return
        if _settings_in(resumed := resumed or path) == self.settings:
            self._read(resumed)
            log.info(f"Resuming from {resumed}")
        with new_file(path, force=True) as draft:  # drops a line that a kill cut short
            self._write(draft)

    def add(self, task: str, result: Any) -> None:
        self.results[task] = result
        if self.path:
            with naming(self.path), self.path.open("a") as file:
                file.write(self._entry(task, result))

    def _entry(self, task: str, result: Any) -> str:
        return _line([task, result, checksum([self._run, task, result])])

    def _write(self, path: Path) -> None:
        entries = (self._entry(*entry) for entry in self.results.items())
        path.write_text("".join([_line(self.settings), *entries]))

    def _read(self, path: Path) -> None:
        """A task whose line is damaged counts as not done."""
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                match json.loads(line):
                    case [str(task), result, own] if own == checksum([self._run, task, result]):
                        self.results[task] = result


class FolderJournal(Journal):
    """The journal of an output folder, in which the command will write files that match `names`.

    A folder that holds something must hold the same run, unless `force` allows another. Earlier
    results stay until this run's take their place, and its journal has another name until then.
    A `seed` of None among the settings becomes that of the run to resume, or else a new one.
    """

    def __init__(
        self,
        folder: PathLike | None,
        names: Sequence[str],
        settings: dict[str, Any],
        *,
        force: bool = False,
        inputs: Sequence[object] = (),
    ) -> None:
        self.folder = None if folder is None else Path(folder)
        self._names, self._inputs = (JOURNAL, NEXT_JOURNAL, *names), inputs
        self.replaces_results = False
        resumed = path = None
        if self.folder is not None:
            settle(self.folder)
            resumed = _to_resume(self.folder, settings, force)
            allowed = force or resumed is not None
            check_folder(self.folder, self._names, force=allowed, inputs=inputs, earlier=run_files)
            self.replaces_results = any(is_own(self.folder / name) for name in _RESULTS)
            path = self.folder / (NEXT_JOURNAL if self.replaces_results else JOURNAL)
        if settings.get("seed", 0) is None:
            stored = _settings_in(resumed) if resumed else {}
            settings = settings | {"seed": stored.get("seed", secrets.randbelow(2**31))}
        if path and not resumed:
            path.unlink(missing_ok=True)
        super().__init__(settings, path, resumed)

    def add(self, task: str, result: Any) -> None:
        self._check_still_own()
        super().add(task, result)

    @contextmanager
    def outcome(self, *, keep_journal: bool = True) -> Iterator[Path | None]:
        """A draft for the run's results, which replace any earlier ones. None without a folder."""
        if self.folder is None:
            yield None
            return
        self._check_still_own()
        with new_folder(
            self.folder, self._names, force=True, inputs=self._inputs, earlier=run_files
        ) as draft:
            yield draft
            if keep_journal:
                self._write(draft / JOURNAL)
            self._check_still_own()

    def _check_still_own(self) -> None:
        if self.folder and self.settings not in map(_settings_in, _journals(self.folder)):
            raise UsageError(
                f"another command has replaced this run in {self.folder}, or its fit: run it again,"
                " with another --out to keep both"
            )


def _journals(folder: Path) -> list[Path]:
    return [folder / NEXT_JOURNAL, folder / JOURNAL]


def _to_resume(folder: Path, settings: dict[str, Any], force: bool) -> Path | None:
    """With `force`, only a run that was interrupted on its way to replacing another."""
    journals = [path for path in _journals(folder)[: 1 if force else 2] if _settings_in(path)]
    causes = [_difference(_settings_in(path), _as_stored(settings)) for path in journals]
    if None in causes:
        return journals[causes.index(None)]
    if causes and not force:
        raise UsageError(
            f"{folder} holds another run ({causes[0]}): repeat that run's command to resume it,"
            " choose another --out, or start afresh with --force"
        )
    return None


def digest(model: Model, study: Study) -> str:
    """Tells one model with its data from another."""
    fields = (study.records[name] for name in study.records.dtype.names or ())
    arrays = (study.starts, study.values, study.occasions, study.observed, study.censored, *fields)
    numbers = [array.tolist() for array in (*arrays, study.dv, study.limit)]
    return hashlib.sha256(json.dumps([model.text, numbers]).encode()).hexdigest()


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    return json.loads(_line(settings | {"pkdsl": VERSION}))


def _line(value: Any) -> str:
    return json.dumps(value) + "\n"


def _settings_in(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or no journal."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        match json.loads(file.readline()):
            case {"pkdsl": _} as stored:
                return stored
    return {}


def _difference(stored: dict[str, Any], settings: dict[str, Any]) -> str | None:
    for name, value in settings.items():
        if stored.get(name) != value and (name, value) != ("seed", None):
            is_digest = name in ("fit", "forms", "strata")
            return f"it differs in its {name}" if is_digest else f"{name}: {stored.get(name)}"
    return None
