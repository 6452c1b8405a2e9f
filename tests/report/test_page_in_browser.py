import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import average_precision_score

import aigc_bench
from aigc_bench.report.document import Heading, Table
from aigc_bench.report.html.page import Gallery, render_page
from simulated_runs import build_images, draw_scores, simulate_run, write_simulated_run

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NAMES = ["<img src=x onerror=alert(1)>", "=1+1", "[red]a|b", "a_b&c", "</script><b>"]
LONG = [f"a-detector-with-a-very-long-name-that-differs-only-at-the-end-{n}" for n in "AB"]
THIRTY = [*LONG, *(f"probe-{number}" for number in range(28))]
CONDITIONS = {"clean": 1, "jpeg-90": 0.8, "jpeg-10": 0.3}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture
def visit():
    """Opens a file, and fails the test on any console message, dialog or request."""
    problems = []
    with sync_playwright() as playwright:

        def open_file(path, arguments=(), **options):
            browser = playwright.chromium.launch(
                executable_path=CHROMIUM, args=[*QUIET, *arguments]
            )
            page, address = browser.new_page(**options), path.resolve().as_uri()
            page.on(
                "console",
                lambda message: (
                    problems.append(message.text) if message.type in ("error", "warning") else None
                ),
            )
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("dialog", lambda dialog: (problems.append("dialog"), dialog.dismiss()))
            page.on(
                "request", lambda r: r.url.startswith((address, "data:")) or problems.append(r.url)
            )
            page.goto(address)
            page.wait_for_selector("body[data-drawn]")
            return page

        yield open_file
    assert not problems


@pytest.fixture
def report():
    detectors = {
        name: {"separation": n / 2, "has_probabilities": n < 2, "threshold": 3}
        for n, name in enumerate(NAMES)
    }
    run = simulate_run(detectors, 60, dict.fromkeys(NAMES, 12), CONDITIONS, out="a")
    return run.folder / "report.html"


@pytest.fixture(scope="module")
def thirty(tmp_path_factory):
    detectors = {
        name: {"separation": 4 - number / 8, "noise_seed": 0, "threshold": 3}
        for number, name in enumerate(THIRTY)
    }
    directory = tmp_path_factory.mktemp("thirty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIGC_BENCH_CACHE", str(directory / "cache"))
        run = simulate_run(detectors, 60, {"x": 30, "y": 30}, CONDITIONS, out=directory / "run")
    return run.folder / "report.html"


def find_figure(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True))


def get_legend(page, title):
    return find_figure(page, title).locator(".role-legend-label text").all_text_contents()


def print_to_text(page):
    page.pdf(path="page.pdf", format="A4")
    subprocess.run(["pdftotext", "-raw", "page.pdf"], check=True)
    return Path("page.txt").read_text()


def find_table_under(page, heading):
    return page.locator(f'h2:text-is("{heading}") + .scroll')


def test_charts_draw_tables_sort_and_names_stay_text(visit, report):
    page = visit(report)
    charts = page.locator(".chart").all()
    assert len(charts) == 11
    for chart in charts:
        assert chart.locator("svg .role-mark path").count() > 1
    roc = page.locator("figure", has=page.get_by_text("ROC", exact=True)).locator(".chart")
    assert set(NAMES) <= set(roc.locator("text").all_text_contents())

    table = page.locator("table").first
    assert set(table.locator("td:nth-child(2)").all_inner_texts()) == set(NAMES)
    for descending in (True, False):
        table.get_by_text("clean AUC").click()
        aucs = [
            float(text.split()[0]) for text in table.locator("td:nth-child(3)").all_inner_texts()
        ]
        assert aucs == sorted(aucs, reverse=descending) and len(set(aucs)) > 2
    assert page.locator("img, b").count() == 0


