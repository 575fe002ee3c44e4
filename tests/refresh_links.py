"""Spell every link to a section as Jupyter does, so that it lands there too."""

import re
import sys
from pathlib import Path

import nbformat

CHAPTERS = Path(__file__).parents[1] / "chapters"
sys.path.insert(0, str(CHAPTERS / "assets"))

from book_setup import SECTION_LINK, default_slugify  # noqa: E402


def markdown(page):
    if page.suffix == ".md":
        return page.read_text(encoding="utf-8")
    cells = nbformat.read(page, as_version=4).cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def with_jupyter_anchors(text, page):
    def respell(link):
        # Within a notebook, it is MyST that follows the link.
        if not link[1] and page.endswith(".ipynb"):
            return f"#{default_slugify(link[2])}"
        target = CHAPTERS / (link[1] or page)
        prose = markdown(target) if target.exists() else ""
        # Jupyter finds no heading that has to be escaped in an address.
        headings = re.findall(r"^#+ ([\w ,.:?!-]+)$", prose, re.MULTILINE | re.ASCII)
        anchors = {default_slugify(heading): heading.replace(" ", "-") for heading in headings}
        return f"{link[1]}#{anchors.get(default_slugify(link[2]), link[2])}"

    return SECTION_LINK.sub(respell, text)


if __name__ == "__main__":
    for path in sorted([*CHAPTERS.glob("*.ipynb"), *CHAPTERS.glob("*.md")]):
        text = path.read_text(encoding="utf-8")
        if (respelt := with_jupyter_anchors(text, path.name)) != text:
            path.write_text(respelt, encoding="utf-8", newline="\n")
            print(f"{path.name}: links respelt")
