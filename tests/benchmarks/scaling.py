"""What a fit costs from a cold start, on two cores, and as the job grows."""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from fits import assert_same_estimate, post_error_options, quiet_fit
from measure import assert_within, duration, figure, timed, verdict
from studies import PLAIN, SUBJECT, plain_trials, post_error_study, study, subject_trials

from ruletask import DDM, DiffusionBAT, GaussianBAT, behaviour, datasets, fit, load, read_trials

TRIALS = 240


def new_process(arguments, cache):
    """(CPU seconds, estimates) of first_fit.py, with every library's compile cache in `cache`."""
    environment = os.environ | {
        "NUMBA_CACHE_DIR": f"{cache}/numba",
        "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTENSOR_FLAGS": f"base_compiledir={cache}/pytensor",
    }
    command = [sys.executable, Path(__file__).with_name("first_fit.py"), *arguments]
    seconds, printed = timed(
        partial(subprocess.check_output, command, env=environment, text=True),
        clock=lambda: os.times().children_user + os.times().children_system,
    )
    return seconds, np.array(json.loads(printed.splitlines()[-1]))


def first_fit(quick):
    trials = {"plain": plain_trials(), "subject": subject_trials(70)}
    names = {"plain": "plain diffusion, 1,000 trials", "subject": "FA's subject model, 70 trials"}
    libraries = {
        "plain": ["ruletask", "PyDDM", "HSSM"],
        "subject": ["ruletask", "NumPyro", "emcee"],
    }
    plain = quiet_fit(DDM("none"), trials["plain"], seed=1, **PLAIN)
    subject = quiet_fit(GaussianBAT(), trials["subject"], seed=1, **SUBJECT).summary()
    subject = subject[subject["parameter"] != "step"]
    for model in ["plain"] if quick else trials:
        for library in libraries[model][: 2 if quick else None]:
            with TemporaryDirectory() as folder:
                arguments = library, model, f"{folder}/trials.csv"
                trials[model].to_csv(arguments[-1], index=False)
                # Two rounds, as the very first import also has bytecode to write and files to read.
                caches = [f"{folder}/{n}" for n in range(1 if quick else 2)]
                empty, warm = ([new_process(arguments, cache) for cache in caches] for _ in "12")
            estimates = warm[0][1]
            if library in {"PyDDM", "HSSM"}:
                assert_same_estimate(plain, estimates, library)
            elif library != "ruletask":  # Four standard errors of two runs with an ESS of 400.
                assert_within(estimates - subject["mean"], 0.28 * subject["sd"], library)
            yield (
                "From a new process to the first fit",
                {
                    "Model": names[model],
                    "Library": library,
                    "Empty compile cache": duration(min(seconds for seconds, _ in empty)),
                    "Warm cache": duration(min(seconds for seconds, _ in warm)),
                },
            )


def two_cores(quick):
    subjects = 4 if quick else 100
    quiet_fit(DiffusionBAT(), study(1, TRIALS), seed=1)
    work = partial(fit, DiffusionBAT(), study(subjects, TRIALS), seed=1, progress=False)
    one, alone = timed(partial(work, cores=1), time.perf_counter)
    for workers in ["started by this call", "already running"]:
        two, shared = timed(partial(work, cores=2), time.perf_counter)
        pd.testing.assert_frame_equal(alone.summary(), shared.summary(), check_exact=True)
        yield (
            "Two cores against one, by the wall clock",
            {
                "Work": f"`fit`, {subjects} subjects × {TRIALS} trials",
                "Workers": workers,
                "One core": duration(one),
                "Two cores": duration(two),
                "Ratio": f"{figure(one / two)}×",
                "Goal": "1.7×",
                "Verdict": verdict(one / two >= 1.7),
            },
        )


def time_and_memory(work):
    """CPU seconds of a fit, and the peak bytes that it allocates in a second, traced run."""
    seconds, result = timed(work)
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return np.array([seconds, peak]), result


def cost_apart(subjects, trials, draws):
    work = partial(quiet_fit, DiffusionBAT(), study(subjects, trials), draws=draws, seed=1)
    return time_and_memory(work)[0]


def growth(quick):
    usual = (
        dict(subjects=1, trials=40, draws=500)
        if quick
        else dict(subjects=10, trials=TRIALS, draws=1000)
    )
    quiet_fit(DiffusionBAT(), study(1, TRIALS), seed=1)
    base = cost_apart(**usual)
    for grown in [None, *usual]:
        sizes = {name: size * (10 if name == grown else 1) for name, size in usual.items()}
        seconds, peak = cost = cost_apart(**sizes) if grown else base
        yield (
            "Ten times the work",
            {
                **{name.capitalize(): f"{size:,}" for name, size in sizes.items()},
                "Time": f"{duration(seconds)} ({figure(seconds / base[0])}×)",
                "Peak allocated": f"{figure(peak / 1e6)} MB ({figure(peak / base[1])}×)",
                # Linear is 10×; the extra tenth is for chance in the data and the clock.
                "Goal": "at most 11×" if grown else "",
                "Verdict": verdict((cost <= 11 * base).all()) if grown else "",
            },
        )