def test_a_dark_phone_needs_no_sideways_scrolling(visit, report):
    page = visit(report, viewport={"width": 375, "height": 700}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"


def test_the_trend_draws(visit, report, tmp_path):
    (tmp_path / "trend.html").write_text(aigc_bench.compare("a", "a", "a").export("html"))
    assert visit(tmp_path / "trend.html").locator(".mark-symbol.role-mark path").count() == 15


def test_every_study_draws_its_figures(visit, data, run):
    text = """
show: [generators, conditions, sweeps, domains]
conditions: [clean, {use: blur, sigma: [1, 2]}]
detectors: [{use: wary, error: [0, 9]}, {use: smooth, prepare: [flip]}, {use: smooth, as: plain}]
"""
    page = visit(run(text).folder / "report.html")
    for title in (
        "wary by error (clean): AP",
        "smooth by prepare (clean): AUC",
        "plain by generator",
        "plain across",
    ):
        assert (
            page.locator("figure", has_text=title).locator(".mark-symbol.role-mark path").count()
            > 1
        )


def test_thirty_detectors_can_be_picked_and_told_apart(visit, thirty):
    page = visit(thirty)
    assert get_legend(page, "ROC") == THIRTY[:8]
    assert find_figure(page, "ROC").locator("[stroke-dasharray]").count() == 1
    assert find_table_under(page, "TPR@1%FPR by condition").locator("th:visible").count() == 31

    page.get_by_text("Pick detectors").click()
    page.get_by_role("button", name="None").click()
    picked = [LONG[1], "probe-27"]
    for name in picked:
        page.get_by_label(name, exact=True).check()
    page.wait_for_selector("body[data-drawn]")
    assert get_legend(page, "ROC") == get_legend(page, "AUC under jpeg") == picked
    assert page.locator("table").first.locator("td.name:visible").all_inner_texts() == picked
    headers = find_table_under(page, "AUC by condition").locator("th:visible").all_inner_texts()
    assert headers == ["condition", *picked]
    assert page.locator("figure[data-detector]:visible").count() == 2

    page.locator("select").first.select_option("jpeg-10")
    for kind in ("SVG", "PNG"):
        with page.expect_download() as saving:
            find_figure(page, "ROC").get_by_role("button", name=kind).click()
        saving.value.save_as(saving.value.suggested_filename)
    svg = Path("roc-jpeg-10.svg").read_text()
    assert "condition: jpeg-10" in svg and "probe-27" in svg and "probe-0" not in svg
    assert Path("roc-jpeg-10.png").read_bytes().startswith(b"\x89PNG")

    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    page.locator("nav").get_by_text("Score distributions").click()
    assert abs(page.locator("h2", has_text="Score distributions").bounding_box()["y"]) < 2


def test_after_back_the_charts_show_the_selected_condition(visit, report):
    page = visit(report)

    def get_curves():
        page.wait_for_selector("body[data-drawn]")
        return [
            p.get_attribute("d") for p in find_figure(page, "ROC").locator(".mark-line path").all()
        ]

    drawn = {"clean": get_curves()}
    page.locator("select").first.select_option("jpeg-10")
    drawn["jpeg-10"] = get_curves()
    page.goto("about:blank")
    page.go_back()
    shown = get_curves()
    assert shown == drawn[page.locator("select").first.input_value()]
    assert drawn["clean"] != drawn["jpeg-10"]


def test_on_a_phone_the_detector_labels_stay_in_view(visit, thirty):
    page = visit(thirty, viewport={"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for table in (page.locator(".scroll").first, find_table_under(page, "AUC by condition")):
        assert table.evaluate("box => (box.scrollLeft = 9999, box.scrollLeft)") > 100
        label = table.locator("td.name").first.bounding_box()
        last = table.locator("tbody tr").first.locator("td").last.bounding_box()
        assert 0 <= label["x"] < label["x"] + label["width"] <= last["x"] < 375


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not installed")
def test_printing_on_a4_keeps_every_column_and_each_title_with_its_chart(visit, thirty):
    page = visit(thirty)
    figures = page.locator("td.number > span").all_inner_texts()
    printed = print_to_text(page)
    for text in set(figures):
        assert printed.count(text) >= figures.count(text), text
    for sheet in (" ".join(sheet.split()) for sheet in printed.split("\f")):
        assert sheet.count("Scores and threshold of") == sheet.count("fraction of class")
        assert ("ROC condition: clean" in sheet) == ("true positive rate (TPR)" in sheet)
    assert len(re.findall("Scores and threshold of", printed)) == 8
    assert page.locator("table.part, table[hidden]").count() == 0


def test_pass_and_fail_differ_in_colour_and_in_sign(visit):
    table = Table(
        ["row", "change"], [["a", "+1"], ["b", "-1"]], tones={(0, 1): "good", (1, 1): "bad"}
    )
    Path("page.html").write_text(
        render_page("", [Heading("A", "good"), Heading("B", "bad"), table])
    )
    page = visit(Path("page.html"))
    look = "e => [getComputedStyle(e).color, getComputedStyle(e, '::before').content]"
    for selector in ("h1, h2", "td.number"):
        good, bad = (element.evaluate(look) for element in page.locator(selector).all())
        assert good[0] != bad[0] and "✓" in good[1] and "✗" in bad[1]


def hover_over(page, figure, x_fraction, y_fraction=0.5):
    """Returns the tooltip's text at a position in the plot area."""
    figure.scroll_into_view_if_needed()
    box = figure.locator(".role-frame > g > path.background").first.bounding_box()
    page.mouse.move(box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"])
    return page.locator("#vg-tooltip-element.visible").inner_text(timeout=5000)


def unpick(page, name):
    page.locator(".picker").evaluate("picker => picker.open = true")
    page.get_by_label(name, exact=True).uncheck()
    page.wait_for_selector("body[data-drawn]")


def get_legend_colours(page):
    legend = find_figure(page, "ROC").locator(".role-legend")
    symbols = legend.locator(".role-legend-symbol path").all()
    return dict(
        zip(get_legend(page, "ROC"), (s.get_attribute("fill") for s in symbols), strict=True)
    )


def list_clipped_labels(page):
    return page.evaluate(
        """[...document.querySelectorAll(".chart svg text")].filter((text) => {
            const [box, frame] = [text, text.ownerSVGElement].map((e) => e.getBoundingClientRect());
            const overflow = Math.max(box.right - frame.right, frame.left - box.left);
            return text.getAttribute("opacity") !== "0" && box.width && overflow > 0.5;
        }).map((text) => text.textContent)"""
    )


def test_picking_and_printing_work_after_a_tooltip(visit, thirty):
    page = visit(thirty)
    colours = get_legend_colours(page)
    page.locator(".mark-symbol.role-mark path").first.hover()
    assert page.locator("#vg-tooltip-element table").count() == 1
    unpick(page, THIRTY[0])
    # The ninth detector takes the free colour, and the others keep theirs.
    colours[THIRTY[8]] = colours.pop(THIRTY[0])
    assert get_legend_colours(page) == colours
    assert page.locator("table").first.locator("td.name:visible").count() == 29
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("table.part").count() > 1


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not installed")
def test_a_browser_that_prefers_dark_prints_every_section(visit, report):
    # Playwright's emulation would override the preference, which printing must change.
    page = visit(report, ["--blink-settings=preferredColorScheme=0"], color_scheme="null")
    assert page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    printed = " ".join(print_to_text(page).split())
    for heading in page.locator("h2").all_inner_texts():
        assert heading in printed
    assert printed.count("fraction of class") == len(NAMES)
    assert page.locator("main > p").last.inner_text()[:19] in printed


def test_the_roc_has_a_tooltip_at_every_fpr(visit):
    real, fake = np.arange(10.0), np.arange(20) / 2 + 2.25
    scores, images = {"a.b[0]": np.r_[real, fake]}, build_images(10, {"x": 20})
    run = write_simulated_run("run", scores, images, threshold=9)
    page = visit(aigc_bench.rebuild(run).folder / "report.html")
    for count in range(1, 10):
        # The axis is logarithmic, from an FPR of 10% to 100%.
        text = hover_over(page, find_figure(page, "ROC"), np.log10(count + 0.5), count / 10)
        assert text == f"TPR at {10 * count}% FPR\n{np.mean(fake > real[-1 - count]):.1%} a.b[0]"


def test_a_clear_winner_leads_and_the_control_sorts_last(visit):
    scores = {"weak": draw_scores(1), "metadata": draw_scores(0.1), "strong": draw_scores(5)}
    run = write_simulated_run("run", scores, detectors={"metadata": {"is_control": True}})
    galleries = [Gallery(f"Errors of {name}", detector=name) for name in ("weak", "strong")]
    page = visit(aigc_bench.rebuild(replace(run, galleries=galleries)).folder / "report.html")
    assert page.locator(".statement strong").first.inner_text() == "Use strong."

    table = page.locator("table").first
    ap = average_precision_score(np.arange(800) >= 400, scores["weak"])
    column = table.locator("th").all_inner_texts().index("AP")
    assert table.locator("tbody tr").nth(1).locator("td").nth(column).inner_text() == f"{ap:.3f}"
    for header in ("#", "#", "detector", "clean AUC", "clean AUC"):
        table.get_by_role("button", name=header).click()
        assert table.locator("td.name span").last.inner_text() == "metadata"

    # The paragraphs between two headings explain that section's brackets.
    for section in page.locator("main").inner_html().split("<h2"):
        assert "confidence interval" in section or not re.search(r"<small>\(0\.\d+-", section)
    assert "highest lineage's mean AUC over the degraded" in page.locator("main").inner_text()

    unpick(page, "weak")
    assert page.locator("h3:visible").all_inner_texts() == ["Errors of strong"]


def test_no_axis_label_is_clipped(visit, thirty):
    page = visit(thirty, viewport={"width": 375, "height": 700})
    assert list_clipped_labels(page) == []
    labels = find_figure(page, "ROC").locator(".role-axis-label text[opacity='1']")
    assert "100%" in labels.all_text_contents()


def test_on_a_phone_a_failing_gate_shows_its_verdicts(visit):
    chains = {"clean": [], "a-long-chain-of-resize-then-jpeg-30": [{"use": "jpeg", "quality": 30}]}
    runs = [
        write_simulated_run(name, dict.fromkeys(LONG, draw_scores(separation)), chains=chains)
        for name, separation in (("first", 3), ("second", 3), ("third-release-candidate", 1))
    ]
    Path("gate.html").write_text(aigc_bench.compare(*runs).export("html"))
    page = visit(Path("gate.html"), viewport={"width": 375, "height": 700})
    assert page.locator("h1.bad").inner_text() == "The gate trips"
    boxes = [cell.bounding_box() for cell in page.locator("td", has_text="FAIL").all()]
    assert boxes and all(box["x"] + box["width"] <= 375 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert list_clipped_labels(page) == []


def test_the_leaderboard_site_filters_its_entries_and_keeps_their_text(visit):
    is_flux = np.arange(400) >= 200
    scores = {"a": draw_scores(3 * is_flux), "b": draw_scores(1 * ~is_flux)}
    aigc_bench.init_leaderboard("board", run := write_simulated_run("run", scores))
    for detector, name, release in ("a", NAMES[0], "1"), ("a", LONG[0], "9"), ("b", LONG[0], "10"):
        options = {"name": name, "release": release, "training_data": NAMES[4]}
        aigc_bench.submit_entry(run, detector, to="board", submitter=NAMES[4], **options)
    page = visit(aigc_bench.build_site("board", out="site"), viewport={"width": 375, "height": 700})
    ranks = page.locator("#self-reported td:first-child")
    assert ranks.all_inner_texts() == ["1=", "1=", "3"] and not page.locator("#verified").count()
    page.select_option("[name=lineage]", "sdxl")
    page.select_option("[name=condition]", "clean")
    assert ranks.all_inner_texts() == ["1", "2=", "2="]
    assert f"release 10 by {NAMES[4]}" in page.locator("#self-reported td.name").first.inner_text()
    assert NAMES[0] in page.inner_text("#self-reported") and not page.locator("img, b").count()
    history = page.locator("h2:text('History') + div tbody tr").all_inner_texts()
    assert "release 9" in history[0] and "release 10" in history[1] and "-0.1" in history[1]
    assert page.locator(".ranking .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
