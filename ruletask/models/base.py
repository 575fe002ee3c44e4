"""What every model is: parameters, two states, and what a decision gives in each."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ruletask._arguments import Seed, in_range, within
from ruletask._compiled import filled
from ruletask.models.likelihood import NUDGE, Cells, Likelihood, Values
from ruletask.trials.table import Columns, Window, columns, has_deadline, tidy_design, windows


class Parameter(NamedTuple):
    """A parameter's default prior, the interval it lives in, and its value when not given.

    >>> from scipy import stats
    >>> Parameter(stats.lognorm(1, scale=0.3)).allows(np.array([0.0, 0.2]))
    array([False,  True])
    """

    prior: Any
    low: float = 0.0
    high: float = np.inf
    ends: str = "()"
    default: float | None = None

    def allows(self, value: np.ndarray) -> np.ndarray:
        """Which of these values lie in the interval."""
        return within(value, self.low, self.high, self.ends)

    def checked(self, name: str, value: ArrayLike) -> np.ndarray:
        """The value as floats; raises if it lies outside the interval."""
        return in_range(name, value, self.low, self.high, ends=self.ends)

    def clip(self, value: np.ndarray) -> np.ndarray:
        """The value, held just inside the interval."""
        return np.minimum(np.maximum(value, self.low + 1e-12), self.high - 1e-12)


MEMORY = Parameter(stats.uniform(0.5, 0.5), 0, 1, "[]")
RARE_EVENT = Parameter(stats.truncexpon(25, scale=0.04), 0, 1, "[)", default=0.0)
T0 = Parameter(stats.lognorm(0.6, scale=0.3), ends="[)")
T0_RANGE = Parameter(stats.expon(scale=0.25), ends="[)", default=0.0)
DELAY = Parameter(stats.logistic(0, 0.08), -np.inf)
FACTOR = Parameter(stats.lognorm(0.5))
TIMES = ("slope", "rt_sd", "t0", "t0_range", "delay")


class Model:
    """The likelihood and the simulator that all models share."""

    adaptation: str
    # Whether an RT's density costs so much that it pays to skip the trials that do not need it.
    costly: ClassVar[bool] = False
    # A change that is added to a function of another parameter must leave their sum positive.
    added_to: ClassVar[dict[str, tuple[str, Callable]]] = {"delay": ("t0", np.asarray)}

    # A state is a dict of the values that a decision depends on. A model supplies the following.
    parameters: Callable[..., dict[str, Parameter]]  # names given → the parameters in use
    change_parameters: Callable[[], dict[str, Parameter]]
    ordinary_parameters: Callable[[], list[str]]  # those that vary="condition" lets vary
    low_state: Callable[[Values], Values]
    changed: Callable[[Values], Values]  # what the high state replaces
    state_limits: Callable[[], dict[str, Parameter]]
    slip: Callable[[Values], np.ndarray]  # state → p(slip)
    # (rt, state) → log p(rt), and p(slip | rt), or None if that does not depend on the RT.
    emission: Callable[[np.ndarray, Values], tuple]
    survival: Callable[[np.ndarray, Values], tuple]  # the same, for a response later than rt
    draw_rt: Callable[..., np.ndarray]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"

    def states(self, values: Values) -> tuple[Values, Values]:
        """What a decision depends on, in the low and in the high state."""
        low, limits = self.low_state(values), self.state_limits()
        if self.adaptation == "none":
            return low, low
        return low, low | {name: limits[name].clip(x) for name, x in self.changed(values).items()}

    def parameter_slopes(self, values: Values, low: Values, high: Values) -> Values:
        """Turn derivatives by the values of the `low` and `high` states into ones by parameters."""
        before, slopes = self.states(values), {}
        for name in values.keys() - {"bivalent", "memory", "lapse", "doze"}:
            after = self.states(values | {name: values[name] + NUDGE})
            parts = zip(before, after, (low, high), strict=True)
            changes = [(new[x] - old[x]) * by[x] for old, new, by in parts for x in by]
            slopes[name] = np.sum(changes, axis=0) / NUDGE
        return slopes

    def knows_slopes(self, state: Values) -> bool:
        """Whether `density_slopes` and `slip_slopes` serve here. If not, the values are nudged."""
        return False

    def allows_change(self, values: Values) -> np.ndarray:
        """Where the high state's values lie within their intervals."""
        inside = np.array(True)
        for name, value in ({} if self.adaptation == "none" else self.changed(values)).items():
            inside = inside & self.state_limits()[name].allows(value)
        return inside

    def derived(self, values: Values) -> Values:
        """Further quantities to report, which follow from these values."""
        return {}

    def varies_by_trial(self, state: Values) -> bool:
        """Whether something random about a trial, such as its drift, links its RT to its slip."""
        return False

    def refuse_unknown(self, named: Iterable[str], known: Iterable[str]) -> None:
        """Raise if any name is not among the known ones."""
        if unknown := sorted(set(named).difference(known), key=str):
            raise ValueError(f"{self} has no parameter {unknown[0]!r}; it has {', '.join(known)}.")

    def log_likelihood(
        self, trials: pd.DataFrame, *, window: Window = None, **parameters: ArrayLike
    ) -> float:
        """The exact log-likelihood of the outcomes and RTs in a trial table.

        Each parameter is a number, or has a value for each trial; a Series is matched by its
        index. `window` is the time allowed for a response, as in `fit`.

        >>> from ruletask import GaussianBAT
        >>> trials = pd.DataFrame({"rt": [0.8, 0.7, 1.3], "correct": [True, False, True]})
        >>> values = dict(memory=0.88, beta_low=0.92, beta_high=0.98, slope=0.36, rt_sd=0.2)
        >>> print(f"{GaussianBAT().log_likelihood(trials, **values):.3f}")
        -1.377
        """
        likelihood, values = self._bind(trials, columns(trials), window, parameters)
        return float(likelihood(values).sum())

    def high_threshold_probability(
        self, trials: pd.DataFrame, *, window: Window = None, **parameters: ArrayLike
    ) -> np.ndarray:
        """For each row, the chance that the high state was in force, given all the trials.

        >>> from ruletask import GaussianBAT
        >>> trials = pd.DataFrame({"rt": [0.8, 0.7, 1.3], "correct": [True, False, True]})
        >>> values = dict(memory=0.88, beta_low=0.92, beta_high=0.98, slope=0.36, rt_sd=0.2)
        >>> GaussianBAT().high_threshold_probability(trials, **values).round(2)
        array([0.  , 0.  , 0.84])
        """
        found, chance = columns(trials), np.empty(len(trials))
        likelihood, values = self._bind(trials, found, window, parameters)
        chance[found.order] = likelihood.high_state_probability(values)
        return chance

    def simulate(
        self,
        trials: pd.DataFrame,
        *,
        seed: Seed = None,
        window: Window = None,
        **parameters: ArrayLike,
    ) -> pd.DataFrame:
        """A synthetic trial table with the design of `trials` and new `rt` and `correct`.

        Responses after the `window` become misses marked `timed_out`. By default the window is
        the one that `fit` would take from `trials`, and only a subject who timed out there can
        run past it here. Lapses need a window.

        >>> from ruletask import DDM
        >>> design = pd.DataFrame({"bivalent": [True] * 100_000})
        >>> values = dict(v=2, a=1.5, t0=0.3, memory=0.9)
        >>> print(f"{DDM('none').simulate(design, seed=1, **values)['correct'].mean():.0%}")
        86%
        """
        answered = isinstance(trials, pd.DataFrame) and "rt" in trials and "correct" in trials
        found = columns(trials, responses=answered and window is None)
        likelihood, values = self._bind(trials, found, window, parameters)
        if values["lapse"].any() and np.isinf(likelihood.window).any():
            raise ValueError("To simulate lapses, give the window, in seconds.")
        deadline = has_deadline(found, likelihood.allowed, window)
        # A stream of its own, in case the design was drawn with the same seed.
        rng = np.random.default_rng(np.random.default_rng(seed).integers(2**63))
        (rt,), (correct,) = likelihood.simulate(values, rng, deadline)
        table, missed = tidy_design(trials, found), np.isnan(rt)
        table["rt"], table["correct"] = rt, pd.arrays.BooleanArray(correct, missed)
        if window is not None or "timed_out" in table or missed.any():
            table["timed_out"] = missed
        return table

    def _bind(
        self, trials: pd.DataFrame, found: Columns, window: Window, given: dict[str, ArrayLike]
    ) -> tuple[Likelihood, Values]:
        """Check one set of parameter values, and lay it out over the trials."""
        count, index, values = len(trials), trials.index, {}
        for name, parameter in self.parameters(given).items():
            value = given.get(name, parameter.default)
            if value is None:
                raise ValueError(f"{self} needs {'beta_high or step' if name == 'step' else name}.")
            value = parameter.checked(name, _aligned(name, value, index))
            if value.shape not in [(), (count,)]:
                raise ValueError(f"{name} must be one number, or one for each of {count} trials.")
            values[name] = (value[found.order] if value.ndim else value).reshape(1, -1)
        if not self.allows_change(values).all():
            raise ValueError(
                f"{' or '.join(self.change_parameters())} takes the high state out of range: "
                "a threshold must stay above ½, and a time must not be negative."
            )
        allowed = windows(trials, found, window)
        if any(value.size > 1 for value in (allowed, *values.values())):
            cell, bivalent = np.arange(count), found.bivalent
        else:
            cell, bivalent = found.bivalent.astype(np.intp), np.array([False, True])
        cells = Cells(cell, cell, filled(allowed, bivalent.shape), bivalent)
        return Likelihood(self, found, cells, reused=False), values


def _aligned(name: str, value: ArrayLike, index: pd.Index) -> ArrayLike:
    if not isinstance(value, pd.Series) or value.index.equals(index):
        return value
    if not (value.index.is_unique and index.isin(value.index).all()):
        raise ValueError(
            f"{name} is a Series whose index does not match that of trials. "
            "To go by position, pass its .to_numpy()."
        )
    return value.loc[index]
