"""`$ESTIMATION` and `$COVARIANCE`."""

from pkdsl.language.syntax import tree
from pkdsl.model import methods
from pkdsl.model.methods import Method
from pkdsl.nonmem.export.code.layout import record
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.export.model.observations import Observations

_SAMPLING = "METHOD=IMP ISAMPLE=1000 NITER=200 CTYPE=3 RANMETHOD=3S2P"
_EVALUATION = "METHOD=IMP EONLY=1 ISAMPLE=3000 NITER=10 RANMETHOD=3S2P"
_STEPS = {
    methods.FO: ["METHOD=0 POSTHOC"],
    methods.FOCE: ["METHOD=1"],
    methods.FOCEI: ["METHOD=1"],
    methods.LAPLACE: ["METHOD=1"],
    methods.POOLED: ["METHOD=0"],
    methods.QUADRATURE: [_SAMPLING],
    methods.IMP: [_SAMPLING],
    methods.SAEM: [
        "METHOD=SAEM NBURN=2000 NITER=1000 ISAMPLE=2 CTYPE=3",
        f"{_EVALUATION} MAPITER=0",
    ],
    methods.NUTS: ["METHOD=NUTS AUTO=1 NITER=2000"],
}


def estimation_records(
    draft: Draft, steps: list[Method], observations: Observations, *, has_priors: bool
) -> list[str]:
    settings, last = draft.model.settings, steps[-1]
    texts = [(method, text) for method in steps for text in _STEPS[method]]
    if settings.eonly and len(steps) > 1 and last.is_exact:
        texts = texts[:-1] + [(last, _EVALUATION)] * (steps[-2] is not methods.SAEM)
    if settings.maxeval == 0:
        texts = [(last, _EVALUATION if last.is_exact else _STEPS[last][0])]
    if settings.eonly and len(steps) > 1:
        draft.obstacles.append("EONLY: export the model with the method that estimates")
    if methods.QUADRATURE in steps:
        draft.notes.append(
            "NONMEM has no quadrature: IMP estimates the same likelihood, with noise"
        )
    for name in (method.name for method in steps if method.needs_normal_rows):
        what = f"{name} for a censored row or a likelihood, which need LAPLACE"
        draft.refuse(what, draft.study.observed & ~observations.is_normal)
    uses_phi = any(tree.is_call(n, "PHI") for s in draft.statements for n in tree.nodes(s))
    lines = []
    for method, text in texts:
        options = (
            ["METHOD=1"] if observations.has_likelihoods and "METHOD=0" in text else text.split()
        )
        interaction = settings.interaction if method.interaction is None else method.interaction
        options += ["LAPLACIAN"] * (method is methods.LAPLACE or observations.has_likelihoods)
        if observations.is_all_likelihood:
            options.append("-2LL")
        elif interaction:
            options.append("INTERACTION")
        if method.is_exact:
            options.append(f"SEED={(settings.seed or 0) % 2**31 or 11456}")
        else:
            options += ["NUMERICAL", "SLOW"] * uses_phi
            options.append(f"MAXEVAL={9999 if settings.maxeval is None else settings.maxeval}")
        is_conditional = method.has_etas and not method.is_linearised
        options += ["MCETA=10"] * (is_conditional and settings.modes == "BEST")
        options += ["ETASTYPE=1"] * (is_conditional and settings.shrinkage == "INFORMED")
        options += ["LNTWOPI"] * settings.lntwopi
        lines += record("ESTIMATION", [*options, "NSIG=3", "SIGL=9", "NOABORT", "PRINT=10"])
    matrix = "R" if has_priors or last.is_exact else settings.covariance
    if settings.covariance != "NONE" and not last.is_sampled:
        lines += record("COVARIANCE", ["PRINT=E", *[f"MATRIX={matrix}"] * (matrix != "SANDWICH")])
    return lines
