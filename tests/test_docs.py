"""The links in the README and the docs, and the pages that the source names."""

import re

import pytest
from helpers import ROOT

README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))
SOURCE_FOLDERS = (
    "agentgym_roleagent",
    "benchmarks",
    "envs",
    "examples",
    "tests",
    "trainers",
    "wrappers",
)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them. It drops superscripts, which are word characters to Python."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.M)
    return [re.sub(r"[^\w -]|²", "", each.lower()).replace(" ", "-") for each in headings]


def relative_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in links if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_two_headings_share_an_anchor(page):
    found = anchors(page)
    assert {anchor for anchor in found if found.count(anchor) > 1} == set()


def test_a_missing_page_or_heading_is_noticed():
    assert resolves("#docs", README)
    assert not resolves("#no-such-heading", README)
    assert not resolves("no-such-page.md", README)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", README.read_text(), re.M)
    assert sorted(ROOT / link for link in listed) == PAGES


def test_the_pages_that_the_source_names_exist():
    files = [
        path
        for folder in SOURCE_FOLDERS
        for pattern in ("*.py", "*.toml")
        for path in (ROOT / folder).rglob(pattern)
    ]
    mentions = [
        (path, link)
        for path in files
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    ]
    assert mentions
    assert [(path, link) for path, link in mentions if not resolves(link, README)] == []
