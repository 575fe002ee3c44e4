"""One colour-blind-safe palette, in which a colour means the same thing throughout."""

import sys
from types import SimpleNamespace
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.rcsetup import cycler

# After Okabe and Ito's eight colours, then four of Paul Tol's muted set.
colour = SimpleNamespace(
    correct="#0072B2",
    error="#CC1100",  # not their vermilion, which reads as orange beside `high`
    low="#56B4E9",  # the low threshold
    high="#E69F00",  # the high threshold
    data="#222222",  # observed or simulated
    model="#009E73",  # exact theory, a fitted model, a posterior
    paper="#CC79A7",  # a paper's own method or value
    guide="#999999",  # reference lines, priors
    univalent="#999933",
    bivalent="#332288",
    clever="#44AA99",
    stupid="#882255",
)

STYLE: Any = {
    "figure.figsize": (6.4, 3.4),
    "figure.constrained_layout.use": True,
    "figure.facecolor": "white",
    # Large enough to read when a phone shrinks the figure to half its width.
    "font.size": 13,
    "axes.titlesize": 13,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[colour.data, colour.guide]),
    "legend.frameon": False,
    "legend.fontsize": 12,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "image.cmap": "cividis",
}
# While a solution's code is folded, its output is hidden too, unless that holds an error.
_FOLD = """<style class="solution">.jp-Cell:has(.jp-InputPlaceholder):has(style.solution)
:is(.jp-Cell-outputArea:not(:has([data-mime-type$=stderr]))) { display: none }</style>"""


def _fold_solution(cell: Any) -> None:
    """JupyterLab unfolds the output of a cell that it runs, which would give an answer away."""
    if "hide-cell" in (getattr(cell, "cell_meta", None) or {}).get("tags", []):
        sys.modules["IPython"].display.display_html(_FOLD, raw=True)


def use_style() -> None:
    """Give later figures the book's look, and keep a notebook's solutions folded when they run."""
    mpl.rcParams.update(STYLE)
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        shell.events.register("pre_run_cell", _fold_solution)


def shades(count: int) -> np.ndarray:
    """Colours from dark to light, for curves that differ in an ordered quantity."""
    return mpl.colormaps["cividis"](np.linspace(0, 0.8, count))
