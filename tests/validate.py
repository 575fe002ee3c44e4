"""Recovery checks at full size: `python tests/validate.py [part ...]`. Every subject is synthetic.

alone, pooled, observer
    Do 90% intervals cover truths drawn from the prior? The first two are for `DDM`, the last for
    `DiffusionBAT` and `GaussianBAT`.
conditions
    Does the README's call find what changed, and nothing else, in data from another simulator?

The hierarchical fits take half an hour on one core. `--rounds 2` stops their chains early.
"""

import argparse
import sys

import euler
import joblib
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import ndtr

from ruletask import (
    DDM,
    DiffusionBAT,
    GaussianBAT,
    fit,
    recover_parameters,
    task,
)

SEED, WINDOW = 11, 4.0
# About three standard errors either side of 90%, for 200 subjects.
SUBJECTS, COVERAGE = 200, (0.83, 0.965)
GROUP = 3  # Many small studies, since the subjects of one share their luck.
QUIET = dict(draws=500, progress=False)
STUDIES = {
    "less drift": dict(stress={"v": lambda v: 0.6 * v}),
    "wider boundary": dict(stress={"a": lambda a: 1.25 * a}),
    "later start": dict(stress={"t0": lambda t0: t0 + 0.08}),
    "worse memory": dict(stress={"memory": lambda memory: memory - 0.12}),
    "patients": dict(
        stress={"v": lambda v: 0.6 * v}, after_error={"a": lambda a: 1.2 * a}, between=True
    ),
    "distraction": dict(after_error={"v": lambda v: v / 2}, v=1.4),
}


def design(subjects, trials):
    """Sessions of 60 trials, 70% of them bivalent."""
    sessions = trials // 60
    return task.design(subjects=subjects, sessions=sessions, trials=60, primes=["none"], seed=SEED)


def judge(title, estimates):
    """Print each parameter's coverage, and return the failures."""
    covered = estimates["true"].between(estimates["lower"], estimates["upper"])
    table = covered.groupby(estimates["parameter"], sort=False).agg(["mean", "size"])
    short = (estimates["ess"] < 400) | (estimates["r_hat"] > 1.01)
    print(title, table.set_axis(["coverage", "subjects"], axis=1).round(3), sep="\n")
    print(f"Short of the diagnostics: {estimates['subject'][short].nunique()}\n", flush=True)
    return [f"{title}: {name}" for name in table.index[~table["mean"].between(*COVERAGE)]]


def calibrate(model, options):
    given = dict(subjects=SUBJECTS, window=WINDOW, seed=SEED, cores=options.cores, **QUIET)
    return judge(f"{model}", recover_parameters(model, design(1, 240), **given).estimates)


def pooled_fit(trials, options, **arguments):
    return fit(DDM(), trials, hierarchical=True, rounds=options.rounds, **arguments, **QUIET)


def pooled_study(number, options):
    """One study from the hierarchical prior, as the reference page states it, and its fit."""
    rng, trials = np.random.default_rng([SEED, number]), design(GROUP, 120)
    person, priors = trials["subject"].factorize()[0], DDM().parameters()
    while True:
        truth = {}
        for name, parameter in priors.items():
            tau = stats.lognorm(0.5, scale=0.35).rvs(random_state=rng)
            share = ndtr(rng.normal() + tau * rng.normal(size=GROUP))
            least = parameter.prior.cdf(-truth["t0"]) if name == "delay" else 0
            truth[name] = parameter.prior.ppf(least + (1 - least) * share)
        values = {name: x[person] for name, x in truth.items()}
        made = DDM().simulate(trials, seed=rng, window=WINDOW, **values)
        # Choosing by the data alone leaves the posterior, and so its calibration, as it is.
        scores = made["correct"].fillna(False).groupby(person).mean()
        if scores.min() > 0.45:
            break
    found = pooled_fit(made, options, window=WINDOW, seed=rng, cores=1).summary()
    rows = found["subject"].factorize()[0]
    found["true"] = [truth[name][row] for name, row in zip(found["parameter"], rows, strict=True)]
    return found.assign(subject=f"{number} " + found["subject"])


def pooled(options):
    jobs = [joblib.delayed(pooled_study)(k, options) for k in range(-(-SUBJECTS // GROUP))]
    return judge(
        "DDM, pooled", pd.concat(joblib.Parallel(options.cores or -1)(jobs), ignore_index=True)
    )


def conditions(options):
    """A change must be found at 99%, and the rest must not be: there are two dozen of those."""
    failures = []
    for title, changes in STUDIES.items():
        trials, names = euler.study(12, 240, SEED, **changes), ["v", "a", "t0", "memory"]
        vary = dict.fromkeys([*DDM().ordinary_parameters(), "a_factor"], "condition")
        vary, names = (vary, [*names, "a_factor"]) if title == "patients" else ("condition", names)
        result = pooled_fit(trials, options, vary=vary, seed=SEED, cores=options.cores)
        table = pd.concat([result.contrast(x, "stress", "calm", interval=0.99) for x in names])
        group = result.group_summary().query("statistic == 'mean'").set_index("parameter")
        shown = [table.set_index("contrast"), group.filter(regex="^[av]_factor|^delay", axis=0)]
        print(title, pd.concat(shown)[["mean", "lower", "upper"]].round(3), sep="\n")
        print(result.shortfall(), end="\n\n", flush=True)
        for name, row in zip(names, table.itertuples(), strict=True):
            if (row.lower > 0 or row.upper < 0) != (name in changes.get("stress", {})):
                failures.append(f"{title}: {name}")
        if title == "distraction":
            for name, true in {"v_factor": 0.5, "a_factor": 1, "delay": 0}.items():
                if abs(group.loc[name, "mean"] - true) > 2.58 * group.loc[name, "sd"]:
                    failures.append(f"{title}: {name}")
    return failures


def near_chance(options):
    """v = 0.25 and a = 1.7, for 12 people of 150 trials, each fitted alone."""
    time, upper = euler.decide(np.full(1800, 0.25), np.full(1800, 1.7), np.random.default_rng(SEED))
    trials = pd.DataFrame({"subject": np.arange(1800) // 150, "rt": time + 0.3, "correct": upper})
    trials["bivalent"] = np.arange(1800) % 2 == 0
    found = (
        fit(DDM(), trials, seed=SEED, cores=options.cores, **QUIET).summary().set_index("parameter")
    )
    truth = {"v": 0.25, "a": 1.7}
    covered = {
        name: ((found["lower"][name] < true) & (true < found["upper"][name])).sum()
        for name, true in truth.items()
    }
    print("Near chance, of 12 intervals:", *(f"{n} cover {x};" for x, n in covered.items()), "\n")
    return [f"near chance: {name}" for name, count in covered.items() if count < 8]  # p = 0.004


PARTS = {
    "alone": lambda options: calibrate(DDM(), options),
    "pooled": pooled,
    "observer": lambda options: (
        calibrate(DiffusionBAT(), options) + calibrate(GaussianBAT(), options)
    ),
    "conditions": lambda options: near_chance(options) + conditions(options),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--cores", type=int, help="by default, all; the numbers do not change")
    parser.add_argument(
        "--rounds", type=int, default=8, help="the most that a hierarchical fit may run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if failed := [x for part in arguments.parts or PARTS for x in PARTS[part](arguments)]:
        sys.exit(f"Failed: {'; '.join(failed)}.")
