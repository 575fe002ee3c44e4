"""Every page as a reader sees it, loaded once on a phone with all its folds open."""

import re

import pytest

from .book import PAGES, RAW_MARKUP
from .conftest import DEVICES
from .looks import cut_short, overflowing, visit


@pytest.fixture(scope="module")
def phone(new_tab, address):
    with new_tab(address, "phone") as tab:
        yield tab


@pytest.fixture(scope="module", params=PAGES)
def tab(request, phone, address):
    phone.outside.clear()
    phone.errors.clear()
    phone.set_viewport_size(DEVICES["phone"]["viewport"])
    visit(phone, f"{address}{request.param}.html")
    phone.stacked_bars = phone.evaluate("""() => {
        const bars = [...document.querySelectorAll("article details.hide")]
            .filter((bar) => bar.checkVisibility()).map((bar) => bar.getBoundingClientRect());
        return bars.filter((bar, index) => index && bar.top - bars[index - 1].bottom < 30).length;
    }""")
    phone.evaluate("""async () => {
        for (const fold of document.querySelectorAll("article details")) fold.open = true;
        for (const fold of document.querySelectorAll(".toggle-hidden > .admonition-title"))
            fold.click();
        for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    }""")
    return phone


def test_equations_are_typeset(tab):
    # MathJax leaves an unknown command in place, in red, without calling it an error.
    faulty = tab.locator("article .math").evaluate_all("""(all) => all
        .filter((math) => !math.querySelector("mjx-math")
            || math.querySelector("mjx-merror, [mathcolor=red], mjx-mtext[style*=red]"))
        .map((math) => math.textContent)""")
    assert faulty == []


def test_no_markup_is_left_in_the_text(tab):
    prose = tab.locator("article").evaluate("""(article) => {
        const copy = article.cloneNode(true);
        for (const code of copy.querySelectorAll("pre, code, script, style, .math, .sig"))
            code.remove();
        return copy.textContent;
    }""")
    assert re.findall(f".{{0,30}}(?:{RAW_MARKUP}).{{0,30}}", prose) == []


def test_no_folded_code_stands_on_more_folded_code(tab):
    assert tab.stacked_bars == 0


def test_a_phone_shows_every_equation_table_and_printed_number_whole(tab):
    assert tab.locator("article .toggle-hidden").count() == 0
    assert overflowing(tab) == []
    assert cut_short(tab, "div.math mjx-container, .cell_output pre") == []
    assert cut_short(tab, ".pst-scrollable-table-container:has(table.table)") == []


def test_a_table_of_results_keeps_its_labels_beside_its_last_numbers(tab):
    lost = tab.locator(".cell_output .text_html:has(tbody th)").evaluate_all("""(all) => all
        .flatMap((output) => [...output.querySelectorAll("tbody tr:first-child:has(th)")])
        .filter((row) => {
            row.lastElementChild.scrollIntoView({ inline: "end", behavior: "instant" });
            const label = row.querySelector("th:last-of-type").getBoundingClientRect();
            const number = row.lastElementChild.getBoundingClientRect();
            return label.left < 0 || label.right > number.left + 1 || number.right > innerWidth;
        }).map((row) => row.textContent)""")
    assert lost == []


def test_figures_load_whole_and_have_alt_text(tab):
    figures = tab.locator("article img").evaluate_all("""(all) => all.map((image) => ({
        alt: image.alt,
        shape: image.height / image.width,
        trueShape: image.naturalHeight / image.naturalWidth,
        enlargement: image.width / image.naturalWidth,
    }))""")
    for figure in figures:
        assert len(figure["alt"].split()) >= 5, figure
        assert not figure["alt"].startswith("<Figure"), figure
        assert figure["shape"] == pytest.approx(figure["trueShape"], abs=0.01), figure
        assert figure["enlargement"] <= 1, figure


def test_every_stop_of_a_slider_has_its_own_picture(tab):
    for slider in tab.locator(".slider").all():
        stops, pictures = slider.evaluate("""(slider) => {
            const range = slider.querySelector("input"), seen = new Set();
            for (let stop = 0; stop <= range.max; stop++) {
                range.value = stop;
                range.dispatchEvent(new Event("input"));
                seen.add(slider.querySelector("img").src);
            }
            return [+range.max + 1, seen.size];
        }""")
        assert pictures == stops > 1


def test_a_desktop_shows_every_line_of_code_whole(tab):
    tab.set_viewport_size(DEVICES["desktop"]["viewport"])
    assert overflowing(tab) == []
    assert cut_short(tab, "article pre") == []


# Last, so that it also covers whatever the tests above set off.
def test_no_request_leaves_the_site_and_the_console_is_clean(tab):
    assert tab.outside == []
    assert tab.errors == []
