"""`fit`: a model and a trial table in, posterior draws and evidence out."""

import warnings
from collections.abc import Mapping
from itertools import groupby, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from tqdm import tqdm

from ruletask._arguments import Seed, whole_number
from ruletask.fitting.design import Design, Estimate, Subjects
from ruletask.fitting.plan import Vary, make_plan
from ruletask.fitting.results import Fit
from ruletask.fitting.summaries import summarise
from ruletask.inference import sampler
from ruletask.inference.hierarchy import Population, sample_group
from ruletask.inference.parallel import Workers, root_seed, stream
from ruletask.models.base import Model
from ruletask.trials.table import (
    Window,
    check_trials,
    given_windows,
    refuse_unanswered,
    reversed_keys,
)


class ConvergenceWarning(UserWarning):
    """Some estimates missed the targets for effective sample size, R-hat or the evidence."""


def fit(
    model: Model,
    trials: pd.DataFrame,
    *,
    vary: Vary | None = None,
    fixed: Mapping[str, float] | None = None,
    priors: Mapping[str, Any] | None = None,
    window: Window = None,
    hierarchical: bool = False,
    draws: int = 1000,
    rounds: int = 8,
    seed: Seed = None,
    cores: int | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a model to every subject of a trial table.

    It needs no tuning. It works until every estimate has an effective sample size of 400 and an
    R-hat of at most 1.01, and each log evidence has a standard error under 0.05. If some subject
    still falls short after the last round, a `ConvergenceWarning` names them.

    Parameters
    ----------
    model
        Such as `DDM()`.
    trials
        A trial table. Estimating memory needs its `bivalent` column.
    vary
        A column, such as ``"condition"``, gives all that describes an ordinary trial a value for
        each of its levels. A dict chooses for each parameter: a column, a list of columns, or a
        formula, as in ``{"v": "conflict", "a": "~ theta"}``. The limits are 40 levels, and 40
        estimates a subject.
    fixed
        Parameters that are known, with their values.
    priors
        Frozen SciPy distributions that replace the default priors.
    window
        The time allowed for a response, in seconds, or the column that holds it. The default is
        each subject's largest RT, leaving aside a stray press more than four times as slow as the
        rest. A response after the window counts as having timed out.
    hierarchical
        Pool the subjects partially, and estimate each parameter's group mean and spread. This
        gives no evidence.
    draws
        How many draws to keep from each of four chains.
    rounds
        The most rounds of sampling. Each makes the chains up to twice as long. Fewer rounds bound
        the time, and may leave the fit short of its diagnostics.
    seed
        The same seed gives the same numbers on any number of cores.
    cores
        How many processes to use. The default is all cores for a large job, or whatever
        `joblib.parallel_config` names, such as a Dask cluster.
    progress
        Show a progress bar once the work has taken two seconds.

    Examples
    --------
    >>> from ruletask import GaussianBAT
    >>> design = pd.DataFrame({"bivalent": [True, True, False] * 200})
    >>> truth = dict(memory=0.8, beta_low=0.92, step=1.0, slope=0.3, rt_sd=0.15)
    >>> synthetic = GaussianBAT().simulate(design, seed=1, **truth)
    >>> result = fit(GaussianBAT(), synthetic, seed=1)
    >>> print(f"{result.draws()['memory'].mean():.1f}")
    0.8
    """
    allowed = None if window is None else given_windows(trials, window)
    trials = check_trials(trials, window=allowed)
    plan = make_plan(model, trials, vary, fixed, priors, window)
    design, seed = Design(plan, trials, pooled=hierarchical), root_seed(seed)
    refuse_unanswered(design.found, design.window)
    if suspicion := reversed_keys(trials):
        if hierarchical:  # They would pull everyone else's estimates with them.
            raise ValueError(suspicion)
        warnings.warn(suspicion, stacklevel=2)
    # Pooling takes about ten times the work.
    workers = Workers(cores, len(trials) * (10 if hierarchical else 1))
    options = whole_number("draws", draws, 500), whole_number("rounds", rounds, 1), seed, workers
    with tqdm(desc="Fitting", delay=2, leave=False, disable=not progress) as bar:
        posteriors, people, group = (_together if hierarchical else _apart)(design, *options, bar)
    result = _assemble(design, trials, seed, posteriors, people, group)
    if result.unconverged:
        warnings.warn(result.shortfall(), ConvergenceWarning, stacklevel=2)
    return result


def _apart(
    design: Design, draws: int, rounds: int, seed: int, workers: Workers, bar: tqdm
) -> tuple:
    bar.total, bar.unit, posteriors = len(design.present), "subject", []
    jobs = [(each, draws, rounds, seed) for each in design.each()]
    for posterior in workers.run(_fit_subject, jobs):
        posteriors.append(posterior)
        bar.update()
    return posteriors, {}, None


def _fit_subject(subject: Subjects, draws: int, rounds: int, seed: int) -> sampler.Posterior:
    def report(scores: np.ndarray) -> np.ndarray:
        scale = subject.scale
        return scale.report(scale.natural(subject.padded(scores)[:, 0], subject.present[0]))

    size, rng = subject.present.sum(), stream(seed, subject.name)
    functions = subject.alone, subject.gradient_alone, report
    return sampler.sample_posterior(*functions, size, draws, rounds, rng)


def _together(
    design: Design, draws: int, rounds: int, seed: int, workers: Workers, bar: tqdm
) -> tuple:
    """Run ever longer chains, until the group and every subject pass the diagnostics."""
    scale, present, bar.unit = design.scale, design.present, "round"
    if len(present) < 2:
        raise ValueError("hierarchical=True needs at least two subjects.")
    shared = [x in design.shared or not present[:, k].any() for x, k in scale.columns.items()]
    population = Population([len(k) for k in scale.columns.values()], shared, present)
    gradient, alone = design.everyone().gradient, [each.alone for each in design.each()]
    samples = sample_group(gradient, alone, population, draws, stream(seed), workers)
    for count, (mu, spreads, scores) in enumerate(islice(samples, rounds), start=1):
        bar.update()
        people, group = _describe_group(design, population, mu, spreads)
        if count == rounds or sampler.converged(group["ess"], group["r_hat"]):
            jobs = [(scale, scores[:, :, row], own) for row, own in enumerate(present)]
            posteriors = list(workers.run(_describe_subject, jobs))
            if all(sampler.converged(each.ess, each.r_hat) for each in posteriors):
                break
    return posteriors, people, group


def _describe_subject(scale: Any, scores: np.ndarray, present: np.ndarray) -> sampler.Posterior:
    draws = scale.report(scale.natural(scores, present))
    return sampler.Posterior(draws, *sampler.diagnose(draws), np.nan, np.nan)


def _describe_group(
    design: Design, population: Population, mu: np.ndarray, spreads: np.ndarray
) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """Draws of the population's mean and SD in each parameter's own units, and their table."""
    scale, used = design.scale, design.present.max(axis=0)
    count = 2 ** max(5, len(used).bit_length())
    # Evenly spread people stand for the population, with exactly its mean and covariance.
    noise = stats.qmc.MultivariateNormalQMC(np.zeros(len(used)), rng=0).random(count)
    noise = np.linalg.qr(np.vstack([noise, -noise]))[0] * np.sqrt(2 * count)
    means, sds = [], []
    for centre, widths in zip(mu, np.sqrt(population.variances(spreads)), strict=True):
        scores = centre + (noise[:, None] * widths) @ population.axes.T
        values = scale.report(scale.natural(scores, used))
        means.append(values.mean(axis=0))
        sds.append(values.std(axis=0))
    people, tables = {"mean": np.array(means), "spread": np.array(sds)}, []
    names = pd.Series([each.name for each in scale.reported])
    people["spread"][..., names.isin(design.shared)] = np.nan
    for statistic, draws in people.items():
        table = _table(scale.reported, draws, *sampler.diagnose(draws))
        table.insert(1, "statistic", statistic)
        tables.append(table.set_axis(names[table.index]))
    return people, pd.concat(tables).loc[tables[0].index.unique()].reset_index(drop=True)


def _table(names: list[Estimate], draws: np.ndarray, ess: Any, r_hat: Any) -> pd.DataFrame:
    table = summarise(draws).assign(ess=ess, r_hat=r_hat)
    table.insert(0, "parameter", list(map(str, names)))
    return table.dropna(subset="mean")


def _assemble(
    design: Design, trials: pd.DataFrame, seed: int, posteriors: list, people: dict, group: Any
) -> Fit:
    import xarray as xr  # takes a while to import

    reported, subjects = design.scale.reported, design.counts()
    for name in ("log_evidence", "log_evidence_se"):
        subjects[name] = [getattr(each, name) for each in posteriors]
    tables = [_table(reported, *each[:3]) for each in posteriors]
    subjects["converged"] = [sampler.converged(table["ess"], table["r_hat"]) for table in tables]
    subjects["converged"] &= ~(subjects["log_evidence_se"] > sampler.MOST_EVIDENCE_SE)
    estimates = pd.concat(tables, keys=subjects.index).reset_index("subject").reset_index(drop=True)

    families = {"": np.stack([each.draws for each in posteriors], axis=2)}
    families |= {f"_group_{statistic}": draws for statistic, draws in people.items()}
    chains, draws = families[""].shape[:2]
    coordinates = {"chain": range(chains), "draw": range(draws), "subject": list(subjects.index)}
    variables = {}
    for name, members in groupby(range(len(reported)), key=lambda k: reported[k].name):
        own = list(members)
        varies = reported[own[0]].level is not None
        if np.isnan(families[""][0, 0, :, own]).all():
            continue
        if varies:
            coordinates[f"{name}_level"] = [reported[k].level for k in own]
        for suffix, array in families.items():
            dimensions = ["chain", "draw", "subject"][: array.ndim - 1] + [f"{name}_level"] * varies
            variables[name + suffix] = dimensions, array[..., own if varies else own[0]]
    posterior = xr.Dataset(variables, coordinates)
    return Fit(design.plan, trials, seed, posterior, subjects, estimates, group)
