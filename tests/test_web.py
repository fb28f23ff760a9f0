import shutil
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

import kgd
from kgd.serving.web import serve

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=\"document.title='ran'\"> **bold** ${1+1} {{x}}"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def uploads(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def site(citing_folder, uploads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(uploads))
        blocks = serve(kgd.load(citing_folder), None, "127.0.0.1", None, wait=False)
        yield blocks
        blocks.close()


@pytest.fixture(scope="module")
def visit(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)

        def new_visitor():
            page = browser.new_context().new_page()
            page.set_default_timeout(90_000)
            page.elsewhere = []

            def keep_to_the_site(route):
                if route.request.url.startswith(site.local_url):
                    route.continue_()
                else:
                    page.elsewhere.append(route.request.url)
                    route.abort()

            page.route("**/*", keep_to_the_site)
            page.goto(site.local_url)
            expect(page.locator("#documents")).to_contain_text("Add a document")
            return page

        yield new_visitor
        browser.close()


def add(page, *files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Add documents").click()
    chooser.value.set_files([{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in files])
    expect(page.locator("#documents")).to_contain_text(files[0][0])


def ask(page, question):
    page.get_by_placeholder("Ask a question").fill(question)
    page.get_by_placeholder("Ask a question").press("Enter")
    expect(page.locator("#evidence mark")).to_be_visible()


def test_two_visitors_each_see_only_their_own_text_as_text(visit, uploads):
    first, second = visit(), visit()
    add(first, ("tea.txt", f"Tea is {MARKUP} hot. Tea is green."), ("empty.txt", " "))
    add(second, ("owls.txt", "Owls hunt at night. Owls eat mice."))
    ask(first, f"Tea {MARKUP}?")
    ask(second, "Owls?")

    expect(first.locator("#documents")).to_contain_text("Skipped empty.txt: it has no text")
    expect(first.locator("#log")).to_contain_text(f"Tea {MARKUP}?")
    expect(first.locator("#evidence p")).to_contain_text(f"Tea is {MARKUP} hot. Tea is green.")
    assert first.locator("#log img, #evidence img, #log strong").count() == 0
    assert first.title() == "kgd"
    assert "Owls" not in first.inner_text("body")
    assert "tea." not in second.inner_text("body").lower()
    cited, other = second.inner_text("#evidence mark"), second.inner_text("#evidence li").splitlines()[0]
    assert {cited, other} == {"Owls hunt at night.", "Owls eat mice."}
    assert not [path for path in uploads.rglob("*") if path.is_file() and path.read_bytes()]
    assert first.elsewhere == []

    second.get_by_role("button", name="New conversation").click()
    expect(second.locator("#log")).to_have_text("")
    expect(first.locator("#log")).to_contain_text("Tea")


def test_it_is_private_and_serves_no_other_file(site, citing_folder):
    assert (site.server_name, site.share, site.analytics_enabled) == ("127.0.0.1", False, False)
    for path in (citing_folder / "config.json", __file__, "README.md"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(f"{site.local_url}gradio_api/file={path}")
