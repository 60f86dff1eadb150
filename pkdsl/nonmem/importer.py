"""The steps from a control stream to a `.pkm` model and its data, in order."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pkdsl.data.reading.sources import FileColumns
from pkdsl.errors import DataError, ModelError, PlacedError
from pkdsl.language import parse
from pkdsl.language.limits import STATEMENTS
from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.dataflow import Code
from pkdsl.model.ir import Model
from pkdsl.model.methods import FO
from pkdsl.model.stages.program import VARIANCE, plain_equations
from pkdsl.nonmem.stream.abbreviations import read_abbreviations
from pkdsl.nonmem.stream.code import CodeReader
from pkdsl.nonmem.stream.compartments import read_layout
from pkdsl.nonmem.stream.datafile import read_cells
from pkdsl.nonmem.stream.dataset import read_dataset
from pkdsl.nonmem.stream.estimation import CHOOSE, Step, read_steps, settings
from pkdsl.nonmem.stream.parameters import Parameters, read_parameters
from pkdsl.nonmem.stream.priors import as_in_gibbs_sampling, read_priors
from pkdsl.nonmem.stream.records import Stream, read_stream
from pkdsl.nonmem.stream.results import take_estimates
from pkdsl.nonmem.translation.draft import Draft, kind_of
from pkdsl.nonmem.translation.likelihood import write_out_likelihood
from pkdsl.nonmem.translation.mixture import number_classes, write_out_mixture
from pkdsl.nonmem.translation.naming import Names
from pkdsl.nonmem.translation.observations import share_errors, skip_rows_without_y
from pkdsl.nonmem.translation.occasions import write_out_same
from pkdsl.nonmem.translation.predpp import write_out_predpp
from pkdsl.nonmem.translation.raw_data import raw_fingerprint
from pkdsl.nonmem.translation.recursion.other_rows import KeptColumns
from pkdsl.nonmem.translation.recursion.variables import (
    hold_between_calls,
    write_out_recursive_variables,
)
from pkdsl.nonmem.translation.resolve import resolve, skip_final_code
from pkdsl.nonmem.translation.review import check_names, drop_unread_settings
from pkdsl.nonmem.translation.simulation import (
    Tasks,
    read_simulation,
    write_out_simulation,
)
from pkdsl.nonmem.translation.tables import list_table_variables
from pkdsl.nonmem.translation.truncation import start_limits, write_out_truncation
from pkdsl.nonmem.translation.writer import Text, write_model


@dataclass(frozen=True)
class Translation:
    text: str
    """The model, as a `.pkm` file."""
    model: Model
    """That text, parsed."""
    data: FileColumns
    """The records that NONMEM would use, for `read_study`. Its messages name the user's lines."""
    notes: tuple[str, ...]
    """What was skipped or changed without changing the numbers, each with its place."""
    kept: KeptColumns


class _Request(NamedTuple):
    """What the user gives in place of the stream's own."""

    data: Any
    method: str | None
    estimates: Path | None


def translate_stream(
    path: Path, data: Any, method: str | None, estimates: Path | None = None
) -> Translation:
    """Translates the code of both estimation and simulation; failing that, of the stream's task."""
    request, stream = _Request(data, method, estimates), read_stream(path)
    try:
        return _with_all_refusals(stream, Tasks.BOTH, request)
    except ModelError as error:
        stream = read_stream(path)
        if not any(re.search(r"\bICALL\b", line, re.IGNORECASE) for line in stream.source):
            raise
        only = read_simulation(stream).only
        if not only:
            cause = error.cause if isinstance(error, PlacedError) else str(error)
            stream.note(0, f"the code for ICALL 4 is left out, so nothing can be drawn: {cause}")
    return _with_all_refusals(stream, Tasks.SIMULATION if only else Tasks.ESTIMATION, request)


def _with_all_refusals(stream: Stream, tasks: Tasks, request: _Request) -> Translation:
    """A mistake that follows a refusal may be its consequence, and so is not reported."""
    try:
        return _translate(stream, tasks, request)
    except (ModelError, DataError):
        if stream.refusals:
            raise stream.refused() from None
        raise


def _translate(stream: Stream, tasks: Tasks, request: _Request) -> Translation:
    step = read_steps(stream)
    draft = _read(stream, step, tasks, request)
    has_etas = any(block.rows[0][0] for block in draft.parameters.omegas)
    chosen = settings(stream, step, request.method, has_etas)
    start_limits(draft)
    list_table_variables(draft)
    hold_between_calls(draft)
    check_names(draft)
    write_out_recursive_variables(draft)
    skip_rows_without_y(draft)
    share_errors(draft)
    write_out_same(draft)
    number_classes(draft)
    write_out_likelihood(draft, step.flag)
    write_out_truncation(draft, step)
    if stream.refusals:
        raise stream.refused()
    if constant := sum(prior.constant for prior in draft.priors):
        chosen["PRIOR_CONSTANT"] = f"{constant:.10g}"
    drop_unread_settings(draft)
    if draft.sampled and "F" in draft.live():
        chosen["SAMPLED"] = f"({', '.join(map(str, sorted(draft.sampled)))})"
    if tasks is Tasks.ESTIMATION and "Y" in draft.outputs:
        chosen["SIMULATION"] = "NO"
    names = Names(draft)
    columns = {names(key): column for key, column in draft.data.columns.items()}
    if draft.boluses:
        chosen["BOLUSES"] = f"({', '.join(map(str, sorted(draft.boluses)))})"
    if (fingerprint := raw_fingerprint(draft, names, columns)) is not None:
        chosen["RAW_DATA"] = str(fingerprint)
    lines = write_model(draft, names, chosen)
    text = "\n".join(line for line, _ in lines)
    model = _parse(stream, text, lines)
    if step.method == "0" and step.interaction and step.ours is FO and not request.method:
        _check_has_no_interaction(stream, step, model)
    return Translation(
        text,
        model,
        FileColumns(columns, draft.data.source, draft.data.lines),
        stream.all_notes(),
        KeptColumns(draft, names),
    )


