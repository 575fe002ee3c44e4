"""What results share: draws as tables, tables as displays, and the frame of a plot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ruletask._arguments import in_range
from ruletask.models.base import TIMES

_UNITS = dict.fromkeys(TIMES, "s") | {"drift": "1/s", "step": "log odds"}


def summarise(draws: np.ndarray, interval: float = 0.9) -> pd.DataFrame:
    """The mean, SD and central interval of each quantity in draws (chain, draw, quantity)."""
    flat = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)
    lower, upper = np.quantile(flat, tails(interval), axis=1)
    mean, sd = flat.mean(axis=1), flat.std(axis=1, ddof=1)
    return pd.DataFrame({"mean": mean, "sd": sd, "lower": lower, "upper": upper})


def tails(interval: float) -> list[float]:
    """The quantiles at the ends of a central interval."""
    share = float(in_range("interval", interval, 0, 1))
    return [(1 - share) / 2, (1 + share) / 2]


class ShownAsTable:
    """A result that prints, and displays in a notebook, as its rounded `table`."""

    table: pd.DataFrame

    def __repr__(self) -> str:
        return self.table.round(3).to_string()

    def _repr_html_(self) -> str:
        return self.table.round(3).to_html()


@contextmanager
def panels(count: int, height: float, **options: Any) -> Iterator[tuple]:
    """A figure in the book's style, as (figure, axes, the module of its colours)."""
    import matplotlib.pyplot as plt  # takes a second to import

    from ruletask import display

    across = min(count, 2) if count <= 4 else 3
    down = -(-count // across)
    # Names of subjects, levels and models are the user's text, in which "$" is not mathematics.
    with plt.rc_context(display.STYLE | {"text.parse_math": False, "font.size": 11}):
        figure, axes = plt.subplots(down, across, figsize=(6.4, height * down), **options)
        for spare in np.ravel(axes)[count:]:
            spare.remove()
        yield figure, np.ravel(axes)[:count], display


def name_rows(axis: Any, names: Any) -> None:
    """Label a plot's rows from the top down."""
    axis.set_yticks(range(len(names)), [str(name) for name in names], parse_math=False)
    axis.set_ylim(len(names) - 0.5, -0.5)


def with_unit(name: str) -> str:
    """An estimate's name for an axis."""
    unit = _UNITS.get(name.split("[")[0])
    return f"{name} ({unit})" if unit else name
