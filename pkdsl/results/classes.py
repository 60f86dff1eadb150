"""What a fit's tables say of a mixture's classes."""

import numpy as np

from pkdsl.data.shares import Shares
from pkdsl.data.study import Columns
from pkdsl.engines.contract import Integers
from pkdsl.estimation import Estimate
from pkdsl.model.ir import Model


def with_class_columns(sheets: dict[str, Columns], estimate: Estimate) -> dict[str, Columns]:
    """`etas` with the likeliest class and each one's probability, and `table` with the class."""
    mixture, probabilities = estimate.model.mixture, estimate.class_probabilities
    if mixture is None or probabilities is None:
        return {}
    likeliest = np.array(mixture.classes, object)[estimate.classes]
    by_subject = dict(zip(mixture.probability_headers, probabilities.T, strict=True))
    by_row = likeliest.repeat(np.diff(estimate.problem.study.starts))
    is_taken = mixture.name.upper() in ("OBJ", "PRED", "IPRED", "IWRES", "CWRES")
    name = f"{mixture.name}_MODEL" if is_taken else mixture.name
    table = {f"{h}_DATA" if h.upper() == name.upper() else h: c for h, c in sheets["table"].items()}
    return {
        "etas": sheets["etas"] | {name: likeliest} | by_subject,
        "table": table | {name: by_row},
    }


def class_sizes(estimate: Estimate) -> dict[str, dict[str, float]]:
    """By class, its mean `share` of the subjects, and the `subjects` whose likeliest it is."""
    problem = estimate.problem
    shares = Shares(problem.model, problem.study)
    means = shares.at(estimate.parameters)[0].mean(axis=0)
    return {
        name: {"share": float(means[k]), "subjects": int(np.sum(estimate.classes == k))}
        for k, name in enumerate(shares.mixture.classes)
    }


def likeliest_classes(model: Model, etas: Columns, subjects: Integers) -> Integers | None:
    """Of some of a fit's subjects, or None without a mixture."""
    if not model.mixture:
        return None
    return np.argmax([etas[header][subjects] for header in model.mixture.probability_headers], 0)
