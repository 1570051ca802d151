import numpy as np
import polars as pl
from makers import activities, quick_fit

import sensilla

TRAP = "</script><img src=x onerror=alert(1)><b>"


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


def test_a_tasks_own_page_keeps_text_as_text(open_page):
    frame = pl.DataFrame({TRAP: np.sin(np.arange(600) / 3)})
    sensilla.fit(frame, task="denoise", network="linear").report.save("noise.html")
    sensilla.fit(frame.with_columns(v=pl.col(TRAP).shift(1)), target=TRAP, network="linear").report.save("value.html")
    for name in ("noise.html", "value.html"):
        page = open_page(name)
        assert TRAP in page.inner_text("main") and page.locator("main img").count() == 0
