"""Kernels as machine code, kept in memory and on disk so that a second run compiles nothing."""

import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from sympy import Basic, Expr

import pkdsl.model
from pkdsl.compiled import fingerprint
from pkdsl.model.ir import Model

_GENERATORS = (
    Path(__file__).parent,
    Path(__file__).parents[1] / "tables.py",
    Path(__file__).parents[1] / "events" / "plan.py",
    Path(pkdsl.model.__file__).parent,
)
"""The code that a kernel depends on, beside its model."""

_LLVM = threading.Lock()
"""LLVM's context must not be used from two threads at once."""


@dataclass(frozen=True, eq=False)
class Kernel:
    facts: dict[str, Any]
    addresses: dict[str, int]
    owner: llvm.ExecutionEngine
    """The code lives as long as this does."""


@dataclass(frozen=True)
class _Request:
    structure: tuple[Any, ...]
    processor: tuple[str, str]
    model: Model = field(compare=False)
    outputs: tuple[Expr, ...]
    derivatives: bool
    infusions: bool


def kernel_for(model: Model, outputs: Sequence[Expr], derivatives: bool, infusions: bool) -> Kernel:
    with _LLVM:
        request = _Request(
            _structure(model), processor(), model, tuple(outputs), derivatives, infusions
        )
        return _kernel(request)


def cache_folder() -> Path:
    if folder := os.environ.get("PKDSL_CACHE"):
        return Path(folder)
    from platformdirs import user_cache_path

    return user_cache_path("pkdsl")


@cache
def processor() -> tuple[str, str]:
    """The name and features of the processor to compile for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _structure(model: Model) -> tuple[Any, ...]:
    """All that the code depends on: no label or comment, and of an estimate only its sign."""
    return (
        tuple((c.name, c.carry) for c in model.columns),
        model.compartments,
        model.mixture and model.mixture.name,
        tuple(
            (r.source, r.target, r.bolus, r.fraction, r.lag, r.rate, r.duration)
            for r in model.routes
        ),
        tuple((theta.name, theta.value < 0) for theta in model.thetas),
        tuple((block.names, block.per) for block in model.omegas),
        tuple(block.names for block in model.sigmas),
        tuple((assignment.target, assignment.value) for assignment in model.code),
        (model.initial, model.rates, model.observation),
        tuple((n.name, n.widths, n.activation, n.negative, n.bias) for n in model.networks),
        tuple(
            (n.weights.sign, n.weights.averages_infusions) if n.weights else (0, False)
            for n in model.networks
        ),
    )


def _spelled(part: Any) -> Any:
    """Nested lists with every digit of every number, which SymPy's printers do not give."""
    if isinstance(part, tuple):
        return [_spelled(item) for item in part]
    if not isinstance(part, Basic):
        return part
    if part.args:
        return [type(part).__name__, _spelled(part.args)]
    return [type(part).__name__, part.name if part.is_Symbol else repr(float(part))]


@lru_cache(maxsize=128)
def _kernel(request: _Request) -> Kernel:
    name, features = request.processor
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(name, features, opt=1, codemodel="jitdefault", jit=True)
    made_by = fingerprint(*_GENERATORS)
    what = request.structure, request.outputs, request.derivatives, request.infusions
    key = _spelled((what, request.processor, machine.triple, llvm.llvm_version_info, made_by))
    path = cache_folder() / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.kernel"
    content = _read(path)
    if content is None:
        from pkdsl.engines.native.kernel import generate

        text, facts = generate(
            request.model, request.outputs, request.derivatives, request.infusions
        )
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        content = json.dumps(facts).encode() + b"\n" + machine.emit_object(module)
        _write(path, content)
    header, _, code = content.partition(b"\n")
    facts = json.loads(header)
    owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    owner.add_object_file(llvm.ObjectFileRef.from_data(code))
    owner.finalize_object()
    return Kernel(
        facts, {name: owner.get_function_address(name) for name in facts["functions"]}, owner
    )


def _read(path: Path) -> bytes | None:
    """A file's content, unless it is missing or damaged: damaged code would crash, or mislead."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if _checksum(path, stored[32:]) == stored[:32]:
            return stored[32:]
    return None


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all. Without a writable folder, every run compiles."""
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(path, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    """Of the name too, so that one model's kernel never passes for another's."""
    return hashlib.sha256(path.name.encode() + content).digest()
