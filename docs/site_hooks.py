"""Brings the files outside `docs/` that the manual links to into the MkDocs site.

The pages are written to be read in the repository, where they link to the README, the changelog and
source files by relative paths. A site holds only what is in `docs/`. So each such file becomes a
page, and the links are pointed at it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
TOP_PAGES = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
LINK = re.compile(r"(?<=\]\()(?!https:)[\w./-]+(?=[)#])")


def page_for(path: Path) -> str:
    """Where a file of the repository stands in the site."""
    path = path.resolve()
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    source = f"source/{path.relative_to(ROOT).as_posix()}.md"
    return next((page for page, file in TOP_PAGES.items() if file == path), source)


def on_files(files: Files, config: MkDocsConfig) -> None:
    for page, file in TOP_PAGES.items():
        files.append(File.generated(config, page, abs_src_path=os.fspath(file)))
    linked = {
        (page.parent / target).resolve()
        for page in (*TOP_PAGES.values(), *DOCS.glob("*.md"))
        for target in LINK.findall(page.read_text("utf-8"))
    }
    for path in sorted(linked):
        if path.suffix == ".py" and path.is_file():
            text = f"# {path.relative_to(ROOT)}\n\n````python\n{path.read_text('utf-8')}````\n"
            files.append(File.generated(config, page_for(path), content=text))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri.startswith("source/"):
        return markdown
    folder = ROOT if page.file.src_uri in TOP_PAGES else DOCS
    return LINK.sub(lambda link: page_for(folder / link[0]), markdown)
