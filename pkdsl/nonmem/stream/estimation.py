"""`$ESTIMATION` and `$COVARIANCE`, as the settings of a `.pkm` file."""

import re
from copy import deepcopy
from dataclasses import dataclass, field

from pkdsl.errors import UsageError
from pkdsl.model.methods import (
    FO,
    FOCE,
    FOCEI,
    IMP,
    LAPLACE,
    METHODS,
    NUTS,
    POOLED,
    SAEM,
    Method,
    steps,
)
from pkdsl.nonmem.stream.listing import number_of
from pkdsl.nonmem.stream.options import Item, Option, note_unused, read_options, record_options
from pkdsl.nonmem.stream.records import Stream

_SWITCHES = {
    "INTERACTION": ("interaction", True),
    "NOINTERACTION": ("interaction", False),
    "LAPLACIAN": ("laplace", True),
    "LAPLACE": ("laplace", True),
    "NOLAPLACIAN": ("laplace", False),
    "NOLAPLACE": ("laplace", False),
    "PREDICTION": ("flag", 0),
    "LIKELIHOOD": ("flag", 1),
    "-2LL": ("flag", 2),
    "-2LOGLIKELIHOOD": ("flag", 2),
    "-2LLIKELIHOOD": ("flag", 2),
    "CENTERING": ("centering", True),
    "NOCENTERING": ("centering", False),
    "FO": ("first_order", True),
    "NOFO": ("first_order", False),
    "STIELTJES": ("stieltjes", True),
    "LNTWOPI": ("lntwopi", True),
    "OMITTED": ("omitted", True),
}
_COUNTS = ("MAXEVALS", "MCETA", "ETASTYPE", "ETADER", "FNLETA", "NOCOV", "EONLY", "NOPRIOR")
_LENGTHS = ("NITERATIONS", "NBURN")
_OF_PRIORS = ("OLKJDF", "SLKJDF", "TTDF", "WISHTYPE", "TPU")
"""Above 0, each makes a prior another distribution than NWPRI's."""
_CLASSICAL = ("0", "1", "HYBRID")
_EXACT = {"IMP": IMP, "IMPMAP": IMP, "DIRECT": IMP, "SAEM": SAEM, "BAYES": NUTS, "NUTS": NUTS}
_EXPECTATIONS = ("ITS", *_EXACT)
"""The methods for which NM-TRAN supplies INTERACTION."""
_SPELLINGS = {"ZERO": "0", "CONDITIONAL": "1", "IMPORTANCE": "IMP", "ITERATIVE": "ITS"}
_SPELLINGS |= {name: name for name in ("IMPMAP", "HYBRID", "CHAIN", *_EXPECTATIONS)}
_WITHOUT_EFFECT = """
    ABORT NOABORT NOHABORT ATOL AUTO BAYES_PHI_STORE BIONLY BOOTDATA CALPHA CINTERVAL CITERATIONS
    CLOCKSEED CNSAMPLE CONSTRAIN CTYPE DELIM DERCONT DF DFS ETABARCHECK NOETABARCHECK ETASAMPLES
    FAST FILE FORMAT FPARAFILE GRD GRDQ GRID IACCEPTL IKAPPA ISAMPEND ISAMPLE_M1A ISAMPLE_M1B
    ISAMPLE_M2 ISAMPLE_M3 ISCALE_MAX ISCALE_MIN KAPPA KNUTHSUMOFF LEVCENTER LEVOBJTYPE LEVWT MADAPT
    MAPCOV MAPINTER MAPITERS MASSRESET MSFO MUM NBURN NITERATIONS NOLABEL NONINFETA NOPRIOR NOSUB
    NOTITLE NSAMPLES NUMDER NUMERICAL NONUMERICAL OACCEPT OLKJDF OLNTWOPI OPTMAP ORDER OSAMPLE_M1
    OSAMPLE_M2 OSAMPLE_M3 OVARF PACCEPT PARAFILE PARAFPRINT PHITYPE POSTHOC NOPOSTHOC PRINT PRIORC
    PSAMPLE_M1 PSAMPLE_M2 PSAMPLE_M3 PSCALE_MAX PSCALE_MIN RANMETHOD REPEAT1 REPEAT2 NOREPEAT1
    NOREPEAT2 SADDLE_HESS SADDLE_RESET SEED SELECT SIGDIGITS NSIGDIGITS SIGLO SLKJDF SLOW NOSLOW
    SORT NOSORT STDOBJ SVARF TBLN THIN TPU TTDF WISHTYPE ZERO
"""
"""They steer NONMEM's search or its output, or serve a method that pkdsl lacks.
OLNTWOPI is among them: its constant belongs to the objective functions of SAEM and BAYES alone."""
CHOOSE = "; choose a method such as --method FOCEI, whose objective function may differ"
_FAMILIES_WITHOUT_EFFECT = re.compile(r"NUTS_\w+|(NO)?(T|THETA|O|OMEGA|S|SIGMA)B(T|OUND\w*)")


