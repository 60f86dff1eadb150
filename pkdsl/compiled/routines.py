"""A compiler for routines that leaves all of LLVM's work to the function that Python calls.

numba would optimise each routine and make machine code of it, and do both again in each of its
callers, and theirs. That was most of the first run after installing.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unoptimised(JITCodeLibrary):
    """A routine's assembly as numba wrote it. It has no machine code, and so no address."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    @property
    def codegen(self) -> Any:
        return _Unplaced(self._codegen)

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """With all that it calls, each once."""
        routines, others = [self], []
        for routine in routines:
            for library in routine._linking_libraries:
                found = routines if isinstance(library, _Unoptimised) else others
                if library not in found:
                    found.append(library)
        module = self._final_module.clone()
        for routine in routines[1:]:
            module.link_in(routine._final_module, preserve=True)
        for library in others:
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"  # dropped once it is inlined everywhere
        return module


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
            self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
            _RESULTS[key] = super().compile_extra(function)
        return _RESULTS[key]._replace(metadata=None)  # in which numba notes each request's time
