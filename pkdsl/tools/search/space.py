"""The models that a search may try, and the text of each."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pkdsl.data.study import Study
from pkdsl.errors import UsageError
from pkdsl.language import rewrite
from pkdsl.language.edits.declarations import without_option
from pkdsl.language.edits.population import errors
from pkdsl.language.edits.population.covariates import Effect, with_column, with_effect
from pkdsl.language.edits.population.etas import (
    regrouped,
    with_eta_in_code,
    with_omegas,
    without_names,
)
from pkdsl.language.edits.population.individuals import Scale, individual
from pkdsl.language.edits.population.names import code_of, free_name
from pkdsl.language.edits.terms import is_sum
from pkdsl.language.syntax.dataflow import assignments, dependencies, upstream
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import File, Name, is_call, names, nodes, parts
from pkdsl.model.ir import Block, Model
from pkdsl.tools.search.choices import Choices, Eta
from pkdsl.tools.search.columns import Covariate, DataColumn
from pkdsl.tools.search.reading import Concentrations
from pkdsl.tools.search.structures import (
    ABSORPTIONS,
    CLEARANCES,
    LABELS,
    VOLUMES,
    Structure,
    structure_text,
)

FIRST_VARIANCE = 0.1

OWN_NAMES = {
    *(prefix + name for name in LABELS for prefix in ("", "TV", "ETA_", "KAPPA_")),
    *("C", "KTR", "IPRED", "PROP", "ADD", "ERR", "ELIMINATION", "ABSORPTION"),
    *("SHARE1", "SHARE2", "SHARE3"),
    *("DEPOT", "CENTRAL", "GUT", "PERIPHERAL", "DEEP", *(f"TRANSIT{k}" for k in range(99))),
}
"""The names in the models from data alone."""


class Written(NamedTuple):
    text: str
    thetas: dict[Effect, list[str]]
    variances: dict[str, float]
    """First values of the new residual errors, in the data's units."""


class Space(ABC):
    first: Choices
    omegas: tuple[Block, ...] = ()
    """Those that `base` declares."""
    error_kinds: tuple[str, ...] = tuple(errors.FORMULAS)

    def __init__(self, study: Study) -> None:
        self.covariates: dict[str, Covariate] = {}
        self.occasion: DataColumn | None = None
        dv = abs(study.dv[study.observed])
        sizes = np.quantile(dv[dv > 0] if dv.any() else 1.0, [0.1, 0.7])
        self._additive = dict(zip(("combined", "additive"), (0.2 * sizes) ** 2, strict=True))

    @abstractmethod
    def base(self, choices: Choices) -> File:
        """The model before any edit."""

    @abstractmethod
    def parameters(self, choices: Choices) -> list[str]:
        """Those that may have an eta."""

    @abstractmethod
    def effects(self, choices: Choices) -> list[tuple[str, Covariate]]:
        """The pairs of a parameter and a covariate that may have an effect."""

    @abstractmethod
    def eta(self, parameter: str, per: str = "") -> Eta: ...

    def allometric(self, choices: Choices) -> list[Effect]:
        return []

    def is_additive(self, choices: Choices, parameter: str) -> bool:
        return individual(self.base(choices), parameter).scale is Scale.PLAIN

    def write(self, choices: Choices, extra: Sequence[Effect] = ()) -> Written:
        """`extra` are effects to screen, which may stand beside others of the same pair."""
        file, own = self.base(choices), [name for block in self.omegas for name in block.names]
        added = [eta for eta in choices.etas if eta.name not in own]
        effects = (*choices.effects, *extra)
        columns: list[DataColumn] = [
            c for c in self.covariates.values() if any(e.covariate == c.name for e in effects)
        ]
        if self.occasion and any(eta.per for eta in added):
            columns.append(self.occasion)
        for column in columns:
            file = with_column(file, column.name, column.header, column.carry)
        thetas = {}
        for effect in effects:
            file, thetas[effect] = with_effect(file, effect)

        declared = [*self.omegas]
        for eta in added:
            label = f"{eta.parameter}, between {'occasions' if eta.per else 'subjects'}"
            block = Block((eta.name,), ((FIRST_VARIANCE,),), per=eta.per or None, labels=(label,))
            declared.append(block)
        searched = {eta.name for eta in self.first.etas}
        blocks = [block for block in self.omegas if searched.isdisjoint(block.names)]
        blocks += [regrouped(declared, [eta.name for eta in block]) for block in choices.blocks]
        file = with_omegas(file, self.omegas, blocks)
        for eta in sorted(added, key=lambda eta: bool(eta.per)):
            file = with_eta_in_code(file, eta.parameter, eta.name)
        gone = searched.intersection(own).difference(eta.name for eta in choices.etas)
        file = without_names(file, {name.upper() for name in gone}) if gone else file

        variances: dict[str, float] = {}
        for index, kind in enumerate(choices.errors):
            if kind and (choices.structure or kind != self.first.errors[index]):
                file, new = errors.with_error(file, kind, index)
                variances |= {new["ADD"]: float(self._additive[kind])} if "ADD" in new else {}
        return Written(print_file(file).rstrip("\n") + "\n", thetas, variances)


