"""How the project compiles its fixed numerical code with numba, and keeps it on disk."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
from numba.core import event, sigutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.serialize import dumps
from numba.extending import register_jitable

from pkdsl.compiled.ahead import note_missing
from pkdsl.compiled.routines import RoutineCompiler, WholeCompiler
from pkdsl.output.messages import log, show_progress

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},  # anything more would break the tests for NaN
    "_nrt": False,  # nothing allocates, so arrays need no reference counts
}
_ROUTINE_OPTIONS = OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": RoutineCompiler}


def routine(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return register_jitable(forceinline=False, **_ROUTINE_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A routine that is always inlined."""
    return register_jitable(forceinline=True, **_ROUTINE_OPTIONS)(function)


def entry_point(*sources: Path) -> Callable[[Function], Function]:
    """Compile a function that Python calls, without the GIL.

    numba's cache watches only the function's own file, so the function is named after the contents
    of `sources`: the other files and folders that its routines come from.
    """

    def decorate(function: Any) -> Any:
        _name_after(function, sources)
        options: dict[str, Any] = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
        compiled = numba.njit(function, pipeline_class=WholeCompiler, **options)
        _keep_on_disk(compiled, function)
        return compiled

    return decorate


def callback(signature: Any, *sources: Path) -> Callable[[Callable[..., Any]], Any]:
    """A function for machine code to call. It is compiled when its `address` is first asked for,
    so a model pays only for those that it needs."""

    def decorate(function: Callable[..., Any]) -> Any:
        _name_after(function, sources)
        compiled = _Callback(
            function, sigutils.normalize_signature(signature), {}, dict(OPTIONS), WholeCompiler
        )
        _keep_on_disk(compiled, function)
        return compiled

    return decorate


class _Callback(CFunc):
    _wrapper_address: Any

    @property
    def is_compiled(self) -> bool:
        return self._wrapper_address is not None

    @property
    def address(self) -> int:
        if not self.is_compiled:
            self.compile()
        return self._wrapper_address


def _name_after(function: Callable[..., Any], sources: tuple[Path, ...]) -> None:
    function.__qualname__ += f"_{fingerprint(*sources)[:12]}"


def _keep_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """What numba's `cache=True` does, with files that are checked."""
    with suppress(RuntimeError):  # no folder can be written to
        kept = _QuickCache(function)
        stamp = kept._impl.locator.get_source_stamp()
        kept._cache_file = _CheckedFiles(kept.cache_path, kept._impl.filename_base, stamp)
        compiled._cache = kept


class _QuickCache(FunctionCache):
    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """This package decides how code is compiled and stored."""
        return super()._index_key(sig, codegen), fingerprint(Path(__file__).parent)

    def save_overload(self, sig: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            with suppress(OSError):
                self._impl.locator.ensure_cache_path()
            names = [function.name for function in compiled.library.get_defined_functions()]
            stored = names, self._impl.reduce(compiled)
            self._cache_file.save(self._index_key(sig, compiled.codegen), stored)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba would first import all that its compiler needs, SciPy's linear algebra included,
        which is a fifth of a short command. Finished code that allocates nothing needs none of it.

        It would also parse the bitcode for the names in it. Only compiling a caller needs the rest.
        """
        codegen = target_context.codegen()
        stored = self._cache_file.load(self._index_key(sig, codegen))
        if stored is None:
            return None
        names, ((title, kind, (machine_code, bitcode)), *rest) = stored
        codegen._engine._defined_symbols.update(names)
        library = title, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        loaded = self._impl.rebuild(target_context, (library, *rest))
        loaded.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
        return loaded


class _CheckedFiles(IndexDataCacheFile):
    """numba runs whatever its cache holds. Here an entry that is damaged counts as missing.

    Each holds its own key, since two processes that compile at once can give theirs one file name.
    Unpickling damaged bytes can raise any exception.
    """

    def save(self, key: Any, data: Any) -> None:
        content = dumps((key, data))
        with suppress(OSError):  # on a full disk, the next run compiles again
            super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, content = super().load(key)
            if hashlib.sha256(content).digest() == digest:
                stored_key, data = pickle.loads(content)
                if stored_key == key:
                    return data
        note_missing()
        return None

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):
            index = super()._load_index()
            names = {self._data_name(number + 1) for number in range(len(index))}
            return {key: name for key, name in index.items() if name in names}
        return {}


@cache
def fingerprint(*sources: Path) -> str:
    """A digest of Python files, and of all those below folders."""
    files = [f for s in sources for f in (sorted(s.rglob("*.py")) if s.is_dir() else [s])]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _FirstUse(event.Listener):
    """Says why the first run after installing waits, and how far it is."""

    count = 0

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].__module__.startswith("pkdsl."):
            if not self.count:
                log.warning(
                    "compiling the solver for this processor: each part once, when first needed"
                )
            self.count += 1
            show_progress(f"Compiling the solver: part {self.count}")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _FirstUse())
