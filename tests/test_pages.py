from pathlib import Path

import numpy as np
import polars as pl
import pytest
from makers import activities, program, quick_fit
from playwright.sync_api import sync_playwright

TRAP = "</script><img src=x onerror=alert(1)><b>"


@pytest.fixture
def open_page():
    """Opens a file in Chromium, and afterwards checks that it raised no error and asked for nothing else."""
    trouble = []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=program("chromium"), args=quiet).new_page()
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

        def open_page(name):
            page.goto(Path(name).absolute().as_uri())
            page.wait_for_selector(".scatterlayer .trace")
            return page

        yield open_page
    assert not trouble


def test_the_report_leads_with_the_verdict_and_keeps_text_as_text(open_page):
    wrong = pl.when(recording=60).then(pl.lit("idle")).otherwise(pl.col("activity").replace("walk", TRAP))
    data = activities().with_columns(activity=wrong).rename({"x": TRAP})
    report = quick_fit(data, target="activity", test="subject >= 5", window=64).report
    report.save("report.html")
    page = open_page("report.html")
    verdict = page.locator("section").first.inner_text()
    assert "83.3% right" in verdict and "95% interval" in verdict and "Baseline" in verdict
    assert "5, 6" in page.inner_text("#split") and "66.7%" in page.inner_text("#groups")
    assert TRAP in page.inner_text("#confusion") and TRAP in page.inner_text("#classes")
    assert page.locator("#reliability .point").count() >= 1
    assert page.locator("#mistake-1 .scatterlayer .trace").count() == 3
    assert page.locator("#mistake-1 .annotation-text").first.text_content() == TRAP
    assert page.locator("main img").count() == 0
    assert report._repr_html_().startswith('<iframe srcdoc="&lt;!doctype html&gt;')


def test_the_plot_of_a_long_recording_keeps_its_spike(open_page, run):
    values = np.random.default_rng(0).normal(size=500_000)
    values[123_456] = 99
    pl.DataFrame({"v": values}).write_parquet("long.parquet")
    assert run("inspect", "long.parquet", "--plot").status == 0
    line = open_page("inspect.html").evaluate("document.getElementById('recording-1').data[0]")
    assert len(line["y"]) < 2000 and line["x"][int(np.argmax(line["y"]))] == 123_457