class FromData(Space):
    def __init__(self, data: Concentrations) -> None:
        super().__init__(data.study)
        self.data = data
        if data.has_blanks:
            self.error_kinds = ("additive", "combined")
        own = [name for name in data.first.parameters if name != "BIO"]
        self.has_etas = (
            np.logical_or.reduceat(data.study.observed, data.study.starts[:-1]).sum() > 1
        )
        etas = map(self.eta, own if self.has_etas else ())
        self.first = Choices(data.first, (), ("combined",)).with_etas(*etas)

    def base(self, choices: Choices) -> File:
        assert choices.structure
        return _parsed(structure_text(choices.structure, self.data.dosing, self.data.labels))

    def parameters(self, choices: Choices) -> list[str]:
        assert choices.structure
        return list(choices.structure.parameters) if self.has_etas else []

    def effects(self, choices: Choices) -> list[tuple[str, Covariate]]:
        """On the main parameters, and on the others where subjects are seen to differ."""
        assert choices.structure
        main = {"CL", "VMAX", "V", "BIO", _main_absorption(choices.structure)}
        main |= {eta.parameter for eta in choices.etas}
        own = [name for name in choices.structure.parameters if name in main]
        return [(name, covariate) for name in own for covariate in self.covariates.values()]

    def eta(self, parameter: str, per: str = "") -> Eta:
        place = list(LABELS).index(parameter) + len(LABELS) * bool(per)
        return Eta(place, f"{'KAPPA' if per else 'ETA'}_{parameter}", parameter, per)

    def allometric(self, choices: Choices) -> list[Effect]:
        """For each clearance and volume that has no estimated effect of weight."""
        assert choices.structure
        weight = next((c for c in self.covariates.values() if c.is_weight), None)
        if weight is None:
            return []
        taken = {e.parameter for e in choices.estimated if e.covariate == weight.name}
        exponents = dict.fromkeys(CLEARANCES, 0.75) | dict.fromkeys(VOLUMES, 1.0)
        return [
            replace(weight.effect(name, "allometric"), exponent=exponents[name])
            for name in choices.structure.parameters
            if name in exponents and name not in taken
        ]

    def successors(self, old: Structure, new: Structure) -> dict[str, str]:
        """For each parameter of the old structure, the one that takes its etas and covariates."""
        heirs = {name: name for name in old.parameters if name in new.parameters}
        pairs = ("CL", "VMAX"), ("VMAX", "CL"), (_main_absorption(old), _main_absorption(new))
        for gone, heir in pairs:
            if (
                gone in old.parameters
                and gone not in heirs
                and heir in new.parameters
                and heir not in heirs
            ):
                heirs[gone] = heir
        return heirs

    def restructured(self, choices: Choices, new: Structure) -> Choices:
        """With the etas and covariates that can stay, and none on the new parameters."""
        assert choices.structure
        heirs = self.successors(choices.structure, new)
        effects = [
            replace(e, parameter=heirs[e.parameter])
            for e in choices.estimated
            if e.parameter in heirs
        ]
        changed = (
            Choices(new, (), choices.errors)
            .with_effects(*effects)
            .with_blocks(
                [self.eta(heirs[eta.parameter], eta.per) for eta in block if eta.parameter in heirs]
                for block in choices.blocks
            )
        )
        return changed.with_effects(*self.allometric(changed)) if choices.allometry else changed


