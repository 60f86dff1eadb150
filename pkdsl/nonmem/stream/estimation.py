"""`$ESTIMATION` and `$COVARIANCE`, as the settings of a `.pkm` file."""

import re
from dataclasses import dataclass, field

from pkdsl.errors import UsageError
from pkdsl.model.methods import FO, FOCE, FOCEI, LAPLACE, METHODS, POOLED, Method, steps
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
_COUNTS = ("MAXEVALS", "MCETA", "ETASTYPE", "ETADER", "FNLETA", "NOCOV", "EONLY")
_CLASSICAL = ("0", "1", "HYBRID")
_EXPECTATIONS = ("ITS", "IMPMAP", "SAEM", "BAYES", "DIRECT", "NUTS")
"""The methods for which NM-TRAN supplies INTERACTION. IMP is the start of IMPMAP."""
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
"""They steer NONMEM's search or its output, or serve a method or a prior that pkdsl lacks.
OLNTWOPI is among them: its constant belongs to the objective functions of SAEM and BAYES alone."""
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
    estimated_before: bool = False
    unused: list[Option] = field(default_factory=list)

    @property
    def evaluates(self) -> bool:
        """Whether the parameters keep their values. MAXEVALS is for the classical methods only."""
        if self.omitted or self.method in _CLASSICAL:
            return self.omitted or self.counts.get("MAXEVALS") == 0
        return bool(self.counts.get("EONLY"))

    @property
    def variant(self) -> str:
        """An option that makes the objective function one that pkdsl lacks."""
        variants = {
            "CENTERING": self.centering,
            "FO": self.first_order,
            "STIELTJES": self.stieltjes,
            "FNLETA=2": self.counts.get("FNLETA") == 2,
            "INTERACTION": self.method == "0" and self.interaction and not self.laplace,
            "LAPLACIAN": self.method == "0" and self.names_method and self.laplace,
        }
        return next((name for name, holds in variants.items() if holds), "")

    @property
    def ours(self) -> Method | None:
        """The method of pkdsl that has the same objective function."""
        if self.variant or self.method not in ("0", "1"):
            return None
        if self.laplace or (self.method == "1" and self.counts.get("ETADER") == 3):
            return LAPLACE
        return FO if self.method == "0" else FOCEI if self.interaction else FOCE


def read_steps(stream: Stream) -> Step:
    """The last step, which gives NONMEM's final numbers."""
    records = stream.named("ESTIMATION")
    step = Step(omitted=not records)
    for record in records:
        step.estimated_before |= bool(step.line) and not step.evaluates
        step.line = record.line
        for option in record_options(stream, record):
            _apply(stream, step, option)
        implies_interaction = any(name.startswith(step.method) for name in _EXPECTATIONS)
        if implies_interaction and step.interaction is None and not step.flag:
            step.interaction = True
    for record in records[:-1]:
        stream.note(record.line, "this $ESTIMATION is skipped: only the last one is run")
    note_unused(stream, "ESTIMATION", step.unused, "pkdsl has its own search and its own output")
    return step


def _apply(stream: Stream, step: Step, option: Option) -> None:
    key, value = option.key, option.value
    switch = next((s for name, s in _SWITCHES.items() if key.spells(name) and not value), None)
    counted = next(filter(key.means, _COUNTS), None)
    if switch:
        setattr(step, *switch)
    elif value and key.means("METHOD"):
        step.names_method = True
        conditional = value.means("CONDITIONAL") or value.upper == "1"
        step.method = "1" if conditional else "0" if value.means("ZERO") else value.upper[:20]
    elif value and counted:
        if (number := number_of(value)) is None:
            raise stream.error(key.line, f"{counted} needs a number, not {value.text[:40]!r}")
        step.counts[counted] = number
        step.unused += [option] if counted == "MAXEVALS" and number else []
    elif _is_without_effect(key):
        step.unused.append(option)
    else:
        cause = f"{str(option)[:40]} is not an option of $ESTIMATION that pkdsl knows"
        raise stream.error(key.line, cause, "check its spelling; if it changes no number, drop it")


def _is_without_effect(key: Item) -> bool:
    """What is no name is the rest of a value, as the brackets of `GRD=TG(3):TS(4)` are."""
    is_name = key.is_word and re.match(r"[A-Z]|-2L", key.upper)
    listed = any(map(key.spells, _WITHOUT_EFFECT.split()))
    return not is_name or listed or bool(_FAMILIES_WITHOUT_EFFECT.match(key.upper))


def settings(stream: Stream, step: Step, method: str | None, has_etas: bool) -> dict[str, str]:
    """The entries of `$ESTIMATION`. `method` is the user's choice."""
    if method is not None and not all(m.strip().upper() in METHODS for m in method.split(",")):
        raise UsageError(f"there is no method {method!r}: choose from {', '.join(METHODS)}")
    own = step.ours if has_etas or step.method not in ("0", "1") else POOLED
    late = step.evaluates and step.estimated_before
    if method is None and (own is None or late):
        what = f"METHOD={step.method}" + f" with {step.variant}" * bool(step.variant)
        raise stream.error(
            step.line,
            f"pkdsl imports no {'evaluation after another estimation step' if own else what}",
            "choose the method to fit with, such as --method FOCEI, LAPLACE, SAEM or IMP; "
            "its objective function may differ from NONMEM's",
        )
    taken = steps(method)[-1] if method else own
    assert taken
    chosen = {"METHOD": taken.name}
    if taken != own:
        stream.note(step.line, f"the method is {taken.name}, and not the stream's")
    elif taken.interaction is None and taken.has_etas and not step.interaction:
        chosen["INTERACTION"] = "NO"
    conditional = (step.ours and not step.ours.is_linearised) or step.method == "1"
    has_modes = taken.has_etas and not taken.is_linearised
    if conditional and has_modes and not step.counts.get("MCETA"):
        chosen["MODES"] = "NEAREST"
    if step.evaluates and not late and (own or not step.line):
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
    note_unused(stream, "COVARIANCE", unused, "pkdsl has its own covariance step")
    return {} if matrix == "SANDWICH" else {"COVARIANCE": matrix}