@dataclass
class Step:
    """The options of `$ESTIMATION` carry over from one record to the next."""

    method: str = "0"
    names_method: bool = False
    """LAPLACIAN needs the conditional method, and implies it where no step names one."""
    line: int = 0
    interaction: bool | None = None
    """None while no step has said or implied it."""
    laplace: bool = False
    flag: int = 0
    """What Y is on every row, as F_FLAG would say."""
    centering: bool = False
    first_order: bool = False
    stieltjes: bool = False
    lntwopi: bool = False
    omitted: bool = False
    counts: dict[str, float] = field(default_factory=dict)
    """The values of the options in `_COUNTS`."""
    earlier: "Step | None" = None
    """For a step that only evaluates, the latest before it that estimates."""

    @property
    def evaluates(self) -> bool:
        """Whether the parameters keep their values. MAXEVALS is for the classical methods only."""
        if self.omitted or self.method in _CLASSICAL:
            return self.omitted or self.counts.get("MAXEVALS") == 0
        lengths = _LENGTHS[: 1 + (self.method in ("SAEM", "BAYES", "NUTS"))]
        is_empty = all(self.counts.get(name) == 0 for name in lengths)
        return is_empty or (bool(self.counts.get("EONLY")) and _EXACT.get(self.method) is not NUTS)

    @property
    def uses_priors(self) -> bool:
        return not (self.earlier or self).counts.get("NOPRIOR")

    @property
    def variant(self) -> str:
        """An option that makes the objective function one that pkdsl lacks."""
        variants = {
            "CENTERING": self.centering,
            "FO": self.first_order,
            "STIELTJES": self.stieltjes,
            "FNLETA=2": self.counts.get("FNLETA") == 2,
            "NOINTERACTION": self.method in _EXACT and self.interaction is False and not self.flag,
            "LAPLACIAN": self.method == "0" and self.names_method and self.laplace,
        }
        return next((name for name, holds in variants.items() if holds), "")

    @property
    def ours(self) -> Method | None:
        """The method of pkdsl that has the same objective function."""
        if self.variant or self.method not in ("0", "1", "ITS"):
            return None if self.variant else _EXACT.get(self.method)
        if self.laplace or (self.method == "1" and self.counts.get("ETADER") == 3):
            return LAPLACE
        return FO if self.method == "0" else FOCEI if self.interaction else FOCE


def read_steps(stream: Stream) -> Step:
    """The last step, which gives NONMEM's final numbers. Earlier ones only bring it a start."""
    step, chain = Step(), [record.line for record in stream.named("CHAIN")]
    found: list[Step] = []
    for record in stream.named("ESTIMATION"):
        options = list(record_options(stream, record))
        step = deepcopy(found[-1]) if found else Step()
        if any(option.key.means("AUTO") for option in options):
            step.counts = {name: n for name, n in step.counts.items() if name not in _LENGTHS}
        step.line = record.line
        note_unused(stream, "ESTIMATION", [o for o in options if not _apply(stream, step, o)])
        if step.method in _EXPECTATIONS and step.interaction is None and not step.flag:
            step.interaction = True
        if step.method == "CHAIN":
            stream.skip("$ESTIMATION", "METHOD=CHAIN")
            chain.append(record.line)
        else:
            found.append(step)
    last = found[-1] if found else Step(omitted=True)
    estimating = [step for step in found if not step.evaluates]
    if chain and not estimating:
        stream.refuse(chain[0], "values from CHAIN that no later step estimates")
    last.earlier = estimating[-1] if estimating and last.evaluates else None
    for step in found[:-1]:
        if step is not last.earlier:
            stream.skip("$ESTIMATION", f"METHOD={step.method}")
    for name in _OF_PRIORS:
        if (last.earlier or last).counts.get(name) and last.uses_priors:
            stream.refuse(last.line, f"the priors of {name}")
    return last


