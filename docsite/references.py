"""MkDocs hooks that write the references from the public surface in tests/release/surface.py.

A page of docs/ asks for one with a line such as `<!-- generated: commands -->`.
"""

import html
import inspect
import itertools
import json
import re
import sys
from pathlib import Path

import typer.main
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from release import surface  # noqa: E402

import hflow  # noqa: E402
from hflow import errors  # noqa: E402
from hflow.cli.commands import app  # noqa: E402

MARKER = re.compile(r"^<!-- generated: (\w+) -->$", re.MULTILINE)
RETURNED = "returned"
ABOUT_RETURNED = """# Returned objects

hflow's functions and methods return these. Their attributes and methods are public, but their
constructors and the modules that define them are not."""


def on_files(files, config):
    for name, text in python_pages().items():
        files.append(File.generated(config, f"python/{name}.md", content=text))


def on_page_markdown(markdown, **_):
    writers = {"python": python_index, "commands": commands, "views": views, "errors": error_table}
    return MARKER.sub(lambda found: "\n".join(writers[found[1]]()), markdown)


def by_name():
    return sorted(surface.objects(), key=lambda each: each[0])


def page_of(name):
    return name.rpartition(".")[0] or RETURNED


def path_of(thing):
    defined = thing.function if isinstance(thing, hflow.Step) else thing
    return f"{defined.__module__}.{defined.__qualname__}"


def python_pages():
    pages = {RETURNED: [ABOUT_RETURNED]}
    for name, thing in by_name():
        if inspect.ismodule(thing):
            pages[name] = [f"# {name}", inspect.getdoc(thing)]
        else:
            pages[page_of(name)].append(directive(name, thing))
    return {name: "\n\n".join(parts) for name, parts in pages.items()}


def directive(name, thing):
    """Has mkdocstrings describe an object under its public name, with its public members."""
    options = {"heading": name.strip("<>"), "toc_label": name.strip("<>").rpartition(".")[2]}
    if inspect.isclass(thing):
        public = [member for member, *_ in surface.members(thing)]
        options["members"] = options["inherited_members"] = public or False
        options["merge_init_into_class"] = page_of(name) != RETURNED and users_make(thing)
    return f"::: {path_of(thing)}\n    options: {json.dumps(options)}"


def users_make(kind):
    is_error = issubclass(kind, Exception)
    return not is_error and not any(name[0] == "_" for name in inspect.signature(kind).parameters)


def python_index():
    named = [each for each in by_name() if not inspect.ismodule(each[1])]
    pages = {}
    for name, thing in named:
        short = name.strip("<>").rpartition(".")[2]
        pages.setdefault(page_of(name), []).append(f"[`{short}`][{path_of(thing)}]")
    pages[RETURNED] = pages.pop(RETURNED)
    yield "| Page | Names |\n|---|---|"
    for page, links in pages.items():
        title = "Returned objects" if page == RETURNED else page
        yield f"| [{title}](python/{page}.md) | {', '.join(links)} |"


def commands(command=None, name="hflow"):
    command = command or typer.main.get_command(app)
    context = command.context_class(command)
    yield f"\n## {name}\n\n```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```\n"
    yield plain(inspect.cleandoc(command.help))
    if records := list(filter(None, (each.get_help_record(context) for each in command.params))):
        yield "\n| Argument or option | Meaning |\n|---|---|"
        yield from (f"| `{form}` | {plain(' '.join(text.split()))} |" for form, text in records)
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(inner, f"{name} {word}")


def plain(text):
    """Help text is not Markdown, except for its code spans."""
    parts = text.replace("\b", "").split("`")
    parts[::2] = [re.sub(r"[*_\[|\\]", r"\\\g<0>", html.escape(p, False)) for p in parts[::2]]
    return "`".join(parts)


def views():
    columns = (re.fullmatch(r"(\w+)\.(\w+) (.+)", line).groups() for line in surface.views())
    for view, own in itertools.groupby(columns, key=lambda column: column[0]):
        place = "the-episodes-view" if view == "episodes" else "other-views"
        yield f"\n## {view}\n\n[The catalog](catalog.md#{place}) says what its rows mean.\n"
        yield "| Column | Type |\n|---|---|"
        yield from (f"| `{column}` | `{kind}` |" for _, column, kind in own)


def error_table():
    yield "| Class | Subclass of | Meaning |\n|---|---|---|"
    for name, kind in vars(errors).items():
        if inspect.isclass(kind) and issubclass(kind, Exception):
            bases = ", ".join(f"`{base.__name__}`" for base in kind.__bases__)
            summary = " ".join(inspect.getdoc(kind).partition("\n\n")[0].split())
            yield f"| `{name}` | {bases} | {summary} |"
