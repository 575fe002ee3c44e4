"""A model's states laid out over some trials, for many sets of parameter values at once."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ruletask._compiled import filled
from ruletask.models import chain
from ruletask.trials.table import Columns

# Parameter values by name. Each array broadcasts to (sets, cells of trials).
Values = dict[str, np.ndarray]

# Densities are computed about this many at a time, which keeps them in the processor's cache.
_BATCH = 2**15
NUDGE = 1e-7  # for derivatives by finite differences


class _Responses(NamedTuple):
    """The trials whose emission is needed, in the order of its columns."""

    rt: np.ndarray
    cell: np.ndarray
    missed: np.ndarray  # the columns of plain misses
    late: np.ndarray  # and of time-outs
    late_cells: np.ndarray
    which: np.ndarray  # for each time-out, its place among `late_cells`


def _responses(rt: np.ndarray, cell: np.ndarray, outcome: np.ndarray) -> _Responses:
    missed, late = (outcome == chain.MISS).nonzero()[0], (outcome == chain.TIMED_OUT).nonzero()[0]
    cells = np.unique(cell[late], return_inverse=True) if len(late) else (late, late)
    return _Responses(rt, cell, missed, late, *cells)


class Cells(NamedTuple):
    """Sets of trials that share their parameter values."""

    of_trial: np.ndarray  # each trial's cell, which is its column in the values
    group: np.ndarray  # each trial's set of cells that differ only in what a decision depends on
    window: np.ndarray  # for each cell
    bivalent: np.ndarray


class Likelihood:
    """A model's likelihood of some trials, its gradient, and its simulator.

    If it will be `reused`, the trials are sorted, so that a density's kernel keeps its coefficients
    from one to the next. A *kind* of trial is a group of cells with one outcome.
    """

    def __init__(self, model: Any, trials: Columns, cells: Cells, *, reused: bool) -> None:
        cell, group, window, self.bivalent = cells
        self.model, self.trials, self.cell, self.window = model, trials, cell, window
        self.adapts = np.full(len(window), model.adaptation != "none")
        self.allowed = window[:1] if (window == window[0]).all() else window.take(cell)
        late = trials.timed_out | (trials.rt > self.allowed)
        self.outcome = outcome = trials.correct.astype(np.int8)
        outcome[np.isnan(trials.rt)], outcome[late] = chain.MISS, chain.TIMED_OUT
        self._kind, example = chain.find_kinds(group, outcome)
        self._kind_cell, self._kind_outcome, self._reused = cell[example], outcome[example], reused

    @cached_property
    def _layout(self) -> tuple[np.ndarray, _Responses, _Responses]:
        """Each trial's column in an emission; all the trials; and those that may follow an error,
        which come first."""
        rt, cell, outcome = self.trials.rt, self.cell, self.outcome
        place = np.arange(len(cell), dtype=np.uint32)
        if not (self._reused or (self.model.costly and self.adapts.any())):
            return place, (everything := _responses(rt, cell, outcome)), everything
        after_correct = np.append(True, outcome[:-1] == chain.CORRECT) | self.trials.first
        order = np.lexsort((rt, cell, after_correct) if self._reused else [after_correct])
        place[order], early = place.copy(), order[: len(cell) - after_correct.sum()]
        everything = _responses(rt[order], cell[order], outcome[order])
        return place, everything, _responses(rt[early], cell[early], outcome[early])

    def __call__(self, values: Values) -> np.ndarray:
        """The log-likelihood, of shape (sets, subjects)."""
        states, rules, doze = self._prepare(values)
        table = chain.transitions(rules, self._kind_outcome)
        needs, sequence = self._needs(rules), self._sequence_for(states[0])
        size, results = max(_BATCH // len(self.cell), 1), []
        for start in range(0, len(table), size):
            rows = slice(start, start + size)
            found = [
                self._emission(needs[k], _rows(x, rows), doze[rows]) for k, x in enumerate(states)
            ]
            results.append(chain.forward(sequence, _pair(found), table[rows], self.trials.edges))
        return np.concatenate(results)

    def high_state_probability(self, values: Values) -> np.ndarray:
        """Each trial's chance of the high state, given all the trials, under one set of values."""
        states, rules, doze = self._prepare(values)
        found = [self._emission(self._layout[1], state, doze) for state in states]
        table = chain.transitions(rules, self._kind_outcome)
        return self._both_passes(states[0], _pair(found), table)[1][0]

    def gradient(self, values: Values) -> tuple[np.ndarray, Values]:
        """The log-likelihood, and its derivative by each parameter in each cell."""
        states, rules, doze = self._prepare(values)
        needs = self._needs(rules)
        found = [self._with_slopes(needs[k], state, doze) for k, state in enumerate(states)]
        emissions = _pair([chain.Emission(x.log_density[0], x.slip[0]) for x in found])
        table = chain.transitions(rules, self._kind_outcome)
        total, _, (*by_emission, by_table) = self._both_passes(states[0], emissions, table)
        slopes = self._rule_slopes(rules, table, by_table)
        by_value = np.zeros((2, len(states[0]), *doze.shape))
        for emission, by, own, out in zip(found, by_emission, needs, by_value, strict=False):
            chain.add_by_cell(by.log_density, emission.log_density[1:], own.cell, out)
            if self.model.varies_by_trial(states[0]):
                chain.add_by_cell(by.slip, emission.slip[1:], own.cell, out)
            else:
                out[: len(emission.slip) - 1] += by.slip * emission.slip[1:]
            if len(own.late):  # Their emission is doze + (1 − doze) × the chance of being slow.
                cells, weights = own.cell[own.late], by.log_density.take(own.late, axis=1)
                log_late = emission.log_density[:1].take(own.late, axis=2)
                rates = np.expm1(-log_late) / (1 - doze.take(cells, axis=1))
                chain.add_by_cell(weights, rates, cells, slopes["doze"][None])
        low, high = (dict(zip(states[0], each, strict=True)) for each in by_value)
        values = values | {"bivalent": self.bivalent}
        return total, slopes | self.model.parameter_slopes(values, low, high)

    def simulate(
        self, values: Values, rng: np.random.Generator, deadline: np.ndarray | bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Synthetic (rt, correct), each (sets, trials). Where there is a `deadline`, a response
        after the window times out, and its RT is NaN."""
        states, rules, doze = self._prepare(values)
        shape, columns, width = (len(rules), len(self.cell)), self.cell, len(self.window)
        if self.model.varies_by_trial(states[0]):
            states = [self.model.draw_trial(_take(x, self.cell), rng, shape) for x in states]
            columns, width = np.arange(shape[1]), shape[1]
        slips = _pair([filled(self.model.slip(x), (shape[0], width)) for x in states])
        trials = self.trials.first, self._kind, columns.view(np.uintp)
        was_high, correct, guessed = chain.simulate(trials, *slips, rules, rng)
        in_force = _take(states[0], columns)
        for name, value in states[-1].items():
            if value is not states[0][name]:
                in_force[name] = np.where(was_high, _by_trial(value, columns), in_force[name])
        in_force = {name: np.broadcast_to(value, shape) for name, value in in_force.items()}
        rt = self.model.draw_rt(rng, **in_force)
        if guessed.any():
            rt = np.where(guessed, self.allowed * (1 - rng.random(shape)), rt)
        if doze.any():
            rt[rng.random(shape) < doze.take(self.cell, axis=1)] = np.nan
        rt[(rt > self.allowed) & deadline] = np.nan
        return rt, correct & ~np.isnan(rt)

    def _prepare(self, values: Values) -> tuple[list[Values], np.ndarray, np.ndarray]:
        """The low state, and the high one if the model adapts; the chain's rules; and `doze`."""
        cells, sets = self._kind_cell, max(map(len, values.values()))
        rules = np.zeros((sets, len(cells)), chain.RULES)
        rules["selectivity"] = self.model.adaptation == "bayesian"
        rules["adapts"], rules["window"] = self.adapts[cells], self.window[cells]
        for name in values.keys() & chain.PARAMETERS:
            rules[name] = _by_trial(values[name], cells)
        rules["memory"][:, ~self.bivalent[cells]] = 1
        states = self.model.states(values | {"bivalent": self.bivalent[None]})
        doze = filled(values["doze"], (sets, len(self.window)))
        return list(states[: 1 + (self.model.adaptation != "none")]), rules, doze

    def _sequence_for(self, state: Values) -> chain.Sequence:
        """A slip's chance belongs to the cell or, where it depends on the RT, to the trial."""
        place = self._layout[0]
        column = place.astype(np.uintp) if self.model.varies_by_trial(state) else self.cell
        return chain.Sequence(self.trials.first, self._kind, place, column.view(np.uintp))

    def _needs(self, rules: np.ndarray) -> tuple[_Responses, _Responses]:
        """The trials that may be in each state. Unless the high one can last, or follow a fluke,
        it needs an error."""
        _, everything, after_errors = self._layout
        anywhere = rules["persistence"].any() or rules["selectivity"].max() > 0
        return everything, everything if anywhere else after_errors

    def _emission(self, own: _Responses, state: Values, doze: np.ndarray) -> chain.Emission:
        """The model's emission, with the misses and time-outs put in."""
        log_density, slip_given_rt = self.model.emission(own.rt, _take(state, own.cell))
        log_density = filled(log_density, (len(doze), len(own.rt)))
        log_density[:, own.missed] = 0
        if slip_given_rt is None:
            slip = filled(self.model.slip(state), doze.shape)
        else:
            slip = filled(slip_given_rt, log_density.shape)
            if len(own.missed):
                slip[:, own.missed] = self.model.slip(_take(state, own.cell[own.missed]))
        if len(own.late):
            cells = own.late_cells
            log_late, *slip_if_late = self._time_outs(own, _take(state, cells), doze[:, cells])
            log_density[:, own.late] = log_late
            if slip_if_late:
                slip[:, own.late] = slip_if_late[0]
        # A sum over drifts may round to just over 1.
        return chain.Emission(log_density, slip if slip_given_rt is None else np.minimum(slip, 1))

    def _time_outs(self, own: _Responses, state: Values, doze: np.ndarray) -> list[np.ndarray]:
        """The log chance of a doze, or of a decision that outlasts the window, for the cells with a
        time-out; and the chance of a slip then, if it is not the usual one."""
        log_slow, slip_if_slow = self.model.survival(self.window[own.late_cells], state)
        with np.errstate(divide="ignore"):
            log_slow = log_slow + np.log1p(-doze)
            log_late = np.logaddexp(log_slow, np.log(doze))
        if slip_if_slow is None:
            return [log_late[:, own.which]]
        slow = np.exp(log_slow - log_late)
        slip = slow * slip_if_slow + (1 - slow) * self.model.slip(state)
        return [log_late[:, own.which], slip[:, own.which]]

    def _with_slopes(self, own: _Responses, state: Values, doze: np.ndarray) -> chain.Emission:
        """Along a first axis: the emission, then its derivative by each of the state's values, as
        far as the last that it depends on."""
        if not self.model.knows_slopes(state):
            return chain.Emission(*_by_nudging(partial(self._emission, own), state, doze))
        log_density = self.model.density_slopes(own.rt, _take(state, own.cell))
        log_density = filled(log_density, (len(log_density), len(doze), len(own.rt)))
        log_density[..., own.missed] = 0
        if len(own.late):
            cells = own.late_cells
            late = _by_nudging(partial(self._time_outs, own), _take(state, cells), doze[:, cells])
            log_density[..., own.late] = late[0]
        slip = self.model.slip_slopes(state)
        return chain.Emission(log_density, filled(slip, (len(slip), *doze.shape)))

    def _rule_slopes(self, rules: np.ndarray, table: np.ndarray, by_table: np.ndarray) -> Values:
        """Turn derivatives by the transition table into ones by the chain's parameters."""
        nudged = np.tile(rules, (len(chain.PARAMETERS), 1, 1))
        for name, each in zip(chain.PARAMETERS, nudged, strict=True):
            each[name] += NUDGE
        tables = chain.transitions(nudged.reshape(-1, rules.shape[1]), self._kind_outcome)
        changes = tables.view(float).reshape(*nudged.shape, -1) - table.view(float)
        by_kind = np.vecdot(changes, by_table.view(float)) / NUDGE
        by_cell = np.zeros((len(nudged), len(rules), len(self.window)))
        chain.add_by_cell(np.ones(rules.shape), by_kind, self._kind_cell, by_cell)
        slopes = dict(zip(chain.PARAMETERS, by_cell, strict=True))
        return slopes | {"memory": slopes["memory"] * self.bivalent}

    def _both_passes(self, state: Values, emissions: tuple, table: np.ndarray) -> tuple:
        """The log-likelihood, each trial's chance of the high state, and the derivatives of the
        first by the two emissions and by the table."""
        sequence = self._sequence_for(state)
        record = np.empty((len(table), len(self.cell)), chain.WEIGHTS)
        total = chain.forward(sequence, emissions, table, self.trials.edges, record)
        by_emission = [chain.Emission(*(np.zeros(x.shape) for x in each)) for each in emissions]
        slopes = *by_emission, np.zeros(table.shape, chain.MOVES)
        return total, chain.backward(sequence, emissions, table, record, slopes), slopes


def _pair(by_state: list) -> tuple:
    """For the low and the high state. A model that does not adapt has only the first."""
    return by_state[0], by_state[-1]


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
