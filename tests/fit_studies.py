"""The pooled fits of chapter 12: `python tests/fit_studies.py [study ...]`.

The samples, the model and the synthetic worlds are those of the chapter's cells tagged "recipe".
The group-level results go to ruletask/study_fits.csv. With DASK_SCHEDULER_ADDRESS set, the fits
run on that Dask cluster, whose workers need the package but not the data.
"""

import argparse
import contextlib
from pathlib import Path

import dask
import joblib
import nbformat
import numpy as np
import pandas as pd
from distributed import Client

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "ruletask" / "study_fits.csv"
VERSIONS = ["brief", "backwards", "lasting"]
# Beside every study's own people in every version: (study, world, version).
FURTHER = [
    ("Letters", "people", "guessing"),
    *[("Task switching", world, each) for world in ("wandering", "lapses") for each in VERSIONS],
    *[(x, world, "brief") for x in ("Task switching", "Posture") for world in ("any error", "BAT")],
]
PARAMETERS = ["a_factor", "v_factor", "delay", "persistence", "selectivity"]
STATISTICS = ["pre-error slowing", "post-error slowing"]
STATISTICS += [f"slowing at lag {lag}" for lag in (2, 3, 4, 5)]
STATISTICS += ["post-error accuracy gain", "error minus correct RT"]
KEYS = ["study", "world", "version"]


def recipe():
    """The names that the chapter's tagged cells define."""
    names = {}
    for cell in nbformat.read(ROOT / "chapters" / "12-real-data.ipynb", as_version=4).cells:
        if "recipe" in cell.metadata.get("tags", []):
            exec(cell.source, names)
    return names


def results(fit_study, trials, key):
    """The group's means, and for real people the predictive check, with 95% intervals."""
    fit = fit_study(trials, key[2])
    means = fit.group_summary(interval=0.95).query("statistic == 'mean'").set_index("parameter")
    parts = [means.filter(PARAMETERS, axis=0).drop(columns="statistic")]
    if key[1] == "people" and key[2] in ("brief", "lasting"):
        check = fit.check(by=[], interval=0.95, seed=12, cores=1).table.loc[STATISTICS]
        check = check.rename(columns={"predicted": "mean"})
        parts.append(check[["mean", "lower", "upper", "observed"]])
    return pd.concat({key: pd.concat(parts)}, names=[*KEYS, "quantity"])


@contextlib.contextmanager
def workers(cores):
    if dask.config.get("scheduler-address", None):
        with Client(), joblib.parallel_config("dask", n_jobs=-1):
            yield
    else:
        with joblib.parallel_config(n_jobs=cores):
            yield


def store(table, rows):
    """Replace one fit's rows, so that an interrupted run keeps what it has finished."""
    if table.exists():
        stored = pd.read_csv(table, index_col=[*KEYS, "quantity"])
        rows = pd.concat([stored.drop(rows.index, errors="ignore"), rows])
    rows.sort_index().to_csv(table, float_format="%.4g", lineterminator="\n")


def run(jobs, table, cores):
    with workers(cores):
        for rows in joblib.Parallel(return_as="generator_unordered", batch_size=1)(jobs):
            store(table, rows)
            print(*rows.index[0][:3], sep=", ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help='such as "Task switching"; by default, all')
    parser.add_argument("--cores", type=int, default=-1, help="by default, all")
    options, chapter = parser.parse_args(), recipe()
    if unknown := set(options.studies) - set(chapter["studies"]):
        parser.error(f"there is no study {unknown.pop()!r}; choose from {list(chapter['studies'])}")
    keys = [(study, "people", each) for each in VERSIONS for study in chapter["studies"]] + FURTHER
    jobs = []
    for key in keys:
        study, world, _ = key
        if study in (options.studies or [study]):
            trials = chapter["sample"](chapter["studies"][study])
            if world != "people":  # A world's versions are fitted to the same trials.
                first = [each[:2] for each in keys].index((study, world))
                trials = chapter["synthetic"](trials, world, np.random.default_rng([12, first]))
            jobs.append(joblib.delayed(results)(chapter["fit_study"], trials, key))
    run(jobs, TABLE, options.cores)


if __name__ == "__main__":
    main()
