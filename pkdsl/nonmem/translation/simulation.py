"""`$SIMULATION`, and the code that runs only while NONMEM simulates (`ICALL.EQ.4`).

A fit and a prediction evaluate `Y` with the residual errors at zero, and a simulation draws them.
So in `$ERROR`, whether a residual error differs from zero says whether the row is being simulated.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ZERO,
    Assign,
    Body,
    Expression,
    Foreign,
    If,
    Name,
    Number,
    assign,
)
from pkdsl.nonmem.stream.options import note_unused, read_options
from pkdsl.nonmem.stream.parameters import Block, Parameter
from pkdsl.nonmem.stream.records import Stream
from pkdsl.nonmem.translation.draft import REPLICATE, Draft, kind_of
from pkdsl.nonmem.translation.resolve import settled

ESTIMATING, SIMULATING = 2, 4
"""The values of ICALL."""
_WITHOUT_EFFECT = """ONLYSIMULATION SUBPROBLEMS SUBPROBS NSUBPROBLEMS NSUBPROBS CLOCKSEED PREDICTION
    SOURCE_EPS REQUESTFIRST REQUESTSECOND REWIND NOREWIND SUPRESET NOSUPRESET RANMETHOD PARAFILE"""


class Tasks(Enum):
    """Whether a translation holds the code of estimation, of simulation, or of both."""

    ESTIMATION = auto()
    BOTH = auto()
    SIMULATION = auto()


@dataclass(frozen=True)
class Simulation:
    only: bool = False
    """Whether the stream simulates, and estimates nothing."""
    sets_dv: bool = False
    """NOPREDICTION: the simulated value is what the code gives DV, and not Y."""


def read_simulation(stream: Stream) -> Simulation:
    records, options = stream.named("SIMULATION"), read_options(stream, "SIMULATION")

    def has(name: str) -> bool:
        return any(option.key.means(name) for option in options)

    if not records or has("OMITTED"):
        return Simulation()
    estimates = bool(stream.named("ESTIMATION"))
    if estimates and not has("ONLYSIMULATION"):
        stream.refuse(records[0].line, "$SIMULATION followed by a fit to the simulated data")
    # A bracket that follows a word is read as that word's value.
    items = [item for option in options for item in (option.key, option.value) if item]
    sources = [item for item in items if item.inside is not None]
    for number, source in enumerate(sources):
        for word in source.words:
            if word.means("NONPARAMETRIC") or (word.means("UNIFORM") and not number):
                stream.refuse(word.line, f"{word.upper} etas in $SIMULATION")
    for option in (option for option in options if option.key.is_word):
        key, value = option.key, option.value
        initial = key.means("TRUE") and value and value.means("INITIAL")
        ends_only = key.upper == "SIM" and has("ONLYSIMULATION")  # Written as ONLY SIM.
        if not (
            initial or ends_only or any(map(key.means, ("NOPREDICTION", *_WITHOUT_EFFECT.split())))
        ):
            stream.refuse(key.line, f"the option {str(option)[:40]} of $SIMULATION")
    unused = [option for option in options if not option.key.means("NOPREDICTION")]
    note_unused(stream, "SIMULATION", unused)
    return Simulation(not estimates, has("NOPREDICTION"))


def write_out_simulation(draft: Draft, simulation: Simulation, tasks: Tasks) -> None:
    """Puts in ICALL's value, or else a variable that is 4 where a residual error is drawn."""
    if tasks is Tasks.ESTIMATION:
        return
    if simulation.only:
        draft.code = dataflow.substituted(draft.code, {"IREP": Name(REPLICATE)})
    if not has_simulation_code(draft.code):
        return
    for block in ("PK", "DES"):
        body = draft.code[block]
        if simulation.only:
            draft.code[block] = _during(body, SIMULATING)
        elif _acting(_during(body, ESTIMATING)) != _acting(_during(body, SIMULATING)):
            line = next(s.line for s in body if isinstance(s, If | Assign) and _reads_call(s))
            raise draft.stream.refusal(line, f"code of ${block} that depends on ICALL")
        else:
            draft.code[block] = _during(body, ESTIMATING)
    _simulated_dv(draft, simulation)
    errors = [key for key in dataflow.reads(draft.statements) if kind_of(key) in ("EPS", "ERR")]
    noisy = dataflow.downstream(errors, dataflow.dependencies(draft.statements))
    call = draft.fresh("TASK")
    body = ()
    for statement in draft.code["ERROR"]:
        # Code that acts on a drawn value, as a limit of quantification does, leaves IPRED alone.
        drawn = tasks is Tasks.BOTH and (not simulation.only or dataflow.reads([statement]) & noisy)
        body += _either(statement, call) if drawn else _during((statement,), SIMULATING)
    draft.code["ERROR"] = body
    if call in dataflow.reads(body):
        simulated = tree.join("!=", _drawn_error(draft), ZERO)
        why = " a residual error is 0, except in a simulation"
        setting = tree.when(simulated, assign(call, Number(SIMULATING), comment=why))
        draft.prepend("ERROR", assign(call, Number(ESTIMATING)), setting)


