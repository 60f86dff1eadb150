"""Output that appears whole or not at all, and never at the cost of the user's files.

`check_file` and `check_folder` refuse a target before long work starts. `new_file` and `new_folder`
give a hidden draft beside the target, which takes its place only if the `with` block ends well.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pkdsl.errors import UsageError
from pkdsl.output.swap import HIDDEN, exclusive, files_in, flush, settle, swap

log = logging.getLogger("pkdsl")

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Earlier:
    """The files that pkdsl wrote in a folder before, which `force` may replace."""

    files: frozenset[Path] = frozenset()
    edited: frozenset[Path] = frozenset()
    """Those among them that were changed since, and so are kept under another name."""

    def __or__(self, other: "Earlier") -> "Earlier":
        return Earlier(self.files | other.files, self.edited | other.edited)


Finder = Callable[[Path], Earlier]


class FolderTaken(UsageError):
    """The folder holds something, and `force` was not given."""


class NextFree(os.PathLike[str]):
    """For `theo.pkm`, the first of `theo.fit1`, `theo.fit2`, ... that does not exist yet."""

    def __init__(self, model: PathLike) -> None:
        given = Path(model)
        self._model = given if given.name not in ("", "..") else given.resolve() / "model"
        self.advance()

    def advance(self) -> None:
        """Choose again, because another command took the folder."""
        candidates = (self._model.with_suffix(f".fit{number}") for number in count(1))
        self._path = next(path for path in candidates if not os.path.lexists(path))

    def __fspath__(self) -> str:
        return str(self._path)


def check_file(path: PathLike, *, force: bool = False, inputs: Sequence[object] = ()) -> None:
    """Refuse a file that cannot be written, holds something, or is among the inputs.

    `inputs` are the command's arguments as given: those that are not paths are passed over.
    """
    target = Path(path)
    if target.exists() and not target.is_file():
        raise UsageError(f"{target} is not a plain file: give the name of a file to write")
    _check_writable(target, _resolved(target).parent)
    settle(_resolved(target).parent)
    if target.exists():
        _check_not_input(target, inputs)
        if target.stat().st_size and not force:
            raise UsageError(f"{target} exists: choose another name, or replace it with --force")


def check_folder(
    path: PathLike,
    names: Sequence[str],
    *,
    force: bool = False,
    inputs: Sequence[object] = (),
    earlier: Finder | None = None,
) -> None:
    """Refuse a folder that cannot be written, holds something, or would lose a file of the user's.

    `names` are glob patterns, relative to the folder, of every file that the command may write.
    `earlier` finds what pkdsl wrote there before; without it, that is whatever matches `names`.
    """
    target = Path(path)
    _check_writable(target, _resolved(target))
    if target.exists():
        settle(target)
        _to_replace(target, names, None, force, inputs, earlier)


@contextmanager
def new_file(
    path: PathLike, *, force: bool = False, inputs: Sequence[object] = ()
) -> Iterator[Path]:
    """A path to write to, with the target's name. Missing folders are made."""
    with new_files([path], force=force, inputs=inputs) as (draft,):
        yield draft


@contextmanager
def new_files(
    paths: Sequence[PathLike], *, force: bool = False, inputs: Sequence[object] = ()
) -> Iterator[list[Path]]:
    """As `new_file`, for files that belong together. Those of one folder arrive all or none."""

    def check() -> None:
        for path in paths:
            check_file(path, force=force, inputs=inputs)

    check()
    targets = [_resolved(Path(path)) for path in paths]
    if len(set(targets)) < len(targets):
        raise UsageError(f"{' and '.join(map(str, paths))} are one file: give each its own name")
    with ExitStack() as stack:
        drafts = [
            stack.enter_context(_scratch(t.parent)) / Path(p).name
            for p, t in zip(paths, targets, strict=True)
        ]
        stack.enter_context(naming(" and ".join(map(str, paths))))
        yield drafts
        check()
        for folder in dict.fromkeys(target.parent for target in targets):
            pairs = zip(targets, drafts, strict=True)
            _place(folder, {target: draft for target, draft in pairs if target.parent == folder})


