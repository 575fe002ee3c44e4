"""The book's own set-up, on a book of two small chapters and a copy of the package."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import pytest
from book_launch import plain_markdown, repository
from book_outputs import STAMP, code_digest
from book_slices import slider_code
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from sphinx.errors import ConfigError

from .book import ROOT

ADDRESS = "https://github.com/example/ruletask"
SLIDER = """import matplotlib.pyplot as plt
from ruletask.display import Slider, colour
Slider(lambda y: plt.bar(0, y, color=colour.model), [1, 2], label="y", caption="Bar", alt="Bar")"""
REFERENCE = (
    "# Reference\n\n- `ruletask.display.shades`: for Jupyter\n\n"
    "[See](one.ipynb#A-section) and [below](#The-end)\n\n## The end\n"
)


def chapter():
    picture = new_output("display_data", {"image/png": "", "text/plain": "Bar"})
    caption = new_output("display_data", {"text/markdown": "*Bar*"})
    notebook = new_notebook(
        cells=[
            new_markdown_cell("# One\n\n## A section"),
            new_code_cell("print('run')", outputs=[new_output("stream", text="stored\n")]),
            new_code_cell(SLIDER, outputs=[picture, caption]),
        ],
        metadata={
            "kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}
        },
    )
    notebook.metadata[STAMP] = code_digest(notebook)
    return notebook


def edited_chapter():
    notebook = chapter()
    notebook.metadata["datasets"] = ["ax_cpt"]
    notebook.cells[1].source = "raise RuntimeError('The build ran this cell.')"
    notebook.cells[2].source = SLIDER.replace("[1, 2]", "[1, 3]")
    return notebook


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """A first build with an address; then one with none, after a change to the package."""
    book = tmp_path_factory.mktemp("book")
    for folder in ["ruletask", "chapters"]:
        shutil.copytree(ROOT / folder, book / folder, ignore=shutil.ignore_patterns("*.ipynb"))
    shutil.copy(ROOT / "_config.yml", book)
    pages = "[{file: chapters/one}, {file: chapters/edited}]"
    (book / "_toc.yml").write_text(f"format: jb-book\nroot: chapters/api\nchapters: {pages}\n")
    (book / "chapters/api.md").write_text(REFERENCE)
    nbformat.write(chapter(), book / "chapters/one.ipynb")
    nbformat.write(edited_chapter(), book / "chapters/edited.ipynb")

    def build(address):
        command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]
        environment = os.environ | {"RULETASK_REPOSITORY": address, "PYTHONPATH": str(book)}
        subprocess.run([*command, "build", ".", "-W"], cwd=book, env=environment, check=True)
        site = book / "_build/html"
        one, edited, api = (
            BeautifulSoup((site / f"chapters/{page}.html").read_bytes(), "html.parser")
            for page in ["one", "edited", "api"]
        )
        download = nbformat.read(site / "_sources/chapters/one.ipynb", as_version=4)
        return SimpleNamespace(one=one, edited=edited, api=api, download=download, book=book)

    first = build(ADDRESS)
    style = book / "ruletask/display.py"
    style.write_text(style.read_text().replace("#009E73", "#000000"))
    return first, build("")


def links(page):
    return {link["href"] for link in page.select("a[href]")}


def test_outputs_are_the_stored_ones_and_a_slider_follows_the_package(builds):
    assert [build.one.select_one(".stream").text.strip() for build in builds] == ["stored"] * 2
    before, after = (build.one.select_one(".slider img")["src"] for build in builds)
    assert before != after
    assert [len(builds[0].one.select(kind)) for kind in ["article img", ".output-caption"]] == [
        1,
        1,
    ]


def test_an_address_links_the_source_binder_and_colab(builds):
    built = builds[0]
    assert {ADDRESS, f"{ADDRESS}/blob/HEAD/chapters/api.md?plain=1"} <= links(built.api)
    assert {
        "https://mybinder.org/v2/gh/example/ruletask/HEAD?urlpath=lab/tree/chapters/one.ipynb",
        "https://colab.research.google.com/github/example/ruletask/blob/colab/chapters/one.ipynb",
    } <= links(built.one)
    colab = nbformat.read(built.book / "_build/colab/chapters/one.ipynb", as_version=4)
    for notebook in [colab, built.download]:
        nbformat.validate(notebook)
        assert f"%pip install --quiet git+{ADDRESS}" in notebook.cells[0].source


def test_without_an_address_nothing_points_outside(builds):
    built = builds[1]
    assert [link for link in links(built.one) | links(built.api) if "//" in link] == []
    assert built.download.cells[0].cell_type == "markdown"


def test_a_wrong_address_is_refused(monkeypatch):
    monkeypatch.setenv("RULETASK_REPOSITORY", "example/ruletask")
    with pytest.raises(ConfigError, match="OWNER/NAME"):
        repository()


def test_markdown_that_suits_jupyter_suits_the_site(builds):
    page = builds[0].api
    assert "from dark to light" in page.find(id="ruletask.display.shades").parent.text
    assert "one.html#a-section" in links(page)
    assert page.find("a", string="below")["href"] == "#the-end"


def test_colab_folds_a_solution():
    text = plain_markdown(":::{admonition} Solution\n:class: dropdown\n$$x$$ (c1-x)\n:::")
    assert text == "<details><summary><b>Solution</b></summary>\n\n$$x$$\n\n</details>"


def test_edited_code_is_not_run_and_shows_a_new_slider_but_no_old_output(builds):
    page = builds[0].edited
    assert page.select(".stream, .output-caption") == []
    assert "make refresh NOTEBOOKS=chapters/edited.ipynb" in page.select_one("h1 + .warning").text
    assert page.select_one(".slider output").text == "3"
    assert builds[0].one.select(".warning") == []


def test_a_slider_skips_a_cell_that_only_shares_a_name_with_its_locals():
    draw = "def draw(y):\n    ax = axes()\n    ax.plot(y)"
    assert slider_code(["ax = slow()", draw, "Slider(draw)"]) == [draw, "Slider(draw)"]
