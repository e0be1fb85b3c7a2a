"""Every public name is explained where it is defined, since the references are made from that."""

import ast
import inspect
import itertools
import re
import textwrap

import typer.main
from release import surface

import hflow
from hflow.cli.commands import app


def unnamed(names, docstring):
    return [name for name in names if not re.search(rf"`\**{name}\b", docstring)]


def arguments(function):
    names = inspect.signature(function).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def gaps_of_function(name, docstring, names):
    if not docstring:
        return [f"{name} has no docstring"]
    return [f"{name} does not name `{each}`" for each in unnamed(names, docstring)]


def definition(kind):
    return ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]


def attributes_with_docstrings(tree):
    for node in ast.walk(tree):
        is_definition = isinstance(node, ast.ClassDef | ast.FunctionDef)
        for first, second in itertools.pairwise(node.body if is_definition else ()):
            is_text = isinstance(second, ast.Expr) and isinstance(second.value, ast.Constant)
            if is_text and isinstance(first, ast.Assign | ast.AnnAssign):
                target = first.targets[0] if isinstance(first, ast.Assign) else first.target
                yield ast.unparse(target).removeprefix("self.")


def gaps_of_class(name, kind):
    """An attribute may have a docstring of its own, or be named in that of its class."""
    own = ast.get_docstring(definition(kind))  # a dataclass makes up a `__doc__`
    ours = [base for base in kind.__mro__ if base.__module__.startswith("hflow")]
    explained = {each for base in ours for each in attributes_with_docstrings(definition(base))}
    wanted = (
        arguments(kind.__init__) if name.startswith("hflow.") and "__init__" in vars(kind) else []
    )
    for member, *_ in surface.members(kind):
        value = inspect.getattr_static(kind, member, None)
        code = getattr(value, "fget", None) or getattr(value, "func", None) or value
        if inspect.isfunction(code := getattr(code, "__func__", code)):
            yield from gaps_of_function(f"{name}.{member}", code.__doc__, arguments(code))
        else:
            wanted.append(member)
    text = own and own + (vars(kind).get("__init__", lambda: None).__doc__ or "")
    yield from gaps_of_function(name, text, sorted(set(wanted) - explained))


def gaps(name, thing):
    if inspect.isclass(thing):
        return list(gaps_of_class(name, thing))
    if isinstance(thing, hflow.Step):  # the first argument of every step is the episode
        return gaps_of_function(name, thing.function.__doc__, arguments(thing.function)[1:])
    names = [] if inspect.ismodule(thing) else arguments(thing)
    return gaps_of_function(name, thing.__doc__, names)


def without_help(command, name):
    if not command.help:
        yield name
    yield from (f"{name} {each.opts[0]}" for each in command.params if not each.help)
    for word, inner in getattr(command, "commands", {}).items():
        yield from without_help(inner, f"{name} {word}")


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    found = [gap for name, thing in surface.objects() for gap in gaps(name, thing)]
    assert not found, "\n".join(found)


def test_every_command_and_option_has_help():
    assert list(without_help(typer.main.get_command(app), "hflow")) == []


def test_a_missing_docstring_and_an_unnamed_argument_are_noticed():
    def bare(): ...

    def vague(topic, topics):
        """Read some `topics`."""

    assert gaps("bare", bare) == ["bare has no docstring"]
    assert gaps("vague", vague) == ["vague does not name `topic`"]
