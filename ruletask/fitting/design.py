"""From a plan and a table to a likelihood of normal scores, on which every prior is N(0, 1).

Scores give estimates, such as v[stress] or a:theta. Estimates give each parameter's value in each
cell: a group of one subject's trials that share a row of every design matrix.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr, ndtri

from ruletask._compiled import filled, kernel
from ruletask.fitting.plan import MOST_ESTIMATES, Plan, find_levels, link
from ruletask.models.chain import PARAMETERS
from ruletask.models.likelihood import NUDGE, Cells, Likelihood, Values
from ruletask.trials.table import Columns, columns, has_deadline, windows

# Each prior's quantiles are tabled at these scores, since SciPy is slow to be asked each time.
_SCORES, _SPACING = np.linspace(-7.5, 7.5, 1501, retstep=True)


class Estimate(NamedTuple):
    """A parameter or a coefficient, at one level if it varies."""

    name: str
    level: str | None = None

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name}[{self.level}]"


class Design:
    """A checked table under a plan. `present` says which estimates each subject has."""

    def __init__(
        self, plan: Plan, trials: pd.DataFrame, *, pooled: bool = False, responses: bool = True
    ) -> None:
        self.plan, self.found = plan, columns(trials, responses=responses)
        self.window = np.broadcast_to(windows(trials, self.found, plan.window), len(trials))
        self.deadline = np.full(len(trials), has_deadline(self.found, self.window, plan.window))
        self.subject = np.repeat(np.arange(len(self.found.subjects)), np.diff(self.found.edges))
        estimates: list[Estimate] = []
        self.index = {}  # for each name, which estimate each trial takes
        for name in plan.priors:
            codes, levels = find_levels(trials, plan.columns_of(name))
            self.index[name] = len(estimates) + codes
            estimates += [Estimate(name, level) for level in levels] or [Estimate(name)]
        self.covariates = {name: x.to_numpy() for name, x in plan.covariates.items()}
        self.shared = [name for name, x in self.covariates.items() if not self._varies(x).any()]
        self.scale = Scale(plan, estimates, self.index, trials)

        met = np.zeros((len(self.found.subjects), len(estimates)), dtype=bool)
        self.present = met.copy()
        for name, index in self.index.items():
            informs = self._informs(name, responses)
            met[self.subject, index] = self.present[self.subject[informs], index[informs]] = True
        if pooled:
            self.present = met & self.present.any(axis=0)
        elif self.shared and len(met) > 1:
            raise ValueError(
                f"{self.shared[0]} differs only between subjects, so it needs hierarchical=True."
            )
        idle = ~self.present.any(axis=1)  # Their evidence still has to be computed.
        self.present[idle] = met[idle] & [each.name != "doze" for each in estimates]
        if not self.present.any():
            raise ValueError("fixed leaves nothing to estimate; use the model's log_likelihood.")
        if (most := self.present.sum(axis=1).max()) > MOST_ESTIMATES:
            raise ValueError(
                f"vary gives a subject {most} estimates; {MOST_ESTIMATES} is the limit."
            )

    def counts(self) -> pd.DataFrame:
        """By subject: the trials, wrong presses, trials with no response, and longest window."""
        starts, missed = self.found.edges[:-1], np.isnan(self.found.rt)
        counts = {
            "trials": np.diff(self.found.edges),
            "errors": np.add.reduceat(~missed & ~self.found.correct, starts),
            "misses": np.add.reduceat(missed, starts),
            "window": np.maximum.reduceat(self.window, starts),
        }
        return pd.DataFrame(counts, pd.Index(self.found.subjects, name="subject"))

    def each(self) -> list["Subjects"]:
        """The subjects one by one."""
        return [Subjects(self, *rows) for rows in pairwise(range(len(self.present) + 1))]

    def everyone(self) -> "Subjects":
        """The subjects side by side."""
        return Subjects(self, 0, len(self.present))

    def _varies(self, x: np.ndarray) -> np.ndarray:
        """For each trial, whether `x` takes several values within its subject."""
        starts = self.found.edges[:-1]
        return (np.maximum.reduceat(x, starts) > np.minimum.reduceat(x, starts))[self.subject]

    def _informs(self, name: str, responses: bool) -> np.ndarray:
        """The trials that can say something about a parameter or coefficient."""
        found, parameter = self.found, name.partition(":")[0]
        late = found.timed_out | (found.rt > self.window)
        answered = (~np.isnan(found.rt) & ~late) | (not responses)
        after_error = np.roll(answered & ~found.correct, 1) & ~found.first & answered
        informs = answered | late
        if parameter == "memory":
            informs = answered & found.bivalent
        elif parameter == "bivalent_factor":
            # It is a ratio of two drifts, so the same v must also meet univalent trials.
            drift = self.subject * MOST_ESTIMATES**2 + self.index.get("v", 0)
            paired = np.isin(drift, drift[answered & ~found.bivalent]) | ("v" in self.plan.fixed)
            informs = answered & found.bivalent & paired
        elif parameter == "selectivity":
            informs = np.roll(after_error, -1)
        elif parameter in self.plan.model.change_parameters():
            informs = after_error
        elif parameter == "doze":
            informs = np.isin(self.subject, self.subject[late]) if responses else self.deadline
        if name in self.covariates and name not in self.shared:
            return informs & self._varies(self.covariates[name])
        return informs


class Scale:
    """Turns normal scores into estimates, and adds those that are derived from them."""

    def __init__(
        self, plan: Plan, estimates: list[Estimate], index: dict, trials: pd.DataFrame
    ) -> None:
        self.model, self.fixed, self.estimates = plan.model, plan.fixed, estimates
        names = np.array([each.name for each in estimates])
        self.columns = {name: np.flatnonzero(names == name) for name in plan.priors}
        self.parameters = plan.model.parameters(x for x in [*index, *plan.fixed] if ":" not in x)
        self.quantiles = np.array(
            [_quantiles(plan.priors[x], self.parameters.get(x)) for x in names]
        )
        # What stands in for an estimate that is left out.
        self.neutral = np.array([self._neutral(k, name) for k, name in enumerate(names)])
        self.coefficients = {name: plan.coefficients_of(name) for name in self.parameters}
        self.centres = {name: x.mean() for name, x in plan.covariates.items()}
        # For a change that is added to a parameter: which of their levels meet on some trial.
        self.meet = {
            name: _meetings(index[name], index.get(source, 0 * index[name]))
            for name, (source, _) in self.model.added_to.items()
            if name in index and source in self.parameters
        }
        # For derivatives, a score that leads other estimates is nudged alone, and the rest at once.
        leads = [self.model.added_to[name][0] for name in self.meet] + list(plan.covariates)
        self.leads = alone = np.isin(names, leads)
        self.nudges = NUDGE * np.vstack([0 * alone, ~alone, np.eye(len(alone))[alone]])
        self.reported, self.examples = list(estimates), {}
        sources = [name for name in ("beta_low", "beta_high", "step") if name in index]
        for name in (
            self.model.derived(dict.fromkeys(self.parameters, np.array(0.9))) if sources else ()
        ):
            by = list(dict.fromkeys(column for x in sources for column in plan.columns_of(x)))
            codes, levels = find_levels(trials, by)
            example = np.unique(codes, return_index=True)[1]
            self.examples = {source: index[source][example] for source in sources}
            # `beta_high` is listed before `step`, whichever of them is derived.
            ahead = [
                k for x in ("memory", "beta_low", "beta_high") for k in self.columns.get(x, [])
            ]
            self.place = len(ahead)
            derived = [Estimate(name, level) for level in levels] or [Estimate(name)]
            self.reported[self.place : self.place] = derived

    def natural(self, scores: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The estimates at scores of shape (..., estimates); NaN where they are not present."""
        natural = np.where(present, self._quantile(scores, np.arange(len(self.estimates))), np.nan)
        for name, meet in self.meet.items():
            # Given its source, a change has the part of its prior that keeps their sum positive.
            (source, transform), own = self.model.added_to[name], self.columns[name]
            size = transform(self.fixed.get(source, natural[..., self.columns.get(source, own)]))
            least = -np.fmin.reduce(np.where(meet, np.atleast_1d(size)[..., None, :], np.inf), -1)
            room = ndtr(-np.interp(least, self.quantiles[own[0]], _SCORES))
            moved = self._quantile(-ndtri(room * ndtr(-scores[..., own])), own)
            natural[..., own] = np.where(present[..., own], moved, np.nan)
        # A prior describes a parameter at its covariates' means, and it is reported at their zeros.
        for name, coefficients in self.coefficients.items():
            if coefficients:
                forward, back = link(self.parameters[name])
                slopes = natural[..., [self.columns[x][0] for x in coefficients]]
                slopes[np.isnan(slopes)] = 0
                shift = slopes @ [self.centres[x] for x in coefficients]
                own = self.columns[name]
                natural[..., own] = back(forward(natural[..., own]) - shift[..., None])
        return natural

    def report(self, natural: np.ndarray) -> np.ndarray:
        """The estimates, with those that are derived."""
        if not self.examples:
            return natural
        values: dict = self.fixed | {name: natural[..., k] for name, k in self.examples.items()}
        before, after = np.split(natural, [self.place], axis=-1)
        return np.concatenate([before, *self.model.derived(values).values(), after], axis=-1)

    def _quantile(self, scores: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        rows = filled(scores, scores.shape).reshape(-1, len(estimate))
        return _spline(self.quantiles, estimate, rows).reshape(scores.shape)

    def _neutral(self, estimate: int, name: str) -> float:
        default = self.parameters[name].default if name in self.parameters else 0.0
        return np.median(self.quantiles[estimate]) if default is None else default


class Subjects:
    """The subjects from `start` to `stop`. Estimates have the shape (sets, subjects, estimates)."""

    def __init__(self, design: Design, start: int, stop: int) -> None:
        names, edges = design.found.subjects[start:stop], design.found.edges[start : stop + 1]
        self.scale, self.present, self.name = design.scale, design.present[start:stop], names[0]
        self.span = span = slice(edges[0], edges[-1])
        self.deadline = design.deadline[span]
        trials = Columns(slice(None), names, edges - edges[0], *(x[span] for x in design.found[3:]))
        by_name = design.index | design.covariates  # A coefficient's index never varies.
        of_chain = [x for name, x in by_name.items() if name.partition(":")[0] in PARAMETERS]
        group = _cells(
            x[span] for x in [design.subject, design.found.bivalent, design.window, *of_chain]
        )
        cell = _cells([group, *(x[span] for x in by_name.values())])
        example = edges[0] + np.unique(cell, return_index=True)[1]
        subject = design.subject[example] - start
        self.covariates = {name: x[example] for name, x in design.covariates.items()}
        # Where each cell finds its estimate; one place will do if it is the same for all cells.
        places = {
            name: subject * len(self.present.T) + k[example] for name, k in design.index.items()
        }
        self.places = {name: x if np.ptp(x) else x[:1] for name, x in places.items()}
        model = design.plan.model
        cells = Cells(cell, group, design.window[example], design.found.bivalent[example])
        self.likelihood = Likelihood(model, trials, cells, reused=True)
        if not self.scale.fixed.keys() & (changes := model.change_parameters()):
            is_change = [each.name in changes for each in self.scale.estimates]
            self.likelihood.adapts &= (self.present & is_change).max(axis=1)[subject]

    def values(self, natural: np.ndarray) -> Values:
        """Each parameter's value in each cell."""
        flat = np.where(np.isnan(natural), self.scale.neutral, natural).reshape(len(natural), -1)
        found = {name: flat.take(places, axis=1) for name, places in self.places.items()}
        values = {name: np.array([[value]]) for name, value in self.scale.fixed.items()}
        for name, parameter in self.scale.parameters.items():
            if coefficients := self.scale.coefficients[name]:
                forward, back = link(parameter)
                shift = sum(found[each] * self.covariates[each] for each in coefficients)
                with np.errstate(divide="ignore"):
                    values[name] = parameter.clip(back(forward(found[name]) + shift))
            elif name in found:
                values[name] = found[name]
        return values

    def log_likelihood(self, scores: np.ndarray) -> np.ndarray:
        """Of shape (sets, subjects)."""
        result = self.likelihood(self.values(self.scale.natural(scores, self.present)))
        if np.isnan(result).any():
            raise ValueError(f"{self.scale.model} gave a log density of NaN.")
        return result

    def gradient(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood, and its derivative by each score, from the chain rule."""
        nudged = self.scale.natural(scores + self.scale.nudges[:, None, None], self.present)
        natural, rates = nudged[0], (nudged[1:] - nudged[0]) / NUDGE
        values = self.values(natural)
        with np.errstate(invalid="ignore"):  # Where a trial is impossible, the slope is not used.
            result, by_cell = self.likelihood.gradient(values)
            for name, coefficients in self.scale.coefficients.items():
                if coefficients:
                    parameter = self.scale.parameters[name]
                    by_link = by_cell[name] * _link_rate(parameter, values[name])
                    estimate = natural.reshape(len(scores), -1).take(self.places[name], axis=1)
                    by_cell[name] = by_link / _link_rate(parameter, estimate)
                    by_cell |= {each: by_link * self.covariates[each] for each in coefficients}
            by_estimate = self._cells_of @ np.concatenate([by_cell[name].T for name in self.places])
            parts = rates * by_estimate.T.reshape(scores.shape)
        parts[~np.isfinite(parts)] = 0
        slopes = parts[0]
        slopes[..., self.scale.leads] = parts[1:].sum(axis=-1).transpose(1, 2, 0)
        return result, slopes

    @cached_property
    def _cells_of(self) -> sparse.csr_array:
        """For each subject's estimates, the cells that use them, among those of every name."""
        cells = len(self.likelihood.window)
        rows = np.concatenate([np.broadcast_to(x, cells) for x in self.places.values()])
        entries = np.ones(len(rows)), (rows, np.arange(len(rows)))
        return sparse.csr_array(entries, shape=(self.present.size, len(rows)))

    def padded(self, scores: np.ndarray) -> np.ndarray:
        """One subject's scores (sets, present estimates), with zeros for those not present."""
        padded = np.zeros((len(scores), *self.present.shape))
        padded[:, self.present] = scores
        return padded

    def alone(self, scores: np.ndarray) -> np.ndarray:
        """One subject's log-likelihood, from the scores of the estimates that are present."""
        return self.log_likelihood(self.padded(scores))[:, 0]

    def gradient_alone(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, with its derivative by each of those scores."""
        result, slopes = self.gradient(self.padded(scores))
        return result[:, 0], slopes[:, self.present]


@kernel
def _spline(quantiles: np.ndarray, estimate: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """It is quadratic, since kinks would let a processor's last digits steer a long chain."""
    result = np.empty_like(scores)
    for row, column in np.ndindex(scores.shape):
        place = (scores[row, column] - _SCORES[0]) / _SPACING
        place = min(place, len(_SCORES) - 2) if place > 1 else 1
        k, nearest = estimate[column], int(place + 0.5)
        low, middle, high = (
            quantiles[k, nearest - 1],
            quantiles[k, nearest],
            quantiles[k, nearest + 1],
        )
        up = place - nearest + 0.5
        result[row, column] = (
            middle + ((low - middle) * (1 - up) ** 2 + (high - middle) * up**2) / 2
        )
    return result


def _cells(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Number the distinct rows."""
    cell: Any = 0
    for column in columns:
        codes, found = pd.factorize(column)
        cell = pd.factorize(cell * len(found) + codes)[0]
    return cell


def _link_rate(parameter: Any, value: np.ndarray) -> np.ndarray:
    """How quickly a value follows the scale on which its covariates add."""
    if parameter.low < 0:
        return np.ones_like(value)
    return value * (1 - value) if parameter.high == 1 else value


@lru_cache(maxsize=256)
def _quantiles(prior: Any, parameter: Any) -> np.ndarray:
    """Any part of the prior outside the parameter's range is cut off."""
    if parameter is None:
        return prior.ppf(ndtr(_SCORES))
    below, within = prior.cdf([parameter.low, parameter.high])
    return parameter.clip(prior.ppf(below + (within - below) * ndtr(_SCORES)))


def _meetings(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    table = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1), dtype=bool)
    table[rows - rows.min(), columns - columns.min()] = True
    return table
