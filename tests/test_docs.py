"""The manual's examples run, its generated parts are current, and MkDocs builds it."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import systoflow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(EXAMPLE.findall(page.read_text())))
    python("example.py", folder=tmp_path)


def test_generated_parts_are_current(tmp_path):
    # In a process of its own, since other tests define ops.
    copy = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    python("generate.py", folder=copy)
    stale = [
        p.name for p in copy.glob("*.md") if p.read_text() != (ROOT / "docs" / p.name).read_text()
    ]
    assert not stale, "run `make docs`"


def test_the_site_has_search_and_no_link_is_broken(tmp_path):
    # Strictly, so that MkDocs checks the links between its own pages.
    python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, folder=ROOT)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())
    places = {entry["location"] for entry in index["docs"]}
    for name in ("README.md", "CHANGELOG.md"):
        for file, anchor in re.findall(r"]\(docs/([^)#]+)(#[^)]+)?\)", (ROOT / name).read_text()):
            assert (ROOT / "docs" / file).is_file(), f"{name} links to {file}"
            if anchor:
                assert file.replace(".md", ".html") + anchor in places, f"{name}: {file}{anchor}"


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", (ROOT / "README.md").read_text()))
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert linked == pages


def test_the_changelog_starts_with_this_version():
    # pip skips a wheel or a git URL that has the installed version, so each release needs its own.
    versions = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert versions[0] == systoflow.__version__
