"""The dashboard in a browser."""

import polars as pl
from makers import recording
from playwright.sync_api import expect
from servers import serving

HOSTILE = "<img src=x onerror=alert(1)>/é"
TOKEN = "a-long-enough-token"


def test_an_operator_watches_acknowledges_and_corrects(model, browser, monkeypatch):
    page, trouble, asked = browser
    monkeypatch.setenv("SENSILLA_TOKEN", TOKEN)
    with serving(model, silence="1h") as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        client.post("/streams/pump", content=recording("walk").write_json())
        client.post("/streams/pump", content=b'{"<b>bold</b>": 1}')
        stuck = recording("run").with_columns(z=1000.0, device=pl.lit(HOSTILE))
        client.post("/streams/", content=stuck.write_json())

        page.goto(client.service.url)
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#fleet button")).to_have_count(2)
        expect(page.locator("#alarms")).to_contain_text(f"{HOSTILE}z is stuck")
        expect(page.locator("#service")).to_contain_text("the message has <b>bold</b>")
        page.get_by_label("Your name").fill("night shift")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator("#alarms")).to_contain_text("acknowledged by night shift")

        page.locator("#fleet button", has_text="pump").click()
        expect(page.locator("#decisions tr").first).to_contain_text("walk")
        client.post("/streams/pump", content=recording("idle", 200).write_json())
        expect(page.locator("#decisions tr").first).to_contain_text("idle")
        assert page.evaluate("chart.getContext('2d').getImageData(200, 40, 200, 40).data.some(Boolean)")
        page.get_by_role("button", name="Correct").first.click()
        page.get_by_label("The right answer").fill("run")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#saved")).to_have_text("Saved.")
        (saved,) = client.get("/corrections").json()
        assert (saved["label"], saved["operator"], saved["decision"]["end"]) == ("run", "night shift", 800)
        assert len(saved["samples"]["places"]) == 64

        docs = page.context.new_page()
        docs.goto(f"{client.service.url}/docs")
        expect(docs.locator("main")).to_contain_text("POST /streams/{device}")
        docs.close()
        assert all("401" in str(own) for own in trouble) and all(own.startswith(client.service.url) for own in asked)
    expect(page.get_by_role("alert")).to_contain_text("not live")
