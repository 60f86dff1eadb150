"""The steps from a model to a control stream, in the order that they depend on each other."""

from typing import NamedTuple

from pkdsl.data.study import Study
from pkdsl.errors import ModelError
from pkdsl.language.syntax import dataflow, tree
from pkdsl.model.ir import Model
from pkdsl.model.methods import Method
from pkdsl.nonmem.export.data.columns import data_items, data_text
from pkdsl.nonmem.export.data.rows import data_rows
from pkdsl.nonmem.export.model import staging
from pkdsl.nonmem.export.model.ages import Ages
from pkdsl.nonmem.export.model.doses import write_dose_terms
from pkdsl.nonmem.export.model.estimation import estimation_records
from pkdsl.nonmem.export.model.kept import write_out_kept
from pkdsl.nonmem.export.model.kinetics import choose_advan
from pkdsl.nonmem.export.model.levels import occasion_repeats, sample_repeats
from pkdsl.nonmem.export.model.mixture import append_shares, take_out_mix
from pkdsl.nonmem.export.model.mu import reference_mus
from pkdsl.nonmem.export.model.networks import write_out_networks
from pkdsl.nonmem.export.model.observations import write_observations
from pkdsl.nonmem.export.model.outcomes import write_out_outcomes
from pkdsl.nonmem.export.model.parameters import Declarations
from pkdsl.nonmem.export.model.priors import read_priors
from pkdsl.nonmem.export.model.source import Source
from pkdsl.nonmem.export.model.tables import shown_keys, table_keys
from pkdsl.nonmem.export.stream import ControlStream


class Export(NamedTuple):
    text: str
    data: str
    notes: tuple[str, ...]


def export(model: Model, study: Study, steps: list[Method], remark: str = "") -> Export:
    """`steps` are the methods, and `remark` goes into the stream's first comment."""
    source, is_pooled = Source(model, study), not steps[-1].has_etas
    draft, routes = source.draft, source.entries("DOSE")
    rows, shown = data_rows(draft), shown_keys(draft)

    write_out_kept(draft, rows)
    advan = choose_advan(draft) if model.compartments or model.events else None
    if advan:
        write_dose_terms(draft, advan, rows, routes)
    ages = Ages(draft, rows, routes)
    if model.mixture:
        append_shares(draft, source.entries("MIXTURE")[0])
    if not is_pooled:
        reference_mus(draft)
    if "TAD" in dataflow.reads(draft.statements):
        ages.write_time_since_dose()
    write_out_networks(draft)
    write_out_outcomes(draft, rows)
    observed = write_observations(draft, rows)
    shown[:0] = [observed.prediction.key] if observed.prediction else []

    repeats = occasion_repeats(draft, rows) | sample_repeats(draft, rows, observed.is_normal)
    kinds = {"is_pooled": is_pooled, "has_errors": not observed.is_all_likelihood}
    declared = Declarations(draft, read_priors(draft), repeats, **kinds)
    mix, of_mix = take_out_mix(draft, rows) if model.mixture else ({}, [])
    code = staging.as_records(draft, ages, shown) if advan else staging.as_one_record(draft, shown)
    code = staging.as_abbreviated_code(draft, code | mix, shown)
    estimation = estimation_records(draft, steps, observed, has_priors=declared.has_priors)
    items = data_items(draft, rows, advan, observed.dv, tree.names(*dataflow.everything(code)))
    if draft.obstacles:
        listed = "".join(f"\n  - {what}" for what in dict.fromkeys(draft.obstacles))
        raise ModelError(f"{model.source}: this cannot be exported to NONMEM:{listed}")

    table = table_keys(shown, has_residuals=bool(observed.is_normal.any()), has_etas=not is_pooled)
    text = ControlStream(draft, advan, items, code, declared, estimation, table, of_mix).text(
        remark
    )
    data = data_text({draft.names.spell(key): item.values for key, item in items.items()})
    return Export(text, data, tuple(dict.fromkeys(draft.notes)))
