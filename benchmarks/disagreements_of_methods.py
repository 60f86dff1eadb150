"""The runs of `methods/` that differ: `python benchmarks/disagreements_of_methods.py CASES [NAME]`.

Each model is written anew in NumPy and SciPy, and uses neither pkdsl's translation nor its engines.
pkdsl gives only the names of the columns, and the estimates at which some of them are evaluated.
"""

import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import integrate, optimize, special
from validate import Run

from pkdsl.nonmem.stream.datafile import input_labels
from pkdsl.nonmem.stream.records import read_stream


def tte_weibull_kept_value(run):
    """The hazard reads the tumour's change as it stood at day 84, or at the last step before."""
    names = [label.key for label in input_labels(read_stream(run.folder / "model.ctl"))]
    data = pd.read_csv(run.folder / "Simulated_OS.csv", header=0, names=names, na_values=".")
    nodes, weights = np.polynomial.legendre.leggauss(20)

    def ofv(theta, short):
        scale, shape, size, change, lesion, ecog = theta
        total = 0.0
        for _, rows in data.fillna(0).groupby("ID"):
            time, last = rows["TIME"].to_numpy(), rows.iloc[-1]
            growth = (rows.KG / 1000 - rows.KD0 / 1000 * rows.CB - rows.KD1 / 100 * rows.G).values
            logs = np.append(0, np.cumsum(growth[:-1] * np.diff(time)))
            record = time[time <= 84].max()
            held = 84 - short * (84 - record)

            def hazard(t, at, lesions, time=time, logs=logs, last=last):
                linear = size * last.SLD0 / 70 + ecog * last.ECOG + lesion * lesions
                linear = linear + change * np.expm1(np.interp(at, time, logs))
                return scale * shape * (scale * (t + 1e-6)) ** (shape - 1) * np.exp(linear)

            ends = np.union1d(time, [min(84, time[-1])])
            halves = np.diff(ends)[:, None] / 2
            t = ends[:-1, None] + halves * (1 + nodes)
            lesions = rows.NWLS.values[np.searchsorted(time, t) - 1]
            total += 2 * (halves * weights * hazard(t, np.where(t > 84, held, t), lesions)).sum()
            total -= 2 * np.log(hazard(time[-1], record, rows.NWLS.iloc[-2])) * (last.OSCENS == 0)
        return total

    for short, words in ((0, "day 84"), (1, "the last record before it")):
        print(f"  held from {words}: {ofv(run.expected['theta'], short):.3f}")


def l2_cipro(run):
    """Laplace's method on the joint density of each plate's counts."""
    data = pd.read_csv(run.folder / "cipro_simulated.csv", na_values=".").query("BOBS != 1")

    def counts(p, first, start, times):
        ec50s, cab = np.array([p[3], p[12]]), first.CAB
        kill = p[1] * cab ** p[9] / (ec50s ** p[9] + cab ** p[9])
        into = p[14] * (cab / ec50s) ** p[16] / ((cab / ec50s) ** p[16] + p[17] ** p[16])
        back = p[15] * ec50s / (cab + 1e-10)

        def rates(t, a, is_early):
            growing, resting, other = a.reshape(3, 2)
            stopping = p[10] * 1e-7 * a.sum() * growing
            moved = is_early * into * growing - back * other
            net = (np.array([p[0], p[11]]) - 0.179 - kill) * growing - stopping - moved
            return np.r_[net, stopping - 0.179 * resting, moved - (0.179 + kill) * other]

        a, found = start * np.array([1 - p[13] * 1e-6, p[13] * 1e-6, 0, 0, 0, 0]), {}
        ends = np.union1d([0, p[18]], times)
        for begin, end in zip(ends, ends[1:], strict=False):
            options = {"args": (end <= p[18],), "rtol": 1e-10, "atol": 1e-14, "mxstep": 50000}
            a = integrate.odeint(rates, a, [begin, end], tfirst=True, **options)[-1]
            found[end] = np.log(a[:4].sum() + 1e-8)
        return found

    def ofv(p, plate, replicate):
        total = 0.0
        for _, rows in data.groupby("ID"):
            first, seen = rows.iloc[0], rows[rows.EVID == 0]

            def joint(eta, first=first, seen=seen):
                f = counts(p, first, np.exp(first.BASE + eta * plate**0.5), seen.TIME)
                below = (np.log(10) - seen.TIME[seen.FLG1 == 1].map(f)) / (plate + replicate) ** 0.5
                value = eta**2 - 2 * special.log_ndtr(below.to_numpy(float)).sum()
                for _, sample in seen[seen.FLG1 == 0].groupby("L2"):
                    r = (sample.LNDV - sample.TIME.map(f)).to_numpy()
                    spread = plate + replicate * np.eye(len(r))
                    value += np.linalg.slogdet(spread)[1] + r @ np.linalg.solve(spread, r)
                return value

            mode, h = optimize.minimize_scalar(joint, (-0.1, 0.1), tol=1e-4), 0.01
            total += mode.fun + np.log(
                (joint(mode.x + h) - 2 * mode.fun + joint(mode.x - h)) / h**2 / 2
            )
        return total

    assert set(data.STR) == {202}
    for words, options in (("the initial values", {"maxeval": 0}), ("our estimates", {})):
        fit = run.fit(**options)
        values = fit.parameters["estimate"].to_numpy(float)
        print(f"  at {words}: {ofv(values, *values[-2:]):.3f}, and pkdsl {fit.ofv:.3f}")


def bayes_504(run):
    """The same model and priors were sampled by both of NONMEM's methods."""
    other, ours = Run(run.folder.with_name("nuts_504")), run.fit().parameters["estimate"]
    gibbs, nuts = run.by_name(run.expected), other.by_name(other.expected)
    for name, sd in run.by_name(run.expected["se"]).items():
        gaps = ((value - gibbs[name]) / sd for value in (ours[name], nuts[name]))
        print("  {}: ours {:+.2f} SD from BAYES, NONMEM's NUTS {:+.2f}".format(name, *gaps))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    logging.disable(logging.WARNING)
    for show in (tte_weibull_kept_value, l2_cipro, bayes_504):
        if show.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(show.__name__)
            show(Run(Path(sys.argv[1]) / "methods" / show.__name__))
