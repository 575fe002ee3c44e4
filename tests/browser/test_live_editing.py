"""One chapter in JupyterLab, alone in an empty folder as it would be after a download."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell, new_notebook
from playwright.sync_api import expect
from refresh import KERNEL
from refresh_links import default_slugify, with_jupyter_anchors

from ruletask.display import STILL_VARIABLE

from .book import RAW_MARKUP, ROOT

CHAPTER = ROOT / "chapters" / "07-adaptive-thresholding.ipynb"
LINKED = ROOT / "chapters" / "05-quadrature.ipynb"
REFERENCE = ROOT / "chapters" / "api.md"
SETTINGS = {
    # Otherwise only the cells in view are drawn.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
# The toolbar says "idle" before there is a kernel, so ask the kernel itself.
KERNEL_IS_IDLE = """() => window.jupyterapp?.shell.currentWidget
    ?.sessionContext?.session?.kernel?.status === "idle" """
OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    f"--LabApp.app_settings_dir={ROOT / 'chapters' / 'assets' / 'lab'}",
]


def await_server(server, runtime):
    """The server's address, from the file that it writes once it has a port."""
    for _ in range(1200):
        assert server.poll() is None, "JupyterLab stopped; its log is in the captured output."
        for file in runtime.glob("jpserver-*.json"):
            if text := file.read_text():
                return json.loads(text)["url"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start within two minutes.")


@pytest.fixture(scope="module")
def lab(new_tab, tmp_path_factory):
    """The chapter, stripped of its stored outputs and then run from top to bottom."""
    folder, home = tmp_path_factory.mktemp("notebook"), tmp_path_factory.mktemp("jupyter")
    notebook = nbformat.read(CHAPTER, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    nbformat.write(notebook, folder / CHAPTER.name)
    for name, values in SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))

    token = secrets.token_hex()
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        STILL_VARIABLE: "",
    }
    command = [sys.executable, "-m", "jupyterlab", *OPTIONS]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            address = await_server(server, home / "runtime")
            with new_tab(address, "desktop") as tab:
                tab.goto(f"{address}lab/tree/{CHAPTER.name}?token={token}")
                tab.wait_for_function(KERNEL_IS_IDLE)
                tab.cells, tab.folder = run_all(tab), folder
                yield tab
        finally:
            server.terminate()


def run_all(tab):
    """Run every cell, and return the code cells as they then stand."""
    tab.evaluate("""() => {
        window.finished = false;
        jupyterapp.commands.execute("notebook:run-all-cells").then(() => (finished = true));
    }""")
    tab.wait_for_function("finished")
    cells = tab.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
    return [cell for cell in cells if cell["cell_type"] == "code"]


def printed(cells):
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [output for output in outputs if output["output_type"] == "error"] == []
    return "".join("".join(output.get("text", "")) for output in outputs)


def command(tab, name, **arguments):
    script = "([name, given]) => jupyterapp.commands.execute(name, given).then(() => {})"
    tab.evaluate(script, [name, arguments])


def test_the_chapter_runs_from_top_to_bottom_twice(lab):
    stored = [cell for cell in nbformat.read(CHAPTER, as_version=4).cells if "outputs" in cell]
    for run, cells in enumerate([lab.cells, run_all(lab)]):
        assert printed(cells) == printed(stored)
        assert cells[-1]["execution_count"] == (run + 1) * len(stored)


def test_a_solution_keeps_its_answer_until_it_is_unfolded(lab):
    place = max(
        place
        for place, cell in enumerate(lab.cells)
        if "hide-cell" in cell["metadata"].get("tags", []) and printed([cell])
    )
    solution = lab.locator(".jp-CodeCell").nth(place)
    answer = solution.locator("[data-mime-type$=stdout]").first
    solution.scroll_into_view_if_needed()
    expect(answer).to_be_attached()
    expect(answer).to_be_hidden()
    solution.locator(".jp-InputPlaceholder .jp-Placeholder-content").click()
    expect(answer).to_be_visible()


