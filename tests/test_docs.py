import re
import runpy

from conftest import ROOT


def test_the_reference_is_that_of_todays_docstrings():
    script = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    assert script["page"]() == script["PAGE"].read_text(), "Run python docs/reference.py"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    pages = [
        *ROOT.glob("*.md"),
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("examples/*/README.md"),
        ROOT / "starter/README.md",
    ]
    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in pages
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())
        if not (target := page.parent / file if file else page).exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
