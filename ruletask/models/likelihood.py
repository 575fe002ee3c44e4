"""A model's states laid out over some trials, for many sets of parameter values at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ruletask.models import chain
from ruletask.trials.table import Columns

# Parameter values by name. Each array broadcasts to (sets, cells of trials).
Values = dict[str, np.ndarray]

# Densities are computed about this many at a time, which keeps them in the processor's cache.
_BATCH = 2**15
_IN_THE_TABLE = ("lapse", "doze", "persistence")  # parameters that enter it as they are
NUDGE = 1e-7  # for derivatives by finite differences


class Likelihood:
    """`cell` says which column of the values applies to each trial, and `window` has one a cell.

    The trials of a cell must be all bivalent or all univalent. If the likelihood will be `reused`,
    they are sorted, so that a density's kernel keeps its coefficients from one to the next.
    """

    def __init__(
        self, model: Any, trials: Columns, cell: np.ndarray, window: np.ndarray, *, reused: bool
    ) -> None:
        self.model, self.trials, self.window = model, trials, window
        self.bivalent = np.zeros(len(window), dtype=bool)
        self.bivalent[cell] = trials.bivalent
        self.adapts = np.ones(len(window), dtype=bool)
        late = trials.timed_out | (trials.rt > window.take(cell))
        outcome = trials.correct.astype(np.int8)
        outcome[np.isnan(trials.rt)], outcome[late] = chain.MISS, chain.TIMED_OUT
        # Unless the high state can last, or follow a fluke, these trials are surely in the low one.
        surely_low = np.append(True, outcome[:-1] == chain.CORRECT) | trials.first
        order: Any = np.lexsort((trials.rt, surely_low, cell)) if reused else slice(None)
        place = np.argsort(order) if reused else np.arange(len(cell))
        columns = (x.view(np.uintp) for x in (cell, place, cell))
        self.cell, self.sequence = cell, chain.Sequence(outcome, trials.first, *columns)
        self._rt, self._rt_cell = trials.rt[order], cell[order]
        self._surely_low = surely_low[order]
        self._late = np.flatnonzero(late[order])
        self._late_cells = np.unique(self._rt_cell[self._late], return_inverse=True)
        self._missed = np.flatnonzero(outcome[order] == chain.MISS)

    def __call__(self, values: Values) -> np.ndarray:
        """The log-likelihood, of shape (sets, subjects)."""
        states, table = self._states_and_table(values)
        size, results = max(_BATCH // len(self._rt), 1), []
        for start in range(0, len(table), size):
            rows = slice(start, start + size)
            results.append(self._forward([_rows(state, rows) for state in states], table[rows]))
        return np.concatenate(results)

    def high_state_probability(self, values: Values) -> np.ndarray:
        """Each trial's chance of the high state, given all the trials, under one set of values."""
        states, table = self._states_and_table(values)
        record = np.empty((1, len(self._rt)), chain.WEIGHTS)
        self._forward(states, table, record)
        (own,), (gamma,) = record, chain.backward(self.trials.first, record)
        later = own["to_low"][:, 1] * gamma[:, 0] + own["to_high"][:, 1] * gamma[:, 1]
        return own["alpha"][:, 1] * later

    def gradient(self, values: Values) -> tuple[np.ndarray, Values]:
        """The log-likelihood, and its derivative by each parameter in each cell."""
        states, table = self._states_and_table(values)
        rts, sequence = self._rts(table), self._sequence_for(states[0])
        found = [self._with_slopes(rts[k], state, table["doze"]) for k, state in enumerate(states)]
        low, high = (chain.Emission(x.log_density[0], x.slip[0]) for x in (found[0], found[-1]))
        record = np.empty((len(table), len(self._rt)), chain.WEIGHTS)
        total = chain.forward(sequence, (low, high), table, self.trials.edges, record)
        weights = record, chain.backward(sequence.first, record)

        by_table = np.zeros(table.shape, chain.TRANSITIONS)
        by_value = np.zeros((2, len(states[0]), *table.shape))
        for k, emission in enumerate(found):
            chain.add_slopes(sequence, k, emission, table, weights, (by_value[k], by_table))
        by_state = [dict(zip(states[0], each, strict=True)) for each in by_value]
        slopes = self.model.parameter_slopes(values | {"bivalent": self.bivalent}, *by_state)
        slopes |= {name: by_table[name] for name in _IN_THE_TABLE}
        slopes["memory"] = by_table["memory"] * self.bivalent
        if "selectivity" in values:
            above = by_table["after_fluke"] - by_table["after_forgetting"]
            either = np.where(values["selectivity"] > 0, above, by_table["after_slip"])
            slopes["selectivity"] = either * self.adapts
        return total, slopes

    def simulate(
        self, values: Values, rng: np.random.Generator, deadline: np.ndarray | bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Synthetic (rt, correct), each (sets, trials). Where there is a `deadline`, a response
        after the window times out, and its RT is NaN."""
        states, table = self._states_and_table(values)
        sequence, shape = self.sequence, (len(table), len(self._rt))
        columns, width = self.cell, len(self.window)
        if self.model.varies_by_trial(states[0]):
            states = [self.model.draw_trial(_take(x, self.cell), rng, shape) for x in states]
            columns, width = np.arange(shape[1]), shape[1]
            sequence = sequence._replace(slip_column=columns.view(np.uintp))
        slips = [_filled(self.model.slip(x), (shape[0], width)) for x in states]
        was_high, correct, guessed = chain.simulate(sequence, slips[0], slips[-1], table, rng)
        in_force = _take(states[0], columns)
        for name, value in states[-1].items():
            if value is not states[0][name]:
                in_force[name] = np.where(was_high, _by_trial(value, columns), in_force[name])
        in_force = {name: np.broadcast_to(value, shape) for name, value in in_force.items()}
        rt, window = self.model.draw_rt(rng, **in_force), self.window.take(self.cell)
        if guessed.any():
            rt = np.where(guessed, window * (1 - rng.random(shape)), rt)
        if table["doze"].any():
            rt[rng.random(shape) < table["doze"].take(self.cell, axis=1)] = np.nan
        rt[deadline & (rt > window)] = np.nan
        return rt, correct & ~np.isnan(rt)

    def _states_and_table(self, values: Values) -> tuple[list[Values], np.ndarray]:
        """The low state, and the high one if the model adapts; and the transition table."""
        values = values | {"bivalent": self.bivalent[None]}
        adapts = self.model.adaptation != "none"
        selectivity = values.get("selectivity", float(self.model.adaptation == "bayesian"))
        possible = self.adapts & adapts
        shape = max(map(len, values.values())), len(self.window)
        table = np.empty(shape, chain.TRANSITIONS)
        table["memory"] = np.where(self.bivalent, values["memory"], 1)
        table["lapse"], table["doze"] = values["lapse"], values["doze"]
        table["guess_density"] = 1 / self.window
        table["after_fluke"] = possible * np.maximum(selectivity, 0)
        table["after_slip"] = possible * np.minimum(1, 1 + selectivity)
        table["after_forgetting"] = possible * np.minimum(1, 1 - selectivity)
        table["persistence"] = values.get("persistence", 0)
        return list(self.model.states(values)[: 1 + adapts]), table

    def _sequence_for(self, state: Values) -> chain.Sequence:
        """A slip's chance belongs to the cell or, where it depends on the RT, to the trial."""
        if self.model.varies_by_trial(state):
            return self.sequence._replace(slip_column=self.sequence.density_column)
        return self.sequence

    def _rts(self, table: np.ndarray) -> list[np.ndarray]:
        """The RTs whose density is needed in each state; NaN where it is not."""
        if self.model.costly and not (table["persistence"].any() or table["after_fluke"].any()):
            return [self._rt, np.where(self._surely_low, np.nan, self._rt)]
        return [self._rt, self._rt]

    def _emission(self, rt: np.ndarray, state: Values, doze: np.ndarray) -> chain.Emission:
        """The model's emission, with the misses and time-outs put in."""
        log_density, slip_given_rt = self.model.emission(rt, _take(state, self._rt_cell))
        log_density = _filled(log_density, (len(doze), len(rt)))
        log_density[:, self._missed] = 0
        slip = _filled(self.model.slip(state), doze.shape)
        if slip_given_rt is not None:
            slip = np.where(np.isnan(rt), slip.take(self._rt_cell, axis=1), slip_given_rt)
        if len(self._late):
            cells = self._late_cells[0]
            log_late, *slip_if_late = self._time_outs(_take(state, cells), doze[:, cells])
            log_density[:, self._late] = log_late
            if slip_if_late:
                slip[:, self._late] = slip_if_late[0]
        # A sum over drifts may round to just over 1.
        return chain.Emission(log_density, slip if slip_given_rt is None else np.minimum(slip, 1))

    def _time_outs(self, state: Values, doze: np.ndarray) -> list[np.ndarray]:
        """The log chance of a doze, or of a decision that outlasts the window, for the cells with a
        time-out; and the chance of a slip then, if it is not the usual one."""
        cells, which = self._late_cells
        log_slow, slip_if_slow = self.model.survival(self.window[cells], state)
        with np.errstate(divide="ignore"):
            log_slow = log_slow + np.log1p(-doze)
            log_late = np.logaddexp(log_slow, np.log(doze))
        if slip_if_slow is None:
            return [log_late[:, which]]
        slow = np.exp(log_slow - log_late)
        slip = slow * slip_if_slow + (1 - slow) * self.model.slip(state)
        return [log_late[:, which], slip[:, which]]

    def _with_slopes(self, rt: np.ndarray, state: Values, doze: np.ndarray) -> chain.Emission:
        """Along a first axis: the emission, then its derivative by each of the state's values."""
        if not self.model.knows_slopes(state):
            return chain.Emission(*_by_nudging(partial(self._emission, rt), state, doze))
        shape = 1 + len(state), len(doze)
        log_density = self.model.density_slopes(rt, _take(state, self._rt_cell))
        log_density = _filled(log_density, (*shape, len(rt)))
        log_density[..., self._missed] = 0
        if len(self._late):
            cells = self._late_cells[0]
            late = _by_nudging(self._time_outs, _take(state, cells), doze[:, cells])
            log_density[..., self._late] = late[0]
        slip = _filled(self.model.slip_slopes(state), (*shape, len(self.window)))
        return chain.Emission(log_density, slip)

    def _forward(self, states: list[Values], table: np.ndarray, *record: np.ndarray) -> np.ndarray:
        rts, sequence = self._rts(table), self._sequence_for(states[0])
        found = [self._emission(rts[k], state, table["doze"]) for k, state in enumerate(states)]
        return chain.forward(sequence, (found[0], found[-1]), table, self.trials.edges, *record)


def _by_nudging(function: Callable, state: Values, doze: np.ndarray) -> list[np.ndarray]:
    """Each result of `function(state, doze)`, followed by its derivative by each value.

    One call serves for all, with the sets once as they are and once more for each nudge.
    """
    rows, sets = 1 + len(state), len(doze)
    nudges = np.eye(rows).repeat(sets, axis=1)[1:, :, None] * NUDGE
    stacked = {
        name: np.tile(value, (rows * sets // len(value), 1)) + nudge
        for (name, value), nudge in zip(state.items(), nudges, strict=True)
    }
    results = [x.reshape(rows, sets, -1) for x in function(stacked, np.tile(doze, (rows, 1)))]
    for result in results:
        result[1:] = (result[1:] - result[0]) / NUDGE
    return results


def _by_trial(value: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return value if value.shape[1] == 1 else value.take(cell, axis=1)


def _take(state: Values, cell: np.ndarray) -> Values:
    return {name: _by_trial(value, cell) for name, value in state.items()}


def _rows(state: Values, rows: slice) -> Values:
    return {name: value if len(value) == 1 else value[rows] for name, value in state.items()}


def _filled(value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A plain array of that shape, which is the one type that the passes are compiled for."""
    if value.shape != shape:
        value = np.broadcast_to(value, shape).copy()
    return np.ascontiguousarray(value, dtype=float)
