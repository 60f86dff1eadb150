"""`$PRIOR NWPRI`, with its values in records of their own or at the ends of the usual ones."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from pkdsl.model.parameters import symmetric
from pkdsl.nonmem.stream.options import note_unused, read_options
from pkdsl.nonmem.stream.parameters import (
    Block,
    Parameter,
    Parameters,
    Theta,
    read_blocks,
    read_thetas,
)
from pkdsl.nonmem.stream.records import Stream

_NAMED = ("THETAP", "THETAPV", "OMEGAP", "OMEGAPD", "SIGMAP", "SIGMAPD")
_COUNTS = ("NTHETA", "NETA", "NEPS", "NTHP", "NETP", "NEPP", "NPEXP")
_WITHOUT_EFFECT = ("PLEV", "ITYP", "NSAM", "ISS", "ICMAX", "DISPLAY", "CNT")
_WHILE_ESTIMATING = re.compile(r"(EST\w*|ICALL(=|\.EQ\.)?2|I?PROB\w*?(=|\.EQ\.|\.GE\.)?1|,)+")


@dataclass
class Prior:
    distribution: str
    """NORMAL, MVNORMAL or INVWISHART."""
    members: list[Parameter]
    arguments: tuple[float, ...]
    constant: float = 0.0
    """What NONMEM's penalty exceeds that of `.pkm` by."""


@dataclass
class _Values:
    means: list[Theta]
    covariances: list[Block]
    centres: dict[str, list[Block]] = field(default_factory=dict)
    degrees: dict[str, list[Theta]] = field(default_factory=dict)


def read_priors(stream: Stream, parameters: Parameters) -> list[Prior]:
    """Takes the priors' own values out of `parameters`, and splits blocks at their zeros."""
    named = [record for record in stream.records if record.name in _NAMED]
    records = stream.named("PRIOR") or named
    if not records:
        return []
    line, counts = records[0].line, _counts(stream)
    if counts is None:
        return []
    values = _named(stream) if named else _appended(stream, line, parameters, counts)
    priors = _of_thetas(stream, line, parameters.thetas, values)
    for name, blocks in (("OMEGA", parameters.omegas), ("SIGMA", parameters.sigmas)):
        centres, degrees = values.centres[name], values.degrees[name]
        if len(degrees) != len(centres) or len(centres) > len(blocks):
            cause = f"the prior of ${name} has {len(centres)} blocks, {len(degrees)} degrees of"
            raise stream.error(line, f"{cause} freedom, and {len(blocks)} blocks to apply to")
        split = []
        for block, centre, degree in zip(blocks, centres, degrees, strict=False):
            parts, found = _of_block(stream, block, centre, degree.value)
            split += parts
            priors += found
        blocks[: len(centres)] = split
    return priors


def as_in_gibbs_sampling(prior: Prior) -> Prior:
    """METHOD=BAYES keeps a block's scale matrix, but gives it `size + 1` more degrees of freedom
    than NUTS does. docs/validation.md has the evidence."""
    if prior.distribution != "INVWISHART":
        return prior
    given, *centre = prior.arguments
    degrees = given + len(prior.members) + 1
    return replace(prior, arguments=(degrees, *(value * given / degrees for value in centre)))


def _counts(stream: Stream) -> dict[str, int] | None:
    """The arguments of NWPRI; None if the prior is of another kind, which is refused."""
    counts, unused, before = dict.fromkeys(_COUNTS, 0), [], len(stream.refusals)
    for option in read_options(stream, "PRIOR"):
        key, value = option.key, option.value
        clause = next((item for item in (key, value) if item and item.inside is not None), None)
        if key.upper == "TNPRI":
            stream.refuse(key.line, "$PRIOR TNPRI, which reads a model specification file")
            return None
        if clause and not _WHILE_ESTIMATING.fullmatch("".join(clause.upper.split())):
            stream.refuse(key.line, f"a $PRIOR under the condition ({clause.text[:40]})")
        elif key.upper in _COUNTS and value and re.fullmatch(r"\d{1,4}", value.text, re.ASCII):
            counts[key.upper] = int(value.text)
        elif key.upper in _WITHOUT_EFFECT:
            unused.append(option)
        elif key.is_word and key.upper != "NWPRI":
            raise stream.error(key.line, f"{str(option)[:40]} is not an option of $PRIOR NWPRI")
    if counts["NPEXP"] > 1:
        stream.refuse(stream.named("PRIOR")[0].line, "priors from several experiments (NPEXP)")
    note_unused(stream, "PRIOR", unused)
    return counts if len(stream.refusals) == before else None


