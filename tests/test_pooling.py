import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, logsumexp, softmax

from ruletask import GaussianBAT, fit
from ruletask.inference import hierarchy
from ruletask.inference.hierarchy import SPREAD_LOG_SD, SPREAD_MEDIANS, Population
from ruletask.inference.parallel import Workers
from ruletask.inference.sampler import converged, diagnose

# With z = 1 and a normal prior on the slope, this is a linear mixed model with a known answer.
CENTRE, SCALE, NOISE, TRIALS = 1.0, 0.1, 0.1, 6
FIXED = dict(memory=1, beta_low=expit(1), rt_sd=NOISE, lapse=0)
OPTIONS = dict(fixed=FIXED, priors={"slope": stats.norm(CENTRE, SCALE)}, progress=False)


def study(cells):
    subject, level = (np.array(column) for column in zip(*cells, strict=True))
    rng = np.random.default_rng(1)
    means = CENTRE + 0.05 * rng.normal(size=20)[subject] + 0.04 * level
    table = pd.DataFrame({"subject": subject, "level": level, "mean": means, "correct": True})
    table = table.loc[table.index.repeat(TRIALS)]
    return table.assign(rt=rng.normal(table["mean"], NOISE))


def exact_posterior(trials, within):
    """Means and SDs of both group means, their difference, the spread and the first cell."""
    cells = trials.groupby(["subject", "level"], sort=False)["rt"].mean().reset_index()
    y = (cells["rt"].to_numpy() - CENTRE) / SCALE
    level = np.eye(2)[cells["level"]]
    same = cells["subject"].to_numpy()[:, None] == cells["subject"].to_numpy()
    grid, log_weights, moments = np.linspace(-5, 5, 41), [], []
    for a in grid:
        for b in grid if within else [0]:
            tau, omega = np.exp(SPREAD_LOG_SD * np.array([a, b])) * SPREAD_MEDIANS * [1, within]
            prior = level @ level.T + tau**2 * same + omega**2 * np.eye(len(y))
            total = prior + np.eye(len(y)) * (NOISE / SCALE) ** 2 / TRIALS
            log_weights.append(stats.multivariate_normal.logpdf(y, cov=total) - (a * a + b * b) / 2)
            cross = np.vstack([level.T, level[:, 1] - level[:, 0], prior[0]])
            mean = cross @ np.linalg.solve(total, y)
            variance = [1, 1, 2, prior[0, 0]] - np.diag(cross @ np.linalg.solve(total, cross.T))
            spread = np.hypot(tau, omega)
            moments.append([[*mean, spread], [*(variance + mean**2), spread**2]])
    mean, square = np.average(moments, axis=0, weights=softmax(log_weights))
    return SCALE * mean + CENTRE * np.array([1, 1, 0, 1, 0]), SCALE * np.sqrt(square - mean**2)


@pytest.mark.parametrize("within", [True, False])
def test_pooling_equals_the_exact_mixed_model(within):
    if within:  # Two subjects lack a level.
        trials = study(
            [(s, level) for s in range(12) for level in (0, 1) if s < 10 or s % 2 == level]
        )
    else:
        trials = study([(s, s % 2) for s in range(16)])
    result = fit(
        GaussianBAT("none"), trials, vary={"slope": "level"}, hierarchical=True, seed=1, **OPTIONS
    )
    group = result.group_summary()
    found = pd.concat([group[:2], result.contrast("slope", 1, 0), result.summary()[:1], group[2:3]])
    mean, sd = exact_posterior(trials, within)
    assert not result.unconverged
    assert (abs(found["mean"] - mean) < 4 * sd / np.sqrt(found["ess"])).all()
    # The SD's own relative standard error is 1/√(2 ESS) for a normal, and up to twice that here.
    assert (abs(found["sd"] / sd - 1) < 8 / np.sqrt(2 * found["ess"])).all()


PEAKS, HEIGHTS, WIDTH = np.array([-0.2, 0.2]), np.array([0.35, 0.65]), 0.02


def two_peaks(points):
    parts = np.log(HEIGHTS) - (points - PEAKS) ** 2 / (2 * WIDTH**2)
    slopes = (softmax(parts, axis=-1) * (PEAKS - points)).sum(axis=-1, keepdims=True)
    return logsumexp(parts, axis=-1), slopes / WIDTH**2


