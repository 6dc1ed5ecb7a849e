"""The manual's links lead somewhere, and the README leads to every page."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
MANUAL = set(ROOT.glob("docs/*.md"))
PAGES = sorted({*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("skills/*/*.md")})


def tokens_in(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def local_links_in(page):
    """Each as the file and the anchor that it names."""
    for token in tokens_in(page):
        for child in token.children or []:
            target = child.attrs.get("href") or child.attrs.get("src")
            if target and not (url := urlsplit(target)).scheme:
                yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def anchors_in(page):
    """As GitHub makes them from headings."""
    tokens = tokens_in(page)
    titles = (tokens[n + 1].content for n, one in enumerate(tokens) if one.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in local_links_in(page)
        if not target.exists() or (anchor and anchor not in anchors_in(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert MANUAL - {target for target, _ in local_links_in(ROOT / "README.md")} == set()
