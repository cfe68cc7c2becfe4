"""Every page of the built site, in Chromium. `.ci/site` builds it and runs these."""

import re
from collections import Counter
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from fastcore.nbio import read_nb
from nbdev.config import nbpath2html
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[1]
SITE, NOTEBOOKS = ROOT / "_docs", ROOT / "nbs"
PAGES = sorted(
    nbpath2html(path.relative_to(NOTEBOOKS)).as_posix()
    for path in NOTEBOOKS.rglob("*.ipynb")
    if path.parent.name[0] != "."
)
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}


class Pages(SimpleHTTPRequestHandler):
    """Serves the site under /book/, as a host would, so that a link from the root breaks here too."""

    def translate_path(self, path):
        return super().translate_path(path.removeprefix("/book") if path.startswith("/book/") else "/missing")

    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def home():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=SITE)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/book/"
        server.shutdown()


@pytest.fixture(scope="module")
def tab(chromium):
    """One for all pages, since opening a tab takes longer than checking a page."""
    # A request to an outside host is seen by the test, and goes nowhere.
    no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[no_lookups, "--disable-gpu"]
        ).new_page()


@pytest.fixture
def page(tab):
    tab.set_viewport_size(DESKTOP)
    return tab


@pytest.fixture
def faults(page, home):
    """The errors, failed requests and requests to outside hosts that occur during the test."""
    found = []
    listeners = {
        "request": lambda request: request.url.startswith((home, "data:")) or found.append(request.url),
        "response": lambda reply: reply.status < 400 or found.append(f"{reply.status} {reply.url}"),
        "pageerror": lambda error: found.append(error.message),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield found
    for event, listener in listeners.items():
        page.remove_listener(event, listener)


@cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', path.read_text(encoding="utf-8")))


def leads_somewhere(url, home):
    if not url.startswith(home):
        return url.startswith("https://")
    parts = urlsplit(url.removeprefix(home))
    target = SITE / unquote(parts.path or "index.html")
    if target.suffix == ".ipynb" or not target.is_file():
        return False
    return not parts.fragment or unquote(parts.fragment) in anchors(target)


def of_each(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(it => {expression})")


@pytest.mark.parametrize("name", PAGES)
def test_page(name, page, home, faults):
    page.goto(home + name)
    page.wait_for_function(
        "[...document.querySelectorAll('video')].every(it => it.videoWidth && (!it.autoplay || it.readyState > 1))"
    )

    assert all(of_each(page, "img", "it.naturalWidth")), "A picture is missing."
    assert [url for url in set(of_each(page, "a[href]", "it.href")) if not leads_somewhere(url, home)] == []
    assert page.locator("#quarto-sidebar a.active").count() == 1, (
        "Give it one place in _quarto.yml's sidebar."
    )

    assert of_each(page, "main img:is(:not([alt]), [alt='']), video:not([aria-label])", "it.tagName") == [], (
        "Describe each picture and video with `#| fig-alt:`."
    )
    too_wide = "it.scrollWidth > it.clientWidth + 1 && it.textContent.trim().slice(0, 60)"
    blocks = "main :is(pre, div.sourceCode, .cell-output, .cell-output-display, table)"
    assert list(filter(None, of_each(page, blocks, too_wide))) == [], "These scroll sideways."

    assert of_each(page, ".cell-output-error", "it.textContent") == []
    assert not {"NaN", "nan", "<NA>"} & set(of_each(page, "main td", "it.textContent.trim()"))
    outputs = "\n".join(of_each(page, ".cell-output", "it.textContent"))
    assert not re.search(r"\wWarning: |Traceback \(|/tmp/|/home/|site-packages|it/s]", outputs)
    assert of_each(page, "span.math:not(:has(math))", "it.textContent") == [], "An equation is not typeset."
    assert not re.search(r"^(:::|#\||\$\$)", page.inner_text("main"), re.MULTILINE), "Markup shows as text."

    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert not faults


def test_a_page_shows_its_opening_and_source_but_no_hidden_cell(page, home):
    page.goto(home + "models/semantic_loss.html")
    assert page.locator("main math[display=block]").first.is_visible()
    assert "class SoftClip" in "".join(of_each(page, ".exported", "it.textContent"))
    assert "import matplotlib" not in page.text_content("main")


def test_videos_play_unless_they_flash(page, home):
    page.goto(home + "tutorials/mindcine.html")
    page.locator("video").first.scroll_into_view_if_needed()
    page.wait_for_function("document.querySelector('video').currentTime > 0")

    page.goto(home + "tutorials/first_video.html")
    assert set(of_each(page, "video", "it.autoplay")) == {False}


def test_every_described_picture_is_stored():
    unrun = {
        path.name
        for path in NOTEBOOKS.rglob("*.ipynb")
        for cell in read_nb(path).cells
        if cell.cell_type == "code" and "#| fig-alt:" in cell.source and not cell.outputs
    }
    assert not unrun, "Run these notebooks, and save them."


def test_no_two_pages_share_a_title():
    titles = Counter(re.search("<title>(.*)</title>", (SITE / name).read_text("utf-8"))[1] for name in PAGES)
    assert [title for title, count in titles.items() if count > 1] == []


@pytest.mark.parametrize(
    ("query", "wanted", "within"),
    [
        ("mindcine.load", r"reference/python.html.*#mindcine.load$", 1),
        ("SoftCLIP loss", "models/semantic_loss.html", 1),
        ("trial table columns", "reference/trial_table.html", 1),
        ("low-pass", "reference/glossary.html|recordings/filters.html", 3),
    ],
)
def test_search(query, wanted, within, page, home, faults):
    page.goto(home + "core/errors.html")
    page.click("#quarto-search button")
    page.fill("input.aa-Input", query)
    results = page.locator("a.search-result-link")
    results.first.wait_for()
    found = results.evaluate_all("all => all.map(it => it.href)")
    assert any(re.search(wanted, url) for url in found[:within]), found

    results.first.click()
    page.wait_for_url(f"**{urlsplit(found[0]).path}*")
    assert not faults


@pytest.mark.parametrize("key", ["Enter", "Space"])
def test_the_keyboard_opens_a_section_of_the_sidebar(key, page, home):
    page.goto(home + "index.html")
    tutorial = page.locator("#quarto-sidebar a[href*='first_video']")
    assert not tutorial.is_visible()
    page.locator("#quarto-sidebar a.active").focus()
    page.keyboard.press("Tab")
    page.keyboard.press(key)
    tutorial.wait_for(timeout=5000)


def test_hats_sit_on_their_letters(page, home):
    page.goto(home + "generate/sampling.html")
    boxes = of_each(page, "mover", "[...it.children].map(part => part.getBoundingClientRect().toJSON())")
    assert boxes
    for letter, accent in boxes:
        # An accent without a width is drawn to the left of its box.
        assert accent["width"] > 0 and accent["top"] < letter["top"]
        assert letter["left"] < (accent["left"] + accent["right"]) / 2 < letter["right"]


def test_a_name_in_prose_leads_to_its_arguments(page, home):
    page.goto(home + "package.html")
    page.locator("main a", has_text="mindcine.evaluate").click()
    page.wait_for_url("**/reference/python.html#mindcine.evaluate")
    assert "baselines" in of_each(page, "[id='mindcine.evaluate'] td", "it.textContent")


def test_the_first_screen_says_how_to_start(page, home):
    page.goto(home + "index.html")
    for selector in "#install pre", "main a[href*='first_video']":
        assert page.locator(selector).first.bounding_box()["y"] < DESKTOP["height"] - 40
