"""A report as its reader sees it."""

import base64
import io
from dataclasses import dataclass, field
from html.parser import HTMLParser

import numpy as np
from PIL import Image

VOID = ("meta", "img", "br", "hr")


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return " ".join(" ".join(getattr(c, "text", c) for c in self.children).split())

    def all(self, tag=None, kind=None):
        """The elements below it, of a tag and a class."""
        found = []
        for child in (child for child in self.children if isinstance(child, Element)):
            kinds = [None, *child.attributes.get("class", "").split()]
            found += [child] * (tag in (None, child.tag) and kind in kinds) + child.all(tag, kind)
        return found

    def section(self, name):
        (section,) = (each for each in self.all("section") if each.attributes["id"] == name)
        return section

    def rows(self):
        """The texts of its tables' cells, by each row's first."""
        rows = ([cell.text for cell in row.all("td")] for row in self.all("tr"))
        return {row[0]: row[1:] for row in rows if row}

    def pictures(self):
        sources = (image.attributes["src"].partition(",")[2] for image in self.all("img"))
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in sources]


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        self.open += [element] * (tag not in VOID)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def read(path):
    parser = _Parser()
    parser.feed(path.read_text())
    return parser.open[0]


def matrix(page):
    """By the episode's last word, which is its source's name or else its id: each check's cause."""
    rows = (row.all("td") for row in page.section("matrix").all("tr")[1:])
    return {
        cells[0].text.split()[-1]: dict(c.attributes["title"].split(": ", 1) for c in cells[2:-1])
        for cells in rows
    }


def sheets(page):
    """By the source's name."""
    found = page.all("article", "sheet")
    return {sheet.all("div", "heading")[0].all("span")[1].text: sheet for sheet in found}