def has_simulation_code(code: dataflow.Code) -> bool:
    return any(map(_reads_call, dataflow.everything(code)))


def _reads_call(statement: tree.Statement) -> bool:
    if isinstance(statement, If):
        conditions = filter(None, (branch.condition for branch in statement.branches))
        inside = (inner for branch in statement.branches for inner in branch.body)
        return "ICALL" in tree.names(*conditions) or any(map(_reads_call, inside))
    return isinstance(statement, Assign) and "ICALL" in tree.names(statement.value)


def _either(statement: tree.Statement, call: str) -> Body:
    """The statement, reading the variable `call` if simulation and estimation differ in it."""
    estimating, simulating = (_during((statement,), task) for task in (ESTIMATING, SIMULATING))
    if _acting(estimating) == _acting(simulating) or _only_skips_likelihood(estimating, simulating):
        return estimating
    body = _with_call((statement,), Name(call), {})
    return dataflow.substituted({"ERROR": body}, {"IREP": Name(REPLICATE)})["ERROR"]


def _only_skips_likelihood(estimating: Body, simulating: Body) -> bool:
    """As `IF (BLQ.EQ.0.OR.ICALL.EQ.4)` does. A simulation gives M3 rows a Y in any case."""
    blocks = (statement for statement in estimating if isinstance(statement, If))
    taken = [[], *(_acting(branch.body) for block in blocks for branch in block.branches)]
    return "F_FLAG" in dataflow.targets(estimating) and _acting(simulating) in taken


def _during(body: Body, task: int) -> Body:
    return _with_call(body, Number(task), {"ICALL": task})


def _with_call(body: Body, call: Expression, known: dict[str, int]) -> Body:
    """With `call` for ICALL. A branch for ICALL 0 or 1 stays as it is, to be refused."""
    result: list[tree.Statement] = []
    for statement in body:
        if isinstance(statement, Assign):
            value = tree.substitute(statement.value, {"ICALL": call})
            result.append(replace(statement, value=value))
        elif isinstance(statement, If):
            result += _branches_with_call(statement, call, known)
        else:
            result.append(statement)
    return tuple(result)


def _branches_with_call(statement: If, call: Expression, known: dict[str, int]) -> Body:
    branches = []
    for branch in statement.branches:
        condition = branch.condition
        during = (settled(condition, {"ICALL": k}) for k in (ESTIMATING, SIMULATING) if condition)
        if condition and set(during) == {ZERO}:
            branches.append(branch)
            continue
        condition = condition and tree.substitute(settled(condition, known), {"ICALL": call})
        if condition == ZERO:
            continue
        always = condition in (None, tree.ONE)
        branches.append(
            tree.Branch(None if always else condition, _with_call(branch.body, call, known))
        )
        if always:
            break
    if branches and branches[0].condition is None:
        return branches[0].body
    return (If(tuple(branches), statement.line),) if branches else ()


def _acting(body: Body) -> list[object]:
    """What a body does, without its comments and its output to files."""
    actions: list[object] = []
    for statement in body:
        if isinstance(statement, If):
            branches = [(branch.condition, _acting(branch.body)) for branch in statement.branches]
            actions += [branches] if any(inside for _, inside in branches) else []
        elif isinstance(statement, Assign):
            replicate = statement.value == Name("IREP")
            actions += [] if replicate else [(statement.target, statement.value)]
        elif isinstance(statement, Foreign) and not statement.harmless:
            actions.append(statement)
    return actions


def _simulated_dv(draft: Draft, simulation: Simulation) -> None:
    """Code may assign DV. NONMEM then still takes Y as the simulated value, unless NOPREDICTION."""
    assigned = dataflow.targets(draft.code["ERROR"])
    spellings = [key for key in assigned if draft.data.synonyms.get(key) == "DV"]
    if (
        not spellings
        or dataflow.targets(_during(draft.code["ERROR"], ESTIMATING)).keys() & spellings
    ):
        return
    value, line = draft.fresh("DV_SIMULATED"), assigned[spellings[0]]
    draft.code |= dataflow.renamed({"ERROR": draft.code["ERROR"]}, dict.fromkeys(spellings, value))
    draft.prepend("ERROR", assign(value, Name("DV"), line))
    if simulation.sets_dv:
        taken = assign("Y", Name(value), line)
        draft.append("ERROR", tree.when(tree.equals("ICALL", SIMULATING), taken))


def _drawn_error(draft: Draft) -> Name:
    """A residual error that a simulation draws; a new one if the stream's variances are all 0."""
    sigmas = draft.parameters.sigmas
    for block in sigmas:
        if block.rows[0][0]:
            return Name(block.members[0].key)
    count = sum(len(block.members) * (1 + len(block.copies)) for block in sigmas)
    sigmas.append(Block([Parameter(f"EPS({count + 1})", "DRAWN")], [[1.0]], True, 0))
    return Name(f"EPS({count + 1})")