@contextmanager
def new_folder(
    path: PathLike,
    names: Sequence[str],
    *,
    force: bool = False,
    inputs: Sequence[object] = (),
    earlier: Finder | None = None,
) -> Iterator[Path]:
    """An empty folder to write into. The arguments are those of `check_folder`.

    With `force`, what pkdsl wrote there before is replaced or, if it was not written this time,
    removed as stale. All the other files stay.
    """
    check_folder(path, names, force=force, inputs=inputs, earlier=earlier)
    shown, target = Path(path), _resolved(Path(path))
    with _scratch(target) as scratch, naming(shown):
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        if _renamed_if_free(draft, target):
            return
        with exclusive(target):
            old = _to_replace(shown, names, files_in(draft), force, inputs, earlier)
            kept = {file: _keep(file, shown, draft) for file in sorted(old.edited)}
            swap(shown, old.files, draft)
    for file, copy in kept.items():
        log.warning(f"{file} may hold your edits, and is kept as {copy}")


@contextmanager
def naming(place: object) -> Iterator[None]:
    """A failed write names no file, or only the hidden draft. This gives it the user's name."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and HIDDEN not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, str(place)) from error


def matches(folder: Path, names: Iterable[str]) -> frozenset[Path]:
    return frozenset(path for name in names for path in folder.glob(name))


def _to_replace(
    folder: Path,
    patterns: Sequence[str],
    written: Sequence[Path] | None,
    force: bool,
    inputs: Sequence[object],
    earlier: Finder | None,
) -> Earlier:
    """The files to remove to make room for `written` or, if that is None, for `patterns`."""
    found = earlier(folder) if earlier else Earlier(matches(folder, patterns))
    wanted = matches(folder, patterns) if written is None else {folder / name for name in written}
    in_the_way = {path for path in wanted if os.path.lexists(path)}
    for old in sorted(in_the_way | found.files):
        _check_not_input(old, inputs)
        if old.is_dir():
            raise UsageError(f"{old} is a folder where a file must go: choose another --out")
    if not force and any(not entry.name.startswith(HIDDEN) for entry in folder.iterdir()):
        raise FolderTaken(
            f"{folder} was filled meanwhile: choose another folder"
            if written is not None
            else f"{folder} is not empty: choose another folder, or use --force"
        )
    for old in sorted(in_the_way - found.files):
        if old.is_symlink() or old.stat().st_size:
            raise UsageError(
                f"{old} is not this command's earlier output, so even --force does not replace it:"
                " move it, or choose another --out"
            )
    return found | Earlier(frozenset(in_the_way))


def _keep(file: Path, folder: Path, draft: Path) -> Path:
    """Add a copy of an edited file to the draft, under a name that is free."""
    marks = (f".edited{number if number > 1 else ''}" for number in count(1))
    copy = next(p for mark in marks if not os.path.lexists(p := file.with_stem(file.stem + mark)))
    drafted = draft / copy.relative_to(folder)
    drafted.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, drafted)
    return copy


def _renamed_if_free(draft: Path, target: Path) -> bool:
    """Rename the draft to a target that does not exist. Another command may get there first."""
    if target.exists():
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.rename(target)
    except OSError:
        if not target.exists():
            raise
        return False
    return True


def _place(folder: Path, drafts: dict[Path, Path]) -> None:
    """Move each draft to its target in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if len(drafts) == 1:
        ((target, draft),) = drafts.items()
        if target.exists():
            flush(draft)
        draft.replace(target)
        return
    with _scratch(folder) as together, exclusive(folder):
        for target, draft in drafts.items():
            draft.rename(together / target.name)
        swap(folder, filter(Path.exists, drafts), together)


def _resolved(path: Path) -> Path:
    try:
        return path.resolve()
    except RuntimeError:
        raise UsageError(f"cannot write {path}: its links form a loop") from None


def _nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _check_writable(target: Path, folder: Path) -> None:
    place = _nearest_existing(folder)
    if not place.is_dir():
        raise UsageError(f"cannot write {target}: {place} is a file, not a folder")
    if not os.access(place, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write {target}: no permission to write in {place}")


def _check_not_input(target: Path, inputs: Sequence[object]) -> None:
    paths = (Path(given) for given in inputs if isinstance(given, str | os.PathLike))
    if target.exists() and any(path.exists() and target.samefile(path) for path in paths):
        raise UsageError(f"{target} is an input, and is never replaced: choose another --out")


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same file system. It inherits its parent's permissions, and passes
    them on to the output, as one from `tempfile` would not."""
    scratch = _nearest_existing(folder) / f"{HIDDEN}{os.urandom(8).hex()}"
    with naming(folder):
        scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