def _main_absorption(structure: Structure) -> str:
    return next(iter(ABSORPTIONS.get(structure.absorption or "", ())), "")


def inherited(values: Mapping[str, float], heirs: Mapping[str, str]) -> dict[str, float]:
    """Estimates under their names in another structure, where a clearance becomes VMAX or back."""
    found = dict(values)
    for old, new in (pair for pair in heirs.items() if set(pair) == {"CL", "VMAX"}):
        pattern = re.compile(rf"(?<=ETA_){old}\b|(?<=KAPPA_){old}\b|^{old}(?=_)")
        found = {pattern.sub(new, name): value for name, value in found.items()}
    return found


_parsed = cache(parse_file)


class FromModel(Space):
    """The user's equations stay. So do fixed etas, and those with a prior."""

    def __init__(self, model: Model, study: Study, on: Sequence[str]) -> None:
        super().__init__(study)
        file = parse_file(rewrite(model).text, model.source)
        if model.settings.covariance == "NONE":  # the winner must have standard errors
            file = without_option(file, "COVARIANCE")
        self.file = without_option(file, "MAXEVAL") if model.settings.maxeval is not None else file
        self.model, self.omegas, self._edges = model, model.omegas, dependencies(code_of(file))
        self._spellings = {
            n.key: n.text for n in reversed(list(nodes(file))) if isinstance(n, Name)
        }
        self.on = [self._checked(name) for name in on]
        self.idle: set[str] = set()
        """The thetas that move no prediction, as the first fit shows."""

        held = names(*file.named("PRIOR"))
        etas = {
            name: Eta(model.etas.index(name), name, self._parameter_of(name), block.per or "")
            for block in model.omegas
            for name in block.names
        }
        self._own = list(etas.values())
        free = [b for b in model.omegas if not b.fixed and held.isdisjoint(map(str.upper, b.names))]
        kinds = tuple(errors.kind_of(file, line) for line in errors.observations(file))
        groups = ([etas[name] for name in block.names] for block in free)
        self.first = Choices(None, (), kinds).with_blocks(groups)

    def _checked(self, name: str) -> str:
        if name.upper() not in self._spellings:
            known = ", ".join(self._spellings[key] for key in self._edges if key.isidentifier())
            raise UsageError(
                f"{self.model.source} has no parameter {name}; its variables are {known}"
            )
        individual(self.file, name)
        return self._spellings[name.upper()]

    def _parameter_of(self, eta: str) -> str:
        """The variable whose line reads it or, in the observation's line, the theta beside it."""
        key, thetas = eta.upper(), {theta.name.upper() for theta in self.model.thetas}
        for line, _ in assignments(code_of(self.file)):
            if key not in names(line.value):
                continue
            if line.target.isidentifier() and line.target not in (
                "Y",
                "LIKELIHOOD",
                "LOGLIKELIHOOD",
            ):
                if not thetas.isdisjoint(upstream([line.target], self._edges)):
                    return self._spellings[line.target]
                return self._parameter_of(line.target) if line.target != key else ""
            holders = [n for n in nodes(line.value) if key in names(n) and names(n) & thetas]
            beside = (
                [
                    n.word
                    for n in (parts if holders and is_sum(holders[-1]) else nodes)(holders[-1])
                    if n.word in thetas
                ]
                if holders
                else []
            )
            return self._spellings[beside[0]] if beside else ""
        return ""

    def base(self, choices: Choices) -> File:
        return self.file

    def parameters(self, choices: Choices) -> list[str]:
        """Those that have an eta, and each other theta that is no covariate's coefficient."""
        if self.on:
            return self.on
        random = list(dict.fromkeys(eta.parameter for eta in self._own if eta.parameter))
        found = list(random)
        covered = {key for name in random for key in self._own_names(name.upper())}
        for theta in self.model.thetas:
            if not (theta.fixed or theta.name in self.idle or theta.name.upper() in covered):
                found += filter(None, [self._carrier(theta.name.upper())])
        return list(dict.fromkeys(found))

    def _own_names(self, key: str) -> set[str]:
        """What a parameter is made of, short of the amounts that it reads."""
        is_response = upstream([key], self._edges) & set(map(str.upper, self.model.compartments))
        return {key} if is_response else upstream([key], self._edges)

    def _carrier(self, key: str) -> str:
        """The variable that a theta is the typical value of, or else the theta itself."""
        lines = [line for line, _ in assignments(code_of(self.file)) if key in names(line.value)]
        columns = {c.name.upper() for c in self.model.columns} - {"TIME", "DV", "DVID", "CMT"}
        moving = {"T", "TAD", "TIME", "DV", *map(str.upper, self.model.compartments)}
        if len(lines) != 1 or not lines[0].target.isidentifier() or lines[0].target == "Y":
            return self._spellings[key] if lines or key in names(*self.file.named("DOSE")) else ""
        line, read = lines[0], upstream([lines[0].target], self._edges)
        if read & moving:
            return self._spellings[key]
        if next(node.word for node in nodes(line.value) if node.word) == key:
            return self._spellings[line.target]
        return "" if read & columns else self._spellings[key]

    def effects(self, choices: Choices) -> list[tuple[str, Covariate]]:
        """Not where the user's own code has the covariate in the parameter already."""
        random = dict.fromkeys(
            eta.parameter for eta in (*self._own, *choices.etas) if eta.parameter
        )
        return [
            (name, covariate)
            for name in self.on or list(random) or self.parameters(choices)
            for covariate in self.covariates.values()
            if covariate.name.upper() not in upstream([name.upper()], self._edges)
        ]

    def eta(self, parameter: str, per: str = "") -> Eta:
        for eta in self._own:
            if eta.per.upper() == per.upper() and self._is_within(eta, parameter):
                return eta
        place = len(self._own) + list(self._spellings).index(parameter.upper())
        stem = parameter[2:] if parameter.upper().startswith("TV") and parameter[2:] else parameter
        stem = parameter if stem.upper() in self._spellings else stem
        name = free_name(f"{'KAPPA' if per else 'ETA'}_{stem}", self._spellings)
        return Eta(place + len(self._spellings) * bool(per), name, parameter, per)

    def _is_within(self, eta: Eta, parameter: str) -> bool:
        key, own = parameter.upper(), eta.parameter.upper()
        return eta.name.upper() in self._own_names(key) or key in self._own_names(own)

    @property
    def held(self) -> Iterable[Eta]:
        return (eta for eta in self._own if eta not in self.first.etas)

    @property
    def has_entangled_error(self) -> bool:
        """Whether rows share their errors, or a written-out likelihood may use the same variance,
        as it does for censored samples."""
        reads_variance = any(is_call(node, "VARIANCE") for node in nodes(self.file))
        is_written_out = not {"LIKELIHOOD", "LOGLIKELIHOOD"}.isdisjoint(self._edges)
        is_shared = any(block.per or block.names[1:] for block in self.model.sigmas)
        return reads_variance or is_written_out or is_shared
