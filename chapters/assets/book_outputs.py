"""The outputs that the book shows: the stored ones, and sliders drawn by today's package."""

import ast
import os
from contextlib import chdir, redirect_stdout
from hashlib import sha256
from io import StringIO
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import nbformat
from book_slices import slider_code
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_output
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import ExtensionError
from sphinx.util.logging import getLogger

import ruletask
from ruletask import datasets
from ruletask.display import STILL_VARIABLE, Slider

PACKAGE, ASSETS = Path(ruletask.__file__).parent, Path(__file__).parent
# In a notebook's metadata: the digest of the code that gave its stored outputs.
STAMP = "outputs_of"
NOT_REFRESHED = (
    "This chapter's code has changed, so its stored outputs are left out. "
    "To get new ones, run `make refresh NOTEBOOKS=chapters/{name}`."
)

prepared: dict[str, str] = {}


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def code_digest(notebook: NotebookNode) -> str:
    return sha256("\0".join(cell.source for cell in code_cells(notebook)).encode()).hexdigest()[:16]


def files_digest(folder: Path) -> str:
    files = [file for file in sorted(folder.rglob("*.*")) if "__pycache__" not in file.parts]
    return sha256(b"\0".join(file.read_bytes() for file in files if file.is_file())).hexdigest()


def missing_data(notebook: Path) -> str | None:
    """Why a notebook cannot run here, if its metadata names a data set that cannot be had."""
    for name in nbformat.read(notebook, as_version=4).metadata.get("datasets", []):
        try:
            datasets.load(name)
        except datasets.DataUnavailableError as error:
            return str(error)
    return None


def execute(notebook: NotebookNode, folder: Path) -> None:
    """Run every cell in a new kernel, with each slider as its opening picture."""
    NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": folder}},
    ).execute(env=os.environ | {STILL_VARIABLE: "1"})


def draw_sliders(statements: list[str], folder: Path, package: str) -> list[str]:
    """Each slider's HTML. `package` is a digest, which only keys the cache."""
    plt.rcdefaults()
    plt.switch_backend("agg")
    names: dict = {"__name__": "__main__"}
    sliders = []
    with chdir(folder), redirect_stdout(StringIO()):
        for statement in statements:
            if not isinstance(ast.parse(statement).body[0], ast.Expr):
                exec(statement, names)
            elif isinstance(value := eval(statement, names), Slider):
                sliders.append(value.bundle.get("text/html") or value.html())
    return sliders


def prepare(path: Path, cache: joblib.Memory, package: str, with_sliders: bool) -> str:
    """A notebook's text, with only the outputs that belong to its present code."""
    notebook = nbformat.read(path, as_version=4)
    if notebook.metadata.get(STAMP) != code_digest(notebook):
        notice = NOT_REFRESHED.format(name=path.name)
        print(f"{path.name}: {notice}", flush=True)
        title, _, opening = notebook.cells[0].source.partition("\n")
        notebook.cells[0].source = f"{title}\n\n:::{{warning}}\n{notice}\n:::\n{opening}"
        for cell in code_cells(notebook):
            cell.outputs = []
    cells = [cell for cell in code_cells(notebook) if "Slider(" in cell.source]
    if with_sliders and cells:
        statements = slider_code([cell.source for cell in code_cells(notebook)])
        try:
            sliders = cache.cache(draw_sliders)(statements, path.parent, package)
        except Exception as error:
            raise ExtensionError(f"A slider of {path.name} failed with {error!r}") from error
        for cell, html in zip(cells, sliders, strict=True):
            # A slider ends its cell, so the last two outputs, if any, are its picture and caption.
            cell.outputs[-2:-1] = [new_output("display_data", {"text/html": html})]
    return nbformat.writes(notebook)


def read_again_after_a_change(app: Sphinx, env: BuildEnvironment, *_: set[str]) -> list[str]:
    """Sphinx sees a changed page, but not a change in the package, in these files or of builder."""
    inputs = (files_digest(PACKAGE), files_digest(ASSETS), app.builder.format)
    changed, env.book_inputs = getattr(env, "book_inputs", None) != inputs, inputs
    return list(env.found_docs) if changed else []


def prepare_notebooks(app: Sphinx, env: BuildEnvironment, pages: list[str]) -> None:
    paths = {page: Path(env.doc2path(page)) for page in pages}
    paths = {page: path for page, path in paths.items() if path.suffix == ".ipynb"}
    cache = joblib.Memory(Path(app.doctreedir).with_name("sliders"), verbose=0)
    package, _, kind = env.book_inputs
    getLogger(__name__).info(f"Preparing {len(paths)} notebooks...")
    texts = joblib.Parallel(n_jobs=max(1, min(len(paths), joblib.cpu_count(), 4)), batch_size=1)(
        joblib.delayed(prepare)(path, cache, package, kind == "html") for path in paths.values()
    )
    prepared.update(zip(paths, texts, strict=True))


def use_prepared(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = prepared.pop(page, source[0])


def setup(app: Sphinx) -> None:
    app.connect("env-get-outdated", read_again_after_a_change)
    app.connect("env-before-read-docs", prepare_notebooks)
    app.connect("source-read", use_prepared)
