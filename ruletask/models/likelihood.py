"""A model's states laid out over some trials, for many sets of parameter values at once."""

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
        self.sequence = chain.Sequence(outcome, trials.first, cell, place, cell)
        self._rt, self._cell, self._surely_low = trials.rt[order], cell[order], surely_low[order]
        self._late = np.flatnonzero(late[order])
        self._late_cells = np.unique(self._cell[self._late], return_inverse=True)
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

    def gradient(self, values: Values, names: list[str]) -> tuple[np.ndarray, Values]:
        """The log-likelihood, and its derivative by each of these parameters in each cell.

        The passes say how much each emission, and each entry of the table, matters. How the
        emissions follow the parameters is found by nudging them, which works for any model.
        """
        states, table = self._states_and_table(values)
        rts, sequence = self._rts(table), self._sequence_for(states[0])
        nudged = [self._nudged_emission(rts[k], state, table) for k, state in enumerate(states)]
        record = np.empty((len(table), len(self._rt)), chain.WEIGHTS)
        total = chain.forward(sequence, (nudged[0], nudged[-1]), table, self.trials.edges, record)
        weights = record, chain.backward(sequence.first, record)

        by_table = np.zeros(table.shape, chain.TRANSITIONS)
        of_states = [x for x in names if x not in (*_IN_THE_TABLE, "memory", "selectivity")]
        moved = _nudged(values, of_states, len(table)) | {"bivalent": self.bivalent}
        by_name = np.zeros((len(of_states), *table.shape))
        for k, state in enumerate(self.model.states(moved)[: len(states)]):
            by_nudge = np.zeros((len(state), *table.shape))
            chain.add_slopes(sequence, k, nudged[k], table, weights, (by_nudge, by_table))
            for value, change in zip(state.values(), by_nudge / NUDGE**2, strict=True):
                rows = value.reshape(1 + len(of_states), len(table), -1)
                by_name += (rows[1:] - rows[0]) * change

        slopes = dict(zip(of_states, by_name, strict=True))
        slopes |= {name: by_table[name] for name in _IN_THE_TABLE}
        slopes["memory"] = by_table["memory"] * self.bivalent
        if "selectivity" in names:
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
        width = len(self.window)
        if self.model.varies_by_trial(states[0]):
            states = [self.model.draw_trial(_take(x, sequence.cell), rng, shape) for x in states]
            sequence, width = sequence._replace(slip_column=np.arange(shape[1])), shape[1]
        columns = sequence.slip_column
        slips = [_filled(self.model.slip(x), (shape[0], width)) for x in states]
        was_high, correct, guessed = chain.simulate(sequence, slips[0], slips[-1], table, rng)
        in_force = _take(states[0], columns)
        for name, value in states[-1].items():
            if value is not states[0][name]:
                in_force[name] = np.where(was_high, _by_trial(value, columns), in_force[name])
        in_force = {name: np.broadcast_to(value, shape) for name, value in in_force.items()}
        rt, window = self.model.draw_rt(rng, **in_force), self.window.take(sequence.cell)
        if guessed.any():
            rt = np.where(guessed, window * (1 - rng.random(shape)), rt)
        if table["doze"].any():
            rt[rng.random(shape) < table["doze"].take(sequence.cell, axis=1)] = np.nan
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

    def _emission(
        self, rt: np.ndarray, state: Values, doze: np.ndarray, known: tuple | None = None
    ) -> chain.Emission:
        """The model's emission, unless it is `known`, with the misses and time-outs put in."""
        log_density, slip_given_rt = known or self.model.emission(rt, _take(state, self._cell))
        log_density = _filled(log_density, (len(doze), len(rt)))
        log_density[:, self._missed] = 0
        slip = _filled(self.model.slip(state), doze.shape)
        if slip_given_rt is not None:
            slip = np.where(np.isnan(rt), slip.take(self._cell, axis=1), slip_given_rt)
        if len(self._late):
            # A time-out is a doze, or a decision that outlasts the window.
            cells, which = self._late_cells
            log_slow, slip_if_slow = self.model.survival(self.window[cells], _take(state, cells))
            with np.errstate(divide="ignore"):
                log_slow = log_slow + np.log1p(-doze[:, cells])
                log_late = np.logaddexp(log_slow, np.log(doze[:, cells]))
            log_density[:, self._late] = log_late[:, which]
            if slip_if_slow is not None:
                slow = np.exp(log_slow - log_late)
                usual = self.model.slip(_take(state, cells))
                slip[:, self._late] = (slow * slip_if_slow + (1 - slow) * usual)[:, which]
        # A sum over drifts may round to just over 1.
        return chain.Emission(log_density, slip if slip_given_rt is None else np.minimum(slip, 1))

    def _nudged_emission(self, rt: np.ndarray, state: Values, table: np.ndarray) -> chain.Emission:
        """A state's emission, and then again with each of its values nudged."""
        known = None
        if hasattr(self.model, "density_slopes") and "sv" not in state:
            rows = self.model.density_slopes(rt, _take(_nudged(state, [], len(table)), self._cell))
            rows[1:] *= NUDGE
            rows[1:] += rows[0]
            known = rows.reshape(-1, len(rt)), None
        doze = np.tile(table["doze"], (1 + len(state), 1))
        return self._emission(rt, _nudged(state, list(state), len(table)), doze, known)

    def _forward(self, states: list[Values], table: np.ndarray, *record: np.ndarray) -> np.ndarray:
        rts, sequence = self._rts(table), self._sequence_for(states[0])
        found = [self._emission(rts[k], state, table["doze"]) for k, state in enumerate(states)]
        return chain.forward(sequence, (found[0], found[-1]), table, self.trials.edges, *record)


def _nudged(values: Values, names: list[str], sets: int) -> Values:
    """The sets of values as they are, and then again with each of these names nudged in turn."""
    stacked = {}
    for name, value in values.items():
        nudges = np.zeros((1 + len(names), sets, 1))
        if name in names:
            nudges[1 + names.index(name)] = NUDGE
        stacked[name] = (value + nudges).reshape(-1, value.shape[1])
    return stacked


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
