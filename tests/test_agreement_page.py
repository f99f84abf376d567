"""`fetalsono evaluate --out` on phantoms, and its page in a real browser."""

import csv
import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from selenium import webdriver

from fetalsono.cli import main
from fetalsono.phantom import head_phantom, profile_phantom

pytestmark = pytest.mark.slow

MARKUP = "<img src=x> & Co"
QUIET_BROWSER = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1200,900"),
)


def write_lines(folder, lines):
    (folder / "labels.jsonl").write_text("\n".join(json.dumps({"split": "test"} | line) for line in lines))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Heads with two readers, one of whom measures 2 pixels long; and thick and normal necks."""
    folder, lines = tmp_path_factory.mktemp("labelled"), []
    heads = [head_phantom("transcerebellar", seed, {"tcd": 18 + 0.7 * seed}) for seed in range(8)]
    necks = [profile_phantom(seed, nt_mm) for seed, nt_mm in enumerate((1.3, 1.7, 5.5, 6.5))]
    for number, phantom in enumerate(heads + necks):
        cv2.imwrite(str(folder / f"Roe{number}.png"), phantom.pixels)
        line = {"image": f"Roe{number}.png", "patient": f"=Roe{number}", "scanner": (MARKUP, "E6")[number % 2]}
        line |= {"plane": phantom.plane, "spacing_mm": phantom.spacing_mm}
        if number >= len(heads):
            lines.append(line | {"nuchal_grade": 3 * (number >= 10)})
            continue
        ends = phantom.points_px["tcd"]
        for reader, extra_px in (("Anna", 0), (MARKUP, 2)):
            longer = ends + np.outer([0, extra_px], (ends[1] - ends[0]) / np.linalg.norm(ends[1] - ends[0]))
            lines.append(line | {"reader": reader, "calipers": {"tcd": longer.tolist()}})
    write_lines(folder, [*lines, {"image": "Roe-lost.png"}, {"image": "Roe0.png", "plane": "thorax"}])
    return folder


@pytest.fixture(scope="module")
def out(labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    assert main(["evaluate", str(labelled), "--out", str(folder)]) == 1
    return folder


@pytest.fixture(scope="module")
def browser(out):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("FETALSONO_NEED_BROWSER") else pytest.skip)(
            "run .ci/browser to install Chromium"
        )
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in QUIET_BROWSER + ("--no-sandbox",) * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get((out / "agreement.html").as_uri())
        yield opened


def rows_of(browser, table):
    script = "return [...arguments[0].rows].slice(1).map(row => [...row.cells].map(cell => cell.innerText))"
    return browser.execute_script(script, browser.find_element("id", table))


def test_the_page_shows_the_numbers_that_follow_from_each_images_values(browser, out):
    with (out / "cases.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["tcd_model_mm"] and row["tcd_label_mm"]]
    errors = [abs(float(row["tcd_model_mm"]) - float(row["tcd_label_mm"])) for row in rows]
    ((name, answered, _, _, length, *_),) = rows_of(browser, "errors")
    assert (name, answered.split(",")[0], length.split()[0]) == ("TCD", f"{len(rows)}/8", f"{np.mean(errors):.2f}")
    assert json.loads((out / "metrics.json").read_text())["calipers"]["tcd"]["length_mm"] == np.mean(errors)
    assert sum(int(count) for row in rows_of(browser, "confusion")[:-1] for count in row[1:6]) == 12
    assert all(row["patient"].startswith("'=") for row in rows)


def test_readers_are_shown_against_each_other_beside_the_model(browser, out):
    among = json.loads((out / "agreement.json").read_text())["readers"]["tcd"]["length"]["raters"]["value"]
    assert 2 * 60.7 / 390 < among < 2 * 60.7 / 330  # Two pixels, at the phantoms' range of scales.
    assert rows_of(browser, "readers")[0][6].split()[0] == f"{among:.2f}"


def test_every_chart_and_picture_is_drawn_and_the_page_fits_a_phone(browser):
    for part in ("#bland-altman", "#roc", ".wide", ".cases"):
        images = browser.find_elements("css selector", f"{part} img")
        assert images
        assert all(image.get_property("naturalWidth") > 0 for image in images)
    assert browser.get_log("browser") == []
    browser.set_window_size(420, 900)
    assert browser.execute_script("const page = document.documentElement; return page.scrollWidth <= page.clientWidth")


def test_users_text_stays_text_and_no_file_or_patient_is_named(browser):
    assert MARKUP in [row[0] for row in rows_of(browser, "scanners-classes")]
    assert MARKUP in [row[1] for row in rows_of(browser, "reader-bias")]
    assert not browser.find_elements("css selector", "img[src=x], script")
    text = browser.find_element("tag name", "body").text
    assert "Roe" not in text
    assert "could not be used, and are in no figure: 2" in text


def test_an_image_is_scored_once_and_a_patient_who_was_trained_on_is_pointed_out(labelled, tmp_path, capsys):
    line = {"image": str(labelled / "Roe0.png"), "patient": "p"}
    write_lines(tmp_path, [line, line, line | {"split": "train"}])
    assert main(["evaluate", str(tmp_path), "--out", str(tmp_path)]) == 1
    assert "line 2: the image is scored by" in capsys.readouterr().err
    page = (tmp_path / "agreement.html").read_text()
    assert "Images: 1." in page
    assert "Scored patients who are in the train split: 1." in page


def test_the_table_needs_no_extra_and_the_page_says_that_it_does(labelled, tmp_path):
    write_lines(tmp_path, [{"image": str(labelled / "Roe0.png"), "plane": "transcerebellar"}])
    absent = dict.fromkeys(("jinja2", "matplotlib", "openpyxl", "scipy", "torch"))
    script = f"import sys; sys.modules.update({absent}); from fetalsono.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "evaluate", tmp_path, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "F1, transcerebellar" in done.stdout
    assert (done.returncode, (tmp_path / "metrics.json").exists()) == (2, True)
    assert "monai extra" in done.stderr