def _named(stream: Stream) -> _Values:
    values = _Values(read_thetas(stream, "THETAP"), read_blocks(stream, "THETAPV", "ETA"))
    for name in ("OMEGA", "SIGMA"):
        values.centres[name] = read_blocks(stream, f"{name}P", "ETA")
        values.degrees[name] = read_thetas(stream, f"{name}PD")
    return values


def _appended(stream: Stream, line: int, parameters: Parameters, counts: dict[str, int]) -> _Values:
    """After the model's own thetas come the means and then the degrees of freedom. After its
    omegas come the thetas' covariances, and then the omegas' centres."""

    def cut(blocks: list[Block], *sizes: str) -> list[list[Block]]:
        ends = np.cumsum([0, *(len(b.members) * (1 + len(b.copies)) for b in blocks)]).tolist()
        wanted = np.cumsum([0, *(counts[size] for size in sizes)]).tolist()
        if not set(wanted) <= set(ends) or wanted[-1] != ends[-1]:
            listed = ", ".join(f"{size}={counts[size]}" for size in sizes)
            raise stream.error(line, f"{listed} do not agree with the blocks that the stream has")
        places = list(map(ends.index, wanted))
        return [blocks[a:b] for a, b in zip(places, places[1:], strict=False)]

    parameters.omegas, covariances, omegas = cut(parameters.omegas, "NETA", "NTHP", "NETP")
    sigmas: list[Block] = []
    if counts["NEPP"]:
        parameters.sigmas, sigmas = cut(parameters.sigmas, "NEPS", "NEPP")
    own, means = counts["NTHETA"], counts["NTHP"]
    thetas, parameters.thetas = parameters.thetas[own:], parameters.thetas[:own]
    degrees = thetas[means:]
    return _Values(
        thetas[:means],
        covariances,
        {"OMEGA": omegas, "SIGMA": sigmas},
        {"OMEGA": degrees[: len(omegas)], "SIGMA": degrees[len(omegas) :]},
    )


def _of_thetas(stream: Stream, line: int, thetas: list[Theta], values: _Values) -> list[Prior]:
    blocks = [block for block in values.covariances for _ in (block, *block.copies)]
    size = sum(len(block.members) for block in blocks)
    if size != len(values.means) or size > len(thetas):
        cause = f"the prior has {len(values.means)} means and {size} variances"
        raise stream.error(line, f"{cause}, for a model with {len(thetas)} thetas")
    priors, first = [], 0
    for block in blocks:
        matrix = _matrix(block)
        for part in _uncorrelated(matrix):
            free = [k for k in part if not thetas[first + k].fixed]
            members: list[Parameter] = [thetas[first + k] for k in free]
            means = [values.means[first + k].value for k in free]
            if len(free) == 1:
                sd = math.sqrt(matrix[free[0], free[0]])
                priors.append(Prior("NORMAL", members, (means[0], sd)))
            elif free:
                priors.append(Prior("MVNORMAL", members, (*means, *_triangle(matrix, free))))
        first += len(matrix)
    return priors


def _of_block(
    stream: Stream, block: Block, centre: Block, degrees: float
) -> tuple[list[Block], list[Prior]]:
    """NONMEM's penalty is `degrees * (trace(centre / Omega) + log det Omega)`."""
    size = len(block.members)
    if block.fixed or degrees in (0, -size - 1):
        return [block], []
    if len(centre.members) != size:
        cause = f"this prior is for a block of {len(centre.members)}, but its block has {size}"
        raise stream.error(centre.line, cause)
    own, matrix = _matrix(block), _matrix(centre)
    blocks, priors = [], []
    for part in [range(size)] if block.copies else _uncorrelated(own):
        members = [block.members[k] for k in part]
        rows = [block.rows[k][part.start : k + 1] for k in part]
        blocks.append(replace(block, members=members, rows=rows))
        constant = degrees * (len(part) + np.linalg.slogdet(matrix[np.ix_(part, part)])[1])
        arguments = (degrees, *_triangle(matrix, list(part)))
        priors.append(Prior("INVWISHART", members, arguments, float(constant)))
        if any(0.0 in row for row in rows):
            stream.refuse(centre.line, "a prior on a block that has covariances of 0")
    return blocks, priors


def _matrix(block: Block) -> np.ndarray:
    return symmetric([value for row in block.rows for value in row])


def _triangle(matrix: np.ndarray, members: list[int]) -> list[float]:
    return [float(matrix[i, j]) for i in members for j in members if j <= i]


def _uncorrelated(matrix: np.ndarray) -> list[range]:
    """The shortest runs of rows that have no covariance with any other."""
    ends = [k for k in range(len(matrix) + 1) if not matrix[k:, :k].any()]
    return [range(a, b) for a, b in zip(ends, ends[1:], strict=False)]
