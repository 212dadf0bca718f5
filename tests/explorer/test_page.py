import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.chromium import CHROMIUM_SKIP_REASON, launch_chromium

from kentroid.explorer import session
from kentroid.report.colors import UNASSIGNED_COLOR, get_cluster_colors

pytestmark = pytest.mark.skipif(CHROMIUM_SKIP_REASON is not None, reason=str(CHROMIUM_SKIP_REASON))

READ_PIXEL_COLORS = """positions => positions.map(([x, y]) => {
    const canvas = document.getElementById("points-canvas");
    const pixel = canvas.getContext("2d").getImageData(x * canvas.width, (1 - y) * canvas.height, 1, 1).data;
    return [...pixel.slice(0, 3)];
})"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """The loaded page. The test fails if the page logs an error or requests a URL outside its server."""
    with browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce") as context:
        page = context.new_page()
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url.startswith(server.url) or errors.append(request.url))
        page.goto(server.url)
        wait_until_idle(page)
        yield page
    assert errors == []


def wait_until_idle(page):
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)  # The first search may compile kernels.


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def select_option(page, selector, value):
    page.select_option(selector, value)
    wait_until_idle(page)


def upload_file(page, file_name, content):
    page.set_input_files("#upload", {"name": file_name, "mimeType": "text/csv", "buffer": content})
    wait_until_idle(page)


def move_pointer(page, x, y, steps=1):
    """Move the mouse to fractions of the plot area's width and height."""
    area = page.locator("#plot-area").bounding_box()
    page.mouse.move(area["x"] + x * area["width"], area["y"] + (1 - y) * area["height"], steps=steps)


def focus_by_tab_key(page, selector):
    for _ in range(40):
        if page.locator(f"{selector}:focus").count():
            return
        page.keyboard.press("Tab")
    pytest.fail(f"The Tab key does not reach {selector}")


@pytest.mark.parametrize("source", ["six", "many"])
def test_points_are_gray_before_assignment_and_colored_by_cluster_after_it(page, server, source):
    select_option(page, "#source", source)
    points = server.session.points
    history = server.session.history

    def assert_point_colors(row_indices, colors):
        actual = page.evaluate(READ_PIXEL_COLORS, points.to_positions(points.X[row_indices]).tolist())
        assert_allclose(actual, [list(bytes.fromhex(color[1:])) for color in colors], atol=2)

    press_keys(page, "3")
    assert_point_colors([0, 5], [UNASSIGNED_COLOR] * 2)
    press_keys(page, "f")
    nearest_rows = [np.abs(points.X - center).sum(axis=1).argmin() for center in history.current_frame.centers]
    assert_point_colors(nearest_rows, get_cluster_colors(history.k))
    assert page.inner_text("#phase") == "Converged"
    assert page.get_attribute("#boundaries", "d")


def test_step_back_reset_and_play_buttons(page, server):
    page.click("#show-clusters")
    select_option(page, "#init", "random-partition")
    phases = []
    for button_id in ("step", "step", "back", "reset"):
        page.click(f"#{button_id}")
        wait_until_idle(page)
        phases.append(page.inner_text("#phase"))
    assert phases == ["Assign", "Update", "Assign", "Initialize"]
    select_option(page, "#source", "six")
    page.click("#play")
    page.wait_for_selector("#phase.converged")
    assert page.inner_text("#play") == "Play"
    y_pixels = page.eval_on_selector_all("#wcss-chart .marker", "markers => markers.map(({ cy }) => cy.baseVal.value)")
    assert len(y_pixels) == len(server.session.history.frames)
    assert y_pixels == sorted(y_pixels)


def test_all_views_are_operable_by_keyboard(page, server):
    press_keys(page, "2")
    assert "k = 3 is recommended" in page.inner_text("#caption-text")
    focus_by_tab_key(page, "[data-x='4']")
    press_keys(page, "Enter", "ArrowRight", "ArrowRight", "ArrowLeft")
    history = server.session.history
    assert (history.k, history.frame_index, page.locator(".center").count()) == (4, 1, 4)
    focus_by_tab_key(page, ".center:first-child")
    previous_center = history.current_frame.centers[0]
    press_keys(page, "ArrowUp", "ArrowUp", "ArrowLeft")
    assert_allclose(history.current_frame.centers[0] - previous_center, [-0.2, 0.4])
    press_keys(page, "s")
    assert page.inner_text("#phase") == "Search"
    press_keys(page, "1", "d", "Shift+ArrowUp", "Enter")
    assert server.session.points.X[-1].tolist() == [7.5, 6]


def test_dragged_center_follows_the_pointer(page, server):
    press_keys(page, "3", "ArrowRight")
    page.locator(".center").nth(1).hover()
    page.mouse.down()
    move_pointer(page, 0.8, 0.9, steps=8)
    page.mouse.up()
    wait_until_idle(page)
    assert_allclose(server.session.history.current_frame.centers[1], [12, 9], atol=0.05)
    assert "You moved center 1" in page.inner_text("#caption-text")
    press_keys(page, "ArrowLeft")
    assert page.inner_text("#phase") == "Assign"


def test_click_draws_one_point_and_stroke_sprays_points(page, server):
    select_option(page, "#source", "blank")
    press_keys(page, "2", "3", "ArrowRight", "1")
    move_pointer(page, 0.2, 0.3)
    page.mouse.down()
    wait_until_idle(page)
    assert_allclose(server.session.points.X, [[3, 3]], atol=0.05)
    move_pointer(page, 0.8, 0.3, steps=10)
    page.mouse.up()
    wait_until_idle(page)
    assert page.inner_text("#phase") == "41 points"


def test_uploaded_names_are_rendered_as_text_and_labels_are_downloaded(page, server):
    column_name = "<img src=x onerror=alert(1)> $\\frac{$ " + "long " * 40 + "end"
    values = np.random.default_rng(0).normal(size=(3, 40))
    content = pl.DataFrame(values, ["a", "b", column_name], orient="col").write_csv().encode()
    upload_file(page, "<b id=injected>.csv", content)
    select_option(page, "#y", column_name)
    press_keys(page, "3", "f")
    assert page.text_content("#y-name") == page.text_content("#y-header") == column_name
    assert page.locator("main img, #injected").count() == 0
    with page.expect_download() as download:
        page.click("#download")
    downloaded = pl.read_csv(download.value.path())
    assert_array_equal(downloaded["cluster"], server.session.history.labels)
    assert_array_equal(downloaded[column_name], values[2])
    for viewport_width in (1280, 360):
        page.set_viewport_size({"width": viewport_width, "height": 720})
        for view_key in "123":
            press_keys(page, view_key)
            assert page.evaluate("document.documentElement.scrollWidth") == viewport_width


def test_invalid_upload_shows_an_error_and_the_page_stays_usable(page, monkeypatch):
    monkeypatch.setattr(session, "MAX_UPLOAD_BYTES", 1000)
    page.reload()
    wait_until_idle(page)
    press_keys(page, "3", "ArrowRight")
    upload_file(page, "huge.csv", b"1,2\n" * 300)
    assert "exceeds the upload limit" in page.inner_text("#error-message")
    upload_file(page, "words.csv", b"<i>name</i>,age\nAda,36\nAlan,41\n")
    assert "1 numeric column among <i>name</i>, age" in page.inner_text("#error-message")
    press_keys(page, "ArrowRight")
    assert page.inner_text("#phase") == "Update"
    assert page.is_hidden("#error-banner")
