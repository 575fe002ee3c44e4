import numpy as np
import pandas as pd
import pytest
from groupBMC.groupBMC import GroupBMC
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from ruletask import GaussianBAT, compare, fit, recover_models, recover_parameters
from ruletask.fitting.comparison import select

DESIGN = pd.DataFrame({"subject": np.repeat(["a", "b", "c"], 100), "bivalent": [1, 0] * 150})
TRUTH = dict(memory=0.8, beta_low=0.9, step=2, slope=0.3, rt_sd=0.15)
TRIALS = GaussianBAT("outcome").simulate(DESIGN, seed=1, **TRUTH)


@pytest.fixture(scope="module")
def fits():
    return {rule: fit(GaussianBAT(rule), TRIALS, seed=1) for rule in ("none", "outcome")}


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 30))
def test_random_effects_equal_group_bmc(seed, models, subjects):
    rng = np.random.default_rng(seed)
    evidence = rng.normal(rng.normal(size=models), 2, (subjects, models))
    ours = select(evidence)
    oracle = GroupBMC(evidence.T, np.ones(models), max_iter=2000, tolerance=1e-13)
    theirs = oracle.get_result()
    # Its null model takes the prior counts for shares, so with counts of 1 they sum to `models`.
    risk = expit(oracle.F0() - subjects * np.log(models) - oracle.F1())
    protected = (1 - risk) * theirs.exceedance_probability + risk / models
    assert ours.frequency == pytest.approx(theirs.frequency_mean, abs=1e-4)
    assert ours.omnibus_risk == pytest.approx(risk, abs=1e-6)
    assert ours.protected_exceedance == pytest.approx(protected, abs=1e-4)


def test_the_table_adds_up_the_subjects(fits):
    comparison = compare(fits)
    difference = (fits["none"].log_evidence - fits["outcome"].log_evidence).sum()
    assert comparison.table["log_bayes_factor"].tolist() == pytest.approx([difference, 0])
    assert comparison.table["wins"].tolist() == [0, 3]
    assert comparison.log_evidence["none"].equals(fits["none"].log_evidence)
    differences = fits["none"].log_evidence - fits["outcome"].log_evidence
    assert comparison.table["se_subjects"].tolist() == pytest.approx([3 * differences.sem(), 0])


def test_any_key_names_a_model(fits):
    comparison = compare({("rule", name): each for name, each in fits.items()})
    assert comparison.table["wins"].to_dict() == {("rule", "none"): 0, ("rule", "outcome"): 3}


@pytest.mark.parametrize("rule", ["bayesian", "outcome"])
def test_without_errors_adaptation_ties_and_is_left_out(rule):
    perfect = TRIALS.assign(correct=True)
    both = {name: fit(GaussianBAT(name), perfect, seed=1) for name in (rule, "none")}
    table = compare(both).table
    assert (
        table["wins"].tolist() == [0, 0]
        and (abs(table["log_bayes_factor"]) <= 4 * table["se"]).all()
    )
    assert not {"step", "beta_high"} & set(both[rule].summary()["parameter"])


def test_the_order_of_subjects_does_not_matter(fits):
    backwards = TRIALS.sort_values("subject", ascending=False, kind="stable")
    reordered = fits | {"none": fit(GaussianBAT("none"), backwards, seed=1)}
    pd.testing.assert_frame_equal(compare(reordered).table, compare(fits).table)


@pytest.mark.parametrize(
    ("trials", "window", "message"),
    [
        (TRIALS[1:], None, "different trials"),
        (TRIALS.assign(rt=TRIALS["rt"] + 0.001), None, "different trials"),
        (TRIALS, 5, "different windows"),
    ],
)
def test_unlike_fits_are_refused(fits, trials, window, message):
    with pytest.raises(ValueError, match=message):
        compare(fits | {"other": fit(GaussianBAT("none"), trials, window=window, seed=1)})


def test_parameter_recovery_is_calibrated():
    design = DESIGN[:60].assign(session=np.arange(60) // 30)
    recovery = recover_parameters(
        GaussianBAT(), design, subjects=60, vary={"memory": "session"}, window=4, seed=1, cores=1
    )
    assert len(recovery.table) == 9
    for name, ranks in recovery.estimates.groupby("parameter")["rank"]:
        assert abs(ranks.mean() - 0.5) < 4 / np.sqrt(12 * len(ranks)), name
        assert recovery.table.loc[name, "coverage"] > 0.9 - 4 * np.sqrt(0.09 / len(ranks)), name
    assert (recovery.table.loc[["memory[0]", "memory[1]"], "correlation"] > 0.3).all()


def test_recovery_takes_the_truth_by_level():
    truth = TRUTH | {"memory[1]": 0.6}
    design = DESIGN.assign(session=np.arange(300) % 100 // 50)
    options = dict(subjects=2, vary={"memory": "session"}, fixed={"lapse": 0}, seed=1)
    found = recover_parameters(GaussianBAT(), design, truth=truth, **options).estimates
    assert found["true"][:3].tolist() == [0.8, 0.6, 0.9]
    with pytest.raises(ValueError, match=r"truth names 'memory\[2\]'"):
        recover_parameters(GaussianBAT(), design, truth={"memory[2]": 0.7}, **options)


def test_model_recovery_tells_the_rules_apart_when_it_can():
    models = {rule: GaussianBAT(rule) for rule in ("bayesian", "outcome", "none")}
    recovery = recover_models(models, TRIALS, subjects=2, truth=TRUTH | {"lapse": 0}, seed=1)
    assert recovery.table.to_numpy().tolist() == np.eye(3).tolist()
    with pytest.raises(ValueError, match="none of the models"):
        recover_models(models, TRIALS, fixed={"drift": 1})
