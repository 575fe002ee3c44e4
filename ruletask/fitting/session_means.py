"""TR 2.3's fit: mean RTs predicted from correct rates, a non-decision time and two noise levels."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from natsort import natsorted
from scipy.linalg import block_diag
from scipy.special import logit
from scipy.stats import qmc

from ruletask._arguments import in_range, one_of, within
from ruletask.behaviour import neighbours, switch_cost
from ruletask.diffusion import mean_decision_time
from ruletask.evidence import SIGMA_RANGE, increment_moments
from ruletask.fitting.summaries import summarise
from ruletask.inference.laplace import LaplacePosterior, variational_laplace
from ruletask.trials.table import check_trials

KEYS = ["subject", "session", "rule"]
RULES = ("univalent", "bivalent")
_SLOWEST = 30.0  # seconds; no mean RT in milliseconds is this small
TIME_STEP = 0.001
# Means and SDs. The first three are TR eq. 28's; TR gives none for the noise.
PRIORS = {
    "log_t0": (-0.69, 1 / 64),
    "log_sigma_s": (0.69, 0.5),
    "log_w": (0.0, 1.0),
    "log_precision": (5.0, 2.0),
}


@dataclass(frozen=True)
class SessionMeansFit:
    """What `fit_session_means` returns.

    Attributes
    ----------
    log_evidence
        The free energy, for RTs in seconds. Differences between fits of one table are log Bayes
        factors, provided that the fits agree in `centre_subjects`.
    posterior : LaplacePosterior
        The Gaussian posterior of θ: log `t0`, log `sigma_s`, and log `w` once or for each session.
    sessions
        The sessions that have bivalent rows, in θ's order; empty for constant context noise.
    noisier
        As it was given.
    table : DataFrame
        The rows that were fitted, with `beta` (the corrected rate), the threshold `z`, and the
        model's `predicted_rt` with its posterior SD, `predicted_sd`.
    """

    log_evidence: float
    posterior: LaplacePosterior = field(repr=False)
    sessions: tuple[object, ...]
    noisier: str
    table: pd.DataFrame = field(repr=False)

    def summary(self) -> pd.DataFrame:
        """The `mean`, `sd` and central 90% interval (`lower`, `upper`) of each `parameter`.

        The parameters are `t0`, `sigma_s`, `w`, `sigma_c` and `rt_sd`, the scatter of the mean RTs.
        """
        # σ_c's posterior has no closed form, so put a fixed, even spread of points through eq. 27.
        found = self.posterior
        points = qmc.MultivariateNormalQMC(
            np.append(found.mean, found.log_precision),
            block_diag(found.cov, found.log_precision_sd**2),
            rng=0,
        ).random(2**14)
        t0, sigma_s, *w, precision = np.exp(points.T)
        sigma_c = _context_noise(sigma_s, np.array(w), self.noisier)
        values = np.vstack([t0, sigma_s, w, sigma_c, precision**-0.5])
        tags = [f"[{session}]" for session in self.sessions] or [""]
        by_session = [name + tag for name in ("w", "sigma_c") for tag in tags]
        names = pd.Index(["t0", "sigma_s", *by_session, "rt_sd"], name="parameter")
        return summarise(values.T).set_axis(names).reset_index()


def session_means(trials: pd.DataFrame, *, remove_switch_cost: bool = False) -> pd.DataFrame:
    """Reduce trials to the table that `fit_session_means` takes.

    Correct and wrong responses both count towards a mean RT. Misses count towards nothing.

    Parameters
    ----------
    trials
        A trial table with a `bivalent` column. Sessions of one subject that share a label are
        pooled, so pass one condition (one prime, say) at a time.
    remove_switch_cost
        Take one amount off every bivalent mean, as TR 4.2 does: the share of bivalent responses
        that follow a univalent one, times the average subject's `behaviour.switch_cost` on them.

    Returns
    -------
    pandas.DataFrame
        `subject`, `session`, `rule` ("univalent" or "bivalent"), `correct_rate`, `mean_rt` in
        seconds, and `n_trials`, the number of responses behind the row.

    Examples
    --------
    >>> trials = pd.DataFrame({
    ...     "subject": "s1", "session": 1, "bivalent": [False, True, True, True, True],
    ...     "rt": [0.6, 0.9, 0.7, 0.8, 1.0], "correct": [True, True, False, True, True],
    ... })
    >>> session_means(trials)
      subject  session       rule  correct_rate  mean_rt  n_trials
    0      s1        1  univalent          1.00     0.60         1
    1      s1        1   bivalent          0.75     0.85         4
    """
    trials = check_trials(trials, time_outs=False, order=False)
    if "bivalent" not in trials:
        raise ValueError("trials needs a column 'bivalent', true on the trials of that rule.")
    answered = trials.assign(rule=np.where(trials["bivalent"], "bivalent", "univalent"))
    groups = answered.dropna(subset="rt").groupby(KEYS, sort=False, observed=True)
    table = groups.head(1)[KEYS].reset_index(drop=True)
    table[["correct_rate", "mean_rt"]] = groups[["correct", "rt"]].mean().to_numpy(dtype=float)
    table["n_trials"] = groups.size().to_numpy()
    if remove_switch_cost:
        cost = switch_cost(trials, where="bivalent")["cost"].mean()
        if np.isnan(cost):
            raise ValueError("remove_switch_cost needs a subject with both switches and stays.")
        before = neighbours(trials).query("bivalent and rt > 0")["previous_bivalent"]
        table.loc[table["rule"] == "bivalent", "mean_rt"] -= cost * (~before).sum() / len(before)
    return table


def fit_session_means(
    table: pd.DataFrame,
    *,
    context_noise: str = "by_session",
    noisier: str = "stimulus",
    centre_subjects: bool = False,
    priors: Mapping[str, tuple[float, float]] | None = None,
) -> SessionMeansFit:
    """Fit the diffusion's mean RT to all subjects' session means at once (TR eq. 27 and 28).

    Each row's threshold comes from its correct rate, and is treated as known. With few trials in
    a row that biases the estimates and the evidence: see the book's chapter 6.

    A rate of 1 would give an infinite threshold, so it gets half an error: 1 − 1/(2 `n_trials`).
    If there is no such column, the smallest error rate above 0 under the same rule stands in for
    1/`n_trials`, with a warning. A rate of 0.5 or less is refused.

    Parameters
    ----------
    table
        `subject`, `session`, `rule` ("univalent" or "bivalent"), `correct_rate`, `mean_rt` in
        seconds, and optionally `n_trials`. `session_means` makes it from trials.
    context_noise
        "by_session", TR's alternative model, or "constant", its null model.
    noisier
        "stimulus", for σ_c = σ_s / (1 + w), or "context", for the converse, σ_c = σ_s (1 + w).
    centre_subjects
        First shift each subject's RTs so that their mean is the group's, as TR does.
    priors
        A Gaussian's (mean, SD) to replace any of the defaults: `log_t0` (−0.69, 1/64), which holds
        the non-decision time close to 0.5 s; `log_sigma_s` (0.69, 0.5); `log_w` (0, 1); and
        `log_precision` (5, 2), which puts the scatter of the mean RTs near 0.08 s.

    Examples
    --------
    >>> table = pd.DataFrame({
    ...     "subject": ["s1", "s1", "s2", "s2"], "session": 1,
    ...     "rule": ["univalent", "bivalent"] * 2,
    ...     "correct_rate": [0.95, 0.92, 0.90, 0.85], "mean_rt": [0.59, 0.81, 0.55, 0.68],
    ... })
    >>> fit = fit_session_means(table, context_noise="constant")
    >>> fit.summary()["parameter"].tolist()
    ['t0', 'sigma_s', 'w', 'sigma_c', 'rt_sd']
    """
    one_of("context_noise", context_noise, ("by_session", "constant"))
    one_of("noisier", noisier, ("stimulus", "context"))
    t0, sigma_s, w, log_precision = _priors({} if priors is None else priors)
    table = check_means(table)
    table["z"] = logit(table["beta"])
    if centre_subjects:
        # Measured from each cell's mean, so that a subject who lacks some rows is not misjudged.
        usual = table.groupby(["session", "rule"], observed=True)["mean_rt"].transform("mean")
        excess = (table["mean_rt"] - usual).groupby(table["subject"], observed=True)
        table["mean_rt"] -= excess.transform("mean")

    bivalent = (table["rule"] == "bivalent").to_numpy()
    sessions, drift_index = [], bivalent.astype(int)
    if context_noise == "by_session":
        sessions = natsorted(table["session"][bivalent].drop_duplicates().tolist())
        drift_index *= 1 + pd.Index(sessions).get_indexer(table["session"])
    mean, sd = np.transpose([t0, sigma_s, *[w] * max(len(sessions), 1)])
    time_at_unit_drift = mean_decision_time(table["z"].to_numpy(), 1.0)

    def predict(theta: np.ndarray) -> np.ndarray:
        """Each row's mean RT. Drift 0 is the univalent one, and one follows for each w."""
        t0, sigma_s = np.exp(theta[:2])
        sigma_c = _context_noise(sigma_s, np.exp(theta[2:]), noisier)
        if not within(np.append(sigma_s, sigma_c), *SIGMA_RANGE, "[]").all():
            return np.full(len(table), np.nan)
        gains = np.append(2 / sigma_s**2, increment_moments(sigma_c, sigma_s)[0])
        return t0 + time_at_unit_drift * TIME_STEP / gains[drift_index]

    if np.isnan(predict(mean)).any():
        raise ValueError(f"priors, on the log scale, must centre σ_s and σ_c within {SIGMA_RANGE}.")
    rt, cov = table["mean_rt"], np.diag(sd**2)
    posterior = variational_laplace(
        predict, rt, prior_mean=mean, prior_cov=cov, log_precision_prior=log_precision
    )
    table = table.assign(predicted_rt=posterior.prediction, predicted_sd=posterior.prediction_sd)
    return SessionMeansFit(posterior.log_evidence, posterior, tuple(sessions), noisier, table)


