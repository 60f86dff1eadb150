"""Engines for a model with `$MIXTURE`, which can solve a subject only once its class is said."""

import numpy as np

from pkdsl.engines.contract import NO_DIRECTIONS, Engine, Floats, Integers, Solution
from pkdsl.errors import UsageError
from pkdsl.model.parameters import parameter_symbols


class ClassEngine(Engine):
    """A task's class is an extra last column of its etas, or else its subject's in `classes`."""

    def __init__(self, plain: Engine, classes: Integers | None = None) -> None:
        super().__init__(plain.job)
        self.plain, self.tolerance = plain, plain.tolerance
        model, mixture = plain.job.model, plain.job.model.mixture
        assert mixture
        if classes is None and mixture.known is not None:
            classes = np.full(len(plain.job.study.ids), mixture.known)
        self.classes, self._place = classes, parameter_symbols(model).index(mixture.symbol)

    def coarse(self) -> Engine:
        coarse = self.plain.coarse()
        return self if coarse is self.plain else ClassEngine(coarse, self.classes)

    def solve(
        self,
        subjects: Integers,
        parameters: Floats,
        etas: Floats,
        order: int = 0,
        directions: Integers = NO_DIRECTIONS,
        errors: Floats | None = None,
    ) -> Solution:
        if etas.shape[1] > self.job.etas.size:
            etas, classes = etas[:, :-1], etas[:, -1].astype(np.int64)
        elif self.classes is not None:
            classes = self.classes[subjects]
        else:
            raise UsageError(f"{self.job.model.source}: this cannot be done for a $MIXTURE")

        def solved(k: int, tasks: np.ndarray | slice, rows: np.ndarray | slice) -> Solution:
            own, own_errors = parameters.copy(), None if errors is None else errors[rows]
            own[self._place] = k
            own_etas = np.ascontiguousarray(etas[tasks])
            return self.plain.solve(subjects[tasks], own, own_etas, order, directions, own_errors)

        if not len(classes) or classes.min() == classes.max():
            return solved(classes.max(initial=0), slice(None), slice(None))
        sizes = np.diff(self.job.starts)[subjects]
        of_rows, status = classes.repeat(sizes), np.empty(len(subjects), np.int64)
        parts = {k: solved(k, classes == k, of_rows == k) for k in np.unique(classes).tolist()}
        jets = np.empty((len(of_rows), *parts[classes[0]].jets.shape[1:]))
        for k, part in parts.items():
            jets[of_rows == k], status[classes == k] = part.jets, part.status
        return Solution(jets, np.append(0, np.cumsum(sizes)), status)


def in_classes(engine: Engine, classes: Integers | int | None) -> Engine:
    """With the subjects in these classes. An engine without a mixture stays as it is."""
    if not isinstance(engine, ClassEngine) or classes is None:
        return engine
    return ClassEngine(engine.plain, np.broadcast_to(classes, len(engine.job.study.ids)))


def with_classes(etas: Floats, classes: Integers | None) -> Floats:
    """The etas of tasks as a `ClassEngine` takes them."""
    return etas if classes is None else np.column_stack([etas, classes])
