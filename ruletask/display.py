"""How the book and the `.plot()` methods look.

In the one colour-blind-safe palette, a colour means the same thing throughout. Figures and sliders
become notebook outputs: small PNGs with a caption and alt text.
"""

import json
import os
import sys
from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

__all__ = ["Slider", "colour", "shades", "show", "use_style"]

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

# At this many CSS pixels an inch, a figure's text has the size of the page's.
SHOWN_DPI = 90
# With this set, a slider is its opening picture alone, which is light enough to store.
STILL_VARIABLE = "RULETASK_STILL_SLIDERS"

_SLIDER = """<div class="slider" data-lm-suppress-shortcuts onkeydown="event.stopPropagation()">
<label>{label} <input type="range" min="0" max="{last}" value="{start}" autocomplete="off"
 aria-valuetext="{text}" style="vertical-align: middle" oninput="
  const box = this.closest('.slider');
  box.stops ??= JSON.parse(box.querySelector('script').textContent);
  const [text, picture] = box.stops[this.value];
  box.querySelector('img').src = picture;
  box.querySelector('output').textContent = this.ariaValueText = text;"></label>
<output>{text}</output> {button}
<img src="{picture}" alt="{alt}" width="{width}" style="display: block; max-width: 100%">
<script type="application/json">{stops}</script>
</div>"""
_PLAY_BUTTON = """<button type="button" onclick="
  const range = this.parentElement.querySelector('input');
  const move = (stop) => { range.value = stop; range.oninput(); };
  const pause = () => { this.timer = clearInterval(this.timer); this.textContent = 'Play'; };
  if (this.timer) return pause();
  if (range.value === range.max) move(0);
  this.textContent = 'Pause';
  this.timer = setInterval(() => range.value === range.max ? pause() : move(+range.value + 1), 300);
">Play</button>"""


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


def render(figure: Figure, *, colours: int) -> bytes:
    """Close the figure and return a palette PNG of it, sharp on a dense screen."""
    plt.close(figure)
    figure.set_dpi(2 * SHOWN_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    # Of Pillow's quantisers, the octree is the one that is quick enough for a slider.
    picture = pixels.convert("RGB").quantize(colours, method=Image.Quantize.FASTOCTREE)
    palette = picture.getpalette() or []
    background = 3 * int(picture.getpixel((0, 0)))  # type: ignore[arg-type]
    palette[background : background + 3] = pixels.getpixel((0, 0))[:3]  # type: ignore[index]
    picture.putpalette(palette)
    file = BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def publish(bundle: dict[str, Any], *, width: int, caption: str, alt: str) -> None:
    """Display a picture's MIME bundle, then its caption."""
    from IPython.display import display

    # The site takes its alt text from the plain-text form, and JupyterLab from the metadata.
    metadata = {"image/png": {"width": width, "alt": alt}}
    display({**bundle, "text/plain": alt}, metadata=metadata, raw=True)
    display({"text/markdown": f"*{caption}*"}, raw=True)


def show(caption: str, *, alt: str) -> None:
    """Show the current figure in a notebook, with a Markdown caption and alt text."""
    figure = plt.gcf()
    width = round(figure.get_figwidth() * SHOWN_DPI)
    publish({"image/png": render(figure, colours=256)}, width=width, caption=caption, alt=alt)


class Slider:
    """Draw a figure for each of a few values, all at once. Make it the last line of a cell.

    Parameters
    ----------
    draw
        Takes one value and draws a new pyplot figure.
    values
        The slider's stops, about a dozen.
    label
        Plain text beside the slider.
    caption
        Markdown under the picture.
    alt
        A description for those who cannot see it.
    start
        The slider opens at the stop nearest to this value; by default, the middle one.
    play
        Add a Play button, which runs on to the last stop, and from there starts again.
    """

    def __init__(
        self,
        draw: Callable[[Any], object],
        values: Iterable[float],
        *,
        label: str,
        caption: str,
        alt: str,
        start: float | None = None,
        play: bool = False,
    ) -> None:
        self.draw, self.values = draw, list(values)
        if len(self.values) < 2:
            raise ValueError("values must hold at least two stops for the slider.")
        self.label, self.caption, self.alt, self.play = label, caption, alt, play
        start = self.values[len(self.values) // 2] if start is None else start
        self.start = self.values.index(min(self.values, key=lambda value: abs(value - start)))
        self.places: list[Any] = []
        # Drawn here, since IPython lets a cell succeed when its display fails.
        self.bundle: dict[str, Any] = {"image/png": self.frame(self.start)}
        if not os.environ.get(STILL_VARIABLE):
            self.bundle["text/html"] = self.html()

    def frame(self, stop: int) -> bytes:
        """Draw the picture for one stop."""
        with plt.ioff():
            self.draw(self.values[stop])
            figure = plt.gcf()
        self.width = round(figure.get_figwidth() * SHOWN_DPI)
        # Keeping the first frame's layout saves a third of the time, and the axes stay still.
        if len(self.places) == len(figure.axes):
            figure.set_layout_engine("none")
            for axis, place in zip(figure.axes, self.places, strict=True):
                axis.set_position(place)
        png = render(figure, colours=128)
        self.places = self.places or [axis.get_position(original=True) for axis in figure.axes]
        return png

    def html(self) -> str:
        """A range input over every frame."""
        frames = map(self.frame, range(len(self.values)))
        texts = [f"{value:g}" for value in self.values]
        pictures = ["data:image/png;base64," + b64encode(png).decode() for png in frames]
        return _SLIDER.format(
            label=escape(self.label),
            alt=escape(self.alt),
            last=len(pictures) - 1,
            start=self.start,
            text=texts[self.start],
            picture=pictures[self.start],
            width=self.width,
            button=_PLAY_BUTTON if self.play else "",
            stops=json.dumps(list(zip(texts, pictures, strict=True))),
        )

    def _ipython_display_(self) -> None:
        publish(self.bundle, width=self.width, caption=self.caption, alt=self.alt)