def check_means(table: pd.DataFrame) -> pd.DataFrame:
    """Return a checked copy with `beta`, the correct rate after the correction for no errors."""
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"table must be a DataFrame; got {type(table).__name__}.")
    if missing := [name for name in (*KEYS, "correct_rate", "mean_rt") if name not in table]:
        raise ValueError(f"table lacks {', '.join(missing)}, which session_means(trials) makes.")
    table = table.reset_index(drop=True)
    _refuse(table, table[KEYS].isna().any(axis=1), "rule", "needs a subject, a session and a rule")
    _refuse(table, ~table["rule"].isin(RULES), "rule", "must be 'univalent' or 'bivalent'")
    _refuse(table, table.duplicated(KEYS), "rule", "comes twice: fit one condition at a time")
    if absent := sorted(set(RULES) - set(table["rule"])):
        raise ValueError(f"table needs rows of both rules, and has no {absent[0]} one.")

    numbers = table.filter(["correct_rate", "mean_rt", "n_trials"])
    numbers = numbers.apply(pd.to_numeric, errors="coerce").astype(float)
    rate, time = numbers["correct_rate"], numbers["mean_rt"]
    _refuse(table, ~rate.between(0, 1), "correct_rate", "must be a proportion, from 0 to 1")
    _refuse(table, ~(time > 0), "mean_rt", "must be a positive number of seconds")
    _refuse(table, time > _SLOWEST, "mean_rt", "must be in seconds: divide milliseconds by 1000")
    at_chance = "gives no threshold, which needs a rate above chance (0.5): leave that row out"
    _refuse(table, rate <= 0.5, "correct_rate", at_chance)
    table = table.assign(correct_rate=rate, mean_rt=time)
    half_an_error = _one_error(table, numbers.get("n_trials")) / 2
    return table.assign(beta=rate.mask(rate == 1, 1 - half_an_error))


