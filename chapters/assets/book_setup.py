"""The Sphinx settings that `_config.yml` cannot express."""

import inspect
import pkgutil
import re

from docutils import nodes
from myst_parser.mdit_to_docutils.base import default_slugify
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

LISTED_NAME = re.compile(r"^- `(ruletask(?:\.\w+)+)(\(\))?`(?:: (.*))?$", re.MULTILINE)
SECTION_LINK = re.compile(r"(?<=\]\()([\w-]+\.(?:ipynb|md)|)#([^)\s]+)")


def accept_jupyter_anchors(app: Sphinx, page: str, source: list[str]) -> None:
    """Jupyter finds a section only as `#The-heading`, and MyST only as `#the-heading`."""
    source[0] = SECTION_LINK.sub(lambda link: f"{link[1]}#{default_slugify(link[2])}", source[0])


def expand_listed_names(app: Sphinx, page: str, source: list[str]) -> None:
    """The reference lists names in plain Markdown, for Jupyter. Here each gets its docstring.

    A class that users never construct ends in `()`, which hides its signature. The text after a
    colon is what Jupyter shows, and stays here only for a constant, which has no docstring.
    """

    def entry(item: re.Match) -> str:
        name, brackets, summary = item.groups("")
        try:
            value = pkgutil.resolve_name(name)
        except AttributeError:
            getLogger(__name__).warning(f"{name} does not exist.", location=page)
            return item[0]
        if inspect.ismodule(value):
            directive = f"automodule:: {name}"
        elif inspect.isclass(value):
            directive = f"autoclass:: {name}{brackets}\n   :members:"
        elif callable(value):
            directive = f"autofunction:: {name}"
        else:
            directive = f"py:data:: {name}\n\n   {summary}"
        return f"```{{eval-rst}}\n.. default-role:: literal\n\n.. {directive}\n```\n"

    if page == "chapters/api":
        source[0] = LISTED_NAME.sub(entry, source[0])


def keep_colons_in_properties(
    app: Sphinx, kind: str, name: str, value: object, options: dict, lines: list[str]
) -> None:
    """Napoleon takes whatever comes before a property's first colon for its type."""
    if kind in ("property", "attribute") and lines and ":" in lines[0]:
        lines[0] = f": {lines[0]}"


def skip_bare_fields(app: Sphinx, kind: str, name: str, value: object, *_: object) -> bool | None:
    """Python gives each field of a named tuple a docstring that says nothing."""
    return (inspect.getdoc(value) or "").startswith("Alias for field number") or None


def join_folds(app: Sphinx, doctree: nodes.document) -> None:
    """Put a solution's code inside its box, and folded cells that touch under one bar."""
    if app.builder.format != "html":
        return
    for cell in list(doctree.findall(nodes.container)):
        before = cell.previous_sibling()
        if not cell.get("hide_mode") or not isinstance(before, nodes.Element):
            continue
        if cell["hide_mode"] == "all" and "dropdown" in before["classes"]:
            cell.parent.remove(cell)
            del cell["hide_mode"]
            before.append(cell)
        elif before.get("hide_mode") == cell["hide_mode"] == "input":
            cell.parent.remove(cell)
            code, *outputs = cell.children
            before[0].extend(code.children)
            before.extend(outputs)
        elif before.get("hide_mode") and len(before) == 1:
            before.parent.remove(before)
            cell[0][:0] = before[0].children


def drop_folded_code_in_print(app: Sphinx, doctree: nodes.document) -> None:
    """Paper cannot fold: leave out the code that only plots, and keep the solutions."""
    if app.builder.format == "latex":
        for box in list(doctree.findall(nodes.container)):
            if "cell_input" in box["classes"] and "tag_hide-input" in box.parent["classes"]:
                box.parent.remove(box)


def lay_out_print(app: Sphinx, doctree: nodes.document) -> None:
    """Centre each picture on its caption's page, and keep empty cells from deepening their rows."""
    if app.builder.format != "latex":
        return
    for image in list(doctree.findall(nodes.image)):
        image.parent.insert(0, nodes.raw("", r"{\centering", format="latex"))
        image.parent.append(nodes.raw("", r"\par}\nopagebreak", format="latex"))
    for cell in doctree.findall(nodes.entry):
        if not cell.astext():
            cell.clear()


def number_print_like_the_site(app: Sphinx, doctree: nodes.document) -> None:
    """Sphinx would count the introduction's sections as chapters, and would drop the parts."""
    if app.builder.format != "latex" or app.env.docname != app.config.root_doc:
        return
    page, *sections = doctree.findall(nodes.section)
    heading = r"\chapter*{Introduction}\markboth{Introduction}{Introduction}"
    page.insert(1, nodes.raw("", heading, format="latex"))
    for section in sections:
        title, *body = section.children
        section.replace_self([nodes.rubric("", title.astext()), *body])
    for part in list(doctree.findall(addnodes.toctree)):
        opening = rf"\part{{{part['caption']}}}" + ("" if part["numbered"] else r"\appendix")
        part.parent.insert(0, nodes.raw("", opening, format="latex"))


def describe_pictures(app: Sphinx, doctree: nodes.document) -> None:
    """Give each output picture its plain-text form as alt text, and mark the captions."""
    for form in doctree.findall(lambda node: isinstance(node, nodes.container)):
        if form.get("mime_type") == "image/png":
            plain = [other for other in form.parent if other.get("mime_type") == "text/plain"]
            for image in form.findall(nodes.image):
                image["alt"] = plain[0].astext()
        elif form.get("mime_type") == "text/markdown":
            for child in form.children:
                if isinstance(child, nodes.paragraph):
                    child["classes"].append("output-caption")


def add_task_script(
    app: Sphinx, page: str, template: str, context: dict, tree: nodes.document | None
) -> None:
    """Load the playable task only on a page that keeps a place for it."""
    if tree and any("rule-task" in box["classes"] for box in tree.findall(nodes.admonition)):
        app.add_js_file("task.js")


def drop_unused_scripts(app: Sphinx, page: str, template: str, context: dict, tree: object) -> None:
    """Jupyter Book always loads Thebe, which this book does not use and which logs an error."""
    for kind in ("script_files", "css_files"):
        context[kind] = [
            file
            for file in context.get(kind, [])
            if "thebe" not in f"{file.filename}{file.attributes.get('body')}".lower()
        ]


def setup(app: Sphinx) -> None:
    for extension in ("book_outputs", "book_launch", "book_search"):
        app.setup_extension(extension)
    app.add_css_file("book.css")
    app.add_js_file("book.js")
    app.connect("source-read", accept_jupyter_anchors, priority=600)
    app.connect("source-read", expand_listed_names)
    app.connect("autodoc-process-docstring", keep_colons_in_properties, priority=100)
    app.connect("autodoc-skip-member", skip_bare_fields)
    app.connect("doctree-read", drop_folded_code_in_print)
    app.connect("doctree-read", lay_out_print)
    app.connect("doctree-read", number_print_like_the_site)
    app.connect("doctree-read", describe_pictures)
    app.connect("doctree-read", join_folds)
    app.connect("html-page-context", add_task_script)
    app.connect("html-page-context", drop_unused_scripts, priority=900)
