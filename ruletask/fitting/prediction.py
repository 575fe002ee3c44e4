"""Posterior predictive checks: does the fitted model produce data like the data?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ruletask.fitting.design import Design, Subjects
from ruletask.fitting.plan import find_levels
from ruletask.fitting.summaries import ShownAsTable, name_rows, panels, tails
from ruletask.inference.parallel import Workers, stream
from ruletask.models.chain import MISS, TIMED_OUT

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_SLOWING = {1: "post-error slowing"} | {lag: f"slowing at lag {lag}" for lag in (2, 3, 4, 5)}
_SLOWING[-1] = "pre-error slowing"
_BATCH = 2**17


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(ShownAsTable):
    """Statistics of the data beside those of experiments simulated from the posterior.

    Attributes
    ----------
    table : DataFrame
        For each statistic, averaged over the subjects who have it: the observed value, the mean
        and central interval of the predictions, and `p`, the share of predictions above what was
        observed. A `p` near 0 or 1 marks a failure. Times are in seconds. A level's rows are named
        as in "accuracy [condition=stress]". "share missed" is given only where time is known to
        run out.
    by_subject : DataFrame
        The same for each subject.
    """

    table: pd.DataFrame
    by_subject: pd.DataFrame

    def plot(self) -> Any:
        """Observed dots against predicted bars: a quantile-probability plot, the course of slowing
        around an error, accuracies, and how slow the errors are. Levels differ in shade."""
        parts = self.table.index.str.extract(r"(?s)(.*?)(?: \[(.*)\])?$").fillna("all trials")
        levels = self.table.set_axis(parts[0]).groupby(parts[1].to_numpy(), sort=False)
        shares = ["accuracy, bivalent", "accuracy, univalent", "post-error accuracy gain"]
        shares, times = [*shares, "share missed"], ["error minus correct RT", "RT quantile 50%"]
        with panels(4, 3.0) as (figure, axes, style):
            inks = [style.colour.model, *style.shades(len(levels) - 1)]
            for k, (level, rows) in enumerate(levels):
                nudge = 0.6 * ((k + 0.5) / len(levels) - 0.5)
                accuracy = rows["observed"]["accuracy"]
                for kind, share in ("", accuracy), ("error ", 1 - accuracy):
                    names = [f"{kind}RT quantile {q:.0%}" for q in QUANTILES]
                    _dots(axes[0], np.full(len(names), share), rows.reindex(names), inks[k])
                lags = np.array(list(_SLOWING)) + nudge
                _dots(axes[1], lags, 1000 * rows.reindex(_SLOWING.values()), inks[k], f" {level}")
                for axis, names, scale in (axes[2], shares, 100), (axes[3], times, 1000):
                    gaps = scale * rows.sub(rows["predicted"], axis=0).reindex(names)
                    y = np.arange(len(names)) + nudge
                    axis.hlines(y, gaps["lower"], gaps["upper"], [inks[k]], lw=4, alpha=0.4)
                    axis.plot(gaps["observed"], y, "o", color=inks[k], ms=4)
            name_rows(axes[2], ["bivalent", "univalent", "gain after\nan error", "missed"])
            name_rows(axes[3], ["error less\ncorrect", "median"])
            axes[0].set(xlabel="share of errors, and of correct", ylabel="RT quantiles (s)")
            axes[1].set(xlabel="trials since an error", ylabel="slowing (ms)", xticks=[*_SLOWING])
            axes[2].set_xlabel("accuracy less its\nprediction (points)")
            axes[3].set_xlabel("RT less its\nprediction (ms)")
            title = "dots: observed; bars: predicted"
            figure.legend(loc="outside upper center", ncols=2, title=title, fontsize="small")
        return figure


def _dots(axis: Any, x: np.ndarray, rows: pd.DataFrame, ink: Any, label: str = "") -> None:
    axis.vlines(x, rows["lower"], rows["upper"], [ink], lw=4, alpha=0.4)
    axis.plot(x, rows["observed"], "o", color=ink, ms=4, label=label)


def statistics(
    rt: np.ndarray, correct: np.ndarray, bivalent: np.ndarray, first: np.ndarray, levels: np.ndarray
) -> dict[str, np.ndarray]:
    """Each statistic as (experiments, levels), from responses of shape (experiments, trials).

    `levels`, of shape (levels, trials), says which trials each level has.
    """
    answered, trial, session = ~np.isnan(rt), np.arange(len(first)), np.cumsum(first)
    right, wrong, time = answered & correct, answered & ~correct, np.where(answered, rt, 0)
    members = levels.T.astype(float)  # A product with this sums over each level's trials.

    def mean(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (values * counted) @ members / (counted @ members)

    def effect_of_error(values: np.ndarray, counted: np.ndarray, lag: int) -> np.ndarray:
        paired = (np.roll(trial, lag) == trial - lag) & (np.roll(session, lag) == session)
        after_error = counted & paired & np.roll(wrong, lag, axis=1)
        after_correct = counted & paired & np.roll(right, lag, axis=1)
        return mean(values, after_error) - mean(values, after_correct)

    found: dict[str, np.ndarray] = {}
    for kind, counted in ("", right), ("error ", wrong):
        times = np.where(counted, rt, np.nan)
        quantiles = np.stack([_quantiles(times.compress(own, axis=1)) for own in levels], axis=-1)
        found |= {f"{kind}RT quantile {q:.0%}": quantiles[:, k] for k, q in enumerate(QUANTILES)}
    return found | {
        "accuracy": mean(right, answered),
        "accuracy, bivalent": mean(right, answered & bivalent),
        "accuracy, univalent": mean(right, answered & ~bivalent),
        **{name: effect_of_error(time, right, lag) for lag, name in _SLOWING.items()},
        "post-error accuracy gain": effect_of_error(right, answered, 1),
        "error minus correct RT": mean(time, wrong) - mean(time, right),
        "share missed": 1 - mean(answered, np.ones_like(answered)),
    }


def _quantiles(rt: np.ndarray) -> np.ndarray:
    """Each row's quantiles. Sorting puts NaN last; np.nanquantile would loop over the rows."""
    ordered, count = np.sort(rt, axis=1), np.sum(~np.isnan(rt), axis=1, keepdims=True)
    rank = np.maximum(count - 1, 0) * np.array(QUANTILES)
    low = np.take_along_axis(ordered, np.floor(rank).astype(int), axis=1)
    high = np.take_along_axis(ordered, np.ceil(rank).astype(int), axis=1)
    return low + (high - low) * (rank % 1)


