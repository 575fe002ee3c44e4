import os
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import ruletask
from ruletask import PAPER_PRIORS, DiffusionBAT, GaussianBAT, fit
from ruletask.inference import sampler

ONE = pd.read_csv(Path(__file__).parent / "reference" / "one-subject.csv")
PAPER = dict(vary={"memory": "session"}, fixed={"rt_sd": 0.2, "lapse": 0}, priors=PAPER_PRIORS)
DESIGN = pd.DataFrame({"session": np.arange(240) // 80, "bivalent": [True, False] * 120})
TRUTH = dict(memory=0.9, beta_low=0.95, step=0.8, drift=10, t0=0.3, t0_range=0.2)
THREE = pd.concat([ONE.assign(subject=name, rt=ONE["rt"] + k / 10) for k, name in enumerate("abc")])


def test_reference_posterior_and_evidence():
    result = fit(GaussianBAT(), ONE, seed=1, **PAPER)
    found = result.summary().set_index("parameter")
    assert list(found) == ["subject", "mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert (found["ess"] >= 400).all() and (found["r_hat"] <= 1.01).all()
    for name, mean, sd, last_digit in [
        ("memory[1]", 0.946, 0.037, 1e-3),
        ("memory[3]", 0.701, 0.074, 1e-3),
        ("beta_low", 0.9188, 0.0110, 1e-4),
        ("beta_high", 0.99961, 0.00021, 1e-5),
        ("slope", 0.368, 0.024, 1e-3),
    ]:
        allowed = 4 * sd / np.sqrt(found.loc[name, "ess"]) + last_digit / 2
        assert found.loc[name, ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=allowed)
    assert abs(result.log_evidence["a"] + 49.65) < 4 * result.log_evidence_se["a"] + 0.005
    assert result.subjects.loc["a", ["trials", "errors"]].tolist() == [70, 14]


def test_evidence_equals_a_grid_when_the_model_cuts_the_prior():
    """A fifth of this prior puts the high threshold under ½, and must not count."""
    trials, fixed = ONE[30:50], dict(memory=0.9, beta_low=expit(0.8), slope=1.2, rt_sd=0.6, lapse=0)
    steps = np.linspace(-0.8, 6, 401)[:-1] + 0.0085
    values = [GaussianBAT().log_likelihood(trials, step=step, **fixed) for step in steps]
    exact = logsumexp(values, b=stats.norm.pdf(steps) / stats.norm.pdf(steps).sum())
    result = fit(GaussianBAT(), trials, fixed=fixed, priors={"step": stats.norm()}, seed=1)
    assert abs(result.log_evidence["a"] - exact) < 4 * result.log_evidence_se["a"] < 0.1


def test_evidence_of_the_full_diffusion_model_equals_nested_sampling():
    import dynesty

    trials = DiffusionBAT().simulate(DESIGN[:60], seed=1, **TRUTH)
    fixed = dict(lapse=0.01, step=0.8)
    result = fit(DiffusionBAT(), trials, fixed=fixed, seed=1)
    priors = {name: prior for name, prior in result.plan.priors.items() if name != "doze"}

    def log_likelihood(point):
        values = dict(zip(priors, point, strict=True))
        return DiffusionBAT().log_likelihood(trials, **values, **fixed)

    nested = dynesty.NestedSampler(
        log_likelihood,
        lambda shares: np.array([p.ppf(u) for p, u in zip(priors.values(), shares, strict=True)]),
        len(priors),
        nlive=100,
        sample="unif",
        bootstrap=0,
        rstate=np.random.default_rng(1),
    )
    nested.run_nested(dlogz=0.5, print_progress=False)
    assert (
        abs(result.log_evidence.iloc[0] - nested.results.logz[-1]) < 3 * nested.results.logzerr[-1]
    )


def sample(log_likelihood, dimensions, draws, seed):
    def gradient(points):
        values = log_likelihood(points)
        nudged = [log_likelihood(points + 1e-7 * axis) for axis in np.eye(dimensions)]
        return values, (np.array(nudged) - values).T / 1e-7

    rng = np.random.default_rng(seed)
    return sampler.sample_posterior(log_likelihood, gradient, np.copy, dimensions, draws, 8, rng)


def test_a_curved_posterior_in_many_dimensions_has_its_exact_evidence_and_mean():
    """Eight bananas, which no mixture fits. Each is a one-dimensional integral."""

    def log_likelihood(points):
        return stats.norm.logpdf(points[:, 8:], points[:, :8] ** 2 / 2 + 1, 0.3).sum(axis=1)

    x = np.linspace(-8, 8, 4001)
    density = stats.norm.pdf(x) * stats.norm.pdf(x**2 / 2 + 1, 0, np.hypot(1, 0.3))
    found = sample(log_likelihood, 16, 500, seed=1)
    exact = 8 * np.log(np.trapezoid(density, x))
    assert abs(found.log_evidence - exact) < 4 * found.log_evidence_se < 0.2
    squares = found.draws[..., :8] ** 2
    error = squares.std() / np.sqrt(sampler.diagnose(squares)[0].sum())
    assert abs(squares.mean() - np.average(x**2, weights=density)) < 4 * error


@pytest.mark.parametrize("dimensions", [5, 8, 11])
def test_the_evidence_of_a_funnel_is_not_lost_in_its_tails(dimensions):
    """The first coordinate sets the width of the rest. The posterior is normalised, so the log
    evidence is 0, and a sampler that misses either end of the funnel finds less."""

    def log_likelihood(points):
        first, rest = points[:, :1], points[:, 1:]
        log_sd = np.log(0.2) + first / 2
        return ((rest**2 - (rest / np.exp(log_sd)) ** 2) / 2 - log_sd).sum(axis=1)

    found = [sample(log_likelihood, dimensions, 1000, seed).log_evidence for seed in range(10)]
    assert abs(np.mean(found)) < sampler.MOST_EVIDENCE_SE


def test_the_diagnostics_are_arvizs():
    from arviz_stats.base import array_stats

    noise = np.random.default_rng(1).standard_t(3, (3, 4, 500))
    # Sticky chains, one that is too wide, and ties.
    chains = np.array([noise[0].cumsum(axis=1), noise[1] * [[1], [1], [1], [2]], noise[2].round()])
    ess, r_hat = sampler.diagnose(chains.transpose(1, 2, 0))
    assert ess == pytest.approx(array_stats.ess(chains, method="bulk"), rel=1e-9)
    assert r_hat == pytest.approx(array_stats.rhat(chains, method="rank"), rel=1e-9)


def test_the_sampler_weighs_two_distant_peaks():
    centres = np.array([[-1.5, 0.5, 0.0], [1.0, -1.0, 1.5]])

    def log_likelihood(points):
        return logsumexp(
            [stats.multivariate_normal.logpdf(points, c, 0.01) for c in centres], axis=0
        )

    masses = stats.multivariate_normal.pdf(centres, np.zeros(3), 1.01)
    found = sample(log_likelihood, 3, 1000, seed=1)
    assert abs(found.log_evidence - np.log(masses.sum())) < 4 * found.log_evidence_se
    share = (found.draws[..., 0] < 0).mean()
    assert abs(share - masses[0] / masses.sum()) < 4 * 0.5 / np.sqrt(found.ess.min())


def test_the_same_seed_gives_the_same_numbers_however_the_work_is_shared():
    from distributed import Client

    alone = fit(GaussianBAT(), THREE, seed=5, cores=1)
    others = [fit(GaussianBAT(), THREE, seed=5, cores=2)]
    cluster = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with Client(**cluster) as client, joblib.parallel_config(backend="dask"):
        others.append(fit(GaussianBAT(), THREE, seed=5))
        checked = alone.check(seed=5)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert checked.by_subject.equals(alone.check(seed=5, cores=1).by_subject)
    for other in others:
        pd.testing.assert_frame_equal(other.summary(), alone.summary(), check_exact=True)
        pd.testing.assert_frame_equal(other.subjects, alone.subjects, check_exact=True)
    assert fit(GaussianBAT(), THREE[70:140], seed=5).draws().equals(alone.draws("b"))
    assert not fit(GaussianBAT(), THREE[70:140], seed=6).draws().equals(alone.draws("b"))


def test_an_unseeded_fit_can_be_repeated():
    first = fit(GaussianBAT("none"), ONE)
    assert fit(GaussianBAT("none"), ONE, seed=first.seed).draws().equals(first.draws())


def test_vary_follows_columns_that_change_every_trial():
    rng = np.random.default_rng(1)
    design = pd.DataFrame(
        {"bivalent": True, "hard": rng.random(800) < 0.5, "cue": [1, 10, 2, 2] * 200}
    )
    truth = TRUTH | dict(drift=np.where(design["hard"], 5, 10), t0=0.3 + design["cue"] / 100)
    trials = DiffusionBAT().simulate(design, seed=1, **truth)
    result = fit(
        DiffusionBAT(), trials, vary={"drift": "hard", "t0": "cue", "step": "hard"}, seed=1
    )
    found = result.summary().set_index("parameter")
    expected = {"drift[False]": 10, "drift[True]": 5, "t0[1]": 0.31, "t0[2]": 0.32, "t0[10]": 0.4}
    assert [name for name in found.index if name in expected] == list(expected)
    for name, value in expected.items():
        assert abs(found.loc[name, "mean"] - value) < 4 * found.loc[name, "sd"]
    draws = result.draws()
    assert draws["beta_high[True]"].to_numpy() == pytest.approx(
        expit(np.log(draws["beta_low"] / (1 - draws["beta_low"])) + draws["step[True]"])
    )
    assert result.contrast("drift", True, False).loc[0, "upper"] < 0


@pytest.mark.parametrize("window", [None, 1.0])
@pytest.mark.parametrize("rt", [0.02, 60, np.nan])
def test_one_stray_or_dozed_trial_moves_no_estimate_far(rt, window):
    trials = DiffusionBAT().simulate(DESIGN, seed=1, window=window, **TRUTH)
    trials = trials.assign(timed_out=trials["rt"].isna())
    spoilt = trials.copy()
    spoilt.loc[100, ["rt", "timed_out"]] = rt, bool(np.isnan(rt))
    before, after = (
        fit(DiffusionBAT(), table, seed=1).summary().set_index("parameter")
        for table in (trials, spoilt)
    )
    # The rates of lapses and dozing count exactly such trials.
    moved = ((after["mean"] - before["mean"]).abs() / before["sd"])[[*TRUTH, "beta_high"]]
    assert moved.max() < 0.5


def test_data_in_the_far_tail_of_the_prior_are_still_fitted():
    trials = DiffusionBAT().simulate(DESIGN, seed=1, **TRUTH)
    trials.loc[100, "rt"] = 0.02
    result = fit(DiffusionBAT(), trials, fixed={"lapse": 0}, seed=1)
    assert result.draws()["t0"].max() < 0.02 and not result.unconverged


def test_counting_time_outs_removes_the_bias_of_a_deadline():
    truth = dict(memory=0.9, beta_low=0.95, drift=5, t0=0.3)
    design = pd.DataFrame({"bivalent": [True, False] * 1000})
    trials = DiffusionBAT("none").simulate(design, seed=1, window=1.1, **truth)
    tables = trials, trials.assign(timed_out=False)
    fits = [fit(DiffusionBAT("none"), table, fixed={"t0_range": 0}, seed=1) for table in tables]
    assert not any(each.unconverged for each in fits)
    counted, ignored = (each.draws()["drift"] for each in fits)
    assert abs(counted.mean() - 5) < 4 * counted.std() < ignored.mean() - 5


def test_subjects_who_fall_short_are_named(monkeypatch):
    monkeypatch.setattr("ruletask.inference.sampler.LEAST_ESS", 10**6)
    with pytest.warns(ruletask.ConvergenceWarning, match=": a, b, c"):
        result = fit(GaussianBAT("none"), THREE, rounds=2, seed=1)
    assert result.unconverged == ["a", "b", "c"] and "a, b, c" in repr(result)


def test_extreme_subjects_are_fitted_and_reversed_keys_named():
    trials = THREE.assign(correct=THREE["subject"] != "b")
    with pytest.warns(UserWarning, match=r"reversed keys.*'b' \(0 of 70\)"):
        result = fit(GaussianBAT(), trials, seed=1)
    assert np.isfinite(result.log_evidence).all() and not result.unconverged


def test_long_work_shows_a_progress_bar(monkeypatch, capsys):
    from tqdm import tqdm

    def undelayed(*args, **options):
        return tqdm(*args, **options | {"delay": 0, "mininterval": 0})

    monkeypatch.setattr(sys.modules["ruletask.fitting.fit"], "tqdm", undelayed)
    fit(GaussianBAT("none"), THREE, progress=False)
    assert not capsys.readouterr().err
    fit(GaussianBAT("none"), THREE)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trials", "options", "message"),
    [
        (ONE.assign(rt=ONE["rt"] * 1000), {}, "milliseconds"),
        (ONE.drop(columns="bivalent"), {}, "needs the column 'bivalent'"),
        (ONE.assign(rt=np.nan, timed_out=True), {}, "'a' never responded"),
        (ONE, {"vary": {"memory": "block"}}, "must name columns of trials"),
        (ONE.assign(x=range(70)), {"vary": {"memory": "x"}}, "bin a continuous column"),
        (ONE, {"vary": "memory"}, "must name columns of trials"),
        (ONE, {"vary": {"memory": "correct"}}, "gives away the result"),
        (ONE.assign(x=ONE["correct"].map(str)), {"vary": {"memory": "x"}}, "gives away"),
        (ONE.assign(x=pd.qcut(ONE["rt"], 3)), {"vary": {"t0": "x"}}, "gives away"),
        (ONE, {"vary": {"t0": "~ np.log(rt)"}}, "gives away"),
        (ONE, {"vary": {"t0": "~ theta"}}, "formula '~ theta' in vary failed"),
        (ONE, {"vary": {"t0": "~ 0 + session"}}, "needs its intercept"),
        (ONE, {"vary": {"t0": "~ I(session + 2000)"}}, "centre it"),
        (ONE, {"priors": {"t0:theta": stats.norm()}}, "the coefficients are"),
        (THREE.assign(age=[20] * 70 + [40] * 140), {"vary": {"t0": "~ age"}}, "hierarchical=True"),
        (ONE, {"fixed": {"t0": 300}}, "Times are in seconds"),
        (ONE, {"priors": {"t0_range": stats.uniform(100, 200)}}, "Times are in seconds"),
        (ONE, {"window": "deadline"}, "or name a column"),
        (ONE.assign(x=[None] + [1] * 69), {"vary": {"t0": "x"}}, "empty on 1 trials"),
        (ONE, {"vary": {"t0": "session"}, "fixed": {"t0": 0.2}}, "both vary and fixed"),
        (ONE, {"fixed": {"memroy": 1}}, "no parameter 'memroy'"),
        (ONE, {"fixed": {"memory": 88}}, "memory must be"),
        (ONE, {"fixed": {"t0": 0.8, "lapse": 0}}, "impossible"),
        (ONE, {"priors": {"beta_low": stats.uniform(0.9, 0.94)}}, r"\(start, width\)"),
        (ONE, {"priors": {"beta_low": (0.9, 0.94)}}, "frozen continuous"),
        (ONE, {"window": 2500}, "window, in seconds"),
        (ONE, {"window": 0.5}, "by 'a' came after 0.5 s"),
        (ONE, {"seed": -1}, "seed"),
        (ONE, {"cores": 0}, "cores"),
    ],
)
def test_bad_input_is_named(trials, options, message):
    with pytest.raises(ValueError, match=message):
        fit(DiffusionBAT(), trials, **options)


def test_importing_loads_no_plotting_or_diagnostics():
    code = "import sys, ruletask; print(*sorted({name.split('.')[0] for name in sys.modules}))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numba" in loaded
    assert not {"matplotlib", "arviz", "arviz_stats", "xarray", "IPython"} & set(loaded)


def test_levels_keep_their_order_and_answer_to_any_type_of_number():
    load = pd.Categorical(["low", "high"] * 35, ["low", "high"], ordered=True)
    trials = ONE.assign(load=load, cue=np.float32([0.1, 0.1, 0.9] * 23 + [0.9]))
    result = fit(GaussianBAT("none"), trials, vary={"slope": "load", "rt_sd": "cue"}, seed=1)
    assert list(result.table)[4:8] == ["slope[low]", "slope[high]", "rt_sd[0.1]", "rt_sd[0.9]"]
    assert result.contrast("rt_sd", 0.9, 0.1).equals(result.contrast("rt_sd", *trials["cue"][2:4]))


def test_memory_is_left_out_at_a_level_with_no_bivalent_trial():
    trials = ONE.assign(bivalent=ONE["session"] == 1)
    result = fit(GaussianBAT(), trials, vary={"memory": "session"}, seed=1)
    assert "memory[1]" in result.table and "memory[3]" not in result.table
    with pytest.raises(ValueError, match="needs two estimates among"):
        result.contrast("memory", 3, 1)


def test_intervals_take_a_probability():
    result = fit(GaussianBAT("none"), ONE, vary={"slope": "session"}, seed=1)
    draws = result.draws()
    assert result.summary(interval=0.5)["lower"].tolist() == pytest.approx(
        draws.quantile(0.25).tolist()
    )
    difference = draws["slope[3]"] - draws["slope[1]"]
    upper = result.contrast("slope", 3, 1, interval=0.99).loc[0, "upper"]
    assert upper == pytest.approx(difference.quantile(0.995))
    with pytest.raises(ValueError, match="interval must be"):
        result.summary(interval=95)


def test_the_multiprocessing_backend_gives_the_same_numbers():
    with joblib.parallel_config(backend="multiprocessing"):
        shared = fit(GaussianBAT("none"), THREE, seed=5, cores=2)
    assert shared.summary().equals(fit(GaussianBAT("none"), THREE, seed=5, cores=1).summary())


def test_the_package_works_where_numba_can_cache_nothing():
    """Only the locator for IPython's cells is left, and it cannot serve a module."""
    code = (
        "import ruletask; print(ruletask._compiled.CACHE, ruletask.diffusion.sample(2, 4)[0] > 0)"
    )
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["False", "True"]


def test_a_posterior_in_the_priors_tail_is_reached_from_every_seed():
    """One-sided and far out, so that tempered particles lag behind it. Quadrature knows better."""

    def log_likelihood(points):
        return (40 * stats.norm.logcdf(points)).sum(axis=1)

    # Each dimension's evidence is the integral of Φ⁴⁰ dΦ.
    for seed in range(8):
        found = sample(log_likelihood, 5, 500, seed)
        assert abs(found.log_evidence + 5 * np.log(41)) < 4 * found.log_evidence_se
