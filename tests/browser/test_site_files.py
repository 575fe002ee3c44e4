"""What the built site's files show without a browser: links, weight and notebooks."""

from base64 import b64decode
from functools import cache
from io import BytesIO
from urllib.parse import unquote, urlsplit

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from .book import CHAPTERS, PAGES, ROOT, SLIDER_PAGES, TASK_PAGE


@cache
def parsed(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


def target(file, link):
    path = unquote(urlsplit(link).path)
    return (file.parent / path).resolve() if path else file


@pytest.mark.parametrize("name", PAGES)
def test_every_link_and_anchor_leads_somewhere(site, name):
    file = site / f"{name}.html"
    links = {tag.get("href", tag.get("src")) for tag in parsed(file).select("[href], [src]")}

    def works(link):
        there, anchor = target(file, link), unquote(urlsplit(link).fragment)
        if not (there.is_relative_to(site) and there.is_file()):
            return False
        return not anchor or parsed(there).find(id=anchor) is not None

    assert [link for link in links if not urlsplit(link).scheme and not works(link)] == []
    assert parsed(file).select("article .problematic, article .xref.myst") == []


@pytest.mark.parametrize("name", PAGES)
def test_a_page_and_its_pictures_weigh_under_3_mb(site, name):
    file = site / f"{name}.html"
    sources = {image["src"] for image in parsed(file).select("img:not([src^='data:'])")}
    files = [file, *(target(file, source) for source in sources)]
    assert sum(file.stat().st_size for file in files) < 3_000_000


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_offers_a_valid_light_notebook(site, name):
    file = site / f"{name}.html"
    link = parsed(file).select_one(".dropdown-download-buttons a[href$='.ipynb']")
    offered = target(file, link["href"])
    notebook = nbformat.read(offered, as_version=4)
    nbformat.validate(notebook)
    assert offered.name == f"{file.stem}.ipynb"
    assert any(cell.get("outputs") for cell in notebook.cells)
    assert offered.stat().st_size < 1_000_000
    assert "data:image/png" not in offered.read_text(encoding="utf-8"), "it holds slider frames"


@pytest.mark.parametrize("name", SLIDER_PAGES)
def test_chapters_2_to_11_have_a_slider_with_questions(site, name):
    page = parsed(site / f"{name}.html")
    assert page.select(".slider input[type=range]")
    assert "Try it" in [title.get_text() for title in page.select(".admonition-title")]


def greys(encoded):
    picture = Image.open(BytesIO(b64decode(encoded))).convert("L")
    return np.asarray(picture.resize((288, 144), Image.Resampling.BOX), float)


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_slider_opens_on_the_picture_that_the_whole_chapter_drew(site, name):
    cells = nbformat.read(ROOT / f"{name}.ipynb", as_version=4).cells
    cells = [cell for cell in cells if cell.cell_type == "code" and "Slider(" in cell.source]
    for cell, shown in zip(cells, parsed(site / f"{name}.html").select(".slider img"), strict=True):
        *_, stored = filter(None, (out.get("data", {}).get("image/png") for out in cell.outputs))
        difference = abs(greys(stored) - greys(shown["src"].partition(",")[2]))
        # Platforms shade an edge differently, but a line that moves turns white to ink.
        assert difference.max() < 64


def test_chapter_numbers_run_on_across_the_parts(site):
    numbers = [parsed(site / f"{name}.html").select_one("h1 .section-number") for name in CHAPTERS]
    assert [number.get_text(strip=True) for number in numbers] == [
        f"{number}." for number in range(1, len(CHAPTERS) + 1)
    ]


def test_the_reference_has_no_placeholder_for_a_docstring(site):
    assert "Alias for field" not in parsed(site / "chapters/api.html").article.get_text()


def test_only_chapter_1_loads_the_task(site):
    loading = [
        name for name in PAGES if parsed(site / f"{name}.html").select("script[src*='task.js']")
    ]
    assert loading == [TASK_PAGE]