def replay(subjects: Subjects, natural: np.ndarray, rng: np.random.Generator) -> tuple:
    """(rt, correct, timed out) under each set of estimates. A plain miss stays one."""
    rt, correct = subjects.likelihood.simulate(subjects.values(natural), rng, subjects.deadline)
    missed = subjects.likelihood.outcome == MISS
    return np.where(missed, np.nan, rt), correct & ~missed, np.isnan(rt) & ~missed


def predictive_check(
    design: Design,
    trials: pd.DataFrame,
    natural: np.ndarray,
    by: Any,
    interval: float,
    seed: int,
    cores: int | None,
) -> PredictiveCheck:
    """Replay every subject's design under each posterior draw in `natural`."""
    splits, jobs = _splits(design, trials, by), []
    for row, subject in enumerate(design.each()):
        own = {suffix: chosen[subject.span] for suffix, chosen in splits.items()}
        jobs.append((subject, natural[:, [row]], own, stream(seed, subject.name)))
    values = pd.concat(Workers(cores, len(trials)).run(_check, jobs), keys=design.counts().index)
    by_statistic = values.groupby("statistic", sort=False)
    table = _compare(by_statistic.mean(), interval).assign(subjects=by_statistic.size())
    return PredictiveCheck(table, _compare(values, interval))


def _splits(design: Design, trials: pd.DataFrame, by: Any) -> dict[str, np.ndarray]:
    """Which trials each level has, by the ending that its rows' names get."""
    crossed = [by] if isinstance(by, str) else list(by or ())
    if unknown := [name for name in crossed if name not in trials]:
        raise ValueError(f"by must name columns of trials; got {unknown[0]!r}.")
    splits = {"": np.ones(len(trials), dtype=bool)}
    for names in [[name] for name in design.plan.columns_in(trials)] if by is None else [crossed]:
        table = trials[list(dict.fromkeys(["subject", *names]))]
        for name in names:
            if table[name].dtype.kind in "if" and table[name].nunique() > 12:
                thirds = pd.cut(table[name].rank(pct=True), 3, labels=["low", "middle", "high"])
                table = table.assign(**{name: thirds})
        codes, levels = find_levels(table, names)
        splits |= {f" [{', '.join(map(str, names))}={x}]": codes == k for k, x in enumerate(levels)}
    return splits


def _check(
    subject: Subjects, natural: np.ndarray, splits: dict, rng: np.random.Generator
) -> pd.DataFrame:
    """A row for each statistic that the data have: its value there, then in every replication."""
    trials, late = subject.likelihood.trials, subject.likelihood.outcome == TIMED_OUT
    splits = {suffix: chosen for suffix, chosen in splits.items() if chosen.any()}
    layout = trials.bivalent, trials.first, np.array(list(splits.values()))
    parts = [statistics(np.where(late, np.nan, trials.rt)[None], trials.correct[None], *layout)]
    for batch in np.array_split(natural, min(1 + len(natural) * len(late) // _BATCH, 20)):
        rt, correct, _ = replay(subject, batch, rng)
        parts.append(statistics(rt, correct, *layout))
    names = [name for name in parts[0] if name != "share missed" or subject.deadline.any()]
    values = np.concatenate([np.dstack([part[name] for name in names]) for part in parts])
    rows = pd.Index([name + suffix for suffix in splits for name in names], name="statistic")
    return pd.DataFrame(values.reshape(-1, len(rows)).T, rows)[~np.isnan(values[0].ravel())]


def _compare(values: pd.DataFrame, interval: float) -> pd.DataFrame:
    observed, predicted = values[0], values.drop(columns=0)
    above = predicted.gt(observed, axis=0) + predicted.eq(observed, axis=0) / 2
    table = pd.DataFrame({"observed": observed, "predicted": predicted.mean(axis=1)})
    table[["lower", "upper"]] = predicted.quantile(tails(interval), axis=1).T.to_numpy()
    return table.assign(p=above.sum(axis=1) / predicted.count(axis=1))