def _check_has_no_interaction(stream: Stream, step: Step, model: Model) -> None:
    """INTERACTION changes nothing in FO where no residual variance depends on an eta."""
    graph, *_, outputs = plain_equations(model, [VARIANCE])
    followed = {name.name for name in graph.roots(*outputs)} & {*model.etas, *model.compartments}
    if followed and model.settings.method == FO.name:
        what = "METHOD=0 with INTERACTION where the residual variance depends on the etas"
        raise stream.refusal(step.line, what + CHOOSE)


def _read(stream: Stream, step: Step, tasks: Tasks, request: _Request) -> Draft:
    """The model with all that NM-TRAN and PREDPP would add to it."""
    abbreviations = read_abbreviations(stream)
    reader = CodeReader(stream, abbreviations.replace)
    code = _code(stream, reader)
    layout = None if stream.named("PRED") else read_layout(stream)
    parameters, simulation = read_parameters(stream), read_simulation(stream)
    priors = read_priors(stream, parameters)
    if request.estimates:
        take_estimates(stream, parameters, request.estimates)
    one_subject = _is_one_subject(parameters, code, step) and not simulation.sets_dv
    if one_subject:
        code = _etas_as_errors(stream, parameters, code)
    dataset = read_dataset(stream, read_cells(stream, request.data), bool(layout), one_subject)
    if one_subject and not layout and dataset.shares_subjects:
        what = "observations that share etas but have no residual error ($SIGMA)"
        stream.refuse(parameters.sigmas[0].line, what)
    draft = Draft(stream, parameters, dataset, code, reader.spellings)
    draft.compartments = list(layout.names) if layout else []
    if (step.earlier or step).method == "BAYES":
        priors = list(map(as_in_gibbs_sampling, priors))
    draft.priors = priors if step.uses_priors else []
    write_out_mixture(draft, reader.read("MIXTURE"))
    write_out_simulation(draft, simulation, tasks)
    skip_final_code(draft, reader.read("INFN"))
    resolve(draft, abbreviations)
    if layout:
        write_out_predpp(draft, layout)
    return draft


def _code(stream: Stream, reader: CodeReader) -> Code:
    records = [r for r in stream.records if r.name in ("PK", "DES", "ERROR", "PRED")]
    if sum(len(record.lines) for record in records) > STATEMENTS.most:
        raise stream.error(records[0].line, f"the code may have at most {STATEMENTS.most:,} lines")
    if not stream.named("PRED"):
        return {block: reader.read(block) for block in ("PK", "DES", "ERROR")}
    for record in stream.records:
        if record.name in ("PK", "DES", "ERROR", "MODEL"):
            raise stream.error(record.line, f"${record.name} cannot be used with $PRED")
        if record.name == "SUBROUTINES":
            stream.refuse(record.line, "a user's subroutines")
    return {"PK": (), "DES": (), "ERROR": reader.read("PRED")}


def _is_one_subject(parameters: Parameters, code: Code, step: Step) -> bool:
    """NM-TRAN takes the etas for residual errors where nothing shows a population."""
    individual = any(kind_of(key) == "ETA" for key in dataflow.reads(code["PK"] + code["DES"]))
    likelihood = step.flag or "F_FLAG" in dataflow.targets(dataflow.everything(code))
    population = parameters.sigmas or individual or likelihood or step.method != "0"
    return bool(parameters.omegas) and not population


def _etas_as_errors(stream: Stream, parameters: Parameters, code: Code) -> Code:
    keys = {}
    for parameter in parameters:
        if kind_of(parameter.key) == "ETA":
            keys[parameter.key] = parameter.key = parameter.key.replace("ETA", "EPS")
    keys |= {
        key: key.replace("OMEGA", "SIGMA")
        for key in dataflow.reads(dataflow.everything(code))
        if kind_of(key) == "OMEGA"
    }
    message = "without $SIGMA these are one subject's data, and $OMEGA holds its residual errors"
    stream.note(parameters.omegas[0].line, message)
    parameters.omegas, parameters.sigmas = [], parameters.omegas
    return dataflow.renamed(code, keys)


def _parse(stream: Stream, text: str, lines: list[Text]) -> Model:
    """Parse the translation. A fault in it is reported at the line that it was made from."""
    try:
        return parse(text, source=str(stream.path))
    except PlacedError as error:
        written, line = lines[min(error.line, len(lines)) - 1]
        raise stream.error(
            line, error.cause, f"this was translated as: {written.strip()}"
        ) from None
