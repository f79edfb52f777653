"""The files that a study becomes, and its report in a real browser."""

import csv
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from standoff.analysis.pictures import as_png
from standoff.analysis.publish import publish
from standoff.analysis.section import Picture, Table
from standoff.analysis.study import Study
from standoff.analysis.writing import as_latex, file_stem
from tests.analysis.helpers import FORMULA, MARKUP, varied_study

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


def publish_to(study, folder):
    return publish(
        study, tables=folder / "tables", figures=folder / "figures", report=folder / "report.html"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    publish_to(varied_study(), folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs Chromium on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, folder, tmp_path):
    """The report alone in a folder. It may ask for nothing else, and may not fail."""
    url = shutil.copy(folder / "report.html", tmp_path / "sent.html").as_uri()
    page, trouble = browser.new_page(), []
    page.on("request", lambda r: r.url.startswith(("data:", url)) or trouble.append(r.url))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(url)
    yield page
    page.close()
    assert trouble == []


def test_every_table_and_figure_comes_in_both_formats(folder):
    def stems(pattern):
        return {path.stem for path in folder.glob(pattern)}

    assert stems("tables/*.csv") == stems("tables/*.tex")
    assert stems("figures/*.pdf") == stems("figures/*.png")
    assert {stem.split("-")[0] for stem in stems("figures/*.png")} == {
        *("robust_accuracy", "distances", "best_pools", "tightness", "conformal_factors"),
        *("f1", "convergence"),
    }
    assert {path.name for path in folder.iterdir()} == {"tables", "figures", "report.html"}


def test_every_model_is_in_every_table_of_models(folder):
    for name in ("models", "tightness", "pool_accuracy", "calibration"):
        assert pd.read_csv(folder / "tables" / f"{name}.csv")["architecture"].nunique() == 4


def test_no_cell_is_a_formula(folder):
    cells = {
        cell
        for path in folder.glob("tables/*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert {f"'{FORMULA}", "'@pool", MARKUP} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_names_stay_text_in_latex(folder):
    models = (folder / "tables" / "models.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}\_50\%\&" in models
    assert r"\_\$\textbackslash{}frac\{\$ \#1" in models
    for path in folder.glob("tables/*.tex"):
        rows = [line for line in path.read_text("utf-8").splitlines() if line.endswith(r"\\")]
        assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1
    bracket = as_latex(Table("t", "T", pd.DataFrame({"name": ["[1]\n\nx"]})))
    assert b"\n{[}1{]} x \\\\\n" in bracket


def test_file_names_are_safe_and_distinct():
    assert file_stem("../A b", ["a-b", "a-b-2"]) == "a-b-3"
    assert file_stem("模型") == "unnamed"


def test_an_empty_study_removes_stale_tables_and_no_others(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tables" / "mine.csv").write_text("kept")
    publish_to(Study(pd.DataFrame()), tmp_path)
    left = {path.stem for path in tmp_path.glob("*/*.csv")}
    assert left == {"models", "tightness", "pool_accuracy", "omitted", "mine"}
    assert not list(tmp_path.glob("figures/*.png"))
    assert "Nothing has finished yet" in (tmp_path / "report.html").read_text("utf-8")


def test_pictures_are_the_same_in_any_layout():
    colour = np.random.default_rng(0).random((3, 9, 12))
    assert as_png(Picture("", colour)) == as_png(
        Picture("", 255 * colour.transpose(1, 2, 0), 0, 255)
    )
    grey = colour[0, :, :9]
    assert (
        len(
            {
                as_png(Picture("", each))
                for each in (grey, grey[None], grey[..., None], grey.ravel())
            }
        )
        == 1
    )
    bars = np.asarray(Image.open(io.BytesIO(as_png(Picture("", [10.0, 0.5], [0, 0], [10, 1])))))
    np.testing.assert_allclose((bars[:, [0, -1], 0] < 128).mean(axis=0), [1, 0.5], atol=0.02)


def test_the_report_opens_with_findings_and_keeps_names_as_text(page):
    assert page.locator("b, i, body script:not(:last-child)").count() == 0
    assert page.title() == "</title><b>A study"
    assert "exact has done 30 of 60" in page.inner_text("header")
    findings = page.inner_text("main > section:first-child")
    for phrase in (
        MARKUP,
        "overstates the distance by",
        "its 2 attacks",
        "left 4 open and failed on 2",
    ):
        assert phrase in findings
    assert "<script>alert(1)</script>" in page.inner_text("#table-failures")
    assert "no exact search: Gelu" in page.inner_text("#table-pool_accuracy ol")
    assert page.inner_text("#provenance pre") == "models: </pre><b>"
    assert page.locator("#gallery img").count() == 3 * 2 * 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_tables_sort_by_number_with_empty_cells_last(page):
    table = page.locator("#table-models")
    assert table.locator("td:first-child").all_inner_texts()[:2] == [MARKUP, FORMULA]
    for expected in (["80", "900", "1,200", ""], ["1,200", "900", "80", ""]):
        table.get_by_role("button", name="Parameters").click()
        assert table.locator("td:nth-child(2)").all_inner_texts() == expected


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_never_scrolls_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
