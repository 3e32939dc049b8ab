"""The examples in the README and the manual run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, python):
    body = "".join(f"    exec({example!r}, globals())\n" for example in examples(page))
    assert python(f"if __name__ == '__main__':\n{body}    print('finished')").endswith("finished")


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in table] == []


@pytest.mark.parametrize("command", ["train", "predict", "evaluate", "inspect"])
def test_the_manual_names_every_option(command, command_line):
    option = r"--[a-z][a-z0-9-]*"
    offered = set(re.findall(option, "\n".join(command_line(f"{command} --help")))) - {"--help"}
    manual = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("text.md", "files.md"))
    assert offered and offered - set(re.findall(option, manual)) == set()
