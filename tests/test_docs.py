"""The manual's links lead somewhere, and its generated page is current."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs import generate_cli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
SOURCE_FOLDERS = "benchmarks", "ci", "compiler", "dashboards", "drills", "examples", "tests", ".ci", ".github"
SOURCE_SUFFIXES = "", ".py", ".js", ".h", ".jinja", ".toml", ".yml"
# This test writes a docs folder of its own, in a toy project.
NOT_OUR_DOCS = ROOT / "tests/kernelwatch/test_out_folder.py"


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    for token in parse(page):
        for child in token.children or []:
            if target := child.attrGet("href") or child.attrGet("src"):
                yield target


def anchors(page):
    """Those that GitHub gives to the page's headings."""
    tokens = parse(page)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(target, page):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert [target for target in links(page) if "://" not in target and not resolves(target, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / target.partition("#")[0] for target in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml"]
    files += [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = [
        (str(file.relative_to(ROOT)), target)
        for file in files
        if file.suffix in SOURCE_SUFFIXES and file != NOT_OUR_DOCS
        for target in re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text())
    ]
    assert named
    assert [(file, target) for file, target in named if not resolves(target, ROOT / "README.md")] == []


def test_the_command_reference_is_current():
    assert generate_cli.PAGE.read_text() == generate_cli.render(), "run `python docs/generate_cli.py`"