def resident_bytes():
    """Of this process and its workers. Pages that they share count once for each."""
    total, this = 0, psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def with_peak(work):
    """The result of a call, and the most resident memory seen while it ran."""
    with ThreadPoolExecutor(1) as thread:
        running, peak = thread.submit(work), 0
        while not running.done():
            peak = max(peak, resident_bytes())
            time.sleep(0.1)
    return running.result(), peak


def many_subjects(quick):
    subjects = 4 if quick else 1000
    trials = study(subjects, TRIALS)

    def work():
        result = fit(DiffusionBAT(), trials, seed=1, cores=2, progress=False)
        return result, timed(partial(result.check, seed=1), time.perf_counter)[0]

    (seconds, (result, checking)), peak = with_peak(partial(timed, work, time.perf_counter))
    yield (
        "A large study, on two cores",
        {
            "Work": f"`fit` and `check`, {subjects:,} subjects × {TRIALS} trials",
            "Converged": f"{result.subjects['converged'].sum():,}",
            "Fitting": duration(seconds - checking),
            "Checking": duration(checking),
            "Peak memory, with workers": f"{figure(peak / 1e9)} GB",
            "Goal": "under 2 GB",
            "Verdict": verdict(peak < 2e9),
        },
    )


def group_growth(quick):
    work, costs = partial(quiet_fit, DDM(), seed=1, **post_error_options(False)), []
    work(post_error_study(2, 100))
    for subjects in (3, 30) if quick else (30, 300):
        cost, result = time_and_memory(partial(work, post_error_study(subjects, 400)))
        costs.append(cost)
        row = {"People": f"{subjects}", "Unconverged": f"{len(result.unconverged)}"}
        row |= {"Time": duration(cost[0]), "Peak allocated": f"{figure(cost[1] / 1e6)} MB"}
        yield "A hierarchical fit", row | {"Linear": verdict((cost <= 11 * costs[0]).all())}


def more_estimates(quick):
    """On real people, whose posteriors are harder than synthetic ones."""
    trials = datasets.task_switching()
    scores = trials.groupby("subject")["correct"].mean()
    people = [trials[trials["subject"] == name] for name in scores.index[scores > 0.75][-20:]]
    quiet_fit(DDM(), people[0], seed=1)
    times, short = [], 0
    for own in people[: 2 if quick else None]:
        few, _ = timed(partial(quiet_fit, DiffusionBAT(), own, seed=1))
        many, result = timed(partial(quiet_fit, DDM(), own, vary="cue_interval", seed=1))
        times, short = [*times, (few, many)], short + len(result.unconverged)
    few, many = np.transpose(times)
    ratios = [figure(x) for x in np.quantile(many / few, [0.5, 0, 1])]
    row = {"8 estimates": duration(few.mean()), "17 estimates": duration(many.mean())}
    row |= {"Ratio": "{}× ({} to {})".format(*ratios), "Unconverged": f"{short} of {len(few)}"}
    yield "One subject", row | {"At most 5×": verdict(np.median(many / few) <= 5)}


def interfaces(quick):
    """The large fit is the small one with its subject copied, since fitting is not timed."""
    small = quiet_fit(DDM(), post_error_study(1, 1000), vary={"v": "condition"}, seed=1, **PLAIN)
    rows = {}
    for count in 1, 4 if quick else 400:
        names = [f"s{number:03}" for number in range(count)]
        trials, estimates, subjects = (
            pd.concat([table.assign(subject=name) for name in names], ignore_index=True)
            for table in (small.trials, small.estimates, small.subjects)
        )
        posterior = small.posterior.isel(subject=[0] * count).assign_coords(subject=names)
        parts = dict(trials=trials, estimates=estimates, subjects=subjects.set_index("subject"))
        result = replace(small, posterior=posterior, **parts)
        trials = result.simulate(seed=1).assign(bivalent=trials["condition"] == 1)
        with TemporaryDirectory() as folder:
            trials.to_csv(f"{folder}/trials.csv", index=False)
            works = {
                "read_trials": partial(read_trials, f"{folder}/trials.csv", report=False),
                "check": partial(result.check, seed=1, cores=1),
                "save": partial(result.save, f"{folder}/fit.nc"),
                "load": partial(load, f"{folder}/fit.nc"),
            }
            for name in [
                "error_rates",
                "post_error_slowing",
                "pre_post_error",
                "epochs",
                "switch_cost",
            ]:
                works[name] = partial(getattr(behaviour, name), trials)
            for name, work in works.items():
                seconds = min(timed(work)[0] for _ in range(3 if count == 1 else 1))
                rows.setdefault(name, {"Call": f"`{name}`"})[f"{len(trials):,} trials"] = duration(
                    seconds
                )
    yield from (("Other calls", row) for row in rows.values())
