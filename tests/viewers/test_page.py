"""The page of `report --html`, in a headless Chromium that has no network."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from reporting import ALLOCATING_LINE, ODD_COMMENT, ODD_NAMES, growing_job, line_with, many_ranks, script
from support import DEMO, HOSTS, ROOT, MiB, output_of


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH; .ci/run installs Debian's"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens the page of some traces. The test fails if the page complains, or asks for anything."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 1600})
    page = context.new_page()
    path = tmp_path / "a report.html"
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request))

    def open_(traces):
        output_of("report", traces, "--html", path)
        assert path.stat().st_size < 10_000_000
        page.goto(path.as_uri())
        return page

    yield open_
    context.close()
    assert problems == []


def series(page):
    return page.evaluate("Object.fromEntries(timeline.data.map((trace) => [trace.name, trace.y]))")


def zoom(page, left, right):
    area = page.locator("#timeline .nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    y = box["y"] + box["height"] * 0.8
    page.mouse.move(box["x"] + box["width"] * left, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * right, y, steps=5)
    page.mouse.up()


def test_the_page_explains_zooms_and_filters(guard, open_page):
    job = guard.run([HOSTS / "fill-c", 50])
    page = open_page(job.traces)
    where = f"fill_card (fill.c:{line_with('// plain C', ROOT / 'tests/hosts/fill.c')})"
    expect(page.locator(".cause")).to_have_text("card-filled")
    expect(page.locator("#simulated")).to_be_visible()
    expect(page.locator("#sites")).to_contain_text(where)
    assert len(series(page)["Failure"]) == 1

    rows = page.locator("#calls tbody tr")
    page.fill("#filter", " FILL_CARD  cudamalloc ")
    expect(rows).to_have_count(21)
    page.fill("#filter", "")
    page.check("#only-failures")
    expect(rows.first).to_contain_text("CUDNN_STATUS_INTERNAL_ERROR")
    page.uncheck("#only-failures")

    whole, note = page.evaluate("timeline.layout.xaxis.range"), page.inner_text("#calls-note")
    zoom(page, 0.4, 0.6)
    expect(page.locator("#calls-note")).to_contain_text("in the zoomed range")
    narrow = page.evaluate("timeline.layout.xaxis.range")
    assert narrow[1] - narrow[0] == pytest.approx((whole[1] - whole[0]) / 5, rel=0.05)
    assert int(page.inner_text("#calls-note").split()[0]) < len(job.calls)
    page.click("#reset-zoom")
    expect(page.locator("#calls-note")).to_have_text(note)

    flame = page.locator("#flame")
    expect(flame).to_contain_text("churn (fill.c")
    page.click("#moments >> text=failure")
    frame = page.locator("#flame .slice", has_text=where)
    width = frame.bounding_box()["width"]
    frame.click()
    expect(flame).not_to_contain_text("In use")
    assert frame.bounding_box()["width"] > width

    light = page.evaluate("timeline.layout.plot_bgcolor")
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("(light) => timeline.layout.plot_bgcolor !== light", arg=light)


def test_tensors_are_shown_by_line_in_the_tables_the_timeline_and_the_flame_graph(guard, open_page, tmp_path):
    refused = "torch.empty(5500 << 18, device='cuda')"
    page = open_page(guard.run(growing_job(tmp_path, "pytorch", 20, then=refused)).traces)
    expect(page.locator("#parts")).to_contain_text("PyTorch idle cache")
    expect(page.locator("#sites .source").first).to_contain_text(ODD_COMMENT[1])
    expect(page.locator("#flame")).to_contain_text("grow.py:6")
    assert max(series(page)["grow.py:6"]) == 320 and "Idle cache" in series(page)
    page.fill("#filter", "pool allocation")
    expect(page.locator("#calls tbody tr")).to_have_text([re.compile("no room")])

    page = open_page(guard.run(growing_job(tmp_path, "pytorch", 20), "--tensors all").ok().traces)
    expect(page.locator(".notes")).to_contain_text("grow.py:6 keeps growing, by 16 MiB a step")
    expect(page.locator(".notes .source")).to_contain_text(ODD_COMMENT[1])
    assert set(series(page)["grow.py:6"]) == set(range(0, 321, 16))
    assert page.locator("img").count() == 0


def test_creates_and_interventions_are_marked(guard, open_page):
    page = open_page(guard.run([DEMO], "--fix").ok().traces)
    assert {"Create", "Intervention", "Library handles"} <= series(page).keys()
    expect(page.locator("#findings")).to_contain_text("No GPU call failed.")


@pytest.mark.parametrize("card", ["init-status=100", "others=5900M", "hide=libcudnn"])
def test_a_job_that_got_nowhere_has_a_page(guard, open_page, card):
    job = guard.run([DEMO], card=card)
    expect(open_page(job.traces).locator(".cause")).to_contain_text(job.unrecovered[0]["cause"])


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_script_name_stays_text(guard, open_page, tmp_path, name):
    raw, shown = ODD_NAMES[name]
    job = guard.run(script(tmp_path, raw))
    where = job.unrecovered[0]["memory"]["sites"][0]["where"]
    assert where.endswith(f":{ALLOCATING_LINE}")
    page = open_page(job.traces)
    expect(page.locator("h1")).to_contain_text(shown)
    for part in [".verdict", "#sites", "#flame", "#calls"]:
        expect(page.locator(part)).to_contain_text(where)
    page.locator("#flame .slice", has_text=where).hover()
    expect(page.locator("#flame .hovertext")).to_contain_text(where)
    page.locator("#timeline .point").last.hover(force=True)
    expect(page.locator("#timeline .hoverlayer")).to_contain_text(where.rpartition(":")[0])
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("flags", ["", "--max-trace 1M"])
def test_ten_million_calls_fit_with_their_peak_exact(guard, open_page, flags):
    # Each round is two calls of the runtime, and two of the driver inside them.
    job = guard.run([HOSTS / "fill-c", 150_000 if flags else 2_500_000], f"--stacks none {flags}")
    page = open_page(job.traces)
    shutil.rmtree(job.traces)
    if flags:
        expect(page.locator("#timeline-note")).to_contain_text("The peak of 5298 MiB came before")
        return
    expect(page.locator("#calls-note")).to_contain_text("of 10,000,0")
    assert max(series(page)["Allocations"]) * MiB == 5555555555
    page.fill("#filter", "bytes=5555555555 cudaMalloc")
    expect(page.locator("#calls tbody tr")).to_have_count(1)


def test_a_thousand_ranks_have_a_row_each(guard, open_page):
    page = open_page(many_ranks(guard, 1024, first=1517))
    expect(page.locator("h1")).to_have_text(re.compile("^First to fail: rank 1517"))
    expect(page.locator(".verdict")).to_have_count(1)
    rows = page.locator("#members tbody tr")
    expect(rows).to_have_count(1024)
    expect(page.locator("#gpu-title")).to_contain_text("rank 1517")
    rows.nth(1).click()
    expect(page.locator("#gpu-title")).to_contain_text("rank 1000")
