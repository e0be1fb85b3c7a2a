"""The public surface as text, a line for each thing that a program may rely on.

After adding to it: python tests/release/surface.py > tests/release/surface.txt
"""

import ast
import dataclasses
import inspect
import re
import sys
import tempfile
from pathlib import Path

import typer.main

import hflow
from hflow import testing
from hflow.cli.commands import app

PROTOCOLS = {"__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__"}
IMPORT = re.compile(r"from (hflow[\w.]*) import (\([^)]*\)|.*)")


def objects():
    """All that `hflow.__all__` names, and the classes that those hand out, each with its name."""
    waiting, seen = [("hflow", hflow)], {}
    while waiting:
        name, thing = waiting.pop(0)
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing  # held, or a later one could get its id
        yield name, thing
        if inspect.ismodule(thing):
            waiting[:0] = [(f"{name}.{n}", export(thing, n)) for n in sorted(thing.__all__)]
        elif inspect.isclass(thing):
            for _, _, annotation, home in members(thing):
                waiting += classes_in(annotation, home)
        elif not isinstance(thing, hflow.Step):
            waiting += classes_in(thing.__annotations__.get("return"), thing.__module__)


def python():
    for name, thing in objects():
        if isinstance(thing, hflow.Step):
            yield f"{name}{call(thing.function)}"
        elif inspect.isclass(thing):
            yield f"{name}{call(thing) if name.startswith('hflow.') else ''}"
            for member, value, _, _ in members(thing):
                yield f"{name}.{member}{call(value) if inspect.isfunction(value) else ''}"
        elif not inspect.ismodule(thing):
            yield f"{name}{call(thing)}"


def export(package, name):
    """A function that needs an extra is defined from its source, with only its docstring."""
    try:
        return getattr(package, name)
    except hflow.HflowError:
        sources = (path.read_text() for path in Path(package.__file__).parent.glob("*.py"))
        statements = (node for source in sources for node in ast.parse(source).body)
        (function,) = (node for node in statements if getattr(node, "name", None) == name)
    function.body = [ast.Expr(ast.Constant(ast.get_docstring(function)))]
    scope = {"__name__": package.__name__}
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", scope)
    return scope[name]


def members(kind):
    found = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("hflow")]):
        fields = inspect.get_annotations(base)
        source = inspect.getsource(base) if not dataclasses.is_dataclass(base) else ""
        fields |= dict.fromkeys(re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?::.*)? = )", source))
        found |= {name: (None, annotation, base.__module__) for name, annotation in fields.items()}
        for name, value in vars(base).items():
            code = getattr(value, "fget", None) or getattr(value, "func", None) or value
            code = getattr(code, "__func__", code)
            if inspect.isfunction(code):
                shown = code if callable(value) or isinstance(value, classmethod) else None
                found[name] = shown, code.__annotations__.get("return"), base.__module__
    return [(n, *found[n]) for n in sorted(found) if not n.startswith("_") or n in PROTOCOLS]


def classes_in(annotation, home):
    """Ours among those that an annotation names, even if they are imported only for typing."""
    source = inspect.getsource(sys.modules[home])
    homes = {
        n: module for module, names in IMPORT.findall(source) for n in re.findall(r"\w+", names)
    }
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    for name in re.findall(r"\b[A-Z]\w+", text):
        kind = getattr(__import__(homes.get(name, home), fromlist=[name]), name, None)
        if inspect.isclass(kind) and kind.__module__.startswith("hflow"):
            yield f"<{kind.__name__}>", kind


def call(function):
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception
        return ""
    parameters = [
        each.replace(annotation=each.empty)
        for name, each in signature.parameters.items()
        if name not in ("self", "cls") and not name.startswith("_")
    ]
    return re.sub(r"<function \S+ at \w+>", "<function>", str(inspect.Signature(parameters)))


def commands(command, name):
    for parameter in command.params:
        yield f"{name} {' '.join(parameter.opts + parameter.secondary_opts)}"
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield f"{name} {word}"
        yield from commands(inner, f"{name} {word}")


def views():
    """After a run of the default pipeline, so its measurements are among the columns."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = hflow.Workspace(Path(folder, "workspace"))
        recording = testing.make_episode(Path(folder, "a.mcap"), size=(96, 72), fps=15)
        workspace.run(recording, workers=0)
        yield from (
            f"{view}.{column} {kind}"
            for view, column, kind in workspace.sql("""
                SELECT table_name, column_name, data_type FROM information_schema.columns
                WHERE table_schema = 'main' ORDER BY ALL""").fetchall()
        )


def surface():
    return [*python(), *commands(typer.main.get_command(app), "$ hflow"), *views()]


if __name__ == "__main__":
    print(*surface(), sep="\n")
