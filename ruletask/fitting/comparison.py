"""`compare`: which model do the same trials favour?"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import integrate, special

from ruletask.fitting.fit import ConvergenceWarning
from ruletask.fitting.results import Fit
from ruletask.fitting.summaries import ShownAsTable, name_rows, panels


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ShownAsTable):
    """The evidence for several models.

    Attributes
    ----------
    table : DataFrame
        By model. `log_bayes_factor` is the summed log evidence less the best model's, and assumes
        that everyone follows the same model. `se_subjects` is its standard error over subjects,
        and `se` the far smaller Monte Carlo error. `wins` counts the subjects for whom the model
        leads by more than that error can explain. If people may differ, `frequency` is the
        expected share who follow it, and `protected_exceedance` the chance that it is the most
        common, allowing that all may be equally common.
    log_evidence : DataFrame
        By subject and model.
    omnibus_risk : float
        The posterior probability that all the models are equally common.
    """

    table: pd.DataFrame
    log_evidence: pd.DataFrame
    omnibus_risk: float

    def plot(self) -> Any:
        """Each subject's evidence against the best model's, and the models' frequencies."""
        table, evidence = self.table, self.log_evidence
        best, scatter = table["log_bayes_factor"].idxmax(), np.linspace(-0.3, 0.3, len(evidence))
        options = {"sharey": True, "width_ratios": [2, 1]}
        with panels(2, 1.3 + 0.5 * len(table), **options) as (figure, (left, right), style):
            for row, (_, own) in enumerate(evidence.items()):
                left.plot(own - evidence[best], row + scatter, ".", color=style.colour.data)
            left.axvline(0, color=style.colour.guide, lw=0.8)
            left.set_xlabel(f"each subject's log Bayes factor\nagainst {best}")
            right.barh(range(len(table)), table["frequency"], color=style.colour.model, height=0.6)
            right.set(xlim=(0, 1), xlabel="expected share\nof people")
            name_rows(left, table.index)
        return figure


def compare(fits: Mapping[str, Fit]) -> Comparison:
    """Compare named fits of the same trials, by fixed and by random effects.

    >>> from ruletask import GaussianBAT, fit
    >>> design = pd.DataFrame({"bivalent": [True, False] * 150})
    >>> truth = dict(memory=0.8, beta_low=0.9, step=2.0, slope=0.3, rt_sd=0.15)
    >>> synthetic = GaussianBAT("outcome").simulate(design, seed=1, **truth)
    >>> fits = {rule: fit(GaussianBAT(rule), synthetic, seed=1) for rule in ["none", "outcome"]}
    >>> compare(fits).table["wins"].to_dict()
    {'none': 0, 'outcome': 1}
    """
    given = list(fits.values()) if isinstance(fits, Mapping) else []
    if len(given) < 2 or not all(isinstance(each, Fit) for each in given):
        raise ValueError("fits must be a dict of two or more fits, such as {'a': a, 'b': b}.")
    models = pd.Index(list(fits), name="model", tupleize_cols=False)
    for name, each in fits.items():
        for part, seen in {"trials": _responses, "windows": _windows}.items():
            if not seen(each).equals(seen(given[0])):
                raise ValueError(
                    f"{models[0]!r} and {name!r} were fitted to different {part}, so their "
                    "evidence cannot be compared."
                )
        if each.unconverged:
            warnings.warn(f"In {name!r}: {each.shortfall()}", ConvergenceWarning, stacklevel=2)
    evidence = pd.concat([each.log_evidence for each in given], axis=1).set_axis(models, axis=1)
    errors = np.transpose([each.log_evidence_se[evidence.index] for each in given])
    best, selection = evidence.sum().argmax(), select(evidence.to_numpy())
    behind, top = evidence.sub(evidence.iloc[:, best], axis=0), leaders(evidence.to_numpy(), errors)
    variances = (errors**2).sum(axis=0)
    table = {
        "log_bayes_factor": behind.sum(),
        "se": np.sqrt(variances + variances[best]) * (np.arange(len(given)) != best),
        "se_subjects": behind.std() * np.sqrt(len(behind)),
        "wins": top[top.sum(axis=1) == 1].sum(axis=0),
        "frequency": selection.frequency,
        "protected_exceedance": selection.protected_exceedance,
    }
    return Comparison(pd.DataFrame(table), evidence, selection.omnibus_risk)


def leaders(evidence: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For each subject, the models within three Monte Carlo errors of the most evidence."""
    best = evidence.argmax(axis=1, keepdims=True)
    noise = np.hypot(errors, np.take_along_axis(errors, best, axis=1))
    return evidence >= evidence.max(axis=1, keepdims=True) - 3 * noise


class Selection(NamedTuple):
    """Random-effects model selection, in which people may differ. By model, except the last."""

    frequency: np.ndarray  # the expected share of people who follow it
    exceedance: np.ndarray  # the chance that it is the most common
    protected_exceedance: np.ndarray  # the same, allowing that all may be equally common
    omnibus_risk: float  # the chance that they are


def select(log_evidence: np.ndarray) -> Selection:
    """Variational Bayes for the models' shares, from a flat Dirichlet prior.

    `log_evidence` has the shape (subjects, models).
    """
    models = log_evidence.shape[1]
    counts = np.ones(models)
    for _ in range(10_000):
        claims = special.softmax(log_evidence + special.digamma(counts), axis=1)
        previous, counts = counts, 1 + claims.sum(axis=0)
        if np.allclose(counts, previous, rtol=1e-12, atol=0):
            break
    # At the optimum, the free energy's terms in the expected log shares cancel.
    differ = (
        np.sum(claims * log_evidence + special.entr(claims))
        + special.gammaln(counts).sum()
        - special.gammaln(counts.sum())
        + special.gammaln(models)
    )
    equal = np.sum(special.logsumexp(log_evidence, axis=1) - np.log(models))
    risk = float(special.expit(equal - differ))
    exceedance = _exceedance(counts)
    return Selection(
        counts / counts.sum(), exceedance, (1 - risk) * exceedance + risk / models, risk
    )


def _exceedance(counts: np.ndarray) -> np.ndarray:
    """Dirichlet shares are gamma variables over their sum, so the largest gamma wins."""

    def wins(quantile: float) -> np.ndarray:
        below = special.gammainc(counts, special.gammaincinv(counts, quantile)[:, None])
        np.fill_diagonal(below, 1)
        return below.prod(axis=1)

    return integrate.quad_vec(wins, 0, 1, epsabs=1e-7)[0]


def _windows(fit: Fit) -> pd.Series:
    return pd.Series(fit._design.window, fit.trials["subject"].to_numpy()).sort_index(kind="stable")


def _responses(fit: Fit) -> pd.DataFrame:
    trials = fit.trials.assign(timed_out=fit.trials.get("timed_out", False))
    responses = trials[["subject", "rt", "correct", "timed_out"]].astype({"subject": object})
    return responses.sort_values("subject", kind="stable", ignore_index=True)