def _one_error(table: pd.DataFrame, count: pd.Series | None) -> pd.Series:
    """The error rate that a single error would give each row."""
    errors, perfect = 1 - table["correct_rate"], table["correct_rate"] == 1
    if count is not None:
        whole = (count >= 1) & (count % 1 == 0)
        _refuse(table, ~whole, "n_trials", "must be a whole number of at least 1")
        _refuse(table, perfect & (count == 1), "n_trials", "is too few: leave that row out")
        return 1 / count
    smallest = errors.mask(perfect).groupby(table["rule"], observed=True).transform("min")
    no_guide = "gives an infinite threshold: add a column 'n_trials', the responses in each row"
    _refuse(table, smallest.isna(), "correct_rate", no_guide)
    if perfect.any():
        warnings.warn(
            f"{perfect.sum()} row(s) have a correct_rate of 1, and were given half the smallest "
            "error rate seen under their rule. Add a column 'n_trials' to give each half an error.",
            stacklevel=4,
        )
    return smallest


def _refuse(table: pd.DataFrame, bad: pd.Series, column: str, problem: str) -> None:
    if bad.any():
        subject, session, rule, value = (table[name][bad].iloc[0] for name in (*KEYS, column))
        shown = "the row" if column == "rule" else f"{column} = {value}"
        rest = f" {bad.sum()} rows have this problem." if bad.sum() > 1 else ""
        raise ValueError(f"Subject {subject}, session {session}, {rule}: {shown} {problem}.{rest}")


def _context_noise(sigma_s: np.ndarray, w: np.ndarray, noisier: str) -> np.ndarray:
    return sigma_s / (1 + w) if noisier == "stimulus" else sigma_s * (1 + w)


def _priors(given: Mapping[str, tuple[float, float]]) -> list[tuple[float, float]]:
    if not isinstance(given, Mapping):
        raise ValueError(f"priors must be a dict such as {{'log_w': (0, 1)}}; got {given!r}.")
    for name, prior in given.items():
        one_of("each name in priors", name, tuple(PRIORS))
        if np.shape(prior) != (2,):
            raise ValueError(f"priors[{name!r}] must be a pair, (mean, SD); got {prior!r}.")
        in_range(f"The mean of priors[{name!r}], on the log scale,", prior[0], -20, 20)
        in_range(f"The SD of priors[{name!r}]", prior[1], 0, 10, ends="(]")
    return list({**PRIORS, **given}.values())
