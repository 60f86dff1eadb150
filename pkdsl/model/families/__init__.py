"""The distributions of `Y ~ FAMILY(...)`. A new one is a file here and a line in `FAMILIES`."""

from pkdsl.model.families.beta import Beta
from pkdsl.model.families.binomial import Bernoulli, Binomial
from pkdsl.model.families.categorical import Categorical
from pkdsl.model.families.contract import Family
from pkdsl.model.families.event import Event
from pkdsl.model.families.negative_binomial import NegativeBinomial
from pkdsl.model.families.ordinal import Ordinal
from pkdsl.model.families.poisson import Poisson
from pkdsl.model.families.student import Student

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Bernoulli(),
        Binomial(),
        Poisson(),
        NegativeBinomial(),
        Categorical(),
        Ordinal(),
        Student(),
        Beta(),
        Event(),
    )
}
