import re
from pathlib import Path

import pytest
from support.chromium import CHROMIUM_SKIP_REASON, launch_chromium
from support.customers import make_customers

from kentroid import InputError, segment


def read_page(path):
    return Path(path).read_text("utf-8")


def test_report_has_its_sections_in_order(segmentation):
    segmentation.report("r.html")
    page = read_page("r.html")
    assert re.findall("<h[12]>(.*?)</h", page) == [
        "300 rows fall into 3 clusters",
        "Clusters",
        "Cluster profiles",
        "Why 3 clusters",
        "Separation and stability",
        "Preprocessing",
        "Command to reproduce",
    ]
    assert page.count("<article") == 3


def test_report_quotes_excluded_content_only_with_examples(working_directory):
    Path("titled.csv").write_text("Exported for boss@example.com\n\n" + Path("in.csv").read_text())
    segmentation = segment(working_directory / "titled.csv", 3)
    segmentation.report("default.html")
    segmentation.report("examples.html", examples=True)
    assert "boss@example.com" in segmentation.source.notes[0]
    assert "example.com" not in read_page("default.html") + segmentation._repr_html_()
    assert all(f"person{rows[0]}@example.com" in read_page("examples.html") for rows in segmentation.typical_rows)
    assert str(working_directory) not in read_page("default.html") + read_page("examples.html")


def test_report_never_overwrites_the_input():
    Path("in.csv").rename("in.html")
    with pytest.raises(InputError, match="is the input"):
        segment("in.html", 2).report("in.html")


@pytest.mark.skipif(bool(CHROMIUM_SKIP_REASON), reason=CHROMIUM_SKIP_REASON or "")
def test_pages_render_in_a_browser_without_requests_scripts_or_overflow(
    working_directory, segmentation, markup_segmentation
):
    segmentation.report("typical.html", examples=True)
    markup_segmentation.report("markup.html", examples=True)
    segment(make_customers(), 50, label="group").report("many.html")
    notebook_header = "<!doctype html><meta charset=utf-8><link rel=icon href=data:,><h2 id=host>Notebook</h2>"
    notebook_cells = markup_segmentation._repr_html_() + segmentation.choice._repr_html_()
    Path("notebook.html").write_text(notebook_header + notebook_cells, encoding="utf-8")
    events = []
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda event: events.append(event))
        page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
        for name in ("typical", "many", "markup", "notebook"):
            page.goto((working_directory / f"{name}.html").as_uri())
            assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert not page.locator("#injected, script").count()
            assert page.pdf().startswith(b"%PDF")
        assert all(name in page.inner_text("body") for name in markup_segmentation.names)
        # The styles of a cell do not affect the rest of the notebook.
        assert page.evaluate("getComputedStyle(host).borderBottomWidth") == "0px"
    assert not events
