"""MkDocs hooks that make links work on the site as they do in the repository.

A file or folder outside docs/ that a page links to becomes a page under repository/. So the site
needs no code host, and a link to something that does not exist fails the strict build.
"""

import logging
import os
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
OUTSIDE = "repository"
UNSEARCHED = "---\nsearch: {exclude: true}\n---\n"
LANGUAGES = {".ipynb": "json", ".mk": "make"}

CODE_OR_LINK = re.compile(r"(`+)(?s:.+?)\1(?!`)|(?<=\]\()(?!\w+:)(?P<path>[^)#\s]+)")
PAGE_IN_DOCSTRING = re.compile(r"\bdocs/([\w-]+)\.md")
REMOTE = re.compile(
    r"""<(?:script|link|img|iframe|video|audio|source)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//"""
)

log = logging.getLogger("mkdocs.hooks.links")


def on_files(files, config):
    waiting, seen = [], set()

    def relinked(text, folder, page):
        """`text`, whose links start from `folder`, for the site's page at the path `page`."""

        def replace(found):
            if not found["path"]:
                return found[0]
            target = Path(os.path.normpath(folder / found["path"]))
            if not (target.is_relative_to(ROOT) and target.exists()):
                return found[0]  # MkDocs reports it
            if not is_published(target) and target not in seen:
                seen.add(target)
                waiting.append(target)
            return posixpath.relpath(place_of(target), posixpath.dirname(page) or ".")

        return CODE_OR_LINK.sub(replace, text)

    for file in files.documentation_pages():
        if not file.generated_by:
            source = DOCS / file.src_uri
            file.content_string = relinked(file.content_string, source.parent, file.src_uri)
    while waiting:
        target = waiting.pop()
        place, folder = place_of(target), target if target.is_dir() else target.parent
        content = page_for(target)
        content = target.read_bytes() if content is None else relinked(content, folder, place)
        unlisted = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, place, content=content, inclusion=unlisted))


def is_published(path):
    return path.is_relative_to(DOCS) and path.is_file()


def place_of(path):
    if is_published(path):
        return path.relative_to(DOCS).as_posix()
    name = f"{OUTSIDE}/{path.relative_to(ROOT).as_posix()}"
    return name if path.suffix == ".md" or page_for(path) is None else f"{name}.md"


def page_for(path):
    """A folder as a list, and a text file as highlighted code. None for any other file."""
    title = f"{UNSEARCHED}# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir())
        shown = (name for name in names if not name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in shown)
    try:
        text = path.read_text("utf-8")
    except UnicodeDecodeError:
        return None
    if path.suffix == ".md":
        return text
    language = LANGUAGES.get(path.suffix) or path.suffix[1:] or "text"
    return f"{title}``````{language}\n{text}\n``````\n"


def on_page_content(content, page, files, **_):
    """A docstring names a page of the manual by its path, which here becomes a link."""

    def link(found):
        if not (file := files.get_file_from_path(f"{found[1]}.md")):
            log.warning("%s: a docstring names %s, which does not exist", page.url, found[0])
            return found[0]
        return f'<a href="{file.url_relative_to(page.file)}">{found[0]}</a>'

    return PAGE_IN_DOCSTRING.sub(link, content) if page.url.startswith("python/") else content


def on_post_page(output, page, **_):
    if found := REMOTE.search(output):
        log.warning("%s loads something from another site: %s", page.url, found[0])
