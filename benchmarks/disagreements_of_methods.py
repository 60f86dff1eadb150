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


def l2_tumour_survival(run):
    """Laplace's formula at pkdsl's etas, for the lesion that responds most there."""
    data = pd.read_csv(run.folder / "Simulated_SLD_SUV_OS_GIST.csv", na_values=".").fillna(0)
    omega = np.diag(
        [0.398557, 0.548112, *[0.324481] * 5, 0.288669, 0.105177, *[0.0549036] * 5, 0.361258]
    )
    omega[0, 1] = omega[1, 0] = 0.397941
    factor, week, gaps = np.linalg.cholesky(omega), 168, []

    def course(rows, z):
        """By record and column of z: the lesions, the tumour, the hazard and its integral."""
        eta = factor @ z
        base, drug = 7.58866 * np.exp(eta[8] + eta[9:14]), 0.94569 * np.exp(eta[1] + eta[2:7])
        growth, kill = 10.4796e-3 / week * np.exp(eta[14]), 16.5971e-3 / week * np.exp(eta[0])

        def rates(t, a, auc):
            lesions = 0.555634 / week * (base - (1 + drug * a[6]) * a[:5])
            tumour = (growth - a[6] * kill * np.exp(-20.0529e-3 / week * t)) * a[5]
            return np.vstack([lesions, tumour, np.log(2) / 50 * (auc - a[6])])

        a, now = np.vstack([base, 263.064 * np.exp(eta[7]), 0 * kill]), 0.0
        hazard, total, seen, found = 0.018792 / week + 0 * kill, 0 * kill, np.zeros((5, 1)), []
        for row in rows.itertuples():
            steps, auc = int(np.ceil((row.TIME - now) / 25)), row.DOS / row.CL
            for t in np.linspace(now, row.TIME, steps, endpoint=False):
                h = (row.TIME - now) / steps
                k = [rates(t, a, auc)]
                for part in (0.5, 0.5, 1):
                    k.append(rates(t + part * h, a + part * h * k[-1], auc))
                a = a + h / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])
            total, now = total + hazard * (row.TIME - now), row.TIME
            seen[np.arange(1, 6) == row.LESI] = 1
            if row.FLAG == 1 and week == row.TIME:
                changes = seen * (a[:5] / base - 1)
                gaps.append(np.diff(np.sort(changes.mean(axis=1)))[0])
                hazard = hazard * np.exp(5.17 * changes[changes.mean(axis=1).argmin()])
            found.append(np.vstack([a[:6], hazard, total]))
        return np.array(found)

    def share(rows, mode):
        typical = course(rows, np.zeros((15, 1)))

        def joint(z):
            found, value = course(rows, z), (z**2).sum(axis=0)
            for row in rows.query("EVID == 0 and FLAG != 15").itertuples():
                tumour, hazard, total = found[row.Index, 5:]
                sd, dropout = 0.0667619 * typical[row.Index, 5], 0.02 / week
                value += {
                    4: ((row.DV - tumour) / sd) ** 2 + 2 * np.log(sd),
                    3: 2 * total - 2 * row.CENS * np.log(hazard),
                    13: 2 * dropout * row.TIME - 2 * (1 - row.CENS) * np.log(dropout),
                }[row.FLAG]
            for _, scan in rows.query("EVID == 0 and FLAG == 15").groupby("L2"):
                r = scan.DV.values[:, None] - np.log(found[scan.index, scan.LESI.astype(int) - 1])
                spread = 0.173794 * (0.466827 + (1 - 0.466827) * np.eye(len(r)))
                value += np.linalg.slogdet(spread)[1] + (r * np.linalg.solve(spread, r)).sum(axis=0)
            return value

        e, signs = 1e-4 * np.eye(15), ((1, 1), (1, -1), (-1, 1), (-1, -1))
        corners = [mode[:, None, None] + a * e[:, None] + b * e[:, :, None] for a, b in signs]
        values = joint(np.stack(corners, axis=1).reshape(15, -1)).reshape(4, 15, 15)
        return (
            joint(mode[:, None])[0]
            + np.linalg.slogdet(np.tensordot([1, -1, -1, 1], values, 1) / 8e-8)[1]
        )

    fit = run.fit()
    modes = np.linalg.solve(factor, fit.etas[list(fit.model.etas[12:27])].to_numpy(float).T).T
    for (_, rows), mode, ours in zip(data.groupby("#ID"), modes, fit.etas["OBJ"], strict=True):
        own = share(rows.reset_index(drop=True), mode)
        print(f"  {own:.3f}, and pkdsl {ours:.3f}; the next lesion is {gaps[-1]:.0e} behind")


