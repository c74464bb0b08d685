"""The manual's examples run, its links lead somewhere, and its generated tables are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import reference_pages

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_of(page):
    """The page's Python blocks as one program, with each line at its own number."""
    lines, inside = [], False
    for line in page.read_text().splitlines():
        inside = inside and not line.startswith("```")
        lines.append(line if inside else "")
        inside = inside or line == "```python"
    return "\n".join(lines)


def name_of(page):
    return page.stem


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page).strip()], ids=name_of)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(examples_of(page))
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{name}#{anchor}"


@pytest.mark.parametrize("page", reference_pages.PAGES, ids=name_of)
def test_generated_tables_are_current(page):
    text = page.read_text()
    assert reference_pages.BLOCK.search(text)
    assert text == reference_pages.regenerated(text), "run `make docs`"