def test_the_text_shows_no_raw_directive(lab):
    text_cells = lab.locator(".jp-MarkdownCell .myst")
    expect(text_cells.locator(".myst-admonition").first).to_be_visible()
    expect(text_cells.locator(".katex").first).to_be_visible()
    assert text_cells.locator(".katex-error").count() == 0
    prose = text_cells.evaluate_all("""(all) => all.map((cell) => {
        const copy = cell.cloneNode(true);
        for (const code of copy.querySelectorAll("pre, code, .katex")) code.remove();
        return copy.textContent;
    }).join(" ")""")
    assert re.findall(f".{{0,30}}(?:{RAW_MARKUP}).{{0,30}}", prose) == []


def test_a_slider_still_moves_after_saving_and_reopening_without_a_kernel(lab):
    lab.evaluate("""async () => {
        const panel = jupyterapp.shell.currentWidget;
        await panel.sessionContext.shutdown();
        await panel.context.save();
        panel.dispose();
    }""")
    command(lab, "docmanager:open", path=CHAPTER.name, kernelPreference={"shouldStart": False})
    slider = lab.locator(".slider").first
    before = slider.locator("img").get_attribute("src")
    slider.locator("input").press("ArrowLeft")
    expect(slider.locator("img")).not_to_have_attribute("src", before)


def test_a_link_lands_on_its_section(lab):
    shutil.copy(LINKED, lab.folder)
    heading = re.findall(r'"## ([A-Za-z ]+)(?:\\n)?"', LINKED.read_text(encoding="utf-8"))[2]
    link = with_jupyter_anchors(f"[text]({LINKED.name}#{default_slugify(heading)})", CHAPTER.name)
    command(lab, "rendermime:handle-local-link", path=LINKED.name, id=link[link.index("#") : -1])
    expect(lab.locator("h2:visible", has_text=heading).first).to_be_in_viewport()


def test_a_link_lands_on_a_section_of_the_reference(lab):
    def respelt(text):
        return with_jupyter_anchors(text, REFERENCE.name)

    reference = respelt(REFERENCE.read_text(encoding="utf-8"))
    (lab.folder / REFERENCE.name).write_text(reference, encoding="utf-8")
    links = respelt("[first link](api.md#default-priors) [second link](api.md#limits)")
    notebook = new_notebook(cells=[new_markdown_cell(links)], metadata={"kernelspec": KERNEL})
    nbformat.write(notebook, lab.folder / "links.ipynb")
    page = lab.locator(".jp-MarkdownViewer")
    # The first link opens the page, and the second finds it open.
    for text, heading in [("first link", "Default priors"), ("second link", "Limits")]:
        command(lab, "docmanager:open", path="links.ipynb")
        lab.locator("a[href*='/files/']", has_text=text).click()
        expect(page.locator("h2", has_text=heading)).to_be_in_viewport()
    page.get_by_role("link", name="saved fits").click()
    expect(page.locator("h2", has_text="Saving and loading a fit")).to_be_in_viewport()
    assert re.findall(RAW_MARKUP, " ".join(page.locator("p, li, td").all_inner_texts())) == []


def test_opening_and_saving_a_chapter_changes_nothing(lab):
    shutil.copy(LINKED, lab.folder / "opened.ipynb")
    command(lab, "docmanager:open", path="opened.ipynb")
    lab.wait_for_function(KERNEL_IS_IDLE)
    lab.evaluate("jupyterapp.shell.currentWidget.context.save()")
    stored, saved = (
        json.loads(path.read_bytes()) for path in [LINKED, lab.folder / "opened.ipynb"]
    )
    for notebook in stored, saved:
        del notebook["metadata"]["language_info"]["version"]
    assert saved == stored


def test_the_page_asks_nothing_of_the_outside(lab):
    assert lab.outside == []