def test_chains_that_cannot_cross_between_peaks_do_not_pass_as_converged():
    population, rng = Population([1], [False], np.ones((4, 1), bool)), np.random.default_rng(1)
    alone = [lambda points: two_peaks(points)[0]] * 4
    *_, points = next(hierarchy.sample_group(two_peaks, alone, population, 500, rng, Workers(1, 0)))
    assert not converged(*diagnose(points[..., 0]))


def test_jumps_carry_a_subject_to_each_peak_as_often_as_they_should():
    population, rng = Population([1], [False], np.ones((1, 1), bool)), np.random.default_rng(1)
    chains, mu = 4000, -0.15
    seen = rng.normal(rng.choice(PEAKS, (200, 1, 1)), WIDTH)
    jumps = hierarchy._jumps(seen, np.ones((1, 1, 1)))
    group = np.full((chains, 1), mu), np.zeros((chains, 1))
    state = hierarchy._state(two_peaks, *group, rng.normal(PEAKS[0], WIDTH, (chains, 1, 1)))
    for _ in range(30):
        state = hierarchy._jump(two_peaks, population, state, jumps, rng)
    masses = HEIGHTS * stats.norm.pdf(PEAKS, mu, np.hypot(SPREAD_MEDIANS[0], WIDTH))
    assert abs((state.points > 0).mean() - masses[1] / masses.sum()) < 4 * 0.5 / np.sqrt(chains)


def test_pooling_gives_the_same_numbers_on_two_cores():
    trials = study([(s, 0) for s in range(4)])
    one, two = (
        fit(GaussianBAT("none"), trials, hierarchical=True, seed=1, cores=cores, **OPTIONS)
        for cores in (1, 2)
    )
    pd.testing.assert_frame_equal(one.summary(), two.summary(), check_exact=True)
    pd.testing.assert_frame_equal(one.group_summary(), two.group_summary(), check_exact=True)
    with pytest.raises(ValueError, match="no evidence"):
        _ = one.log_evidence


def test_pooling_refuses_one_subject_and_reversed_keys():
    with pytest.raises(ValueError, match="at least two subjects"):
        fit(GaussianBAT("none"), study([(0, 0)]), hierarchical=True, **OPTIONS)
    trials = study([(0, 0), (1, 0), (1, 1)])
    trials["correct"] = trials["subject"] == 0
    with pytest.raises(ValueError, match=r"reversed keys.*'1'"):
        fit(GaussianBAT("none"), trials, hierarchical=True, **OPTIONS)


def test_a_population_that_the_data_cannot_inform_keeps_its_prior():
    """With β at 0.7, a quarter of the step's prior is forbidden, however many people there are."""
    trials = pd.DataFrame({"subject": range(40), "rt": 0.5, "correct": True, "bivalent": False})
    fixed = dict(memory=1, beta_low=0.7, slope=0.5, rt_sd=0.2, lapse=0)
    result = fit(GaussianBAT(), trials, fixed=fixed, hierarchical=True, seed=1, progress=False)
    median = result.posterior["step"].median("subject").to_numpy()
    prior = stats.logistic(0, 0.75)
    expected = prior.sf(0) / prior.sf(-logit(0.7))
    ess = result.group_summary()["ess"].min()
    assert abs((median > 0).mean() - expected) < 4 * np.sqrt(expected * (1 - expected) / ess)


def test_a_covariate_of_people_acts_on_the_group_mean_whatever_its_unit():
    rng = np.random.default_rng(1)
    score = rng.uniform(20, 60, 16)
    trials = pd.DataFrame({"subject": range(16), "score": score, "correct": True})
    trials = trials.assign(mean=0.8 * np.exp(0.01 * score + 0.03 * rng.normal(size=16)))
    trials = trials.loc[trials.index.repeat(TRIALS)]
    trials["rt"] = rng.normal(trials["mean"], NOISE)
    line = stats.linregress(score, np.log(trials.groupby("subject")["rt"].mean()))
    for formula, unit in ("score", 1), ("I(score / 100)", 100):
        vary = {"slope": f"~ {formula}"}
        result = fit(GaussianBAT("none"), trials, vary=vary, fixed=FIXED, hierarchical=True, seed=1)
        group = result.group_summary().query("statistic == 'mean'").set_index("parameter")
        assert abs(group.loc[f"slope:{formula}", "mean"] / unit - line.slope) < line.stderr
        assert abs(np.log(group.loc["slope", "mean"]) - line.intercept) < line.intercept_stderr
        assert not result.unconverged and result.table[f"slope:{formula}"].std() < 1e-5 * unit
