"""`pkdsl fit --fix-from FIT`: an earlier fit's estimates, as fixed values of another model."""

import logging
from dataclasses import replace

from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import FitLike, read_fit
from pkdsl.language.edits.fixing import with_fixed
from pkdsl.model.ir import Block, Model, Theta
from pkdsl.model.parameters import covariance_matrix
from pkdsl.results.fit import Fit

log = logging.getLogger("pkdsl")


def with_values_from(given: FitLike, model: Model) -> tuple[Model, list[str]]:
    """The model with the parameters of the same names fixed, and what the user should know."""
    fit = read_fit(given)
    label = "the earlier fit" if isinstance(given, Fit) else str(given)
    earlier, names = fit.model, []
    if shared := {n.name.upper() for n in model.networks} & {
        n.name.upper() for n in earlier.networks
    }:
        raise UsageError(
            f"--fix-from cannot fix the weights of the network {min(shared)}\n"
            "help: put its predictions into the data, or replace it by a formula with pkdsl distill"
        )
    values = {theta.name.upper(): theta.value for theta in earlier.thetas}
    thetas = tuple(_theta(theta, values.get(theta.name.upper()), label) for theta in model.thetas)
    free = [t.name for t in model.thetas if t.name.upper() in values and not t.fixed]
    names += [t.name for t in model.thetas if t.name.upper() in values]
    groups = []
    for blocks, own in ((model.omegas, earlier.omegas), (model.sigmas, earlier.sigmas)):
        taken = [_block(block, own, label) for block in blocks]
        _check_covariances(blocks, own, label)
        names += [name for block in filter(None, taken) for name in block.names]
        free += [name for block in filter(None, taken) if not block.fixed for name in block.names]
        groups.append(tuple(new or old for new, old in zip(taken, blocks, strict=True)))
    if not names:
        raise UsageError(
            f"{model.source} has no parameter of {label}\n"
            "help: --fix-from matches parameters by their names"
        )
    log.info(f"Fixed at the estimates of {label}: {', '.join(names)}.")
    changed = replace(model, thetas=thetas, omegas=groups[0], sigmas=groups[1])
    is_doubtful = fit.result["estimated"] and not fit.converged
    notes = [f"the fixed values are from {label}, which did not converge"] * is_doubtful
    return with_fixed(changed, free), notes


def _theta(theta: Theta, value: float | None, label: str) -> Theta:
    if value is not None and not theta.lower <= value <= theta.upper:
        raise UsageError(
            f"{theta.name} is {value:g} in {label}, outside its bounds in this model,"
            f" {theta.lower:g} and {theta.upper:g}\nhelp: widen them, or give it another name"
        )
    return theta if value is None else replace(theta, value=value)


def _check_covariances(blocks: tuple[Block, ...], earlier: tuple[Block, ...], label: str) -> None:
    """Random effects that were correlated must not become independent unnoticed."""
    homes = {name.upper(): k for k, block in enumerate(blocks) for name in block.names}
    for block in earlier:
        for i, j in block.entries():
            pair = block.names[j], block.names[i]
            if block.rows[i][j] and len({homes.get(name.upper()) for name in pair} - {None}) > 1:
                raise UsageError(
                    f"{' and '.join(pair)} are correlated in {label}, but not in this model\n"
                    "help: declare them in one BLOCK"
                )


def _block(block: Block, earlier: tuple[Block, ...], label: str) -> Block | None:
    """The block with the earlier values, or None if it has no name in common with them."""
    places = {name.upper(): (b, k) for b in earlier for k, name in enumerate(b.names)}
    found = [places.get(name.upper()) for name in block.names]
    known = [place for place in found if place]
    if not known:
        return None
    if len(known) < len(found):
        new = ", ".join(n for n, place in zip(block.names, found, strict=True) if not place)
        raise UsageError(
            f"--fix-from cannot fix a part of a block, and {label} has no {new}\n"
            "help: give the new random effects a block of their own"
        )
    rows = tuple(
        tuple(float(covariance_matrix(a)[i, j]) if a is b else 0.0 for b, j in known[: row + 1])
        for row, (a, i) in enumerate(known)
    )
    if any(rows[i][j] for i, j in block.zeros):
        raise UsageError(f"a covariance that is fixed at 0 here is not 0 in {label}")
    return replace(block, rows=rows)
