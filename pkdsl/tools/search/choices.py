"""A candidate as the choices that make it, and the difference between two in words."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from pkdsl.language.edits.population.covariates import Effect
from pkdsl.tools.search.structures import Structure


class Eta(NamedTuple):
    place: int
    """Etas are declared in this order."""
    name: str
    parameter: str
    """Empty for a user's eta that stands in no parameter's line."""
    per: str = ""


Group = tuple[Eta, ...]
"""Etas that are correlated, or one alone."""


@dataclass(frozen=True)
class Choices:
    structure: Structure | None
    """None for the user's own equations."""
    blocks: tuple[Group, ...]
    errors: tuple[str | None, ...]
    """For each observation. None is the user's own, where it is none of the usual kinds."""
    effects: tuple[Effect, ...] = ()

    @property
    def etas(self) -> list[Eta]:
        return sorted(eta for block in self.blocks for eta in block)

    @property
    def allometry(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.form == "allometric"]

    @property
    def estimated(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.form != "allometric"]

    def with_blocks(self, blocks: Iterable[Iterable[Eta]]) -> "Choices":
        return replace(self, blocks=tuple(sorted(filter(None, map(tuple, map(sorted, blocks))))))

    def with_etas(self, *etas: Eta) -> "Choices":
        return self.with_blocks([*self.blocks, *([eta] for eta in etas)])

    def without_etas(self, *etas: Eta) -> "Choices":
        return self.with_blocks([eta for eta in block if eta not in etas] for block in self.blocks)

    def with_block(self, *etas: Eta) -> "Choices":
        return self.with_blocks([*self.without_etas(*etas).blocks, etas])

    def with_effects(self, *effects: Effect) -> "Choices":
        """Each takes the place of another form of the same covariate on the same parameter."""
        by_pair = {(e.parameter, e.covariate): e for e in (*self.effects, *effects)}
        ordered = sorted(
            by_pair.values(), key=lambda e: (e.form != "allometric", e.parameter, e.covariate)
        )
        return replace(self, effects=tuple(ordered))

    def without_effects(self, *effects: Effect) -> "Choices":
        return replace(self, effects=tuple(e for e in self.effects if e not in effects))


def effect_words(effect: Effect) -> str:
    return f"{effect.covariate} on {effect.parameter} ({effect.form})"


def change_words(old: Choices, new: Choices) -> str:
    words = []
    if old.structure and new.structure:
        words += [word for word in new.structure.words if word not in old.structure.words]
        if old.structure.is_partly_available > new.structure.is_partly_available:
            words.append("complete bioavailability")
    for number, (before, kind) in enumerate(zip(old.errors, new.errors, strict=True), 1):
        where = f" on Y {number}" * (len(new.errors) > 1)
        words += [f"{kind or 'your own'} error{where}"] * (kind != before)

    kept = set(new.structure.parameters) if new.structure else None
    added = [eta.name for eta in new.etas if eta not in old.etas]
    gone = [eta for eta in old.etas if eta not in new.etas]
    removed = [eta.name for eta in gone if kept is None or eta.parameter in kept]
    words += [f"with {', '.join(added)}"] * bool(added)
    words += [f"without {', '.join(removed)}"] * bool(removed)
    left = old.without_etas(*gone).blocks
    blocks = [block for block in new.blocks if block[1:] and block not in left]
    words += [f"a block of {', '.join(eta.name for eta in block)}" for block in blocks]
    if not blocks and any(block[1:] and block not in new.blocks for block in left):
        words.append("uncorrelated " + ", ".join(b[0].name for b in new.blocks if b not in left))

    if bool(old.allometry) != bool(new.allometry):
        words.append("allometry" if new.allometry else "no allometry")
    pairs = {(effect.parameter, effect.covariate) for effect in new.estimated}
    words += [effect_words(effect) for effect in new.estimated if effect not in old.estimated]
    for effect in old.estimated:
        if (effect.parameter, effect.covariate) not in pairs and (
            kept is None or effect.parameter in kept
        ):
            words.append(f"without {effect.covariate} on {effect.parameter}")
    return "; ".join(words)
