"""Goes round the steps until nothing changes, and until the winner has stood a full fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pkdsl.errors import ModelError, PkdslError
from pkdsl.estimation import Options, estimate
from pkdsl.estimation.contract import StopReason
from pkdsl.model.parameters import covariance_matrix, named_parameters
from pkdsl.output.messages import show_progress
from pkdsl.results.assembly import assemble
from pkdsl.results.fit import Fit
from pkdsl.tools.search.fitting import Result, Shared
from pkdsl.tools.search.ledger import Candidate, Ledger
from pkdsl.tools.search.structures import Values

Step = Callable[[Ledger, Candidate], Candidate]

MOST_FULL_FITS = 12

SINGULAR = 1e-3
"""A block is on its bound if its correlation matrix has an eigenvalue below this."""


def round_and_round(ledger: Ledger, steps: Sequence[Step], current: Candidate) -> Candidate:
    """Every move lowers the cost, so this ends."""
    idle, turn = 0, 0
    while idle < len(steps):
        found = steps[turn % len(steps)](ledger, current)
        idle, turn, current = idle + 1 if found is current else 1, turn + 1, found
    return current


def winner(
    ledger: Ledger,
    steps: Sequence[Step],
    current: Candidate,
    options: Options,
    notes: Sequence[str],
) -> tuple[Candidate, Fit]:
    """The best usable candidate with its full fit or, if there is none, the best of any."""
    fits: dict[Candidate, Fit] = {}
    for _ in range(MOST_FULL_FITS):
        current = round_and_round(ledger, steps, current)
        usable = [c for c in ledger.known.values() if ledger.is_usable(c)]
        if usable and not ledger.is_usable(current):
            ledger.is_strict = True
            current = round_and_round(ledger, steps, ledger.move_to(min(usable, key=ledger.cost)))
        elif (best := ledger.best(current, usable)) is not current:
            current = round_and_round(ledger, steps, best)
        if current in fits:
            break
        quick = current.ofv
        if fit := in_full(ledger, current, options, notes):
            fits[current] = fit
        if fit and ledger.is_usable(current) and abs(current.ofv - quick) < 1:
            break
    if not fits:
        raise ModelError(
            f"no candidate could be fitted in full; the best {current.result['message']}"
        )
    best = min(
        fits, key=lambda c: (not ledger.is_usable(c), not fits[c].converged, ledger.merit(c))
    )
    return ledger.move_to(best), fits[best]


def in_full(
    ledger: Ledger, candidate: Candidate, options: Options, notes: Sequence[str]
) -> Fit | None:
    """As `pkdsl fit` does it, with other optima and standard errors. It becomes the result."""
    show_progress(f"Candidate {candidate.number} in full")
    try:
        fit = full_fit(ledger.shared, candidate.result["text"], options, notes)
    except PkdslError as error:
        candidate.result = candidate.result | {"converged": False, "message": f"failed: {error}"}
        return None
    candidate.result = candidate.result | result_of(fit)
    return fit


def full_fit(
    shared: Shared,
    text: str,
    options: Options,
    notes: Sequence[str] = (),
    values: Values | None = None,
) -> Fit:
    model, study = shared.opened(text, values or {})
    found = estimate(replace(model, source="best/model.pkm"), study, options)
    if found.stop_reason is StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return assemble(found, study, options, notes)


def result_of(fit: Fit) -> Result:
    named = named_parameters(fit.model)
    is_pooled = fit.method == "POOLED"
    free = [p for p in named if not (p.fixed or (is_pooled and p.group == "omega"))]
    faults = [p.name for p in free if fit.result[p.group][p.name]["se"] is None]
    for block in (block for block in fit.model.omegas if block.names[1:] and not block.fixed):
        matrix = covariance_matrix(block)
        if (
            not is_pooled
            and np.linalg.eigvalsh(matrix - SINGULAR * np.diag(matrix.diagonal()))[0] <= 0
        ):
            faults += [name for name in block.names if name not in faults]
    causes = [text for text in fit.warnings if any(name in text for name in faults)]
    return {
        "converged": fit.converged,
        "message": fit.message,
        "ofv": fit.ofv,
        "bic": fit.bic if math.isfinite(fit.bic) else math.inf,
        "parameters": fit.result["parameters"],
        "values": {p.name: p.value for p in named},
        "text": fit.model.text,
        "faults": faults,
        "remark": next(iter(causes), f"{', '.join(faults)} are on a bound" * bool(faults)),
    }
