"""Compilers that leave all of LLVM's work on a routine to the entry point or callback above it.

numba would optimise each routine and make machine code of it, and do both again in each of its
callers, and theirs. That was most of the first run after installing.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unoptimised(JITCodeLibrary):
    """Takes in each function as numba wrote it."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._final_module.link_in(module)


class _Routine(_Unoptimised):
    """A routine's assembly. It has no machine code, and so no address."""

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    @property
    def codegen(self) -> Any:
        return _Unplaced(self._codegen)


class _Whole(_Unoptimised):
    """A function with each routine that it calls, directly or not, optimised together once."""

    def finalize(self) -> None:
        parts: list[Any] = [self]
        others: list[Any] = []
        for part in parts:
            for library in part._linking_libraries:
                found = parts if isinstance(library, _Routine) else others
                if library not in found:
                    found.append(library)
        own = {function.name for function in self.get_defined_functions()}
        for part in parts[1:]:
            self._final_module.link_in(part._final_module, preserve=True)
        for function in self.get_defined_functions():
            if function.name not in own:
                function.linkage = "internal"
        self._linking_libraries = others
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Without numba's first round, which is for reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Unplaced:
    """A code generator, for code that is not in memory and has no variable to set."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


_RESULTS: dict[Any, Any] = {}
"""numba asks for a routine again for each set of options that its callers have."""


class RoutineCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        key = function, tuple(self.state.args)
        if key not in _RESULTS:
            self.state.library = _Routine(self.state.targetctx.codegen(), function.__qualname__)
            _RESULTS[key] = super().compile_extra(function)
        return _RESULTS[key]._replace(metadata=None)  # in which numba notes each request's time


class WholeCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