def m3_laplace_flat_modes(run):
    """Where modes are nearly flat, the exact OFV says which estimates are the better. The size is
    an exponential, and each subject's etas are integrated on a dense grid."""
    data = pd.read_csv(run.folder / "Simulated_SLD.csv", na_values=".")
    z = np.linspace(-6, 6, 161)
    log_weights = -(z**2) / 2 - special.logsumexp(-(z**2) / 2)
    axes = (z[:, None, None], z[:, None], z)
    log_weights = log_weights[:, None, None] + log_weights[:, None] + log_weights

    def ofv(values):
        growth, first, second, baseline, sd = values[:5]
        factors = [np.exp(np.sqrt(v) * axis) for v, axis in zip(values[5:8], axes, strict=True)]
        total = 0.0
        for _, rows in data.groupby("ID"):
            rates = (first / 1000 * rows.AUC0 + second / 100 * rows.AUC1).to_numpy()
            kills = np.append(0, np.cumsum(rates[:-1] * np.diff(rows.TIME)))
            logs = log_weights.copy()
            for row, kill in zip(rows.itertuples(), kills, strict=True):
                if row.EVID == 0:
                    change = growth / 1000 * row.TIME * factors[0] - kill * factors[1]
                    size = 1000 * baseline * factors[2] * np.exp(np.minimum(change, 50))
                    if row.BQL:
                        logs += special.log_ndtr((5 - size) / sd)
                    else:
                        logs -= ((row.DV - size) / sd) ** 2 / 2 + np.log(sd)
            total -= 2 * special.logsumexp(logs)
        return total

    ours, exact = run.fit(cov=False), {"method": "QUADRATURE", "cov": False}
    for words, fit in (
        ("NONMEM's estimates", run.at_nonmems_estimates(**exact)),
        ("our estimates", run.fit(ours.model, maxeval=0, **exact)),
    ):
        values = fit.parameters["estimate"].to_numpy(float)
        print(f"  at {words}: {ofv(values):.3f}, and pkdsl's quadrature {fit.ofv:.3f}")


def markov_ordinal_dropout(run):
    """Laplace's method, with the exposure as a sum of exponentials and Weibull's own integral."""
    data = pd.read_csv(run.folder / "Simulated_Pimasertib_AeDropout.csv", na_values=".")
    data = data.query("DVID != 3").fillna(0)

    def share(rows, theta, omega):
        time, grade, first = rows.TIME.to_numpy(), rows.DV.to_numpy(), rows.iloc[0]
        ages = np.maximum(time[:, None] - time, 0)
        exposure = np.tril(np.exp(-theta[6] * ages)) @ rows.AMT.to_numpy()
        is_seen = (rows.MDV == 0).to_numpy()
        before = np.zeros(len(rows))
        before[is_seen] = np.append(0, grade[is_seen][:-1])
        state = np.digitize(before, [1, 3])
        effect = np.where(state, theta[8], theta[7]) * exposure / (exposure + np.exp(theta[10]))
        logit = theta[state] + effect + first[["MHHY", "BID", "CMAXM1"]] @ theta[12:15]
        logits = np.array([logit, logit + theta[3 + state]], float)
        graded = np.flatnonzero(is_seen & (rows.DVID == 2))
        levels = np.digitize(grade[graded], [1, 3])

        def joint(z):
            at_least = special.expit(logits[:, graded] + z * np.sqrt(omega))
            chances = -np.diff(at_least, axis=0, prepend=1, append=0)
            return z**2 - 2 * np.log(chances[levels, np.arange(len(graded))]).sum()

        mode, h = optimize.minimize_scalar(joint, (-0.1, 0.1), tol=1e-8), 1e-3
        curvature = (joint(mode.x + h) - 2 * mode.fun + joint(mode.x - h)) / h**2 / 2
        scale, shape = np.exp(theta[15] + theta[17] * first.DOSE), np.exp(theta[16])
        left, dropped = time[rows.DVID >= 4], time[rows.DVID == 4]
        dropout = (scale * left**shape).sum() - np.log(scale * shape * dropped ** (shape - 1)).sum()
        return mode.fun + np.log(curvature) + 2 * dropout

    def ofv(values):
        return sum(share(rows, values[:18], values[18]) for _, rows in data.groupby("ID"))

    for words, fit in (
        ("the initial values", run.fit(maxeval=0)),
        ("NONMEM's estimates", run.at_nonmems_estimates()),
        ("our estimates", run.fit()),
    ):
        values = fit.parameters["estimate"].to_numpy(float)
        print(f"  at {words}: {ofv(values):.3f}, and pkdsl {fit.ofv:.3f}; K is {values[6]:.4g}")


def bayes_504(run):
    """NONMEM sampled the same model and priors by both of its methods."""
    other = Run(run.folder.with_name("nuts_504"))
    gibbs, nuts = run.by_name(run.expected), other.by_name(other.expected)
    raised, given = (each.fit().parameters["estimate"] for each in (run, other))
    for name in list(gibbs)[-4:]:
        print(f"  {name}: BAYES {gibbs[name]:.4f}, ours with more freedom {raised[name]:.4f};")
        print(f"    NUTS {nuts[name]:.4f}, ours as given {given[name]:.4f}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    logging.disable(logging.WARNING)
    for show in (
        tte_weibull_kept_value,
        l2_cipro,
        l2_tumour_survival,
        m3_laplace_flat_modes,
        markov_ordinal_dropout,
        bayes_504,
    ):
        if show.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(show.__name__)
            show(Run(Path(sys.argv[1]) / "methods" / show.__name__))
