"""Several files of a folder exchanged for new ones: all of them, or none.

No system call does that. So the old files first move into a hidden folder, and then the new ones
move out of it. The name under which the new ones lie there says which step is under way, so that
the next command can undo the first, or finish the second, if this one is killed.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HIDDEN = ".pkdsl-"
"""How the names of drafts and locks begin."""

_SWAP, _LOCK = f"{HIDDEN}swap", f"{HIDDEN}lock"
_OLD, _WAITING, _ARRIVING = "old", "waiting", "arriving"


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """No other command exchanges this folder's files meanwhile, and none is left half done."""
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        try:
            _settle(folder)
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()


def settle(folder: Path) -> None:
    """Wait for an exchange that is under way, or put right one whose command was killed."""
    if (folder / _SWAP).is_dir():
        with exclusive(folder):
            pass


def swap(folder: Path, old: Iterable[Path], draft: Path) -> None:
    """Remove the `old` files, and move in those of `draft`. The caller holds `exclusive`."""
    hidden, leaving, coming = folder / _SWAP, [p.relative_to(folder) for p in old], files_in(draft)
    for name in coming:
        flush(draft / name)
    try:
        hidden.mkdir()
        draft.rename(hidden / _WAITING)
        _move(leaving, folder, hidden / _OLD)
        (hidden / _WAITING).rename(hidden / _ARRIVING)
        _move(coming, hidden / _ARRIVING, folder)
    except BaseException:
        with suppress(OSError):  # what cannot be undone now is left to the next command
            if (hidden / _ARRIVING).exists():
                arrived = set(coming).difference(files_in(hidden / _ARRIVING))
                _move(arrived, folder, hidden / _ARRIVING)
                (hidden / _ARRIVING).rename(hidden / _WAITING)
            _settle(folder)
        raise
    _settle(folder)


def files_in(folder: Path) -> list[Path]:
    """At any depth, relative to the folder. A link counts as a file."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder) for path in found)


def flush(file: Path) -> None:
    """Before a file replaces another, it must be on the disk, or a power cut would lose both."""
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())


def _settle(folder: Path) -> None:
    hidden = folder / _SWAP
    if not hidden.is_dir() or hidden.is_symlink():
        return
    gone = files_in(hidden / _OLD)
    source = hidden / (_OLD if (hidden / _WAITING).exists() else _ARRIVING)
    _move([name for name in files_in(source) if not os.path.lexists(folder / name)], source, folder)
    for emptied in sorted({p for name in gone for p in name.parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / emptied).rmdir()
    shutil.rmtree(hidden, ignore_errors=True)


def _move(names: Iterable[Path], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)
