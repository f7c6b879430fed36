"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import data_runs
import harness

CAPTION = "</td><script>document.title='run'</script><img src=x onerror=alert(1)>"
PIXEL = """(image, [x, y]) => {
    const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    context.drawImage(image, 0, 0);
    return [...context.getImageData(x, y, 1, 1).data].slice(0, 3);
}"""


def test_the_page_shows_the_pipeline_and_markup_stays_text(new_torch, tmp_path):
    folder = tmp_path / '<b id="bold">&lt;'
    folder.mkdir()
    script = shutil.copy(data_runs.PROGRAMS / "captions.py", folder)
    harness.run("run", "--data", "--python", new_torch, "--report", "report.html", script)

    chromium = shutil.which("chromium") or pytest.fail("chromium is missing; run scripts/test")
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags, timeout=0)
        page, asked = browser.new_page(viewport={"width": 1200, "height": 900}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "report.html").as_uri(), timeout=0)
        page.screenshot(path=tmp_path / "page.png", full_page=True, timeout=0)

        assert [each for each in asked if not each.startswith("data:")] == [page.url]
        assert page.locator("script, u, i, #bold, [onerror]").count() == 0
        text = page.inner_text("body")
        for literal in (CAPTION, "/photos/<u>&amp;/5.png", "<i>text</i>", str(script)):
            assert literal in text
        assert page.evaluate("document.documentElement.scrollWidth") <= 1200

        assert "It comes from brighten" in page.inner_text("article h2")
        pipeline = page.locator("section", has_text="Its pipeline")
        assert "float32 [3, 32, 48]" in pipeline.locator("tr", has_text="brighten").inner_text()
        counts = page.locator(".bars td:nth-child(2)").all_inner_texts()
        assert sum(map(int, counts)) == 64
        assert max(each.bounding_box()["width"] for each in page.locator(".bars div").all()) > 100

        picture = page.locator("article img")
        assert picture.evaluate("image => [image.naturalWidth, image.naturalHeight]") == [48, 32]
        assert picture.evaluate(PIXEL, [2, 2]) == [230, 0, 126]
        assert picture.evaluate(PIXEL, [47, 20]) == [255, 255, 255]
        browser.close()