def _apply(stream: Stream, step: Step, option: Option) -> bool:
    """Returns whether the option has an effect in pkdsl."""
    key, value = option.key, option.value
    switch = next((s for name, s in _SWITCHES.items() if key.spells(name) and not value), None)
    counted = next(filter(key.means, (*_COUNTS, *_LENGTHS, *_OF_PRIORS)), None)
    if switch:
        setattr(step, *switch)
    elif value and key.means("METHOD"):
        step.names_method = True
        step.method = next((m for n, m in _SPELLINGS.items() if value.means(n)), value.upper[:20])
    elif value and counted:
        if (number := number_of(value)) is None:
            raise stream.error(key.line, f"{counted} needs a number, not {value.text[:40]!r}")
        step.counts[counted] = number
        return not number or counted not in ("MAXEVALS", *_LENGTHS)
    elif _is_without_effect(key):
        return False
    else:
        cause = f"{str(option)[:40]} is not an option of $ESTIMATION that pkdsl knows"
        raise stream.error(key.line, cause, "check its spelling; if it changes no number, drop it")
    return True


def _is_without_effect(key: Item) -> bool:
    """What is no name is the rest of a value, as the brackets of `GRD=TG(3):TS(4)` are."""
    is_name = key.is_word and re.match(r"[A-Z]|-2L", key.upper)
    listed = any(map(key.spells, _WITHOUT_EFFECT.split()))
    return not is_name or listed or bool(_FAMILIES_WITHOUT_EFFECT.match(key.upper))


def _methods(step: Step, has_etas: bool) -> list[Method | None]:
    """The fewest that give the step's answer. Of two, the second only evaluates."""
    found = [
        each.ours if has_etas or each.ours in (None, NUTS) and each.method != "1" else POOLED
        for each in (step.earlier, step)
        if each
    ]
    if step.evaluates and found[-1] in (SAEM, NUTS):
        found[-1] = IMP
    first, last = found[0], found[-1]
    return [first] if first == last or (first and first.is_exact and last is IMP) else found


def settings(stream: Stream, step: Step, method: str | None, has_etas: bool) -> dict[str, str]:
    """The entries of `$ESTIMATION`. `method` is the user's choice."""
    if method is not None and not all(m.strip().upper() in METHODS for m in method.split(",")):
        raise UsageError(f"there is no method {method!r}: choose from {', '.join(METHODS)}")
    own = _methods(step, has_etas)
    if method is None and None in own:
        lacking = (step.earlier or step) if own[0] is None else step
        what = f"METHOD={lacking.method}" + f" with {lacking.variant}" * bool(lacking.variant)
        stream.refuse(lacking.line, f"{what}{CHOOSE}")
        return {}
    taken = steps(method)[-1:] if method else [m for m in own if m]
    chosen = {"METHOD": ", ".join(m.name for m in taken)}
    if len(taken) > 1:
        chosen["EONLY"] = "YES"
    if taken != own:
        stream.note(step.line, f"the method is {taken[0].name}, and not the stream's")
    elif not step.interaction and all(m.interaction is not True for m in taken):
        chosen |= {"INTERACTION": "NO"} if LAPLACE in taken else {}
    first = step.earlier or step
    has_modes = taken[0].has_etas and not taken[0].is_linearised
    conditional = first.method in ("1", "ITS") or first.ours is LAPLACE
    if conditional and has_modes and not first.counts.get("MCETA"):
        chosen["MODES"] = "NEAREST"
    if step.evaluates and not step.earlier:
        chosen["MAXEVAL"] = "0"
    if has_etas and not step.counts.get("ETASTYPE"):
        chosen["SHRINKAGE"] = "ALL"
    if step.lntwopi:
        chosen["LNTWOPI"] = "YES"
    return chosen | ({"COVARIANCE": "NONE"} if step.counts.get("NOCOV") else _covariance(stream))


def _covariance(stream: Stream) -> dict[str, str]:
    matrix, unused = "SANDWICH" if stream.named("COVARIANCE") else "NONE", []
    for option in read_options(stream, "COVARIANCE"):
        if option.key.means("MATRIX") and option.value and option.value.upper in ("R", "S"):
            matrix = option.value.upper
        elif option.key.means("OMITTED") or option.key.means("NOFCOV"):
            return {"COVARIANCE": "NONE"}
        else:
            unused.append(option)
    note_unused(stream, "COVARIANCE", unused)
    return {} if matrix == "SANDWICH" else {"COVARIANCE": matrix}
